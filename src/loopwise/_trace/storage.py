"""Arrays with NumPy's aliasing: each is a view of a storage, whose graph value a write replaces."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Protocol

from loopwise._errors import TraceError
from loopwise._ir.graph import TRUE, Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import INT64, DType, Shape, Type
from loopwise._trace import shaping
from loopwise._trace.builder import Block, active, check, emit, escape_error
from loopwise._trace.scalars import Kind, cast, describe_array, wrap
from loopwise._trace.views import View


class Memory(Protocol):
    """What the interpreter's heap does for arrays."""

    def register(self, storage: "Storage") -> int:
        """Take in a new storage, and give it a number larger than any before."""

    def save(self, holder: Any) -> None:
        """Call before a change, so that a branch or a loop can undo it."""

    def lend(self, array: Any) -> None:
        """Note that the graph holds a view of a concrete array, which then must not change."""

    def write_refusal(self, arrays: Sequence[Any], blame: Sequence[object]) -> TraceError:
        """The error for a write to one of these concrete arrays, or else to one from outside."""


def memory() -> Memory:
    builder: Any = active()
    heap: Memory = builder.heap
    return heap


@dataclass(eq=False)
class Content:
    """What a storage holds. A cast to `dtype` waits for a read, which may want just one entry."""

    value: Value
    dtype: DType
    block: Block

    @property
    def blamed(self) -> list[Value]:
        return [self.value]

    @property
    def awaits_cast(self) -> bool:
        return self.dtype != self.value.type.dtype

    def read(self, view: View) -> Value:
        if not self.block.is_open:
            raise escape_error()
        return cast(view.read(self.value), self.dtype)

    def whole(self) -> Value:
        return self.read(View.of(self.value.type.sizes))


@dataclass(eq=False)
class Stale:
    """The content of a storage that a write may have reached. It is only an error if read."""

    blame: tuple[object, ...]

    def refusal(self) -> TraceError:
        return TraceError(
            "a write through a view cannot be honoured here: whether this array shares entries "
            "with one that was written to depends on a traced value, or on NumPy's memory order",
            "Take a .copy() of a view that a branch or a loop assigns to a variable, and of an "
            "array that is computed from a transposed one and then reshaped.",
            _blame=self.blame,
        )


class Storage:
    """Where a traced value chose among arrays, the variable holds a copy, in a new storage.

    Those that may be one and the same are each other's `aliases`. A write is repeated on them for
    the elements where their identities are equal. If nothing reads them, that costs nothing.
    """

    def __init__(self, content: Content, *, is_outside: bool = False) -> None:
        self.content: Content | Stale = content
        self.type = Type(content.dtype, content.value.type.shape)
        self.block = content.block
        self.is_outside = is_outside
        self.is_in_c_order = True  # as NumPy's array would certainly be; see `layout`
        self.identity: Value = Constant(-1 if is_outside else memory().register(self), INT64)
        self.aliases: dict[Storage, bool] = {}  # false where one may be just a view of the other
        self.parts: dict[Storage, frozenset[View]] = {}  # all that it may show of some aliases
        self.concrete: tuple[Any, ...] = ()  # NumPy arrays that it may stand for
        self.blame: tuple[object, ...] = ()

    def held(self) -> Content:
        if isinstance(self.content, Stale):
            raise self.content.refusal()
        return self.content

    def parts_of(self, alias: "Storage") -> frozenset[View]:
        return self.parts.get(alias) or frozenset({View.of(alias.type.sizes)})

    def write(self, view: View, values: Value) -> None:
        if self.is_outside or self.concrete:
            raise memory().write_refusal(() if self.is_outside else self.concrete, self.blame)
        if view.is_whole:
            new = shaping.broadcast(values, self.type.sizes)
        else:
            new = view.write(self.held().whole(), values)
        for alias, is_whole in self.aliases.items():
            if not alias.block.is_open or isinstance(alias.content, Stale):
                continue
            if is_whole:
                is_same = emit(op.equal, self.identity, alias.identity)
                choices = cast(new, alias.type.dtype), alias.content.whole()
                alias._hold(emit(op.select, is_same, *choices))
            elif not all(map(view.is_apart_from, alias.parts_of(self))):
                memory().save(alias)
                alias.content = Stale((*self.blame, *alias.blame))
        self._hold(new)

    def _hold(self, value: Value) -> None:
        memory().save(self)
        self.content = Content(value, self.type.dtype, active().block)


