"""A traced function as the hosts see it: arrays in, arrays out, and its derivatives as more."""

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from loopwise._backends import batches
from loopwise._backends.interface import Array, Executable, Failed
from loopwise._backends.native.target import Target
from loopwise._backends.reporting import for_element
from loopwise._errors import traceback_through
from loopwise._ir.graph import Region, Var
from loopwise._ir.ops.structured import Failure, Map, failures
from loopwise._ir.types import INT64, DType, Type
from loopwise._locks import COMPILING
from loopwise._options import Options
from loopwise._transforms import derivatives, optimise
from loopwise._transforms.retype import retyped

Shape = tuple[int, ...]
T = TypeVar("T")

# By name, so that a library is only imported if it is used. Each takes (name, map, target).
_EXECUTABLES = {
    "native": "loopwise._backends.native.executable:NativeExecutable",
    "numpy": "loopwise._backends.eager:EagerExecutable",
    "torch": "loopwise._backends.eager_torch:TorchExecutable",
    "jax": "loopwise._backends.xla:XlaExecutable",
}


class Engine(Protocol):
    """The three things that running a kernel takes, on one library's arrays."""

    def map(self, kernel: "Kernel", arrays: Sequence[Any]) -> Sequence[Any]:
        """Run `kernel.variant(...)`: one array of the batch's shape for each result of its body."""

    def sum_to(self, array: Any, shape: Shape) -> Any:
        """Undo broadcasting from `shape`, with the same bits for any number of threads."""

    def gather(self, one_round: Callable[[Any], Sequence[Any]], shape: Shape, dtype: DType) -> Any:
        """Add terms into an array of zeros, round by round, in a fixed order.

        `one_round(n)`, for an int64 of no dimensions, gives each element's number of rounds, flat
        position and term. Round 0 always runs, and there are as many as any element needs.
        """


class Label(NamedTuple):
    """An argument that error messages show."""

    name: str
    position: int | None  # among the kernel's inputs; `None` for a constant
    value: Any = None


@dataclass(frozen=True, eq=False)
class Variant:
    """A kernel's body as a map that a backend can run, for one choice of batched inputs."""

    kernel: "Kernel"
    program: Region
    order: list[int]  # which of the kernel's inputs each of the map's is: batched ones first
    batched_count: int

    @property
    def node(self) -> Map:
        (node,) = self.program.nodes
        assert isinstance(node, Map)
        return node

    @functools.cached_property
    def failures(self) -> list[Failure]:
        return failures(self.node.body)

    @functools.cached_property
    def executable(self) -> Executable:
        """For the kernel's backend, on NumPy's arrays."""
        module, name = _EXECUTABLES[self.kernel.options.backend or "native"].split(":")
        cls = getattr(importlib.import_module(module), name)
        executable: Executable = cls(self.kernel.name, self.node, self.kernel.target)
        return executable

    def error(
        self, failed: Failed, shape: Shape, read: Callable[[int, Shape], Any]
    ) -> BaseException:
        """`read(position, index)` gives a kernel input's NumPy scalar at `index`."""
        index = tuple(map(int, np.unravel_index(failed.position, shape)))
        numbers = {
            name: value if position is None else read(position, index)
            for name, position, value in self.kernel.labels
        }
        failure = self.failures[failed.failure]
        try:
            error = failure.exception(*failed.evidence)
        except Exception as problem:  # building the message failed, as it would have in Python
            error = problem
        error = for_element(error, failure.location, index, numbers, self.kernel.options)
        return error.with_traceback(traceback_through([failure.location]))


