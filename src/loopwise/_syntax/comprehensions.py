"""Comprehensions and generator expressions."""

import ast
import functools
from collections.abc import Iterator
from typing import Any

from loopwise._errors import TraceError
from loopwise._syntax import control, expressions, iteration, statements
from loopwise._syntax.frame import Comprehension, Frame, Variables, comprehension_scope
from loopwise._syntax.session import current
from loopwise._trace.scalars import Traced, blame


class Generator(iteration.Lazy):
    def __init__(self, node: Comprehension, enclosing: Frame) -> None:
        self._node = node
        self._first = expressions.evaluate(node.generators[0].iter, enclosing)
        scope = comprehension_scope(node, enclosing.scope.name)
        variables = current().heap.new(Variables())
        self._frame = Frame(scope, enclosing.source, enclosing.function, enclosing, variables)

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


def evaluate(node: Comprehension, frame: Frame) -> Any:
    generator = Generator(node, frame)
    if isinstance(node, ast.GeneratorExp):
        return generator
    cls: Any = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}[type(node)]
    return current().heap.new(cls(generator))
