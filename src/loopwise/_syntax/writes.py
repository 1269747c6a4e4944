"""The program's writes to lists, dicts and instances, which every alias must see."""

from typing import Any

from loopwise._syntax import control
from loopwise._syntax.heap import Record, side_effect
from loopwise._syntax.objects import Conflict, contents
from loopwise._syntax.session import current
from loopwise._trace.comparisons import equal
from loopwise._trace.scalars import Scalar


def write(holder: Any, items: dict[Any, Any]) -> None:
    """Give an object these contents.

    Where a traced value chose among objects, the variable holds a copy. A write to any of them
    is repeated on the others, for just the elements to which they are the same object.
    """
    session, name = current(), type(holder).__name__
    heap, before = session.heap, contents(holder)
    if heap.is_read_only(holder):
        raise side_effect(f"this changes a {name} from outside the function")
    heap.note_stored(tuple(v for k, v in items.items() if v is not before.get(k)), holder)
    record, is_resized = heap.record(holder), list(before) != list(items)
    if is_resized:
        record.resized_at = session.locate()
    for alias in filter(_is_in_scope, heap.possible_aliases(holder)):
        held, is_alias = contents(alias.holder), are_same(record, alias)
        if is_resized or is_alias is None or list(held) != list(before):
            conflict = Conflict(
                f"a {name} is changed, and a traced value decides whether another is the same one",
                "Copy it when choosing it, or assign to its items and not to its name.",
                (*record.blame, *alias.blame),
            )
            if is_resized:
                raise conflict.refusal()
            held = dict.fromkeys(held, conflict)
        else:
            changed = [key for key in items if items[key] is not before[key]]
            held |= {key: control.choose(is_alias, items[key], held[key]) for key in changed}
        heap.replace(alias.holder, held)
    heap.replace(holder, items)


def are_same(a: Record, b: Record) -> Scalar:
    """Whether two objects stand for the same one; `None` if there is no telling."""
    if not a.possibilities & b.possibilities:
        return False
    return None if a.identity is None or b.identity is None else equal(a.identity, b.identity)


def _is_in_scope(record: Record) -> bool:
    """An object made on a path that has ended lives on only as the copy that its merge made."""
    return bool(record.block is None or record.block.is_open)
