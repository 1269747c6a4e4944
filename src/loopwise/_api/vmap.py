"""`vmap`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopwise import _hosts as hosts
from loopwise._api.cores import Slices, is_list_of_numbers, mismatch
from loopwise._api.function import Function, is_in_dynamo
from loopwise._api.maps import as_array, emit_map
from loopwise._api.results import checked, localised, private
from loopwise._api.wrappers import Wrapper, apply_outside, run_like
from loopwise._backends import python
from loopwise._ir.flow import independent_nodes
from loopwise._ir.graph import Region, Value
from loopwise._ir.ops.structured import Call
from loopwise._syntax import calls
from loopwise._syntax.session import current
from loopwise._trace import shaping
from loopwise._trace.builder import ACTIVE
from loopwise._trace.values import from_graph, graph_value
from loopwise._transforms import tidy
from loopwise._trees import LEAF, Structure, flatten, is_record, map_leaves, split


class _Part(NamedTuple):
    """An array and its mapped axis, or anything at all and `None`."""

    path: str
    value: Any
    axis: int | None


def _is_numeric(leaf: Any) -> bool:
    is_array = hasattr(leaf, "shape") and not callable(leaf) and not isinstance(leaf, np.dtype)
    return is_array or isinstance(leaf, (int, float, list))


def _shape(leaf: Any) -> tuple[int, ...]:
    return tuple(getattr(leaf, "shape", ()))


def _spread(option: str, axes: Any, tree: Any, path: str, parts: list[_Part]) -> Structure:
    """Take a tree apart, as far as is needed to give each part one of `axes`, a prefix of it."""
    given = split(axes)
    is_array = given is None and is_list_of_numbers(tree) and option == "in_axes"
    own = None if axes is None or is_array else split(tree)
    if given is None and own is None:
        axis = operator.index(axes) if axes is not None and _is_numeric(tree) else None
        parts.append(_Part(path, tree, axis))
        return LEAF
    if own is None or (given is not None and set(given[0].keys) != set(own[0].keys)):
        found = f"a {type(tree).__name__} with the keys {list(own[0].keys)}" if own else "no tree"
        raise mismatch(
            f"vmap has {axes!r} in {option} for {path}, which is {found}",
            f"Give {option} the form of the {'arguments' if option == 'in_axes' else 'result'}, "
            "with an integer or None for any part.",
        )
    by_key = dict(zip(given[0].keys, given[1], strict=True)) if given else {}
    children = [
        _spread(option, by_key.get(key, axes), child, own[0].path_to(path, key), parts)
        for key, child in zip(own[0].keys, own[1], strict=True)
    ]
    return Structure(own[0], tuple(children))


def _checked_axis(option: str, part: _Part) -> int:
    shape = _shape(part.value)
    if part.axis is None or not -len(shape) <= part.axis < len(shape):
        raise mismatch(
            f"vmap has the axis {part.axis} in {option} for {part.path}, whose shape is {shape}",
            "Choose an axis that it has, or None for none.",
        )
    return part.axis % len(shape)


def mapped_inputs(
    in_axes: Any, args: Any, kwargs: Any, to_array: Callable[[Any], Any]
) -> tuple[list[_Part], Callable[[Sequence[Any]], Any], int]:
    """The parts of a call, what makes `(args, kwargs)` of as many others, and the mapped size."""
    if isinstance(in_axes, tuple | list) and len(in_axes) != len(args):
        raise mismatch(
            f"vmap has in_axes={in_axes!r}, but the call has {len(args)} positional arguments",
            "Give one entry for each, or one integer for them all.",
        )
    parts: list[_Part] = []
    positional = _spread("in_axes", in_axes, args, "args", parts)
    count = len(parts)
    named = _spread("in_axes", 0, kwargs, "kwargs", parts)
    sizes = {}
    for position, (path, value, axis) in enumerate(parts):
        if axis is None:
            continue
        part = _Part(path, to_array(value) if type(value) is list else value, axis)
        if position >= count and not _shape(part.value):
            parts[position] = _Part(path, value, None)
        else:
            axis = _checked_axis("in_axes", part)
            parts[position] = _Part(path, part.value, axis)
            sizes[f"axis {axis} of {path}, whose shape is {_shape(part.value)}"] = _shape(
                part.value
            )[axis]
    if not sizes:
        raise mismatch("vmap has no array to map over", "Give at least one an axis in in_axes.")
    (first, size), *others = sizes.items()
    for other, own in others:
        if own != size:
            raise mismatch(
                f"vmap finds {size} elements along {first}, but {own} along {other}",
                "Map axes of one size, with None in in_axes for an argument that is shared.",
            )

    def rebuild(values: Sequence[Any]) -> Any:
        return positional.build(iter(values[:count])), named.build(iter(values[count:]))

    return parts, rebuild, size


class Mapped(Wrapper):
    def __init__(self, function: Callable[..., Any], in_axes: Any, out_axes: Any) -> None:
        super().__init__(function)
        self.__name__ = self.__qualname__ = f"vmap({self.__name__})"
        self._in_axes, self._out_axes = in_axes, out_axes

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        in_dynamo = is_in_dynamo()
        if not in_dynamo and ACTIVE.get():
            function, *axes = map(self._read, ("_function", "_in_axes", "_out_axes"))
            return _inside(function, *map(localised, (*axes, args, kwargs)))
        has_unmapped = any(axis is None for axis in flatten(self._out_axes)[0])
        if has_unmapped and (in_dynamo or not python.IS_RUNNING.get()):
            return apply_outside(self, args, kwargs)  # only a trace can tell that it is the same
        return _outside(self._function, self._in_axes, self._out_axes, args, kwargs)


def batched_call(
    function: Any, in_axes: Any, args: Any, kwargs: Any
) -> tuple[Function, Any, dict[str, Any], list[int]]:
    """A function whose batch is the mapped axis, its arguments, and where each had that axis."""
    parts, rebuild, _ = mapped_inputs(in_axes, args, kwargs, _listed)
    mapped = [None if axis is None else _moved(x, axis, 0) for _, x, axis in parts]
    whole = [x if axis is None else None for _, x, axis in parts]
    element = run_like(function, _ELEMENT.__get__(function))
    axes = [axis for _, _, axis in parts if axis is not None]
    return element, rebuild(mapped), {"whole": rebuild(whole)}, axes


def result_axes(out_axes: Any, result: Any) -> list[int | None]:
    """Where the mapped axis is to go in each array of a batched call's result."""
    parts: list[_Part] = []
    _spread("out_axes", out_axes, result, "result", parts)
    return [
        None if part.axis is None else _checked_axis("out_axes", part)
        for part in parts
        for leaf in flatten(part.value)[0]
        if _is_numeric(leaf)
    ]


