"""Runs one call from outside compiled code: broadcast, run, and hand back results or an error."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._api import streams
from loopwise._api.cores import outermost
from loopwise._api.parameters import Arguments
from loopwise._api.precision import cast_floats, result_dtype
from loopwise._api.tracing import Request, Trace, check_out
from loopwise._backends import batches, python
from loopwise._backends.interface import Array
from loopwise._backends.kernel import NumpyEngine, widened
from loopwise._backends.reporting import for_element
from loopwise._contexts import holding
from loopwise._errors import TraceError
from loopwise._hosts import numpy, seeds
from loopwise._ir.types import Shape, Type
from loopwise._syntax.outside import Numbers
from loopwise._trace.scalars import Kind
from loopwise._trees import flatten, map_leaves

Out = Sequence[Array | None]


def seeded(trace: Trace, arrays: Sequence[Any], out: Out = (), seed: Any = None) -> list[Any]:
    """All the inputs of a trace's kernel, which for one that draws are new at each call."""
    if not trace.draws:
        return list(arrays)
    kernel, shapes = trace.kernel, [*(tuple(array.shape) for array in arrays), (), ()]
    batch = kernel.batch_shape(shapes)
    if out:
        batch = widened(batch, kernel.output_types, [*out, None][: len(kernel.output_types)])
    own = kernel.batch_dimensions(shapes)[:-2]
    positions = seeds.positions(batch, arrays, own) if batch else np.array(-1, np.int64)
    return [*arrays, seeds.fresh_seed(arrays) if seed is None else seed, positions]


def run(trace: Trace, arrays: Sequence[Any], out: Out = ()) -> Any:
    host = hosts.choose(arrays)
    if not out:
        outputs = host.call(trace.kernel, arrays)
        if not trace.returns and host.name == "Dask":
            host.to_numpy(outputs[0])  # raise now, since the caller would trip on the wrong form
        return trace.results.build(outputs)
    if host is not numpy.HOST:
        raise TypeError("'out' needs NumPy's arrays as arguments")
    return trace.results.build(_handed_back(NumpyEngine(out).map(trace.kernel, arrays), out))


def _handed_back(outputs: Sequence[Array], out: Out) -> list[Any]:
    """As from a ufunc: the caller's own arrays, and scalars in place of new 0-d arrays."""
    pairs = itertools.zip_longest(outputs, out)
    return [given if given is not None else new if new.ndim else new[()] for new, given in pairs]


def run_in_python(
    function: Callable[..., Any],
    name: str,
    arguments: Arguments,
    out: Out,
    request: Request,
    find_trace: Callable[[], Trace],
) -> Any:
    """The `python` backend. It only traces if no element gives a result to take a form from."""
    host = hosts.choose(arguments.arrays)
    arrays = [
        each if isinstance(each, np.ndarray) else host.to_numpy(each) for each in arguments.arrays
    ]
    shapes = [array.shape for array in arrays]
    shape = batches.broadcast_shape(arguments.batch_dimensions, arguments.array_names, shapes)
    result = _run_in_python(function, name, arguments, arrays, shape, out, request)
    if result is NotImplemented:
        result = _all_failed(find_trace(), shape, out)

    def in_host(leaf: Any) -> Any:
        is_array = isinstance(leaf, np.ndarray | np.generic)
        return host.from_numpy(np.asarray(leaf), arguments.arrays) if is_array else leaf

    return result if host is numpy.HOST else map_leaves(in_host, result)


def _run_in_python(
    function: Callable[..., Any],
    name: str,
    arguments: Arguments,
    arrays: Sequence[Array],
    shape: Shape,
    out: Out,
    request: Request,
) -> Any:
    options, floats = request.options, list[Kind]()
    roots = [
        cast_floats(root, options.compute_dtype, floats) if numbers is Numbers.VARIABLE else root
        for root, numbers in zip(arguments.roots, arguments.root_numbers, strict=True)
    ]
    has_arrays = [
        numbers is Numbers.VARIABLE and any(isinstance(x, np.ndarray) for x in flatten(root)[0])
        for root, numbers in zip(roots, arguments.root_numbers, strict=True)
    ]
    floats += [Kind(type.dtype) for type in arguments.types if type.dtype.kind == "f"]

    def seed() -> Any:
        return np.int64(seeds.fresh_seed(arguments.arrays).item())

    stream_of = (streams.RUNNING.get() or streams.Running(seed)).elements(shape)

    def element(index: Shape, cores: list[Any]) -> Any:
        own = [
            map_leaves(python.copied, x) if copies else x
            for x, copies in zip(roots, has_arrays, strict=True)
        ]
        args, kwargs = arguments.rebuild(cast_floats(cores, options.compute_dtype, []), own)
        try:
            with holding(streams.RUNNING, stream_of(index)):
                result = function(*args, **kwargs)
        except TraceError:
            raise
        except Exception as error:
            # One that has an index comes from an inner function whose own setting is to raise.
            if hasattr(error, "index"):
                vars(error)["index"] = index
            elif options.on_error == "nan":
                return python.FAILED
            else:
                for_element(error, None, index, arguments.numbers(cores), options)
            raise
        arguments.parameters.cores.check_results(name, arguments.groups, result)
        return result

    with outermost(arguments.parameters.cores, arguments.cores):
        leaves, structure, ok = python.run(element, shape, arrays, arguments.cores)
    if structure is None:
        return NotImplemented
    places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)]
    dtypes = [result_dtype(leaves[n].dtype, floats, options.compute_dtype) for n in places]
    check_out(dtypes, request.out_dtypes)
    out = out or [None] * len(places)
    types = [Type(d, leaves[n].shape[len(shape) :]) for n, d in zip(places, dtypes, strict=True)]
    shape, outputs = _outputs(shape, types, out)
    for place, dtype, output, handed in zip(places, dtypes, outputs, out, strict=True):
        with np.errstate(all="ignore"):
            output[...] = leaves[place].astype(dtype)
        (leaves[place],) = _handed_back([output], [handed])
    result = structure.build(iter(leaves))
    return (result, np.broadcast_to(ok, shape).copy()[()]) if request.reports_success else result


def _outputs(shape: Shape, types: Sequence[Type], out: Out) -> tuple[Shape, Sequence[Array]]:
    """The batch's shape, which `out` may widen, and room for each result."""
    shape = widened(shape, types, out)
    dtypes, shapes = [type.dtype for type in types], [(*shape, *type.sizes) for type in types]
    return shape, batches.prepare(shape, [], [], dtypes, out, shapes).outputs


def _all_failed(trace: Trace, shape: Shape, out: Out) -> Any:
    """The results when no element has succeeded, or there is none."""
    out = [*out, *[None] * (len(trace.kernel.output_dtypes) - len(out))]
    outputs = _outputs(shape, trace.kernel.output_types, out)[1]
    for output in outputs:
        output[...] = np.nan if output.dtype.kind == "f" else 0
    return trace.results.build(_handed_back(outputs, out))
