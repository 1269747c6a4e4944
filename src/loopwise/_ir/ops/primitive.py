"""What a primitive is, and the node that applies one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopwise._ir.graph import Constant, Node, Value, types_of
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.types import DType, Type

PRIMITIVES: dict[str, "Primitive"] = {}


@dataclass(frozen=True, eq=False)
class Primitive:
    """A pure, total function: it has a result for any input, so it may be run on speculation."""

    name: str
    infer: Callable[..., Type]  # (*input types, **params)
    evaluate: Callable[..., Any]  # (array namespace, *inputs, **params)
    cost: int = 1  # roughly, in additions
    exact: bool = True  # every backend gives the same bits
    # (namespace, output, *inputs) -> for each input, what its tangent is multiplied by, or a
    # linear function of that tangent, or `None`. Without this, the derivative is zero.
    partials: Callable[..., Sequence[Any]] | None = None

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def fold(self, inputs: Sequence[Value], params: dict[str, DType]) -> Constant | None:
        """The result, if all the inputs are constants."""
        values = [value.value for value in inputs if isinstance(value, Constant)]
        if len(values) < len(inputs):
            return None
        dtype = self.infer(*types_of(inputs), **params).dtype
        with np.errstate(all="ignore"):
            return Constant(self.evaluate(NUMPY, *values, **params), dtype)


@dataclass(eq=False, kw_only=True)
class Apply(Node):
    """Applies a primitive. With `fast_math`, it may be fused with its neighbours."""

    primitive: Primitive
    params: dict[str, DType] = field(default_factory=dict)
    fast_math: bool = False

    def output_types(self) -> list[Type]:
        return [self.primitive.infer(*types_of(self.inputs), **self.params)]
