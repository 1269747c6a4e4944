"""Merges the values that one variable has on different paths.

A template says what the paths have in common, and so which graph values tell them apart.
Templates only ever widen, which is why a loop's types settle.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopwise._ir.graph import TRUE, Undefined, Value
from loopwise._ir.types import BOOL, INT64, Type
from loopwise._syntax.heap import Changes
from loopwise._syntax.merge_arrays import (
    ArrayTemplate,
    Copies,
    Copy,
    Held,
    Window,
    array_types,
    content_of,
    is_mergeable,
    type_of,
)
from loopwise._syntax.objects import (
    IRRELEVANT,
    UNBOUND,
    Conflict,
    MaybeBound,
    contents,
    is_container,
    is_plain_instance,
)
from loopwise._syntax.session import Remedy, Session
from loopwise._trace.scalars import (
    PYTHON_INT,
    Kind,
    Scalar,
    Traced,
    convert_leniently,
    describe_array,
    describe_type,
    identical,
    is_scalar,
    kind_of,
    promote,
    value_of,
    wrap,
)
from loopwise._trace.storage import Content, Stale, TracedArray
from loopwise._trees import Layout


@dataclass(eq=False)
class Same:
    value: Any
    changes: Changes


@dataclass(eq=False)
class Number:
    kind: Kind
    # The range of the Python integers among the values, and whether any value is already in doubt.
    low: int = 0
    high: int = 0
    is_doubtful: bool = False

    @classmethod
    def of(cls, value: Scalar) -> "Number":
        kind = kind_of(value)
        if not isinstance(value, Traced):
            return cls(kind, min(value, 0), max(value, 0)) if kind == PYTHON_INT else cls(kind)
        span = (-(2**63), 2**63 - 1) if kind == PYTHON_INT else (0, 0)
        return cls(kind, *span, value.fits is not TRUE)

    def joined(self, other: "Number") -> "Number":
        low, high = min(self.low, other.low), max(self.high, other.high)
        is_doubtful = self.is_doubtful or other.is_doubtful
        joined = Number(promote(self.kind, other.kind), low, high, is_doubtful)
        if (joined.kind, joined.may_not_fit) != (self.kind, self.may_not_fit):
            return joined
        vars(self).update(vars(joined))  # the same graph values serve, so a loop has settled
        return self

    @property
    def may_not_fit(self) -> bool:
        """If so, a flag goes with the value: it is only an error to use one that does not."""
        if self.kind.dtype.kind not in "iu":
            return self.is_doubtful
        limits = np.iinfo(self.kind.dtype)
        return self.is_doubtful or self.low < limits.min or self.high > limits.max


@dataclass(eq=False)
class Tree:
    layout: Layout
    children: list["Template"]
    sources: list[Any]
    has_identity: bool  # whether one more graph value tells which of the sources it is


@dataclass(eq=False)
class Optional:
    inner: "Template"


# It is `None` until some path has a value.
Template = Same | Number | ArrayTemplate | Tree | Optional | None


def take_apart(session: Session, value: Any, changes: Changes) -> dict[Any, Any] | None:
    """The parts of a value that can be copied, as they were at the end of a path."""
    if isinstance(value, set | frozenset) or not (is_container(value) or is_plain_instance(value)):
        return None
    if session.outside.holds(value):
        return session.outside.items(value)
    return changes[id(value)][1] if id(value) in changes else contents(value)


class Merger:
    """Merges for one branch or loop. Create it before tracing the paths."""

    def __init__(
        self,
        session: Session,
        blame: tuple[object, ...],
        repeats: bool = False,
        peeling: Remedy | None = None,
    ) -> None:
        self.session = session
        self.repeats = repeats
        self.blame = blame
        self.since = session.heap.tick()
        self.copies = Copies(session.heap, self.since, blame)
        self._peeling = peeling

    def widen(self, template: Template, value: Any, changes: Changes, subject: str) -> Template:
        """A template that also fits `value`: the very same one, if it already does."""
        if value is IRRELEVANT or is_conflict(template):
            return template
        if template is None or isinstance(value, Conflict | Stale):
            return self._describe(value, changes)
        if isinstance(template, Same):
            if _is_same(template.value, value):
                return template
            opened = self._open(template.value, template.changes)
            return self._widen_opened(opened, value, changes, subject)
        return self._widen_opened(template, value, changes, subject)

    def _widen_opened(
        self, template: Template, value: Any, changes: Changes, subject: str
    ) -> Template:
        if isinstance(template, Optional):
            inner = self.widen(template.inner, _if_bound(value), changes, subject)
            return template if inner is template.inner else Optional(inner)
        if value is UNBOUND or isinstance(value, MaybeBound):
            return Optional(self.widen(template, _if_bound(value), changes, subject))
        if isinstance(template, Number) and is_scalar(value):
            return template.joined(Number.of(value))
        if isinstance(template, Held) or (isinstance(template, Window) and template.fits(value)):
            return template
        if is_mergeable(value):
            template = self._as_copy(template)
            if is_conflict(template):
                return template
            if isinstance(template, Copy) and type_of(value).shape == template.type.shape:
                return _if_stale(value, changes) or template.joined(value)
        if isinstance(template, Tree) and type(value) is template.layout.type:
            parts = take_apart(self.session, value, changes) or {}
            if tuple(parts) == template.layout.keys:
                return self._widen_tree(template, value, parts, changes, subject)
        return Same(self._conflict(template, value, subject), {})

    def _as_copy(self, template: Template) -> Template:
        if isinstance(template, Window):
            return self._copy_of(template.example, template.changes)
        if isinstance(template, Same) and is_mergeable(template.value):
            return self._copy_of(template.value, template.changes)
        return template

    def _copy_of(self, x: Any, changes: Changes) -> Template:
        return _if_stale(x, changes) or Copy(self.session.heap.tick(), type_of(x)).joined(x)

    def _widen_tree(
        self, tree: Tree, value: Any, parts: dict[Any, Any], changes: Changes, subject: str
    ) -> Tree:
        pairs = zip(tree.children, parts.values(), strict=True)
        children = [
            self.widen(child, part, changes, f"a part of {subject}") for child, part in pairs
        ]
        heap = self.session.heap
        known = {each for source in tree.sources for each in heap.originals(source)}
        is_new_source = any(each.born < self.since for each in set(heap.originals(value)) - known)
        has_identity = tree.has_identity and self._has_identity(value)
        is_same = children == tree.children and has_identity == tree.has_identity
        if is_same and (isinstance(value, tuple) or not is_new_source):
            tree.sources.append(value)
            return tree
        return Tree(tree.layout, children, [*tree.sources, value], has_identity)

    def _has_identity(self, value: Any) -> bool:
        """An object that a loop makes is another one on each trip, so no number can name it."""
        heap = self.session.heap
        if isinstance(value, tuple) or heap.record(value).identity is None:
            return False
        return not self.repeats or all(each.born < self.since for each in heap.originals(value))

    def _conflict(self, template: Template, value: Any, subject: str) -> Conflict:
        blame = self.blame
        if isinstance(template, Number):
            first = describe_type(template.kind.type())
            blame += (self._peeling,) * is_mergeable(value)  # as in `s = 0`, then `s = s + row`
        elif isinstance(template, Window | Copy):
            first = describe_array(template.type)
        else:
            assert isinstance(template, Same | Tree)
            first = _form(template.value if isinstance(template, Same) else template.sources[0])
        if first == (second := _form(value)):
            sized = isinstance(template, Tree)
            second = "one of another size or with other keys" if sized else "a different one"
        return Conflict(
            f"{subject} is {first} on some paths and {second} on others",
            "Where a traced value chooses the path, only numbers can differ, and not shapes. "
            "Give every path a value of the same form, such as NaN in place of None.",
            blame,
        )

    def _describe(self, value: Any, changes: Changes) -> Template:
        return Same(value, changes) if self._is_visible(value) else self._open(value, changes)

    def _open(self, value: Any, changes: Changes) -> Template:
        if is_scalar(value):
            return Number.of(value)
        if isinstance(value, Content):
            return Held(Type(value.dtype, value.value.type.shape))
        if isinstance(value, TracedArray):
            if value.storage.block.is_open and value.fits is TRUE:
                return Window(value, changes)
            return self._copy_of(value, changes)
        if isinstance(value, Stale):
            return Same(value, changes)
        if value is UNBOUND:
            return Optional(None)
        if isinstance(value, MaybeBound):
            return Optional(self._describe(value.value, changes))
        if (parts := take_apart(self.session, value, changes)) is None:
            return Same(value, changes)
        children = [self._describe(part, changes) for part in parts.values()]
        return Tree(Layout(type(value), tuple(parts)), children, [value], self._has_identity(value))

    def _is_visible(self, value: Any) -> bool:
        """Whether a value exists outside the paths."""
        if isinstance(value, Traced | TracedArray | Content):
            return value.block.is_open
        if isinstance(value, MaybeBound):
            return self._is_visible(value.is_bound) and self._is_visible(value.value)
        if isinstance(value, tuple):
            return all(map(self._is_visible, value))
        return is_scalar(value) or self.session.heap.record(value).born < self.since

    def note_path(self, values: Iterable[tuple[Template, Any]], changes: Changes) -> bool:
        """Call with all that a path has, before building. Tells whether any aliasing is new."""
        sources = [each for pair in values for each in self._copied(*pair, changes)]
        return self.copies.note_path(sources)

    def _copied(
        self, template: Template, value: Any, changes: Changes
    ) -> Iterator[tuple[Copy, Any]]:
        if value is IRRELEVANT:
            return
        match template:
            case Copy():
                yield template, value
            case Optional(inner):
                yield from self._copied(inner, _if_bound(value), changes)
            case Tree(children=children):
                parts = take_apart(self.session, value, changes) or {}
                for child, part in zip(children, parts.values(), strict=True):
                    yield from self._copied(child, part, changes)

    def extract(self, template: Template, value: Any, changes: Changes) -> list[Value]:
        """The graph values for one path. Call it inside that path's block."""
        if value is IRRELEVANT:
            return [Undefined.of(type) for type in types(template)]
        match template:
            case Number(kind):
                return list(convert_leniently(value, kind.dtype)[: 1 + template.may_not_fit])
            case Held() | Window() | Copy():
                return self.copies.extract(template, value, changes)
            case Optional(inner):
                is_bound = value.is_bound if isinstance(value, MaybeBound) else value is not UNBOUND
                return [value_of(is_bound), *self.extract(inner, _if_bound(value), changes)]
            case Tree(children=children):
                parts = take_apart(self.session, value, changes) or {}
                pairs = zip(children, parts.values(), strict=True)
                values = [v for child, part in pairs for v in self.extract(child, part, changes)]
                if template.has_identity:
                    values.append(value_of(self.session.heap.record(value).identity))
                return values
        return []

    def build(self, template: Template, values: Iterator[Value]) -> Any:
        """The merged value, from the graph values that `extract` gave."""
        match template:
            case Same(value):
                return value
            case Number(kind):
                number = wrap(next(values), kind.weak)
                if template.may_not_fit:
                    number.fits = next(values)
                return number
            case Held() | Window() | Copy():
                return self.copies.build(template, values)
            case Optional(inner):
                return MaybeBound(wrap(next(values), weak=True), self.build(inner, values))
            case Tree(layout, children, sources, has_identity):
                copy = layout.build([self.build(child, values) for child in children])
                if isinstance(copy, tuple):
                    return copy
                identity = wrap(next(values), weak=True) if has_identity else None
                return self.session.heap.new_merged(copy, sources, identity, self.blame)
        return IRRELEVANT


def types(template: Template) -> list[Type]:
    match template:
        case Number(kind):
            return [Type(kind.dtype)] + [Type(BOOL)] * template.may_not_fit
        case Held() | Window() | Copy():
            return array_types(template)
        case Optional(inner):
            return [Type(BOOL), *types(inner)]
        case Tree(children=children):
            held = [type for child in children for type in types(child)]
            return held + [Type(INT64)] * template.has_identity
    return []


def is_conflict(template: Template) -> bool:
    return isinstance(template, Same) and isinstance(template.value, Conflict | Stale)


def _if_stale(x: Any, changes: Changes) -> Same | None:
    if isinstance(x, TracedArray) and isinstance(content := content_of(x, changes), Stale):
        error = content.refusal()
        return Same(Conflict(error._cause, error._remedy, content.blame), {})
    return None


def _form(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{describe_type(value)} of {len(value)}"
    if isinstance(value, dict):
        return f"{describe_type(value)} with the keys {list(value)}"
    return describe_type(value)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, int | float | str) and identical(a, b))


def _if_bound(value: Any) -> Any:
    if isinstance(value, MaybeBound):
        return value.value
    return IRRELEVANT if value is UNBOUND else value
