"""Runs one call from outside compiled code: broadcast, run, and hand back results or an error."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopwise._api.parameters import Arguments
from loopwise._api.precision import cast_floats, result_dtype
from loopwise._api.programs import Program
from loopwise._api.reporting import for_element
from loopwise._api.tracing import Request, check_out
from loopwise._backends import python
from loopwise._backends.interface import Array, Failed
from loopwise._hosts import numpy as host
from loopwise._options import Options
from loopwise._syntax.outside import Numbers
from loopwise._syntax.session import traceback_through
from loopwise._trace.scalars import Kind

Out = Sequence[Array | None]


def batch_shape(arguments: Arguments, out: Out) -> tuple[int, ...]:
    given = [array for array in out if array is not None]
    arrays = [*arguments.arrays, *given]
    return host.broadcast_shape(arrays, lambda: [*arguments.array_names(), *["out"] * len(given)])


def run_program(
    program: Program,
    hidden: list[Array],
    arguments: Arguments,
    shape: tuple[int, ...],
    out: Out,
    options: Options,
) -> Any:
    out = [*out, *[None] * (len(program.dtypes) - len(out))]
    batch = host.prepare(shape, arguments.arrays, hidden, program.dtypes, out)
    if math.prod(shape) and (failed := program.executable.run(batch, options.threads)):
        raise _error_for(failed, program, arguments, batch.inputs, shape, options)
    return program.trace.results.build(_handed_back(batch.outputs, out))


def _handed_back(outputs: Sequence[Array], out: Out) -> list[Any]:
    """As from a ufunc: the caller's own arrays, and scalars in place of new 0-d arrays."""
    pairs = zip(outputs, out, strict=True)
    return [given if given is not None else new if new.ndim else new[()] for new, given in pairs]


def _error_for(
    failed: Failed,
    program: Program,
    arguments: Arguments,
    inputs: Sequence[Array],
    shape: tuple[int, ...],
    options: Options,
) -> BaseException:
    index = tuple(map(int, np.unravel_index(failed.position, shape)))
    numbers = arguments.numbers(np.broadcast_to(array, shape)[index] for array in inputs)
    failure = program.failures[failed.failure]
    try:
        error = failure.exception(*failed.evidence)
    except Exception as problem:  # building the message failed, as it would have in Python
        error = problem
    error = for_element(error, failure.location, index, numbers, options)
    return error.with_traceback(traceback_through([failure.location]))


def run_in_python(
    function: Callable[..., Any],
    arguments: Arguments,
    shape: tuple[int, ...],
    out: Out,
    request: Request,
) -> Any:
    """The `python` backend. With no result to take a form from, it returns `NotImplemented`."""
    options, floats = request.options, list[Kind]()
    roots = [
        cast_floats(root, options.compute_dtype, floats) if numbers is Numbers.VARIABLE else root
        for root, numbers in zip(arguments.roots, arguments.root_numbers, strict=True)
    ]
    floats += [Kind(host.native_dtype(a)) for a in arguments.arrays if a.dtype.kind == "f"]

    def element(index: tuple[int, ...], scalars: list[Any]) -> Any:
        args, kwargs = arguments.rebuild(cast_floats(scalars, options.compute_dtype, []), roots)
        try:
            return function(*args, **kwargs)
        except Exception as error:
            # One that has an index comes from an inner function whose own setting is to raise.
            if hasattr(error, "index"):
                vars(error)["index"] = index
            elif options.on_error == "nan":
                return python.FAILED
            else:
                for_element(error, None, index, arguments.numbers(scalars), options)
            raise

    leaves, structure, ok = python.run(element, shape, arguments.arrays)
    if structure is None:
        return NotImplemented
    places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)]
    dtypes = [result_dtype(leaves[n].dtype, floats, options.compute_dtype) for n in places]
    check_out(dtypes, request.out_dtypes)
    out = out or [None] * len(places)
    outputs = host.prepare(shape, [], [], dtypes, out).outputs
    for place, dtype, output, handed in zip(places, dtypes, outputs, out, strict=True):
        with np.errstate(all="ignore"):
            output[...] = leaves[place].astype(dtype)
        (leaves[place],) = _handed_back([output], [handed])
    result = structure.build(iter(leaves))
    return (result, ok[()]) if request.reports_success else result


def all_failed(program: Program, shape: tuple[int, ...], out: Out) -> Any:
    """The results when no element has succeeded, or there is none."""
    out = [*out, *[None] * (len(program.dtypes) - len(out))]
    outputs = host.prepare(shape, [], [], program.dtypes, out).outputs
    for output in outputs:
        output[...] = np.nan if output.dtype.kind == "f" else 0
    return program.trace.results.build(_handed_back(outputs, out))
