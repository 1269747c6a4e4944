"""Arrays on a mesh. A call is never partitioned: it sees all of each operand, or one shard."""

from collections.abc import Sequence
from typing import Any

import jax

from loopwise._ir.types import DType, Shape


def agreeing(operands: Sequence[Any]) -> list[Any]:
    """With one sharding in all their types. These steps' transposes sum and shard the gradients."""
    avals = [jax.typeof(operand) for operand in operands]
    varying = frozenset[Any]().union(*(aval.manual_axis_type.varying for aval in avals))
    agreed = []
    for operand, aval in zip(operands, avals, strict=True):
        if any(axis is not None for axis in aval.sharding.spec):
            operand = jax.sharding.reshard(operand, _whole(aval))
        if missing := varying - aval.manual_axis_type.varying:
            operand = jax.lax.pcast(operand, tuple(missing), to="varying")
        agreed.append(operand)
    return agreed


def result_type(avals: Sequence[Any], shape: Shape, dtype: DType) -> Any:
    like = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0])
    return like.update(shape=shape, dtype=dtype, weak_type=False, sharding=_whole(like))


def _whole(aval: Any) -> Any:
    return aval.sharding.update(spec=jax.P())