@dataclass(frozen=True, eq=False)
class Kernel:
    """An input whose type has a shape is a table. The others take arrays that broadcast together.

    Each output has their common shape, unless it is `summed_to` the shape of an input. A kernel
    that `gathers` has one output, with the type of that input: its body is a `rounds_program`.
    """

    name: str
    body: Region  # with its derivative rules
    options: Options
    target: Target
    labels: tuple[Label, ...]
    usually_shared: tuple[bool, ...]  # for each parameter: whether to expect no dimensions
    summed_to: tuple[int | None, ...]  # for each result
    gathers: int | None = None
    _memo: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"

    @functools.cached_property
    def input_types(self) -> list[Type]:
        types = [param.type for param in self.body.params]
        return types if self.gathers is None else types[:-1]

    @functools.cached_property
    def output_dtypes(self) -> list[DType]:
        if self.gathers is not None:
            return [self.input_types[self.gathers].dtype]
        return [result.type.dtype for result in self.body.results]

    def batch_shape(self, shapes: Sequence[Shape]) -> Shape:
        scalars = [n for n, type in enumerate(self.input_types) if not type.shape]

        def names() -> list[str]:
            labelled = {label.position: label.name for label in self.labels}
            return [labelled.get(n, f"input {n}") for n in scalars]

        return batches.broadcast_shape([shapes[n] for n in scalars], names)

    def output_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        batch = self.batch_shape(shapes)
        like = self.summed_to if self.gathers is None else [self.gathers]
        return [batch if position is None else tuple(shapes[position]) for position in like]

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._memo:
            with COMPILING, np.errstate(all="ignore"):
                if key not in self._memo:
                    self._memo[key] = make()
        made: T = self._memo[key]
        return made

    def variant(self, ranks: Sequence[int]) -> Variant:
        """For arrays with these numbers of dimensions, one for each parameter of the body."""
        is_batched = tuple(
            not param.type.shape and (rank > 0 or not shared)
            for param, rank, shared in zip(
                self.body.params, ranks, self.usually_shared, strict=True
            )
        )
        return self._once(is_batched, lambda: self._as_map(is_batched))

    def _as_map(self, is_batched: tuple[bool, ...]) -> Variant:
        order = sorted(range(len(is_batched)), key=lambda position: not is_batched[position])
        params = [self.body.params[position] for position in order]
        count = sum(is_batched)
        inputs = [Var(p.type.batched() if n < count else p.type) for n, p in enumerate(params)]
        node = Map(inputs=inputs, body=dataclasses.replace(self.body, params=params))
        return Variant(self, optimise(Region(inputs, [node], node.define_outputs())), order, count)

    def evaluate(self, engine: Engine, arrays: Sequence[Any]) -> list[Any]:
        if self.gathers is not None:
            dtype, shape = self.output_dtypes[0], self.input_types[self.gathers].sizes
            return [engine.gather(lambda number: engine.map(self, [*arrays, number]), shape, dtype)]
        return [
            output if like is None else engine.sum_to(output, tuple(arrays[like].shape))
            for output, like in zip(engine.map(self, arrays), self.summed_to, strict=True)
        ]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Evaluate on NumPy's arrays, with the kernel's backend."""
        return self.evaluate(NumpyEngine(), arrays)

    def _derived(self, name: str, body: Region, shared: Sequence[bool], **changes: Any) -> "Kernel":
        """One whose first inputs are this one's."""
        size = len(self.input_types)
        rounds = [True] * (changes.get("gathers", self.gathers) is not None)
        usually_shared = (*self.usually_shared[:size], *shared, *rounds)
        name = f"{name}({self.name})"
        return dataclasses.replace(
            self, name=name, body=body, usually_shared=usually_shared, **changes
        )

    def jvp(self, inputs: tuple[int, ...]) -> "Kernel":
        """(inputs, the tangents of those at `inputs`) -> the tangents of the float outputs."""

        def make() -> Kernel:
            shared = [self.usually_shared[position] for position in inputs]
            if self.gathers is not None:
                return self._derived(
                    "jvp", derivatives.rounds_tangent_program(self.body, inputs), shared
                )
            floats = [n for n, dtype in enumerate(self.output_dtypes) if dtype.kind == "f"]
            body = derivatives.tangent_program(self.body, inputs, floats)
            return self._derived(
                "jvp", body, shared, summed_to=tuple(self.summed_to[n] for n in floats)
            )

        return self._once(("jvp", inputs), make)

    def vjp(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> list["Pullback"]:
        """Kernels from (inputs, the cotangents of `outputs`) to the gradients of `inputs`.

        Each gives those of some of the inputs, summed to their shapes.
        """

        def make() -> list[Pullback]:
            if self.gathers is None:
                objective = derivatives.weighted_sum(self.body, outputs)
            else:
                objective = derivatives.rounds_weighted_sum(
                    self.body, self.input_types[self.gathers]
                )
            derived = functools.partial(self._derived, "vjp", shared=[False] * len(outputs))
            scalars = tuple(n for n in inputs if not self.input_types[n].shape)
            parts = [
                Pullback(
                    derived(derivatives.rounds_program(objective, n), summed_to=(), gathers=n), (n,)
                )
                for n in inputs
                if n not in scalars
            ]
            if scalars:
                body = derivatives.gradient_program(objective, scalars)
                parts.append(Pullback(derived(body, summed_to=scalars, gathers=None), scalars))
            return parts

        return self._once(("vjp", inputs, outputs), make)

    def with_dtypes(
        self, inputs: Sequence[DType], outputs: Sequence[DType] | None = None
    ) -> "Kernel":
        """The same, for arrays of other dtypes. It casts each element as it is read or written.

        Tables must keep theirs, and so must a gathered output.
        """
        wanted = tuple(map(str, inputs)), tuple(map(str, outputs or self.output_dtypes))
        own = (
            tuple(str(type.dtype) for type in self.input_types),
            tuple(map(str, self.output_dtypes)),
        )
        if wanted == own:
            return self
        if self.gathers is not None:
            inputs, outputs = [*inputs, INT64], [each.type.dtype for each in self.body.results]
        body = functools.partial(retyped, self.body, inputs, outputs or self.output_dtypes)
        return self._once(wanted, lambda: dataclasses.replace(self, body=body()))


class Pullback(NamedTuple):
    kernel: Kernel
    inputs: tuple[int, ...]  # whose gradients its outputs are


class NumpyEngine:
    def __init__(self, out: Sequence[Array | None] = ()) -> None:
        self._out = out

    def map(self, kernel: Kernel, arrays: Sequence[Array]) -> Sequence[Array]:
        variant = kernel.variant([array.ndim for array in arrays])
        given = [array for array in self._out if array is not None]
        shape = kernel.batch_shape([array.shape for array in arrays])
        if given:
            shapes = [shape, *(array.shape for array in given)]
            shape = batches.broadcast_shape(shapes, lambda: ["the result", *["out"] * len(given)])
        ordered, count = [arrays[n] for n in variant.order], variant.batched_count
        dtypes = [result.type.dtype for result in kernel.body.results]
        out = [*self._out, *[None] * (len(dtypes) - len(self._out))]
        batch = batches.prepare(shape, ordered[:count], ordered[count:], dtypes, out)
        if math.prod(shape) and (failed := variant.executable.run(batch, kernel.options.threads)):
            # `out` may have replaced the originals, but not these.
            inputs = dict(zip(variant.order, [*batch.inputs, *batch.shared], strict=True))
            raise variant.error(failed, shape, lambda n, at: np.broadcast_to(inputs[n], shape)[at])
        return batch.outputs

    def sum_to(self, array: Array, shape: Shape) -> Array:
        if array.shape == shape:
            return array
        padded = (1,) * (array.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
        with np.errstate(all="ignore"):
            total = np.sum(array, axes, np.float64, keepdims=True)
            return np.asarray(total).astype(array.dtype).reshape(shape)

    def gather(
        self, one_round: Callable[[Any], Sequence[Any]], shape: Shape, dtype: DType
    ) -> Array:
        total, number, rounds = np.zeros(math.prod(shape)), 0, 1
        with np.errstate(all="ignore"):
            while number < rounds and total.size:
                needed, positions, terms = one_round(np.array(number, INT64))
                total += np.bincount(positions.ravel(), terms.ravel(), total.size)
                number, rounds = number + 1, needed.max(initial=0)
            return total.astype(dtype).reshape(shape)
