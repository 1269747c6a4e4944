"""A traced function as the hosts see it: arrays in, arrays out, and its derivatives as more."""

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from loopwise._backends import batches
from loopwise._backends.interface import Array, Executable, Failed
from loopwise._backends.native.shortcuts import Plan, Shortcuts
from loopwise._backends.native.target import Target
from loopwise._backends.reporting import for_element
from loopwise._errors import traceback_through
from loopwise._ir.graph import Region, Var
from loopwise._ir.ops.structured import Failure, Map, failures
from loopwise._ir.types import DType, Shape, Type
from loopwise._locks import COMPILING, cached_property
from loopwise._options import Options
from loopwise._transforms import derivatives, optimise
from loopwise._transforms.retype import retyped

T = TypeVar("T")

# By name, so that a library is only imported if it is used. Each takes (name, map, target).
_EXECUTABLES = {
    "native": "loopwise._backends.native.executable:NativeExecutable",
    "numpy": "loopwise._backends.eager.executable:EagerExecutable",
    "torch": "loopwise._backends.eager.torch:TorchExecutable",
    "jax": "loopwise._backends.xla:XlaExecutable",
}


# A core with more entries than this is not worth copying to each element that it broadcasts to.
_SMALL_CORE = 64
# Copying this many entries costs about as much as one more call.
_WORTH_A_CALL = 2**16


class Engine(Protocol):
    """The two things that running a kernel takes, on one library's arrays."""

    def map(self, kernel: "Kernel", arrays: Sequence[Any]) -> Sequence[Any]:
        """Run `kernel.variant(...)`: one array for each result, in its `result_shapes`."""

    def sum_to(self, array: Any, shape: Shape) -> Any:
        """Undo broadcasting from `shape`, with the same bits for any number of threads."""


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
    summed: tuple[int, ...]  # the results that the map adds over its elements

    @property
    def node(self) -> Map:
        (node,) = self.program.nodes
        assert isinstance(node, Map)
        return node

    @cached_property
    def has_cores(self) -> bool:
        """Whether any batched input, or any result, is more than a scalar."""
        body = self.node.body
        return any(each.type.shape for each in (*body.params[: self.batched_count], *body.results))

    def result_shapes(self, batch: Shape) -> list[Shape]:
        """The batch's and then the core's, or for a result that the map sums just the core's."""
        return [
            type.sizes if n in self.summed else (*batch, *type.sizes)
            for n, type in enumerate(self.kernel.output_types)
        ]

    @cached_property
    def failures(self) -> list[Failure]:
        return failures(self.node.body)

    @cached_property
    def executable(self) -> Executable:
        """For the kernel's backend, on NumPy's arrays."""
        module, name = _EXECUTABLES[self.kernel.options.backend or "native"].split(":")
        with COMPILING:  # so that no fork splits the import
            cls = getattr(importlib.import_module(module), name)
        executable: Executable = cls(self.kernel.name, self.node, self.kernel.target)
        return executable

    def run(
        self,
        arrays: Sequence[Array],
        threads: int | None,
        out: Sequence[Array | None] = (),
        origin: Shape = (),
    ) -> Sequence[Array]:
        """If the arrays are part of a larger batch, `origin` is where they start in it."""
        kernel = self.kernel
        shape = kernel.batch_shape([array.shape for array in arrays])
        padded = [*out, *[None] * (len(kernel.output_types) - len(out))]
        if out:
            shape = widened(shape, kernel.output_types, padded)
        ordered, count = [arrays[n] for n in self.order], self.batched_count
        dtypes, shapes = kernel.output_dtypes, self.result_shapes(shape)
        batch = batches.prepare(
            shape, ordered[:count], ordered[count:], dtypes, padded, shapes, self.has_cores
        )
        if not math.prod(shape):
            for output in batch.outputs:
                output[...] = 0  # a sum of no terms
        elif failed := self.executable.run(batch, threads):
            # `out` may have replaced the originals, but not these.
            inputs = dict(zip(self.order, [*batch.inputs, *batch.shared], strict=True))

            def read(n: int, index: Shape) -> Any:
                return np.broadcast_to(inputs[n], shape + kernel.input_types[n].sizes)[index]

            raise self.error(failed, shape, read, origin)
        return batch.outputs

    def error(
        self, failed: Failed, shape: Shape, read: Callable[[int, Shape], Any], origin: Shape = ()
    ) -> BaseException:
        """`read(position, index)` gives a kernel input's NumPy scalar or core at `index`."""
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
        if origin:
            index = tuple(start + n for start, n in zip(origin, index, strict=True))
        error = for_element(error, failure.location, index, numbers, self.kernel.options)
        return error.with_traceback(traceback_through([failure.location]))


