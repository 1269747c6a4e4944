"""A call of a function that JAX or torch runs and differentiates."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pyadjoint import AdjFloat, annotate_tape

from loopwise._api.results import Results
from loopwise._api.vmap import mapped_inputs
from loopwise._trees import flatten
from loopwise.adjoint import _reads as reads
from loopwise.adjoint import _values as values
from loopwise.adjoint._array import is_taped, plain, stray
from loopwise.adjoint._calls import Call, Program, Slot, inside
from loopwise.adjoint._libraries import Library

Flat = Callable[..., list[Any]]

_MOST_TRACES = 64
_CHANGED = (
    "something that the function reads from outside has changed since the call was recorded; "
    "pass that as an argument"
)


def _pointwise(library: Library, function: Any, in_axes: Any, out_axes: Any) -> Any:
    """Its keyword arguments are the same for every point."""

    def mapped(*args: Any, **kwargs: Any) -> Any:
        parts, rebuild, _ = mapped_inputs(in_axes, args, {}, lambda numbers: numbers)
        moving = [part for part in parts if part.axis is not None]
        # The libraries cannot stack a dataclass. A tree of axes is theirs to match, though.
        is_flattened, forms = isinstance(out_axes, int), []

        def at_point(*slices: Any) -> Any:
            own = iter(slices)
            given = rebuild([x if axis is None else next(own) for _, x, axis in parts])
            result = function(*given[0], **kwargs)
            if not is_flattened:
                return result
            form, numbers = Results.of(result)
            forms.append(form)
            return [*map(library.as_array, numbers)]

        over_points = library.vmap(at_point, tuple(part.axis for part in moving), out_axes)
        stacked = over_points(*(part.value for part in moving))
        return forms[0].build(stacked) if is_flattened else stacked

    return mapped


class _Differentiable:
    """A `Program` that is a Python function."""

    def __init__(self, transforms: Any, function: Flat, count: int, is_compiled: bool) -> None:
        self._transforms, self._count, self._is_compiled = transforms, count, is_compiled
        self._function = function
        self._run = transforms.jit(function) if is_compiled else function
        self.jvp, self.vjp = functools.cache(self._jvp), functools.cache(self._vjp)

    def run(self, arrays: Sequence[Any]) -> Sequence[Any]:
        outputs: Sequence[Any] = self._run(*arrays)
        return outputs

    def _of(self, arrays: Sequence[Any], inputs: Sequence[int], outputs: Any = None) -> Flat:
        """As a function of some inputs, with some outputs, which by default are the floats."""

        def part(*variables: Any) -> list[Any]:
            given = dict(enumerate(arrays[: self._count])) | dict(
                zip(inputs, variables, strict=True)
            )
            found = self._function(*given.values())
            return (
                [*filter(values.is_float, found)]
                if outputs is None
                else [found[n] for n in outputs]
            )

        return part

    def _derived(self, function: Flat, extras: Sequence[int]) -> "_Differentiable":
        count = self._count + len(extras)
        return _Differentiable(self._transforms, function, count, self._is_compiled)

    def _jvp(self, inputs: tuple[int, ...]) -> "_Differentiable":
        def tangents(*arrays: Any) -> list[Any]:
            primals, changes = tuple(arrays[n] for n in inputs), arrays[self._count :]
            return list(self._transforms.jvp(self._of(arrays, inputs), primals, changes)[1])

        return self._derived(tangents, inputs)

    def _vjp(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "_Differentiable":
        def gradients(*arrays: Any) -> list[Any]:
            part = self._of(arrays, inputs, outputs)
            pullback = self._transforms.vjp(part, *(arrays[n] for n in inputs))[1]
            return list(pullback(list(arrays[self._count :])))

        return self._derived(gradients, outputs)


class _Flattened:
    """A function of one call's inputs alone, which knows the form of its result once it has run."""

    results: Results

    def __init__(self, library: Library, function: Any, tree: Any, positions: list[int]) -> None:
        self._library, self._function, self._positions = library, function, positions
        leaves, self._structure = flatten(tree)
        self.fixed = {n: leaf for n, leaf in enumerate(leaves) if n not in positions}

    def __call__(self, *arrays: Any) -> list[Any]:
        given = self.fixed | dict(
            zip(self._positions, map(self._library.fresh, arrays), strict=True)
        )
        args, kwargs = self._structure.build(given[n] for n in range(len(given)))
        results, numbers = Results.of(self._function(*args, **kwargs))
        if results != vars(self).setdefault("results", results):
            raise ValueError("the result has another form than when the call was recorded")
        return [*map(self._library.as_array, numbers)]