class Flags(NamedTuple):
    """Those of NumPy's flags that do not depend on a layout in memory."""

    writeable: bool

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise TraceError(f"a traced array has no .flags.{name}", "Only .flags.writeable is known.")


class TracedArray:
    """An array, of at least one dimension. `array_protocol` gives it NumPy's methods."""

    __slots__ = ("block", "clamped", "fits", "is_writeable", "storage", "unchecked_view")

    def __init__(self, storage: Storage, view: View, block: Block) -> None:
        self.storage = storage
        self.unchecked_view = view
        self.block = block
        self.is_writeable = True
        # `x[i:i + 3]` may pass the end. It then has fewer entries, and can only be looped over:
        # `fits` is false, and `clamped()` gives its items.
        self.fits: Value = TRUE
        self.clamped: Callable[[], Any] | None = None

    @classmethod
    def of(cls, value: Value, dtype: DType | None = None) -> "TracedArray":
        """A new array."""
        content = Content(value, value.type.dtype if dtype is None else dtype, active().block)
        return cls(Storage(content), View.of(value.type.sizes), content.block)

    @classmethod
    def from_outside(cls, value: Value, dtype: DType) -> "TracedArray":
        """A read-only array, which every block may use."""
        content = Content(value, dtype, active().root)
        return cls(Storage(content, is_outside=True), View.of(value.type.sizes), content.block)

    @property
    def view(self) -> View:
        if not self.block.is_open:
            raise escape_error()
        check(self.fits, slice_error)
        return self.unchecked_view

    @property
    def kind(self) -> Kind:
        return Kind(self.dtype)

    @property
    def dtype(self) -> DType:
        return self.storage.type.dtype

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.unchecked_view.shape)

    @property
    def shape(self) -> Shape:
        return self.type.sizes if self.fits is TRUE else self.view.shape

    @property
    def ndim(self) -> int:
        return len(self.unchecked_view.order)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def flags(self) -> Flags:
        return Flags(self.is_writeable and not self.storage.is_outside)

    @property
    def blamed(self) -> list[Value]:
        content = self.storage.content
        held = [content.value] if isinstance(content, Content) else []
        return [*held, *self.unchecked_view.offsets()]

    def read(self, view: View | None = None) -> Value:
        return self.storage.held().read(view or self.view)

    def write(self, values: Value, view: View | None = None) -> None:
        if not self.is_writeable:
            raise TraceError(
                "this writes to a view that NumPy makes read-only, a broadcast or a diagonal",
                "Write to the array itself, or to a .copy().",
            )
        self.storage.write(view or self.view, values)

    def through(self, view: View, *, is_writeable: bool = True) -> Any:
        """Another view of the same storage, or the entry if that has no dimensions."""
        if not view.order:
            return wrap(self.read(view))
        array = TracedArray(self.storage, view, active().block)
        array.is_writeable = self.is_writeable and is_writeable
        return array

    def refusal(self, use: str = "") -> TraceError:
        return TraceError(
            f"a single number is needed here, not {describe_array(self.type)}",
            "Index it, or use a function from loopwise.xp or NumPy, which acts on each entry.",
            _blame=self.blamed,
        )

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.type.shape}>"


def slice_error() -> IndexError:
    return IndexError(
        "a slice with traced bounds passes an end of its array, so its length would vary"
    )
