"""Branches, loops and catching calls: traces each path, then merges what it changed."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from loopwise._errors import TraceError
from loopwise._ir.graph import FALSE, Constant, Region, Value, Var
from loopwise._ir.ops.structured import Branch, Call, Loop, Reversal
from loopwise._ir.types import INT64, Type
from loopwise._syntax.frame import FLAGS, RESULT, RETURNED, Variables
from loopwise._syntax.heap import Changes
from loopwise._syntax.merge import Merger, Template, types
from loopwise._syntax.objects import IRRELEVANT, UNBOUND, contents
from loopwise._syntax.session import Remedy, Session, Unreachable, current
from loopwise._trace.builder import Block
from loopwise._trace.scalars import Scalar, Traced, blame, value_of, wrap


@dataclass
class Path:
    """What tracing one arm, or one trip, did."""

    block: Block
    changes: Changes = field(default_factory=dict)
    result: Any = IRRELEVANT
    is_reachable: bool = False  # whether any element gets to its end

    def contents(self, holder: Any) -> dict[Any, Any]:
        return self.changes[id(holder)][1] if id(holder) in self.changes else contents(holder)

    def needs(self, holder: Any) -> bool:
        """Whether an object can still be read after this path, which may have returned."""
        return self.is_reachable and not any(
            _has_returned(variables, items) and current().heap.dies_with(holder, variables)
            for variables, items in self.changes.values()
            if not isinstance(holder, Variables)
        )

    def value(self, holder: Any, items: dict[Any, Any], key: Any) -> Any:
        is_dead = _has_returned(holder, items) and key not in (*FLAGS, RESULT)
        return items.get(key, UNBOUND) if self.needs(holder) and not is_dead else IRRELEVANT


def _has_returned(holder: Any, items: dict[Any, Any]) -> bool:
    return isinstance(holder, Variables) and items.get(RETURNED) is True and not holder.is_captured


def explore(
    session: Session, body: Callable[[], Any], blame: Iterable[object], block: Block | None = None
) -> Path:
    """Trace `body` into a block of its own, and undo what it did to older objects."""
    path = Path(block or Block())
    position, callers = session.position, session.callers
    with session.inside(path.block), session.heap.undone(blame) as changes:
        try:
            path.result, path.is_reachable = body(), True
        except Unreachable:
            pass
        except Exception as error:
            if not session.is_run_time(error):
                raise
            session.fail_with(error)
    session.position, session.callers = position, callers
    path.changes = changes if path.is_reachable else {}
    return path


def branch(condition: Scalar, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`if_true() if condition else if_false()`, where the condition is a bool."""
    if not isinstance(condition, Traced):
        return if_true() if condition else if_false()
    session, test = current(), value_of(condition)
    merger = Merger(session, (test,))
    first = explore(session, if_true, [test])
    if not first.is_reachable:  # the elements that are left all take the other arm
        failing, empty = first.block.region([], []), Region([], [], [])
        session.append(Branch(inputs=[test], if_true=failing, if_false=empty))
        return if_false()
    paths = first, explore(session, if_false, [test])

    slots: list[tuple[Any, Any, list[Any]]] = []
    merged: Changes = {}
    for holder, _ in (paths[0].changes | paths[1].changes).values():
        before, after = contents(holder), [path.contents(holder) for path in paths]
        needed = [items for path, items in zip(paths, after, strict=True) if path.needs(holder)]
        if not needed:
            continue
        _require_same_keys(merger, holder, needed[0], needed[-1])
        merged[id(holder)] = holder, dict(needed[0])
        for key in _changed_keys(before, *needed):
            values = [p.value(holder, items, key) for p, items in zip(paths, after, strict=True)]
            slots.append((holder, key, values))
    slots.append((None, None, [path.result for path in paths]))

    templates: list[Template] = []
    for holder, key, values in slots:
        template = None
        for path, value in zip(paths, values, strict=True):
            template = merger.widen(template, value, path.changes, _subject(holder, key))
        templates.append(template)
    arms = []
    for side, path in enumerate(paths):
        merger.note_path(
            zip(templates, (slot[2][side] for slot in slots), strict=True), path.changes
        )
        with session.inside(path.block):
            results = [
                result
                for template, (_, _, values) in zip(templates, slots, strict=True)
                for result in merger.extract(template, values[side], path.changes)
            ]
        arms.append(path.block.region([], results))
    outputs = iter(session.append(Branch(inputs=[test], if_true=arms[0], if_false=arms[1])))

    *stored, result = [merger.build(template, outputs) for template in templates]
    for (holder, key, _), value in zip(slots, stored, strict=False):
        items = merged[id(holder)][1]
        if key in items or isinstance(holder, Variables):
            items[key] = value
    for holder, items in merged.values():
        session.heap.replace(holder, items)
    return result


