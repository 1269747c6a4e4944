"""The functions that put their calls on the tape."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from pyadjoint import annotate_tape, get_working_tape, stop_annotating

from loopwise._api.decorators import jit
from loopwise._api.wrappers import Wrapper
from loopwise._environment import describe
from loopwise._errors import TraceError
from loopwise._extras import require
from loopwise._syntax import calls
from loopwise._trace.builder import ACTIVE
from loopwise._trees import flatten, map_leaves
from loopwise.adjoint import _foreign as foreign
from loopwise.adjoint import _kernels as kernels
from loopwise.adjoint import _values as values
from loopwise.adjoint._array import IS_INSIDE, Array, plain, taped
from loopwise.adjoint._block import CallBlock
from loopwise.adjoint._calls import Call
from loopwise.adjoint._libraries import Jax, Library, Torch

Argnums = int | Sequence[int] | None


def overload(f: Callable[..., Any], argnums: Argnums = None) -> Callable[..., Any]:
    """Return a function that runs `f`, compiled, and puts each call on the tape as one block.

    It takes `Array` and `AdjFloat` arguments, alone or in trees, and any others as constants. Its
    results are an `AdjFloat` for a single float, and otherwise an `Array`. It also takes
    pyadjoint's `annotate=` and `ad_block_tag=`.

    Parameters
    ----------
    f
        An `lw.Function`, or a plain function, which is compiled as by `lw.jit`.
    argnums
        The positional arguments that have derivatives; by default, all. Asking for a derivative
        that passes through another is an error.
    """
    return _Overloaded(f, argnums)


def overload_jax(
    fn: Callable[..., Any],
    argnums: Argnums = None,
    jit: bool = True,
    in_axes: Any = None,
    out_axes: Any = 0,
) -> Callable[..., Any]:
    """As `overload`, for a function of JAX's arrays, which JAX differentiates.

    64-bit arguments keep their bits, even if JAX's x64 is off.

    Parameters
    ----------
    fn, argnums
        As for `overload`.
    jit
        Whether to compile it. Without, it may branch on its arguments' values.
    in_axes, out_axes
        If `in_axes` is given, `fn` is for one point, and is mapped as by `jax.vmap`. Keyword
        arguments are not mapped.
    """
    require("overload_jax", "jax", "jax")
    return _Foreign(Jax, fn, argnums, jit, in_axes, out_axes)


def overload_torch(
    fn: Callable[..., Any],
    argnums: Argnums = None,
    jit: bool = True,
    in_axes: Any = None,
    out_axes: Any = 0,
) -> Callable[..., Any]:
    """As `overload_jax`, for a function of tensors, which `torch.func` differentiates.

    torch runs it eagerly, whatever `jit` is.
    """
    require("overload_torch", "torch", "torch")
    return _Foreign(Torch, fn, argnums, False, in_axes, out_axes)


class _Overloaded(Wrapper):
    def __init__(self, function: Callable[..., Any], argnums: Argnums) -> None:
        super().__init__(function)
        listed: Any = argnums if isinstance(argnums, Sequence | None) else [argnums]
        self._argnums = None if listed is None else [*map(operator.index, listed)]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tag, is_annotating = kwargs.pop("ad_block_tag", None), annotate_tape(kwargs)
        if ACTIVE.get() or IS_INSIDE.get():  # the block of the outer function covers it
            return self._nested(args, kwargs)
        left_out = self._left_out(args)
        if not is_annotating:
            with stop_annotating():
                return map_leaves(taped, self._evaluate(args, kwargs))
        return _put_on_tape(self.__name__, *self._record(args, kwargs), left_out, tag)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        bind = getattr(type(self._function), "__get__", None)
        if instance is None or bind is None:
            return self
        bound = object.__new__(type(self))
        vars(bound).update(vars(self))
        bound.__wrapped__ = bound._function = bind(self._function, instance, owner)  # type: ignore[attr-defined]
        return bound

    def _left_out(self, args: Sequence[Any]) -> list[Any]:
        if self._argnums is None:
            return []
        if any(not -len(args) <= n < len(args) for n in self._argnums):
            raise TypeError(
                f"argnums is {self._argnums}, but the call has {len(args)} positional arguments"
            )
        chosen = {n % len(args) for n in self._argnums}
        return flatten([x for n, x in enumerate(args) if n not in chosen])[0]

    def _nested(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if ACTIVE.get():
            return calls.call(self._read("_function"), args, kwargs)
        return self._function(*args, **kwargs)

    def _evaluate(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return kernels.evaluate(self._function, args, kwargs)

    def _record(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, list[Any]]:
        return kernels.record(self._function, args, kwargs)


class _Foreign(_Overloaded):
    def __init__(
        self,
        library: type[Library],
        function: Callable[..., Any],
        argnums: Argnums,
        jit: bool,
        in_axes: Any,
        out_axes: Any,
    ) -> None:
        super().__init__(function, argnums)
        if in_axes is None and out_axes != 0:
            raise ValueError("out_axes has no meaning without in_axes")
        self._recorder = foreign.Recorder(library(), jit, in_axes, out_axes)

    def _nested(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if ACTIVE.get():
            raise TraceError(
                f"{self.__name__} is overloaded for another library, so it cannot be compiled",
                "Call it outside the compiled function, and pass its result as an argument.",
            )
        return self._recorder.mapped(self._function)(*args, **kwargs)

    def _evaluate(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        call, arguments = self._record(args, kwargs)
        return call.build(_beside(arguments, call.outputs))

    def _record(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, list[Any]]:
        return self._recorder.record(self._function, args, kwargs)


def _beside(arguments: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    """In the library of the taped arguments, where NumPy gives way to any other."""
    arrays = [plain(each) for each in arguments if isinstance(each, Array)]
    example = next((x for x in arrays if not isinstance(x, np.ndarray)), np.empty(0))
    return [values.beside(output, example) for output in outputs]


def _put_on_tape(
    name: str, call: Call, arguments: Sequence[Any], left_out: Sequence[Any], tag: Any
) -> Any:
    if (tape := get_working_tape()) is None:
        raise RuntimeError("there is no tape; call pyadjoint.set_working_tape(pyadjoint.Tape())")
    results = [*map(taped, _beside(arguments, call.outputs))]
    excluded = {id(each) for each in left_out}
    numbers = [n for n, each in enumerate(arguments) if id(each) in excluded]
    block = CallBlock(name, call, arguments, numbers, tag)
    tape.add_block(block)
    for result in results:
        block.add_output(result.create_block_variable())
    return call.build(results)


@jit
def _operation(function: Callable[..., Any], *, args: Any, kwargs: Any) -> Any:
    return calls.call(function, args, kwargs)


def operate(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """One of NumPy's functions or Python's operators, with an `Array` among its arguments."""
    given = map_leaves(plain, (args, kwargs))
    is_numpy = all(values.library_of(leaf) == "NumPy" for leaf in flatten(given)[0])
    # A single operation gains nothing from machine code.
    operation = _operation.with_options(backend="numpy") if is_numpy else _operation
    parts = {"args": tuple(args), "kwargs": kwargs}
    if annotate_tape():
        call, arguments = kernels.record(operation, [function], parts)
        if call.build(call.outputs) is None:
            raise TypeError(f"{describe(function)} works by writing, which the tape would lose")
        return _put_on_tape(describe(function), call, arguments, [], None)
    if is_numpy:
        result = function(*given[0], **given[1])
        # An array that is written to comes back as itself, as `+=` needs.
        return result if "out" in kwargs else map_leaves(taped, result)
    return map_leaves(taped, kernels.evaluate(operation, [function], parts))