def _outside(function: Any, in_axes: Any, out_axes: Any, args: Any, kwargs: Any) -> Any:
    element, args, kwargs, _ = batched_call(function, in_axes, args, kwargs)
    result = element(*args, **kwargs)

    def placed(part: _Part) -> Any:
        if part.axis is None:
            return map_leaves(lambda leaf: leaf[0] if _is_numeric(leaf) else leaf, part.value)
        return _moved(part.value, 0, _checked_axis("out_axes", part))

    outputs: list[_Part] = []
    structure = _spread("out_axes", out_axes, result, "result", outputs)
    return structure.build(iter([placed(part) for part in outputs]))


def _listed(numbers: list[Any]) -> Any:
    return hosts.as_array(numbers, "args")[0]


def _moved(array: Any, source: int, destination: int) -> Any:
    if source == destination:
        return array
    if is_in_dynamo() and hasattr(array, "movedim"):  # it cannot trace the choice of a host
        return array.movedim(source, destination)
    return hosts.choose([array]).move_axis(array, source, destination)


def _element(self: Any, args: Any, kwargs: Any, *, whole: Any) -> Any:
    """Call `self`. `whole` has the arguments that are not mapped, where the others have `None`."""
    if not ACTIVE.get():
        args, kwargs = _merged((args, kwargs), whole)
        return self(*args, **kwargs)
    name = getattr(self, "__name__", "the function")
    current().start_at(self, name)
    return checked(name, calls.call(self, *private(_merged((args, kwargs), whole))))


