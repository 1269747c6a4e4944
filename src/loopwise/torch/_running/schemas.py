"""What an operator's schema says: its arguments, what it writes to, and its functional form."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from loopwise._hosts.torch.tensors import Tensor

Args = Sequence[Any]
Kwargs = Mapping[str, Any]

# These only say where results are kept, or where random numbers come from.
PLACEMENT = frozenset(
    {"layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"}
)
_FACTORY = frozenset({"dtype", "layout", "device", "pin_memory"})
_DTYPES = {3: torch.int32, 4: torch.int64, 6: torch.float32}  # a schema's defaults are numbers


class Call(NamedTuple):
    op: Any
    args: Args
    kwargs: Kwargs

    def run(self, function: Callable[..., Any]) -> Any:
        return function(*self.args, **self.kwargs)

    def map(self, change: Callable[[Any], Any]) -> "Call":
        kwargs = {name: mapped(change, value) for name, value in self.kwargs.items()}
        return Call(self.op, mapped(change, tuple(self.args)), kwargs)

    def tensors(self) -> list[Tensor]:
        found = []
        for value in (*self.args, *self.kwargs.values()):
            if isinstance(value, torch.Tensor):
                found.append(value)
            elif isinstance(value, list | tuple):
                found += [each for each in value if isinstance(each, torch.Tensor)]
        return found

    def bound(self) -> Iterator[tuple[Any, Any]]:
        """Each of the schema's arguments, with its value or its default."""
        for position, argument in enumerate(arguments(self.op)):
            if position < len(self.args):
                yield argument, self.args[position]
            else:
                yield argument, self.kwargs.get(argument.name, argument.default)


class Argument(NamedTuple):
    name: str
    type: str
    default: Any
    is_keyword: bool
    is_written: bool
    is_out: bool


@functools.cache
def arguments(op: Any) -> list[Argument]:
    return [
        Argument(a.name, str(a.real_type), _default(a), a.kwarg_only, _is_written(a), a.is_out)
        for a in op._schema.arguments
    ]


@functools.cache
def has_out(op: Any) -> bool:
    return any(argument.is_out for argument in arguments(op))


@functools.cache
def result_counts(op: Any) -> tuple[int, int]:
    """Of all its results, and of those that are not among its arguments."""
    returns = op._schema.returns
    return len(returns), sum(each.alias_info is None for each in returns)


def _default(argument: Any) -> Any:
    value = argument.default_value
    is_dtype = value is not None and "ScalarType" in str(argument.real_type)
    return _DTYPES[value] if is_dtype else value


def _is_written(argument: Any) -> bool:
    return argument.alias_info is not None and argument.alias_info.is_write


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, tuple | list):
        items = [mapped(change, each) for each in tree]
        return items if isinstance(tree, list) else tuple(items)
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, tuple | list):
        return [leaf for each in tree for leaf in leaves(each)]
    return [tree]


@functools.cache
def functional_form(op: Any) -> Any:
    """The operator that returns what this one does, and then whatever else it writes."""
    name = op.overloadpacket.__name__
    if name.startswith("__i") and name.endswith("__"):
        name = f"__{name[3:]}"
    elif not name.endswith("__"):
        name = name.removesuffix("_")
    wanted = {a.name: a.type for a in arguments(op) if not a.is_out}
    for spelling in (name, f"{name}_functional"):
        packet = getattr(getattr(torch.ops, op.namespace), spelling, None)
        for other in [getattr(packet, each) for each in packet.overloads()] if packet else []:
            own = [a.type for a in arguments(other) if a.name in wanted or a.name not in _FACTORY]
            if own == list(wanted.values()) and not other._schema.is_mutable:
                return other
    return None


def as_functional(call: Call) -> Call:
    """With no `out`, whose dtype stands in for one that is not given."""
    other, own = functional_form(call.op), arguments(call.op)
    outs = [each.name for each in own if each.is_out]
    kwargs = {name: value for name, value in call.kwargs.items() if name not in outs}
    takes_dtype = any(each.name == "dtype" and each.is_keyword for each in arguments(other))
    if takes_dtype and len(outs) == 1 and kwargs.get("dtype") is None:
        kwargs["dtype"] = call.kwargs[outs[0]].dtype
    # torch leaves out trailing defaults, which the other form may not have.
    rest = [each for each in own[len(call.args) :] if not each.is_keyword]
    theirs = arguments(other)[len(call.args) :]
    agree = all(a.default == b.default for a, b in zip(rest, theirs, strict=False))
    return Call(other, call.args if agree else [*call.args, *(a.default for a in rest)], kwargs)
