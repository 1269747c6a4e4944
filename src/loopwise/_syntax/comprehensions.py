"""Comprehensions and generator expressions."""

import ast
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._ir.graph import Value, Var
from loopwise._ir.ops.structured import Map
from loopwise._ir.types import INT64, Type
from loopwise._syntax import control, expressions, iteration, statements
from loopwise._syntax.frame import Comprehension, Frame, Variables, comprehension_scope
from loopwise._syntax.session import LONGEST_EXACT_SERIES, LONGEST_UNROLLED, current
from loopwise._trace import shaping
from loopwise._trace.scalars import Traced, blame, wrap
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import from_graph, gathered, graph_value

_LONGEST_OVER_AN_ARRAY = 32  # items that are unrolled


class Generator(iteration.Lazy):
    def __init__(self, node: Comprehension, enclosing: Frame, first: Any = None) -> None:
        """`first` is the outermost iterable, if that has been evaluated."""
        self._node = node
        outermost = node.generators[0].iter
        self._first = expressions.evaluate(outermost, enclosing) if first is None else first
        scope = comprehension_scope(node, enclosing.scope.name)
        variables = current().heap.new(Variables())
        self._frame = Frame(
            scope, enclosing.source, enclosing.function, enclosing, variables, enclosing.is_torch
        )

    def _iterable(self, depth: int) -> Any:
        clause = self._node.generators[depth]
        iterable = expressions.evaluate(clause.iter, self._frame) if depth else self._first
        current().at(self._frame, clause.iter)
        return iterable

    def _element(self) -> Any:
        node, frame = self._node, self._frame
        if isinstance(node, ast.DictComp):
            return expressions.evaluate(node.key, frame), expressions.evaluate(node.value, frame)
        return expressions.evaluate(node.elt, frame)

    def _passes(self, clause: ast.comprehension, item: Any) -> Any:
        statements.assign(clause.target, item, self._frame)
        return expressions.all_hold(clause.ifs, self._frame)

    def push(self, visit: iteration.Visit, exit: iteration.Exit, node: Any, depth: int = 0) -> None:
        if depth == len(self._node.generators):
            visit(self._element())
            return
        clause = self._node.generators[depth]
        deeper = functools.partial(self.push, visit, exit, node, depth + 1)

        def visit_item(item: Any) -> None:
            control.branch(self._passes(clause, item), deeper, lambda: None)

        iteration.for_each(self._iterable(depth), visit_item, exit, clause)

    def pull(self, depth: int = 0) -> Iterator[Any]:
        if depth == len(self._node.generators):
            yield self._element()
            return
        clause = self._node.generators[depth]
        for item in iteration.items(self._iterable(depth)):
            if isinstance(passes := self._passes(clause, item), Traced):
                raise TraceError(
                    "this filter depends on a traced value, so the number of items would too",
                    "Hand a generator expression to sum, min, max, any, all or a `for` loop.",
                    _blame=blame(passes),
                )
            if passes:
                yield from self.pull(depth + 1)


def for_array(node: ast.ListComp, frame: Frame) -> Any:
    """What to make an array of: a list, or for a long comprehension the results of one map."""
    session, generator = current(), Generator(node, frame)
    (clause, *others), iterable = node.generators, generator._first
    is_concrete = type(iterable) is np.ndarray and iterable.ndim > 0
    sequence = None if is_concrete else iteration.as_indexed(iterable)
    length = len(iterable) if is_concrete else sequence.length if sequence else 0
    # Anything else may give Python's own integers, whose powers are only exact if unrolled.
    most = _LONGEST_OVER_AN_ARRAY if isinstance(iterable, TracedArray) else LONGEST_EXACT_SERIES
    is_long = isinstance(length, int) and most < length < iteration.ENDLESS
    step = Var(Type(INT64))

    def element() -> Value:
        own, items = Generator(node, frame, iterable), sequence or iteration.as_indexed(iterable)
        assert items
        own._passes(clause, items.item(wrap(step, weak=True)))
        value = graph_value(gathered([own._element()]))
        return shaping.reshape(value, value.type.sizes[1:])

    if is_long and not (others or clause.ifs or session.prefers_concrete):
        if length <= LONGEST_UNROLLED:  # an exact power or factorial then asks for unrolling
            session.choices[step] = session.site(node, LONGEST_EXACT_SERIES)
        with contextlib.suppress(Exception):  # whatever is wrong, unrolling mends it or reports it
            path = control.explore(session, element, [step])
            is_pure = path.is_reachable and not control.changes_anything(path)
            # What depends on nothing that is traced stays concrete.
            if is_pure and (body := path.block.region([step], [path.result])).captures():
                iteration.use_up(iterable)
                session.has_traced_early = True
                inputs = [shaping.iota(length), *body.captures()]
                mapped = Map(inputs=inputs, body=body.closed(), size=length)
                return from_graph(session.append(mapped)[0])
    return session.heap.new(list(generator))


def evaluate(node: Comprehension, frame: Frame) -> Any:
    generator = Generator(node, frame)
    if isinstance(node, ast.GeneratorExp):
        return generator
    cls: Any = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}[type(node)]
    return current().heap.new(cls(generator))
