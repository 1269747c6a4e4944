"""What a primitive is, and the node that applies one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from loopwise._ir.graph import Constant, Node, Undefined, Value, types_of
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.types import Type

PRIMITIVES: dict[str, "Primitive"] = {}
# Constants are hashed and compiled in, so folding makes no larger one than this, or than it took.
_LARGEST_FOLDED = 256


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
    is_elementwise: bool = True  # its inputs broadcast; the others are in `arrays`

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self

    def fold(self, inputs: Sequence[Value], params: dict[str, Any]) -> Constant | None:
        """The result, if all the inputs are constants."""
        values = [value.value for value in inputs if isinstance(value, Constant)]
        if len(values) < len(inputs):
            return None
        if any(isinstance(value, Undefined) and value.type.shape for value in inputs):
            return None
        type = self.infer(*types_of(inputs), **params)
        if type.shape and type.size > max([_LARGEST_FOLDED, *(x.type.size for x in inputs)]):
            return None
        with np.errstate(all="ignore"):
            return Constant(self.evaluate(NUMPY, *values, **params), type.dtype)


@dataclass(eq=False, kw_only=True)
class Apply(Node):
    """Applies a primitive. With `fast_math`, it may be fused with its neighbours."""

    primitive: Primitive
    params: dict[str, Any] = field(default_factory=dict)
    fast_math: bool = False

    def output_types(self) -> list[Type]:
        return [self.primitive.infer(*types_of(self.inputs), **self.params)]
