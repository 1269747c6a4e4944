"""`custom_jvp`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from loopwise._api.regions import Subprogram, call_on_copies, is_float, trace_region
from loopwise._api.results import localised
from loopwise._api.rules.definitions import Arguments, Definition, Ruled
from loopwise._api.signatures import keywords_for
from loopwise._errors import TraceError
from loopwise._ir.graph import Region, types_of
from loopwise._ir.types import Type
from loopwise._trace import shaping
from loopwise._trace.conversions import astype
from loopwise._trace.values import converted, from_graph, shape_of
from loopwise._trees import flatten, map_leaves


class custom_jvp(Ruled):  # noqa: N801
    """Decorate a function whose derivative you will state, with `defjvp`.

    Reverse mode and higher orders follow from the rule. Put `lw.elementwise` above this decorator.

    Examples
    --------
    >>> import math
    >>> import loopwise as lw
    >>> @lw.custom_jvp
    ... def staircase(x):
    ...     return float(math.floor(x))
    >>> @staircase.defjvp
    ... def _(primals, tangents):
    ...     return staircase(*primals), tangents[0]
    >>> float(lw.grad(staircase)(2.5))
    1.0
    """

    __module__ = "loopwise"

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__(fn)
        self._rule: Callable[..., Any] | None = None

    def defjvp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Set `rule(primals, tangents) -> (value, tangent)`, which must be linear in the tangents.

        Both are tuples over the positional parameters. What is not a float has the tangent `None`.
        Keyword-only arguments are passed on by name.
        """
        if not callable(rule):
            raise TypeError(f"defjvp needs a function; got {rule!r}")
        self._rule = rule
        return rule

    def _trace_rule(self, definition: Definition, arguments: Arguments) -> None:
        rule = self._read("_rule")
        if rule is None:
            definition.rule.problem = f"{self.__name__} has no rule; give it one with defjvp"
            return
        keywords = keywords_for(rule, self._read("_function"), arguments.kwargs)
        if unseen := [name for name in arguments.kwargs if name not in keywords]:
            definition.rule.problem = (
                f"{self.__name__} is given {unseen[0]}=, so its rule must take that keyword too"
            )
            return
        definition.rule.region = self._region_of(rule, keywords, definition.body, arguments)

    def _region_of(
        self, rule: Any, keywords: Mapping[str, Any], body: Subprogram, arguments: Arguments
    ) -> Region:
        count = len(arguments.numbers)

        def call(*numbers: Any) -> Any:
            primals, given = arguments.rebuild(numbers[:count]), iter(numbers[count:])

            def tangent_of(leaf: Any) -> Any:
                if isinstance(leaf, np.ndarray) and is_float(leaf):  # a constant
                    return np.zeros_like(leaf)
                return next(given) if is_float(leaf) else None

            tangents = map_leaves(tangent_of, primals)
            return self._conformed(call_on_copies(rule, [primals, tangents], keywords), body)

        floats = list(filter(is_float, arguments.numbers))
        name = f"the rule of {self.__name__}"
        return trace_region(name, call, [*arguments.numbers, *floats], rule_of=body).region

    def _conformed(self, result: Any, body: Subprogram) -> list[Any]:
        """A rule's numbers and then their tangents, in the dtypes of the function's own."""
        value, tangent = (
            result if isinstance(result, tuple | list) and len(result) == 2 else ((), ())
        )
        (values, form), (tangents, tangent_form) = (flatten(localised(x)) for x in (value, tangent))
        if not form == tangent_form == body.results.structure:
            raise TraceError(
                f"the rule of {self.__name__} does not return (value, tangent)",
                "Return a pair, each in the form of the function's own result.",
            )
        numbers = [n for n in range(len(values)) if n not in body.results.fixed]
        pairs = list(zip(numbers, types_of(body.region.results), strict=True))
        changes = [(tangents[n], type) for n, type in pairs if type.dtype.kind == "f"]
        return [self._typed(*each) for each in (*((values[n], t) for n, t in pairs), *changes)]

    def _typed(self, leaf: Any, type: Type) -> Any:
        if leaf is None:
            return from_graph(shaping.zeros(type))
        if shape_of(leaf) != type.shape:
            raise TraceError(
                f"the rule of {self.__name__} gives the shape {shape_of(leaf)} for a result of "
                f"shape {type.shape}",
                "Give the value and its tangent the shape of the function's own result.",
            )
        return from_graph(converted(leaf, type.dtype)) if type.shape else astype(leaf, type.dtype)
