"""Long lists of numbers from outside, which are one array in the graph."""

from collections.abc import Iterator
from typing import Any, NoReturn

from loopwise._errors import TraceError
from loopwise._ir.graph import Value
from loopwise._ir.types import Shape
from loopwise._trace.positions import position_in
from loopwise._trace.scalars import Kind, describe_type, is_scalar, value_of, wrap
from loopwise._trace.storage import TracedArray
from loopwise._trace.views import Axis


class Table:
    """A nest of lists. Any use but reading it is refused, upon which it is traced as lists."""

    description = "a list"

    def __init__(self, array: TracedArray, weak: bool) -> None:
        self.array = array
        self.kind = Kind(array.dtype, weak)

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def blamed(self) -> list[Value]:
        return self.array.blamed[:1]

    def read(self) -> Value:
        return self.array.read()

    def astype(self, dtype: Any) -> "Table":
        content = self.array.storage.held()
        if content.awaits_cast:
            return Table(TracedArray.of(self.read(), dtype), weak=False)
        whole = TracedArray.from_outside(content.value, dtype)
        return Table(whole.through(self.array.view), weak=False)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            part = Axis(range(len(self))[key])
        elif is_scalar(key):
            part = Axis(None, value_of(position_in(len(self), key)))
        else:
            raise self.refusal(f"{describe_type(key)} as an index")
        view = self.array.view.selected([part, *(Axis(range(n)) for n in self.shape[1:])])
        if view.order:
            return Table(self.array.through(view), self.kind.weak)
        return wrap(self.array.read(view), self.kind.weak)

    def refusal(self, use: str) -> TraceError:
        return TraceError(
            f"a long list of numbers does not support {use}",
            "Index it with integers, slice it or loop over it, or make it an array.",
            _blame=self.blamed,
        )

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(list, name):
            raise self.refusal(f".{name}")
        raise AttributeError(f"'list' object has no attribute {name!r}")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise self.refusal("NumPy's whole-array functions")

    def __eq__(self, other: object) -> NoReturn:
        raise self.refusal("comparison")

    def __repr__(self) -> str:
        return f"<traced list of shape {self.shape}>"
