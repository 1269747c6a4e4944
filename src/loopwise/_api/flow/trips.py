"""Traces the body of a loop that is given as a function, until its state's dtypes settle."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from loopwise._api.flow import forms
from loopwise._api.regions import trace_apart
from loopwise._api.results import Results, checked
from loopwise._contexts import holding
from loopwise._ir.graph import FALSE, Value, Var
from loopwise._ir.ops.structured import Loop, Reversal
from loopwise._ir.types import INT64, Type
from loopwise._syntax.session import current
from loopwise._trace.builder import Block
from loopwise._trace.scalars import Kind, promote, wrap
from loopwise._trace.values import converted, from_graph, kind_of_any, shape_of

REPEATS = "runs in a loop"


@dataclass
class _Settled:
    """The kinds that a loop's state has come to, and the same for each loop in its body.

    When a body is traced again, the loops in it start from there. Otherwise each would widen
    anew, and the work would double with every level of nesting.
    """

    kinds: list[Kind]
    inner: dict[Hashable, "_Settled"] = field(default_factory=dict)
    met: Counter[Hashable] = field(default_factory=Counter)  # in this trace of the body


_ENCLOSING: ContextVar[_Settled | None] = ContextVar("enclosing_loop", default=None)


def _recalled(form: Results, kinds: list[Kind]) -> _Settled:
    if (enclosing := _ENCLOSING.get()) is None:
        return _Settled(kinds)
    session = current()
    site = session, session.site(session.position and session.position.node, None), form.structure
    enclosing.met[site] += 1
    settled = enclosing.inner.setdefault((site, enclosing.met[site], len(kinds)), _Settled(kinds))
    settled.kinds = list(map(promote, settled.kinds, kinds))
    return settled


def _forget_widest(settled: _Settled) -> None:
    """A Python number counts as 64 bits wide in places, so what was derived from one is void."""
    for key, inner in list(settled.inner.items()):
        if any(kind.dtype.itemsize == 8 and not kind.weak for kind in inner.kinds):
            del settled.inner[key]
        else:
            _forget_widest(inner)


class Trip:
    """One trip of a loop: `body(step, state)` gives the next state, and any other output."""

    def __init__(self, name: str, body: Callable[[Any, Any], tuple[Any, Any]], init: Any) -> None:
        init = checked(name, init, "has state that holds")
        self._name, self._body = name, body
        self._form, numbers = Results.of(init)
        self.output: Any = None
        self.step = Var(Type(INT64))
        settled = _recalled(self._form, list(map(kind_of_any, numbers)))
        with holding(_ENCLOSING, settled):
            while True:
                settled.met.clear()
                self._kinds = settled.kinds
                self._trace(init, numbers)
                settled.kinds = list(map(promote, self._kinds, map(kind_of_any, self._following)))
                changed = [
                    new for old, new in zip(self._kinds, settled.kinds, strict=True) if old != new
                ]
                if not changed:
                    break
                if any(kind.dtype.itemsize < 8 for kind in changed):
                    _forget_widest(settled)
        self.initial = self._converted(numbers)
        with current().inside(self.block):
            self.following: Sequence[Value] = (
                self._converted(self._following) if self.is_reachable else self._params
            )

    def _trace(self, init: Any, numbers: Sequence[Any]) -> None:
        pairs = zip(self._kinds, numbers, strict=True)
        self._params = [Var(Type(k.dtype, tuple(shape_of(x)))) for k, x in pairs]

        def trip() -> Any:
            state = current().heap.adopt(self.state(self._params))
            following, output = checked(
                f"the body of {self._name}", self._body(wrap(self.step, weak=True), state)
            )
            return forms.next_state(self._name, init, following), output

        self.block = Block()
        path = trace_apart(f"the body of {self._name}", REPEATS, trip, self.block)
        self.is_reachable = path.is_reachable
        following, self.output = path.result if path.is_reachable else (init, None)
        self._following = Results.of(following)[1]

    def _converted(self, numbers: Sequence[Any]) -> list[Value]:
        return [converted(x, kind.dtype) for x, kind in zip(numbers, self._kinds, strict=True)]

    def numbers(self, values: Sequence[Value]) -> list[Any]:
        return [from_graph(v, kind.weak) for v, kind in zip(values, self._kinds, strict=True)]

    def rebuilt(self, numbers: Sequence[Any]) -> Any:
        return self._form.build(numbers)

    def state(self, values: Sequence[Value]) -> Any:
        return self.rebuilt(self.numbers(values))

    def repeat(
        self,
        bound: Value,
        enter: Value,
        go_on: Value,
        reversal: Reversal,
        extras: Sequence[tuple[Value, Var, Value]] = (),
    ) -> tuple[Value, Any, Sequence[Value]]:
        """Emit the loop, which also carries `extras`: a first value, a parameter and a next value.

        Return whether `bound` cut it short, its last state, and the last of each extra.
        """
        first, params, following = zip(*extras, strict=True) if extras else ((), (), ())
        body = self.block.region(
            [self.step, *self._params, *params],
            [go_on if self.is_reachable else FALSE, *self.following, *following],
        )
        loop = Loop(inputs=[bound, enter, *self.initial, *first], body=body, reversal=reversal)
        cut_short, *outputs = current().append(loop)
        count = len(self.initial)
        return cut_short, self.state(outputs[:count]), outputs[count:]
