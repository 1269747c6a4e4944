"""Traces one of loopwise's own scalar functions into a closed region."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopwise._ir.graph import Region, Value, Var
from loopwise._ir.ops.structured import Failure
from loopwise._ir.types import Type
from loopwise._options import Options
from loopwise._syntax import calls
from loopwise._syntax.session import Session
from loopwise._trace.scalars import value_of, wrap


class _Unchecked(Session):
    """These functions stand for primitives, which cannot fail."""

    def append_check(self, condition: Value, failure: Failure, evidence: Sequence[Value]) -> None:
        pass


def trace_subgraph(function: Callable[..., Any], types: Sequence[Type]) -> Region:
    params = [Var(type) for type in types]
    with _Unchecked(Options(), None, set()).activated() as session, np.errstate(all="ignore"):
        result = calls.call(function, [wrap(param) for param in params], {})
        results = result if isinstance(result, tuple) else (result,)
        return session.root.region(params, [value_of(each) for each in results])
