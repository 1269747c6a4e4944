"""`jvp` and `vjp` on arrays, which run a kernel and its derivative kernels on a host."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._api import running
from loopwise._api.function import Function
from loopwise._api.maps import over_batch
from loopwise._api.products import inside
from loopwise._api.products.matching import TANGENTS, for_numbers, matched, no_tangent
from loopwise._api.results import localised
from loopwise._api.wrappers import APPLY, refuse_python_backend, run_like
from loopwise._backends import python
from loopwise._backends.kernel import Kernel
from loopwise._syntax import access
from loopwise._trace.builder import ACTIVE
from loopwise._trace.scalars import cast, computed_as
from loopwise._trace.values import converted, from_graph, shape_of
from loopwise._transforms.jvp import inline
from loopwise._trees import flatten, map_leaves, split


class _Call:
    """A call from outside compiled code, and where each part of its arguments went."""

    def __init__(self, function: Any, primals: tuple[Any, ...]) -> None:
        refuse_python_backend()
        # Fresh containers, since one that is reached by two paths is read by only the first.
        self.primals = primals = map_leaves(lambda leaf: leaf, primals)
        if isinstance(function, Function):
            args, skipped = primals, len(function._receiver)
        else:
            function, args, skipped = run_like(function, APPLY), (function, *primals), 1
        arguments, _, request = function._prepare(args, {}, reports_success=False)
        if request.options.backend == "python":
            raise python.no_derivatives()
        self.trace, arrays = function._find(arguments, request)
        self.arrays = running.seeded(self.trace, arrays)
        self.kernel = self.trace.kernel
        self.result = running.run(self.trace, self.arrays)
        self.paths = [function._parameters.path_at(skipped + n) for n in range(len(primals))]

    def inputs(self) -> Iterator[tuple[str, Any, int | None]]:
        """The path of each leaf of the primals, the leaf, and its position among the inputs."""
        for path, primal in zip(self.paths, self.primals, strict=True):
            yield from self._inputs(path, primal)

    def _inputs(self, path: str, tree: Any) -> Iterator[tuple[str, Any, int | None]]:
        if path in self.trace.positions or not (parts := split(tree)):
            yield path, tree, self.trace.positions.get(path)
            return
        for key, child in zip(parts[0].keys, parts[1], strict=True):
            yield from self._inputs(parts[0].path_to(path, key), child)

    def is_leaf(self) -> Callable[[Any], bool]:
        """Lists that were taken as arrays are leaves."""
        leaves = {id(leaf) for _, leaf, _ in self.inputs()}
        return lambda node: id(node) in leaves

    def is_float(self, position: int | None) -> bool:
        return position is not None and self.kernel.input_types[position].dtype.kind == "f"

    def run(
        self, kernel: Kernel, extras: Sequence[tuple[str, Any, tuple[int, ...]]]
    ) -> Sequence[Any]:
        """Run a derivative, given each further input's name, value and greatest shape."""
        arrays, dtypes = list(self.arrays), [type.dtype for type in kernel.input_types]
        for position, (name, value, shape) in enumerate(extras, len(arrays)):
            array, type = hosts.as_array(
                np.asarray(value) if isinstance(value, int | float) else value, name
            )
            core = kernel.input_types[position].sizes
            pairs = zip(type.shape[::-1], shape[::-1], strict=False)
            spreads = len(type.shape) <= len(shape) and all(m in (1, n) for m, n in pairs)
            if not spreads or type.shape[len(type.shape) - len(core) :] != core:
                raise ValueError(f"{name} has shape {type.shape}, where {shape} is needed")
            if isinstance(array, np.ndarray) and not type.shape:
                array = array.astype(dtypes[position])
            else:
                dtypes[position] = type.dtype
            arrays.append(array)
        return hosts.choose(arrays).call(kernel.with_dtypes(dtypes), arrays)

    def traced_gradients(self, wanted: Sequence[int], weights: Mapping[int, Any]) -> Sequence[Any]:
        """For a pullback that compiled code calls, as in `vmap(pullback)`."""
        kernel, arrays = self.kernel, access.read_attribute(self, "arrays")
        batches = kernel.batch_dimensions([shape_of(array) for array in arrays])

        def element(*cores: Any) -> list[Any]:
            inputs = list(map(converted, cores, (type.dtype for type in kernel.input_types)))
            results = inline(kernel.body, inputs)
            return [from_graph(cast(each, computed_as(each.type.dtype))) for each in results]

        def whole(*variables: Any) -> Any:
            given = dict(enumerate(arrays)) | dict(zip(wanted, variables, strict=True))
            return over_batch(kernel.name, element, list(given.values()), batches)

        outputs, pullback = inside.vjp(whole, tuple(arrays[n] for n in wanted))
        gradients: Sequence[Any] = pullback([weights.get(n) for n in range(len(outputs))])
        return gradients


def jvp(function: Any, primals: tuple[Any, ...], tangents: Any) -> tuple[Any, Any]:
    call = _Call(function, primals)
    moving = {}
    given = matched(TANGENTS, call.primals, tangents, call.is_leaf())
    for (path, _, position), tangent in zip(call.inputs(), given, strict=True):
        if tangent is None:
            continue
        if position is not None and call.is_float(position):
            moving[position] = f"the tangent of {path}", tangent, tuple(call.arrays[position].shape)
        else:
            raise no_tangent("static, or not a float", repr(path))
    order = tuple(sorted(moving))
    floats = iter(call.run(call.kernel.jvp(order), [moving[position] for position in order]))
    changes = [next(floats) if dtype.kind == "f" else None for dtype in call.kernel.output_dtypes]
    return call.result, call.trace.results.build(changes, with_fixed=False)


def vjp(function: Any, primals: tuple[Any, ...]) -> tuple[Any, Callable[[Any], Any]]:
    call = _Call(function, primals)
    # The pullback runs the function again, and the caller may have written to these by then.
    call.arrays = [x if hosts.may_be_differentiated(x) else x.copy() for x in call.arrays]
    leaves, kernel = list(call.inputs()), call.kernel
    structure = flatten(call.primals, call.is_leaf())[1]
    wanted = tuple(sorted(n for _, _, n in leaves if n is not None and call.is_float(n)))
    shapes = kernel.output_shapes([tuple(array.shape) for array in call.arrays])

    def pullback(cotangent: Any) -> Any:
        cotangent = localised(cotangent) if ACTIVE.get() else cotangent
        weights = for_numbers(call.trace.results, call.result, cotangent)
        given = {n: weight for n, weight in enumerate(weights) if weight is not None}
        if any(kernel.output_dtypes[n].kind != "f" for n in given):
            raise TypeError("a result that is not a float has no cotangent; give None")
        if ACTIVE.get():
            found = call.traced_gradients(wanted, given)
        else:
            extras = [("the cotangent", weight, shapes[n]) for n, weight in given.items()]
            found = call.run(kernel.vjp(wanted, tuple(given)), extras) if wanted else []
        gradients: dict[int | None, Any] = dict(zip(wanted, found, strict=True))
        return structure.build(gradients.get(position) for _, _, position in leaves)

    return call.result, pullback
