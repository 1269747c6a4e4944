"""Which dimensions of each argument a function sees, and which are the batch's."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from loopwise._contexts import holding
from loopwise._errors import TraceError
from loopwise._ir.types import Shape
from loopwise._trace.builder import ACTIVE
from loopwise._trace.scalars import Kind, is_scalar
from loopwise._trace.values import is_numeric, kind_of_any, shape_of
from loopwise._trees import flatten

Entry = tuple[int | str, ...]  # a fixed size or a name for each dimension

_DIMENSION = r"(?:[0-9]+|[^\W\d]\w*)"
_ENTRY = rf"\(\s*(?:{_DIMENSION}\s*(?:,\s*{_DIMENSION}\s*)*(?:,\s*)?)?\)"
_ENTRIES = re.compile(rf"\s*(?:{_ENTRY}\s*(?:,\s*{_ENTRY}\s*)*)?")


class Operand(NamedTuple):
    """A number or an array, among a function's arguments or results."""

    path: str
    kind: Kind
    shape: Shape

    @classmethod
    def of(cls, path: str, value: Any) -> "Operand":
        return cls(path, kind_of_any(value), tuple(shape_of(value)))

    @property
    def type(self) -> str:
        name = f"{'an' if str(self.kind).startswith('i') else 'a'} {self.kind}"
        return f"{name} array of shape {self.shape}" if self.shape else f"{name} of shape ()"

    def __str__(self) -> str:
        return f"{self.path!r} is {self.type}"


# The operands in each argument. One that is `None` has an empty group; other constants have none.
Groups = Sequence[Sequence[Operand]]


def operands_in(tree: Any, path: str) -> list[Operand]:
    leaves, structure = flatten(tree)
    pairs = zip(structure.paths(path), leaves, strict=True)
    return [Operand.of(path, leaf) for path, leaf in pairs if is_numeric(leaf)]


def mismatch(cause: str, remedy: str) -> Exception:
    """For shapes that do not fit. Compiled code would take a `ValueError` for one element's own."""
    return TraceError(cause, remedy) if ACTIVE.get() else ValueError(f"{cause}\n{remedy}")


def is_list_of_numbers(node: Any) -> bool:
    """Whether it is a list that holds nothing but scalars, or other such lists."""
    if type(node) is not list or not node:
        return False
    return all(map(is_scalar, node)) or all(map(is_list_of_numbers, node))


class Cores:
    """Scalars, for `elementwise`. Subclasses choose other cores."""

    decorator = "elementwise"
    has_batch = True
    # Whether an `int` argument becomes a constant if it is needed as one. That is for functions
    # that loopwise compiles unasked, whose callers have nowhere to say `static=`.
    pins_integers = False

    def is_array_list(self, node: Any) -> bool:
        """Whether this is a list that stands for an array, and not for a tree."""
        return type(node) is list

    def ranks(self, name: str, groups: Groups) -> list[int]:
        """How many dimensions of each operand are its core's."""
        return [0 for group in groups for _ in group]

    def check_results(self, name: str, groups: Groups, result: Any) -> None:
        """Raise if one element's result is not what was promised."""

    def for_derivative(self) -> "Cores":
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "SCALARS" if self is SCALARS else super().__reduce__()


SCALARS = Cores()
# Under a call on scalars, arrays in a tree are tables, which an elementwise callee gets whole.
ON_SCALARS: ContextVar[bool] = ContextVar("on_scalars", default=False)


def outermost(cores: Cores, shapes: Sequence[Shape]) -> AbstractContextManager[None]:
    """Trace, or run in CPython, a call whose arguments have cores of these shapes."""
    return holding(ON_SCALARS, (cores is SCALARS or cores.pins_integers) and not any(shapes))


@dataclass(frozen=True)
class Whole(Cores):
    """Whole arrays, for `jit`."""

    decorator = "jit"
    has_batch = False
    pins_integers: bool = False
    lists_are_trees: bool = False  # even those that hold only numbers

    def is_array_list(self, node: Any) -> bool:
        return not self.lists_are_trees and is_list_of_numbers(node)

    def ranks(self, name: str, groups: Groups) -> list[int]:
        return [len(operand.shape) for group in groups for operand in group]


class Slices(Cores):
    """All but the first axis, for `vmap`."""

    def is_array_list(self, node: Any) -> bool:
        return False

    def ranks(self, name: str, groups: Groups) -> list[int]:
        return [len(operand.shape) - 1 for group in groups for operand in group]


