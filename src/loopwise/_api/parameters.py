"""A function's parameters, and the sorting of one call's arguments by their roles."""

import copy
import functools
import inspect
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from inspect import Parameter
from types import FunctionType
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._api.cores import SCALARS, Cores, Operand
from loopwise._hosts import labels
from loopwise._hosts import numpy as host
from loopwise._ir.types import Shape
from loopwise._syntax.binding import binder
from loopwise._syntax.guards import ArrayType
from loopwise._syntax.objects import StandIn
from loopwise._syntax.outside import Numbers
from loopwise._trace.scalars import Kind
from loopwise._trees import LEAF, Layout, Structure, flatten, is_record, is_tuple

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_NUMPYS = np.ndarray | np.generic
_ROOTS = int | float | str | Enum | np.dtype | None


class Role(Enum):
    BATCHED = auto()
    SHARED = auto()
    STATIC = auto()
    RECEIVER = auto()  # a method's `self`


_NUMBERS = {
    Role.SHARED: Numbers.VARIABLE,
    Role.STATIC: Numbers.CONSTANT,
    Role.RECEIVER: Numbers.WATCHED,
}


class Parameters:
    def __init__(
        self, function: Callable[..., Any], name: str, shared: Any, static: Any, cores: Cores
    ) -> None:
        self.cores = cores
        listed = list(_signature(function).parameters.values())
        if _is_numpys(inspect.unwrap(function, stop=_is_numpys)):
            # Defaults are passed on like any argument, which NumPy's for these cannot be.
            listed = list(itertools.takewhile(lambda each: each.name != "out", listed))
        self.names = [each.name for each in listed]
        self.kinds = [each.kind for each in listed]
        self.declared = {"shared": self._checked("shared", shared, name)}
        self.declared["static"] = self._checked("static", static, name)
        if both := sorted(set(self.declared["shared"]) & set(self.declared["static"])):
            raise ValueError(f"{both[0]!r} cannot be both shared and static")
        self.roles = [self._role(position, each) for position, each in enumerate(listed)]
        defaults = [each for each in listed if each.default is not Parameter.empty]
        self._function = function
        self._bind = binder(
            name,
            tuple(zip(self.names, self.kinds, strict=True)),
            tuple(each.default for each in defaults if each.kind is not Parameter.KEYWORD_ONLY),
            {each.name: each.default for each in defaults if each.kind is Parameter.KEYWORD_ONLY},
        )

    def for_derivative(self) -> "Parameters":
        derived = copy.copy(self)
        derived.cores = self.cores.for_derivative()
        return derived

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """Each parameter's value. Defaults can be reassigned, so they are read on every call."""
        if function := self.holder_of_defaults():
            self._bind.__defaults__ = function.__defaults__
            self._bind.__kwdefaults__ = function.__kwdefaults__
        return self._bind(*args, **kwargs)

    def holder_of_defaults(self) -> FunctionType | None:
        function = self._function
        is_plain = type(function) is FunctionType and "__wrapped__" not in vars(function)
        return function if is_plain else None  # type: ignore[return-value]

    def _checked(self, option: str, given: Any, function: str) -> tuple[str, ...]:
        is_one = isinstance(given, str) or not isinstance(given, Iterable)
        names = (given,) if is_one else tuple(given)
        for name in names:
            if name not in self.names:
                raise ValueError(
                    f"{option}= names {name!r}, but the parameters of {function} are "
                    f"({', '.join(self.names)})"
                )
        return names

    def _role(self, position: int, parameter: Parameter) -> Role:
        if parameter.name in self.declared["static"]:
            return Role.STATIC
        is_keyword = parameter.kind in (Parameter.KEYWORD_ONLY, Parameter.VAR_KEYWORD)
        if is_keyword or parameter.name in self.declared["shared"]:
            return Role.SHARED
        return Role.RECEIVER if position == 0 and parameter.name == "self" else Role.BATCHED

    def roles_given(self, has_receiver: bool) -> list[Role]:
        is_named = has_receiver and self.kinds[:1] != [Parameter.VAR_POSITIONAL]
        return [Role.RECEIVER, *self.roles[1:]] if is_named else self.roles

    def name_at(self, position: int) -> str:
        """The parameter that a positional argument goes to."""
        for number, (name, kind) in enumerate(zip(self.names, self.kinds, strict=True)):
            if number == position or kind is Parameter.VAR_POSITIONAL:
                return name
        return ""

    def path_at(self, position: int) -> str:
        """How messages spell a positional argument."""
        name = self.name_at(position)
        number = self.names.index(name)
        is_variadic = self.kinds[number] is Parameter.VAR_POSITIONAL
        return f"{name}[{position - number}]" if is_variadic else name

    def unbind(self, values: Iterable[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The inverse of `bind`."""
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for name, kind, value in zip(self.names, self.kinds, values, strict=True):
            if kind is Parameter.VAR_POSITIONAL:
                args.extend(value)
            elif kind is Parameter.VAR_KEYWORD:
                kwargs.update(value)
            elif kind is Parameter.KEYWORD_ONLY:
                kwargs[name] = value
            else:
                args.append(value)
        return args, kwargs


def _is_numpys(function: Any) -> bool:
    return isinstance(function, np.ufunc | type(np.where))


def _as_coded(function: Any) -> Any:
    """The functions of `xp` show the standard's signatures, but their code takes more."""
    if isinstance(function, functools.partial):
        inner = _as_coded(function.func)
        if inner is not function.func:
            return functools.partial(inner, *function.args, **function.keywords)
    if not isinstance(function, FunctionType) or "__text_signature__" not in vars(function):
        return function
    coded = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    coded.__kwdefaults__ = function.__kwdefaults__
    return coded


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """A wrapper's own signature, unless it just passes everything on."""
    try:
        own = inspect.signature(_as_coded(function), follow_wrapped=False)
        if any(each.kind not in _VARIADIC for each in own.parameters.values()):
            return own
    except ValueError:
        pass
    try:
        inner = inspect.unwrap(function, stop=lambda each: hasattr(each, "__signature__"))
        coded = _as_coded(inner)
        return inspect.signature(function if coded is inner else coded)
    except ValueError:  # some builtins have none
        return inspect.Signature([Parameter("args", Parameter.VAR_POSITIONAL)])


def _code_id(function: Any) -> int:
    """The same for each lambda that one expression makes."""
    while isinstance(function, StandIn) and hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return id(function.__code__ if isinstance(function, FunctionType) else type(function))


def _is_foreign_array(value: Any) -> bool:
    return hosts.host_of(value) is not None and not is_record(value) and not is_tuple(value)


def is_root(leaf: Any) -> bool:
    """Whether a leaf of a batched argument is the same for every element, and so is no array."""
    if isinstance(leaf, _NUMPYS):
        return False
    return isinstance(leaf, _ROOTS) or callable(leaf)


class Arguments:
    """One call's arguments, as arrays to batch over and roots to read everything else from."""

    def __init__(
        self,
        parameters: Parameters,
        name: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        has_receiver: bool,
    ) -> None:
        self.parameters = parameters
        self.arrays: list[Any] = []
        self.types: list[ArrayType] = []
        self.roots: list[Any] = []
        self.groups: list[list[Operand]] = []  # left empty where every core is a scalar
        self.functions: tuple[int, ...] = ()  # tells apart the code of the callables among roots
        self._operands: list[Operand] = []  # of the argument that is being added
        self._is_array: list[bool] = []  # for each operand
        self._has_cores = parameters.cores is not SCALARS
        self.structures: list[Structure] = []
        self._leaves: list[Numbers | None] = []  # for a root, what its numbers are; else `None`
        self._key: list[Hashable] = []
        values = parameters.bind(args, kwargs)
        roles = parameters.roles_given(has_receiver)
        for path, kind, role, value in zip(
            parameters.names, parameters.kinds, roles, values, strict=True
        ):
            if role is not Role.BATCHED:
                if role is Role.SHARED:
                    host.check_shared(value, path)
                self.structures.append(LEAF)
                self._add_root(value, _NUMBERS[role])
            elif kind is Parameter.VAR_POSITIONAL:
                children = [self._add(each, f"{path}[{n}]") for n, each in enumerate(value)]
                layout = Layout(tuple, tuple(range(len(value))))
                self.structures.append(Structure(layout, tuple(children)))
            else:
                self.structures.append(self._add(value, path))
            self._key.append(None)  # marks where each parameter's leaves end
        self.cores: list[Shape] = [()] * len(self.arrays)
        if self._has_cores:
            ranks = itertools.compress(parameters.cores.ranks(name, self.groups), self._is_array)
            pairs = zip(self.types, ranks, strict=True)
            self.cores = [type.shape[len(type.shape) - rank :] for type, rank in pairs]
        self.key = (*self._key, *self.cores, self.functions)

    def _add(self, argument: Any, path: str) -> Structure:
        if type(argument) in (np.ndarray, float, int) or _is_foreign_array(argument):
            structure = LEAF
            self._add_leaf(argument, path)
        else:
            leaves, structure = flatten(argument, self.parameters.cores.is_array_list)
            self._key.append(structure)
            for leaf, own in zip(leaves, structure.paths(path), strict=True):
                self._add_leaf(leaf, own)
        if self._operands or argument is None:
            self.groups.append(self._operands)
            self._operands = []
        return structure

    def _add_leaf(self, leaf: Any, path: str) -> None:
        if not is_root(leaf):
            try:
                array, type = hosts.as_array(leaf, path)
            except TypeError:
                labels.refuse(leaf, path)
                raise
            self.arrays.append(array)
            self.types.append(type)
            self._leaves.append(None)
            self._key.append((type.dtype, type.weak))
            if self._has_cores:
                self._operands.append(Operand(path, Kind(type.dtype), type.shape))
                self._is_array.append(True)
        elif isinstance(leaf, int | float):
            self._add_root(leaf, Numbers.VARIABLE)
            if self._has_cores:
                self._operands.append(Operand.of(path, leaf))
                self._is_array.append(False)
        else:
            self._add_root(leaf, Numbers.WATCHED)

    def _add_root(self, value: Any, numbers: Numbers) -> None:
        self.roots.append(value)
        self._leaves.append(numbers)
        # Guards tell traces apart too; the key just keeps the list to search short.
        is_label = type(value) is str or (numbers is Numbers.CONSTANT and type(value) is int)
        self._key.append((numbers, value if is_label else None))
        if callable(value):
            self.functions += (_code_id(value),)

    @property
    def batch_dimensions(self) -> list[Shape]:
        """What comes before the core, in the shape of each array."""
        pairs = zip(self.types, self.cores, strict=True)
        return [type.shape[: len(type.shape) - len(core)] for type, core in pairs]

    @property
    def are_arrays(self) -> list[bool]:
        """For each leaf; the others are roots."""
        return [numbers is None for numbers in self._leaves]

    @property
    def root_numbers(self) -> list[Numbers]:
        return [numbers for numbers in self._leaves if numbers]

    def _interleave(self, cores: Iterable[Any], roots: Iterable[Any]) -> Iterator[Any]:
        sources = iter(cores), iter(roots)
        return iter([next(sources[numbers is not None]) for numbers in self._leaves])

    def rebuild(
        self, cores: Iterable[Any], roots: Iterable[Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The arguments for the Python function, with these in place of the arrays and roots."""
        leaves = self._interleave(cores, roots)
        return self.parameters.unbind([each.build(leaves) for each in self.structures])

    def _paths(self) -> list[str]:
        pairs = zip(self.parameters.names, self.structures, strict=True)
        return [path for name, structure in pairs for path in structure.paths(name)]

    def array_names(self) -> list[str]:
        return [path for path, leaf in zip(self._paths(), self._leaves, strict=True) if not leaf]

    def root_names(self) -> list[str]:
        return [path for path, leaf in zip(self._paths(), self._leaves, strict=True) if leaf]

    def by_name(self, cores: Iterable[Any]) -> dict[str, Any]:
        """Every leaf, in order, with these in place of the arrays."""
        return dict(zip(self._paths(), self._interleave(cores, self.roots), strict=True))

    def numbers(self, cores: Iterable[Any]) -> dict[str, Any]:
        """The arguments that are numbers, for one element, by name."""
        named = self.by_name(cores).items()
        return {name: value for name, value in named if isinstance(value, int | float | np.generic)}