def choose(condition: Scalar, a: Any, b: Any) -> Any:
    """`a if condition else b`, for values of any kind."""
    return branch(condition, lambda: a, lambda: b)


def _changed_keys(before: dict[Any, Any], *after: dict[Any, Any]) -> list[Any]:
    keys = dict.fromkeys(key for items in (before, *after) for key in items)
    return [
        key
        for key in keys
        if any(items.get(key, UNBOUND) is not before.get(key, UNBOUND) for items in after)
    ]


def _require_same_keys(merger: Merger, holder: Any, a: dict[Any, Any], b: dict[Any, Any]) -> None:
    is_ordered = isinstance(holder, dict)
    are_same = list(a) == list(b) if is_ordered else a.keys() == b.keys()
    if not are_same and not isinstance(holder, Variables):
        error = TraceError(
            f"this adds to or removes from a {type(holder).__name__} under traced control flow, "
            "so what it holds would differ from one element to the next",
            "Give it all its entries beforehand, and assign to them.",
            _blame=merger.blame,
        )
        error._locate(merger.session.heap.record(holder).resized_at or merger.session.locate())
        raise error


def _subject(holder: Any, key: Any) -> str:
    if holder is None:
        return "the value of this expression"
    if isinstance(holder, Variables):
        return "the returned value" if key == RESULT else f"the variable {key!r}"
    return f"the entry {key!r} of a {type(holder).__name__}"


@dataclass
class _Carried:
    holder: Any
    key: Any
    initial: Any
    template: Template


def loop(
    bound: Value,
    enter: Scalar,
    trip: Callable[[Scalar], Scalar],
    choice: Hashable | None,
    *,
    is_open: bool = False,
    peeling: Remedy | None = None,
) -> Scalar:
    """Run `trip(step)` while it returns true, and tell whether `bound` cut that short.

    The body is traced again until the types of the variables that it changes have settled.
    `choice` names the loop, if it could be unrolled instead. The bound of one that `is_open` is
    only a step limit. `peeling` is the choice that would run its first trip beforehand.
    """
    session = current()
    step = Var(Type(INT64))
    inputs, reversal = [bound, value_of(enter)], reversal_of(bound, is_open=is_open)
    if choice is not None:
        session.choices[step] = choice
    elif isinstance(bound, Var):  # it may be a constant range once a number from outside is pinned
        session.dependencies[step] = [bound]
    elif isinstance(enter, Traced):
        session.dependencies[step] = [enter.var]
    merger = Merger(session, (step,), repeats=True, peeling=peeling)
    carried: dict[Hashable, _Carried] = {}
    while True:
        path, params = _trace_trip(merger, step, list(carried.values()), trip)
        if not _widen(merger, carried, path):
            break

    with session.inside(path.block):
        results = [value_of(path.result) if path.is_reachable else FALSE]
        with merger.copies.between_trips():
            for template, value in _at_end(carried, path):
                results += merger.extract(template, value, path.changes)
    for slot in carried.values():
        inputs += merger.extract(slot.template, slot.initial, {})
    body = path.block.region([step, *params], results)
    cut_short, *outputs = session.append(Loop(inputs=inputs, body=body, reversal=reversal))
    remaining = iter(outputs)
    _install(session, [(slot, merger.build(slot.template, remaining)) for slot in carried.values()])
    return wrap(cut_short, weak=True)