class Recorder:
    def __init__(self, library: Library, jit: bool, in_axes: Any, out_axes: Any) -> None:
        self._library, self._jit, self._in_axes, self._out_axes = library, jit, in_axes, out_axes
        self._traces: dict[Hashable, tuple[Program, Results, Any]] = {}

    def mapped(self, function: Any) -> Any:
        if self._in_axes is None:
            return function
        return _pointwise(self._library, function, self._in_axes, self._out_axes)

    def record(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Call, list[Any]]:
        """The call, and its taped arguments."""
        leaves, structure = flatten((args, kwargs))
        examples = [x for x in map(plain, leaves) if _is_numbers(x)]
        precision = functools.partial(values.precision, examples)
        with precision():
            taken = self._library.taken(leaves)
        inputs = [*taken.values()]
        flat = _Flattened(self._library, self.mapped(function), (args, kwargs), [*taken])
        same_draws = self._library.same_draws(inputs)
        is_annotating = annotate_tape()
        with inside(precision()):
            reach = functools.partial(reads.reachable, function, flat.fixed.values())
            reached = reach()
            if is_annotating and any(isinstance(each, AdjFloat) for each in reached):
                raise stray("AdjFloat")
            if self._jit:
                program, results = self._traced(flat, structure, inputs, reached, reach)
                outputs = program.run(inputs)
            else:
                outputs = [*map(values.copied, flat(*inputs))]
                program, results = self._differentiable(flat, inputs), flat.results
                if is_annotating:
                    # Equal results prove little: `time * x` is the same at any time, if `x` is 0.
                    repeat = functools.partial(_repeat, flat, inputs, outputs, same_draws)
                    program = _Checked(program, reads.Watch(reach), repeat)

        @contextlib.contextmanager
        def setting() -> Iterator[None]:
            with precision(), same_draws():
                yield

        positions = [n for n, leaf in enumerate(leaves) if is_taped(leaf)]
        slots = [Slot([*taken].index(n)) for n in positions]
        call = Call(program, inputs, slots, outputs, results.build, setting)
        return call, [leaves[n] for n in positions]

    def _differentiable(self, function: Flat, inputs: Sequence[Any]) -> _Differentiable:
        return _Differentiable(self._library.transforms, function, len(inputs), self._jit)

    def _traced(
        self,
        flat: _Flattened,
        structure: Any,
        inputs: Sequence[Any],
        reached: list[Any],
        reach: Callable[[], list[Any]],
    ) -> tuple[Program, Results]:
        """Unlike `jax.jit`, it traces again once what the function reads has changed."""
        jax = self._library.transforms
        form = (
            structure,
            tuple(flat.fixed),
            *map(jax.typeof, inputs),
            jax.config.jax_enable_x64,
        )
        if not (found := self._traces.get((form, reads.fingerprint(reached)))):
            traced = jax.make_jaxpr(flat)(*inputs)
            constants = [*map(jax.numpy.array, traced.consts)]

            def function(*arrays: Any) -> list[Any]:
                outputs = jax.core.eval_jaxpr(traced.jaxpr, constants, *arrays)
                return [*map(self._library.as_array, outputs)]  # a literal is a Python number

            reached = reach()  # tracing may have filled a cache
            program: Program = self._differentiable(function, inputs)
            if rules := [*reads.rules_among(reached)]:  # which JAX only runs for a derivative
                watch = reads.Watch(lambda: [x for f in rules for x in reads.reachable(f, ())])
                program = _WithRules(program, _Checked(program, watch, lambda: None))
            found = program, flat.results, reached
            self._traces[form, reads.fingerprint(reached)] = found
            if len(self._traces) > _MOST_TRACES:
                del self._traces[next(iter(self._traces))]
        return found[0], found[1]


def _is_numbers(value: Any) -> bool:
    """Whether it is an array, and not one of JAX's random keys."""
    return values.is_array(value) and not str(value.dtype).startswith("key")


def _repeat(
    flat: Flat, inputs: Sequence[Any], outputs: Sequence[Any], same_draws: Callable[[], Any]
) -> None:
    """What a function that is not traced reads from outside cannot be frozen, only checked."""
    with same_draws():
        again = flat(*inputs)
    for old, new in zip(map(values.to_numpy, outputs), map(values.to_numpy, again), strict=True):
        slack = 0.0
        if old.dtype.kind == "f":  # a GPU may add in any order
            slack = 16 * np.finfo(old.dtype).eps * abs(old[np.isfinite(old)]).max(initial=0)
        if old.shape != new.shape or not np.allclose(new, old, 0, slack, equal_nan=True):
            raise RuntimeError(_CHANGED)


@dataclass(frozen=True)
class _Checked:
    """A `Program` that refuses to run once what it reads from outside has changed."""

    program: Program
    watch: reads.Watch
    repeat: Callable[[], None]

    def run(self, arrays: Sequence[Any]) -> Sequence[Any]:
        if self.watch.has_changed(self.repeat):
            raise RuntimeError(_CHANGED)
        return self.program.run(arrays)

    def jvp(self, inputs: tuple[int, ...]) -> Program:
        return replace(self, program=self.program.jvp(inputs))

    def vjp(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Program:
        return replace(self, program=self.program.vjp(inputs, outputs))


class _WithRules:
    """A `Program` whose derivatives are those of another."""

    def __init__(self, values: Program, derivatives: Program) -> None:
        self.run, self.jvp, self.vjp = values.run, derivatives.jvp, derivatives.vjp