@dataclass(frozen=True)
class Signature(Cores):
    """A gufunc's signature, for `blockwise`."""

    decorator = "blockwise"
    inputs: tuple[Entry, ...]
    outputs: tuple[Entry, ...] | None

    @classmethod
    def parse(cls, text: str) -> "Signature":
        if not isinstance(text, str):
            raise TypeError(
                f'blockwise needs a signature first, as in @blockwise("(n),()->(n)"); got {text!r}'
            )
        inputs, arrow, outputs = text.partition("->")
        if not _ENTRIES.fullmatch(inputs) or not _ENTRIES.fullmatch(outputs):
            raise ValueError(
                f"the signature {text!r} cannot be read; write each core as sizes or names in "
                'parentheses, as in "(3,3),(n),()->(3,3)"'
            )
        return cls(_entries(inputs), _entries(outputs) if arrow else None)

    def __str__(self) -> str:
        sides = [side for side in (self.inputs, self.outputs) if side is not None]
        return "->".join(",".join(map(_spelled, side)) for side in sides)

    def for_derivative(self) -> "Signature":
        return replace(self, outputs=None)

    def ranks(self, name: str, groups: Groups) -> list[int]:
        return [len(entry) for _, entry in self._match_inputs(name, groups, {})]

    def check_results(self, name: str, groups: Groups, result: Any) -> None:
        if self.outputs is None:
            return
        sizes: dict[str, tuple[int, Operand]] = {}
        self._match_inputs(name, groups, sizes)
        if type(result) is tuple:
            results = [operands_in(part, f"result[{n}]") for n, part in enumerate(result)]
        else:
            results = [operands_in(result, "result")]
        if (pairs := _paired(results, self.outputs)) is None:
            raise TraceError(
                self._miscounted(name, "returns", results, self.outputs),
                "Give each result an entry, or leave out the part from -> on.",
            )
        for operand, entry in pairs:
            if problem := _fault(operand, entry, sizes, is_exact=True):
                raise TraceError(
                    f'what {name} returns does not match its signature, "{self}": {problem}',
                    "Correct the signature, or leave out the part from -> on.",
                )

    def _match_inputs(
        self, name: str, groups: Groups, sizes: dict[str, tuple[int, Operand]]
    ) -> list[tuple[Operand, Entry]]:
        if (pairs := _paired(groups, self.inputs)) is None:
            raise mismatch(
                self._miscounted(name, "is given", groups, self.inputs),
                "Give each positional argument an entry, () for a scalar, or name it in shared=.",
            )
        for operand, entry in pairs:
            if problem := _fault(operand, entry, sizes, is_exact=False):
                raise mismatch(
                    f'the arguments of {name} do not match its signature, "{self}": {problem}',
                    "A core is an argument's last dimensions, and does not broadcast.",
                )
        return pairs

    def _miscounted(self, name: str, verb: str, groups: Groups, entries: Sequence[Entry]) -> str:
        operands = [operand for group in groups for operand in group]
        return (
            f'the signature of {name}, "{self}", has {len(entries)} '
            f"{'entry' if len(entries) == 1 else 'entries'} where it {verb} {len(operands)}: "
            f"{', '.join(map(str, operands)) or 'no numbers or arrays'}"
        )


def _entries(text: str) -> tuple[Entry, ...]:
    return tuple(
        tuple(int(word) if word.isdigit() else word for word in re.findall(r"\w+", entry))
        for entry in re.findall(_ENTRY, text)
    )


def _spelled(entry: Entry) -> str:
    return f"({','.join(map(str, entry))})"


def _paired(groups: Groups, entries: Sequence[Entry]) -> list[tuple[Operand, Entry]] | None:
    """There is an entry for each operand, or else one for all those of each group."""
    operands = [operand for group in groups for operand in group]
    if len(operands) == len(entries):
        return list(zip(operands, entries, strict=True))
    for counted in (list(filter(None, groups)), groups):
        if len(counted) == len(entries):
            pairs = zip(counted, entries, strict=True)
            return [(operand, entry) for group, entry in pairs for operand in group]
    return None


def _fault(
    operand: Operand, entry: Entry, sizes: dict[str, tuple[int, Operand]], *, is_exact: bool
) -> str | None:
    """Why an operand does not fit its entry. `sizes` learns each name's size, and where from."""
    extra = len(operand.shape) - len(entry)
    fits = extra == 0 if is_exact else extra >= 0
    for size, wanted in zip(operand.shape[extra:], entry, strict=True) if fits else ():
        if isinstance(wanted, int):
            fits = fits and size == wanted
        elif size != (known := sizes.setdefault(wanted, (size, operand)))[0]:
            return (
                f"{operand}, but its core must be {_spelled(entry)} with {wanted}={known[0]}, "
                f"since {known[1]}"
            )
    if fits:
        return None
    wanted_shape = f", a shape of {entry}" if all(isinstance(n, int) for n in entry) else ""
    return f"{operand}, but its core must be {_spelled(entry)}{wanted_shape * (len(entry) > 0)}"
