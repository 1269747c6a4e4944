"""Programs on whole arrays that are in several chunks, which are not merged."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from loopwise._backends.kernel import Kernel
from loopwise._hosts.dask.whole import faults
from loopwise._hosts.dask.whole.interpreter import Interpreter, Stopped
from loopwise._hosts.dask.whole.planning import Plan
from loopwise._hosts.dask.whole.space import Space
from loopwise._hosts.dask.whole.values import is_here
from loopwise._ir.types import DType, Shape

_MOST_SHOWN = 1000


def run(kernel: Kernel, arrays: Sequence[Any]) -> list[Any]:
    """For a kernel with no batch. It blocks if the program's path depends on the chunks."""
    plan, space = kernel.once("whole", lambda: Plan(kernel)), Space(arrays)
    shown = {n: _shown(arrays[n]) for _, n, _ in kernel.labels if n is not None}
    interpreter, reporter = Interpreter(plan, space), faults.Reporter(plan.variant, shown)
    pairs = zip(plan.body.params, arrays, strict=True)
    try:
        results = interpreter.region(plan.body, {p: space.admit(x, p.type.dtype) for p, x in pairs})
    except Stopped as stop:
        reporter.raise_for(stop.fault)
    (status,) = interpreter.statuses
    if is_here(status) or not results:  # with no result, a check has nowhere to wait
        reporter(space.fetch(status))
        return [space.array(result).copy() for result in results]
    return reporter.guarded([space.array(result) for result in results], space.array(status))


class _Outline(NamedTuple):
    dtype: DType
    shape: Shape

    def __str__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape}>"


def _shown(array: Any) -> Any:
    """For a message, which must not compute anything."""
    if isinstance(array, da.Array) or array.size > _MOST_SHOWN:
        return _Outline(array.dtype, array.shape)
    return np.array(array)[()]