def reversal_of(bound: Value, *, is_open: bool) -> Reversal:
    """For a loop that starts here, under the current options."""
    session = current()
    options, is_counted = session.options, isinstance(bound, Constant) and not is_open
    most_steps = int(bound.value) if is_counted else options.given_max_steps  # type: ignore[union-attr]
    return Reversal(options.gradient, options.checkpoints, most_steps, session.locate())


def _at_end(carried: dict[Hashable, _Carried], path: Path) -> list[tuple[Template, Any]]:
    return [
        (slot.template, path.value(slot.holder, path.contents(slot.holder), slot.key))
        for slot in carried.values()
    ]


def _trace_trip(
    merger: Merger, step: Var, carried: list[_Carried], trip: Callable[[Scalar], Scalar]
) -> tuple[Path, list[Var]]:
    session, block = merger.session, Block()
    params: list[Var] = []
    values = []
    with session.inside(block):
        for slot in carried:
            own = [Var(type) for type in types(slot.template)]
            session.dependencies.update(dict.fromkeys(own, (step, *blame(slot.initial))))
            values.append((slot, merger.build(slot.template, iter(own))))
            params += own

    def body() -> Scalar:
        _install(session, values)
        return trip(wrap(step, weak=True))

    return explore(session, body, [step], block), params


def _install(session: Session, values: list[tuple[_Carried, Any]]) -> None:
    updates: Changes = {}
    for slot, value in values:
        if id(slot.holder) not in updates:
            updates[id(slot.holder)] = slot.holder, contents(slot.holder)
        updates[id(slot.holder)][1][slot.key] = value
    for holder, items in updates.values():
        session.heap.replace(holder, items)


def _widen(merger: Merger, carried: dict[Hashable, _Carried], path: Path) -> bool:
    """Take in what one trip did, and tell whether that calls for tracing it again."""
    heap = merger.session.heap
    old = {name: slot.template for name, slot in carried.items()}
    for holder, after in path.changes.values():
        if heap.record(holder).born > merger.since:
            continue  # a carried copy, whose contents are carried with the variable that holds it
        before = contents(holder)
        _require_same_keys(merger, holder, before, after)
        known = [slot.key for slot in carried.values() if slot.holder is holder]
        for key in dict.fromkeys([*known, *_changed_keys(before, after)]):
            initial = before.get(key, UNBOUND)
            start = merger.widen(None, initial, {}, "")
            slot = carried.setdefault((id(holder), key), _Carried(holder, key, initial, start))
            value = path.value(holder, after, key)
            old.setdefault((id(holder), key), slot.template)
            slot.template = merger.widen(slot.template, value, path.changes, _subject(holder, key))
    are_new = [
        merger.note_path([(slot.template, slot.initial) for slot in carried.values()], {}),
        merger.note_path(_at_end(carried, path), path.changes),
    ]
    return any(are_new) or any(slot.template is not old[name] for name, slot in carried.items())


def changes_anything(path: Path) -> bool:
    return any(_changed_keys(contents(holder), after) for holder, after in path.changes.values())


def catching(name: str, body: Callable[[], Any]) -> tuple[Any, Scalar]:
    """Run `body`, and tell for each element whether it got through without a recoverable failure.

    Where it did not, the result is undefined. If no element can, the result is `IRRELEVANT`.
    """
    session = current()
    merger = Merger(session, ())
    path = explore(session, lambda: session.heap.adopt(body()), [])
    if changes_anything(path):
        raise TraceError(
            f"{name} goes on after failures, so it cannot change its caller's variables",
            "Return the new values instead.",
        )
    template = merger.widen(None, path.result, {}, "the result")
    merger.note_path([(template, path.result)], {})
    with session.inside(path.block):
        region = path.block.region([], merger.extract(template, path.result, {}))
    *outputs, ok = session.append(Call(inputs=[], name=name, body=region, catches=True))
    return merger.build(template, iter(outputs)), wrap(ok)
