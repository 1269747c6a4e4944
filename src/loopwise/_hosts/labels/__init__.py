"""Arrays that carry labels or a mask, which are taken off before a call and put back after it."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from loopwise._hosts.numpy import class_name

Named = Mapping[str, Any]  # a call's batched arguments, leaf by leaf, by their paths
Call = Callable[[Named], list[Any]]  # gives the numbers and arrays of the result

_MODULES = {
    ("numpy", "MaskedArray"): "masks",
    ("pandas", "Series"): "pandas",
    ("pandas", "DataFrame"): "pandas",
    ("xarray", "DataArray"): "xarray",
    ("xarray", "Dataset"): "xarray",
    ("xarray", "Variable"): "xarray",
}
_REMEDIES = {"masks": ".filled(...)", "pandas": ".to_numpy()", "xarray": ".data"}


class LabelError(TypeError):
    """A labelled or masked array, where only a plain one will do."""


def kind_of(value: object) -> str | None:
    """The module that handles it. A library is never imported to find out."""
    names = ((base.__module__.partition(".")[0], base.__name__) for base in type(value).__mro__)
    return next(filter(None, map(_MODULES.get, names)), None)


def refuse(value: object, name: str) -> None:
    """Raise if it has labels or a mask."""
    if kind := kind_of(value):
        raise LabelError(
            f"argument {name!r} is a {class_name(value)}, whose "
            f"{'mask' if kind == 'masks' else 'labels'} can only be kept in a batched argument of "
            f"a call to an elementwise function, without out=; pass its {_REMEDIES[kind]}"
        ) from None


def around(call: Call, arguments: Named) -> list[Any]:
    """`call` on what these arguments hold, with their labels or masks on its results."""
    kinds = {kind: name for name, value in arguments.items() if (kind := kind_of(value))}
    if len(kinds) > 1:
        found = (f"{name!r} is a {class_name(arguments[name])}" for name in kinds.values())
        raise TypeError(f"{' and '.join(found)}, which cannot be mixed; convert them to one kind")
    (kind,) = kinds
    results: list[Any] = importlib.import_module(f"{__name__}.{kind}").around(call, arguments)
    return results


def require_scalars(result: Any, shape: tuple[int, ...]) -> None:
    if tuple(result.shape[len(shape) :]):
        raise TypeError(
            f"each element gives an array of shape {tuple(result.shape[len(shape) :])}, whose axes "
            "have no labels; return a tuple or a dict of numbers, or pass plain arrays"
        )