def _merged(mapped: Any, whole: Any) -> Any:
    if (parts := split(mapped)) is None:
        return whole if mapped is None else mapped
    others = split(whole)
    assert others is not None
    return parts[0].build(map(_merged, parts[1], others[1]))


# One function for them all, so that a fresh lambda does not recompile.
_ELEMENT = Function(_element, _cores=Slices())
_ELEMENT.__name__ = "vmap"


def _inside(
    function: Any, in_axes: Any, out_axes: Any, args: Any, kwargs: Mapping[str, Any]
) -> Any:
    name = getattr(function, "__name__", "the function")
    parts, rebuild, size = mapped_inputs(in_axes, args, kwargs, as_array)
    inputs = [
        shaping.move_axis(graph_value(x), axis, 0) for _, x, axis in parts if axis is not None
    ]

    def element(*slices: Any) -> Any:
        remaining = iter(slices)
        values = [x if axis is None else next(remaining) for _, x, axis in parts]
        return calls.call(function, *private(rebuild(values)))

    traced, outputs = emit_map(name, element, inputs, size)
    # Until it is known where each goes, a result is stood for by its number.
    numbered = traced.results.build(range(len(outputs)))

    def placed(path: str, number: Any, axis: int | None) -> Any:
        if not isinstance(number, int):
            return number
        if axis is None:
            same = _unmapped(name, path, traced.region, traced.region.results[number])
            return from_graph(same, traced.kinds[number].weak)
        axis = _checked_axis("out_axes", _Part(path, from_graph(outputs[number]), axis))
        return from_graph(shaping.move_axis(outputs[number], 0, axis))

    def each_placed(part: _Part) -> Any:
        leaves, structure = flatten(part.value)
        pairs = zip(structure.paths(part.path), leaves, strict=True)
        return structure.build(placed(path, leaf, part.axis) for path, leaf in pairs)

    results: list[_Part] = []
    structure = _spread("out_axes", out_axes, numbered, "result", results)
    return structure.build(map(each_placed, results))


def _unmapped(name: str, path: str, element: Region, result: Value) -> Value:
    """Work out, once, a result that must not depend on the element."""
    closed = Region(element.params, element.nodes, [result]).closed()
    region, count = tidy(closed), len(element.params)
    nodes = independent_nodes(region, region.params[:count], region.results[0])
    if nodes is None:
        raise mismatch(
            f"vmap has None in out_axes for {path}, but {name} computes it from a mapped argument",
            "Give it an axis.",
        )
    body = Region(region.params[count:], nodes, region.results)
    return current().append(Call(inputs=closed.params[count:], name=name, body=body))[0]


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Return a function that applies `f` to each slice of its arguments, and stacks the results.

    Each slice takes its own branches and its own number of steps. It works inside compiled code,
    and outside it, where it compiles `f` just once, whatever the size of the mapped axis.

    Parameters
    ----------
    in_axes
        The axis to map in each positional argument, or `None` to give it to every slice whole.
        One value serves a whole tree, or give a tuple with a value, or a tree, for each argument.
        Keyword arguments that are arrays are mapped along axis 0.
    out_axes
        Where the mapped axis goes in each result, in the same way. `None` is for a result that
        does not depend on any mapped argument.

    Examples
    --------
    >>> import numpy as np
    >>> import loopwise as lw
    >>> columns = np.array([[1.0, 2.0, 3.0], [0.0, 1.0, 0.0]])
    >>> lw.vmap(lambda v, w: v @ w, in_axes=(1, None))(columns, np.array([1.0, 10.0]))
    array([ 1., 12.,  3.])
    """
    if isinstance(in_axes, dict):
        raise TypeError(
            "in_axes is for positional arguments; put a dict in a tuple, as in ({...},)"
        )
    for option, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        for axis in flatten(axes, is_record)[0]:  # which may have a string, where its argument has
            is_axis = axis is None or (hasattr(axis, "__index__") and not isinstance(axis, bool))
            if not is_axis and not is_record(axis):
                raise TypeError(f"{option} must hold only integers and None; got {axes!r}")
    return Mapped(f, in_axes, out_axes)