@dataclass(frozen=True, eq=False)
class Kernel:
    """The types of the body's parameters and results are *cores*.

    An input's shape ends in its core's, and the dimensions before that broadcast to the batch's.
    An output has the batch's shape and then its core's, unless it is `summed_to` an input's shape.
    """

    name: str
    body: Region  # with its derivative rules
    options: Options
    target: Target
    labels: tuple[Label, ...]
    usually_shared: tuple[bool, ...]  # for each parameter: whether to expect no batch dimensions
    summed_to: tuple[int | None, ...]  # for each result
    is_whole: bool = False  # a function of whole arrays, as `jit` makes
    _memo: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)
    shortcuts: Shortcuts = dataclasses.field(default_factory=Shortcuts, init=False, repr=False)

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"

    @property
    def is_native(self) -> bool:
        return self.options.backend in (None, "native")

    @cached_property
    def input_types(self) -> list[Type]:
        return [param.type for param in self.body.params]

    @cached_property
    def output_types(self) -> list[Type]:
        return [result.type for result in self.body.results]

    @cached_property
    def output_dtypes(self) -> list[DType]:
        return [type.dtype for type in self.output_types]

    def batch_dimensions(self, shapes: Sequence[Shape]) -> list[Shape]:
        """What comes before the core, in the shape of each input."""
        return [
            tuple(shape[: len(shape) - len(type.shape)])
            for shape, type in zip(shapes, self.input_types, strict=True)
        ]

    def batch_shape(self, shapes: Sequence[Shape]) -> Shape:
        def names() -> list[str | None]:
            labelled = {label.position: label.name for label in self.labels}
            return [
                labelled.get(n, f"input {n}") if own[n] or not type.shape else None
                for n, type in enumerate(self.input_types)
            ]

        own = self.batch_dimensions(shapes)
        return batches.broadcast_shape(own, names, shapes)

    def output_shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        batch = self.batch_shape(shapes)
        return [
            (*batch, *type.sizes) if like is None else tuple(shapes[like])
            for type, like in zip(self.output_types, self.summed_to, strict=True)
        ]

    def can_join_batch(self, shapes: Sequence[Shape], mapped: Collection[int]) -> bool:
        """Whether a host's `vmap` should add its axis to the batch, or else go slice by slice.

        `shapes` are those of one slice. In a joined batch, each element would have its own copy
        of a table that its slice shares, and of that table's gradient.
        """
        size = math.prod(self.batch_shape(shapes))
        tables = [
            (n, math.prod(type.sizes))
            for n, type in enumerate(self.input_types)
            if type.shape and len(shapes[n]) == len(type.shape)
        ]
        return size <= 1 or not any(
            n in self.summed_to
            or (n in mapped and entries > _SMALL_CORE and size * entries > _WORTH_A_CALL)
            for n, entries in tables
        )

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Make something of this kernel, and keep it as long as the kernel lives."""
        if key not in self._memo:
            with COMPILING, np.errstate(all="ignore"):
                if key not in self._memo:
                    self._memo[key] = make()
        made: T = self._memo[key]
        return made

    def variant(self, ranks: Sequence[int]) -> Variant:
        """For arrays with these numbers of dimensions, one for each parameter of the body."""
        is_batched = tuple(
            rank >= least for rank, least in zip(ranks, self._batched_from, strict=True)
        )
        return self.once(is_batched, lambda: self._as_map(is_batched))

    @cached_property
    def _batched_from(self) -> list[int]:
        """For each input, the least rank at which it is batched."""
        return [
            len(type.shape) + (shared or math.prod(type.sizes) > _SMALL_CORE)
            for type, shared in zip(self.input_types, self.usually_shared, strict=True)
        ]

    def _as_map(self, is_batched: tuple[bool, ...]) -> Variant:
        order = sorted(range(len(is_batched)), key=lambda position: not is_batched[position])
        params = [self.body.params[position] for position in order]
        count = sum(is_batched)
        inputs = [Var(p.type.batched() if n < count else p.type) for n, p in enumerate(params)]
        summed = tuple(
            n for n, like in enumerate(self.summed_to) if like is not None and not is_batched[like]
        )
        body = dataclasses.replace(self.body, params=params)
        node = Map(inputs=inputs, body=body, summed=summed)
        program = optimise(Region(inputs, [node], node.define_outputs()))
        return Variant(self, program, order, count, summed)

    def evaluate(self, engine: Engine, arrays: Sequence[Any]) -> list[Any]:
        return [
            output if like is None else engine.sum_to(output, tuple(arrays[like].shape))
            for output, like in zip(engine.map(self, arrays), self.summed_to, strict=True)
        ]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Evaluate on NumPy's arrays, with the kernel's backend."""
        return self.evaluate(NumpyEngine(), arrays)

    def _derived(
        self, name: str, body: Region, shared: Sequence[bool], summed_to: Sequence[int | None]
    ) -> "Kernel":
        """One whose first inputs are this one's."""
        return dataclasses.replace(
            self,
            name=f"{name}({self.name})",
            body=body,
            usually_shared=(*self.usually_shared, *shared),
            summed_to=tuple(summed_to),
        )

    def jvp(self, inputs: tuple[int, ...]) -> "Kernel":
        """(inputs, the tangents of those at `inputs`) -> the tangents of the float outputs."""

        def make() -> Kernel:
            shared = [self.usually_shared[position] for position in inputs]
            floats = [n for n, dtype in enumerate(self.output_dtypes) if dtype.kind == "f"]
            body = derivatives.tangent_program(self.body, inputs, floats)
            return self._derived("jvp", body, shared, [self.summed_to[n] for n in floats])

        return self.once(("jvp", inputs), make)

    def vjp(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "Kernel":
        """(inputs, the cotangents of `outputs`) -> the gradients of `inputs`, in their shapes."""

        def make() -> Kernel:
            likes = [self.summed_to[position] for position in outputs]
            shared = [
                all(self.usually_shared) if n is None else self.usually_shared[n] for n in likes
            ]
            body = derivatives.pullback_program(self.body, inputs, outputs)
            return self._derived("vjp", body, shared, inputs)

        return self.once(("vjp", inputs, outputs), make)

    def with_dtypes(
        self, inputs: Sequence[DType], outputs: Sequence[DType] | None = None
    ) -> "Kernel":
        """The same, for arrays of other dtypes. It casts each element as it is read or written."""
        wanted = tuple(map(str, inputs)), tuple(map(str, outputs or self.output_dtypes))
        own = (
            tuple(str(type.dtype) for type in self.input_types),
            tuple(map(str, self.output_dtypes)),
        )
        if wanted == own:
            return self
        body = functools.partial(retyped, self.body, inputs, outputs or self.output_dtypes)
        return self.once(wanted, lambda: dataclasses.replace(self, body=body()))


class NumpyEngine:
    def __init__(self, out: Sequence[Array | None] = ()) -> None:
        self._out = out

    def map(self, kernel: Kernel, arrays: Sequence[Array]) -> Sequence[Array]:
        if self._out or not kernel.is_native:
            return self._map(kernel, arrays)
        outputs: Sequence[Array] = kernel.shortcuts.enter(tuple(arrays), None, None, None, None)
        if outputs is NotImplemented:
            outputs = self._map(kernel, arrays)
            kernel.shortcuts.learn(lambda: _plan(kernel, arrays, outputs))
        return outputs

    def _map(self, kernel: Kernel, arrays: Sequence[Array]) -> Sequence[Array]:
        variant = kernel.variant([array.ndim for array in arrays])
        return variant.run(arrays, kernel.options.threads, self._out)

    def sum_to(self, array: Array, shape: Shape) -> Array:
        if array.shape == shape:
            return array
        padded = (1,) * (array.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
        with np.errstate(all="ignore"):
            total = np.sum(array, axes, np.float64, keepdims=True)
            return np.asarray(total).astype(array.dtype).reshape(shape)


def _plan(kernel: Kernel, inputs: Sequence[Array], outputs: Sequence[Array]) -> Plan:
    from loopwise._backends.native.replay import kernel_plan

    return kernel_plan(kernel, inputs, outputs)


def widened(shape: Shape, types: Sequence[Type], out: Sequence[Array | None]) -> Shape:
    """As for a ufunc, the arrays of `out` take part in broadcasting."""
    given = [(o.shape, type) for o, type in zip(out, types, strict=True) if o is not None]
    own = [whole[: max(len(whole) - len(type.shape), 0)] for whole, type in given]
    shown = [shape, *(whole for whole, _ in given)]
    return batches.broadcast_shape(
        [shape, *own], lambda: ["the result", *["out"] * len(own)], shown
    )
