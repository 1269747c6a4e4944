"""NumPy arrays that the function makes: concrete at first, and traced if that stands in the way.

A write that a concrete array cannot take blames the place where it was made. On the next attempt,
the arrays that are made there are traced from the start.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._ir.types import COMPUTED
from loopwise._syntax.heap import root_of
from loopwise._syntax.session import current
from loopwise._trace.builder import Block
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import operand

LARGEST_CONCRETE = 1024


def adopt(value: Any) -> Any:
    """Take in what code outside the interpreter has returned."""
    session = current()
    if type(value) is tuple and any(type(each) is np.ndarray for each in value):
        return tuple(map(adopt, value))
    is_new = type(value) is np.ndarray and not session.heap.is_known(root_of(value))
    if is_new and value.ndim and value.dtype in COMPUTED and session.array_site() in session.pinned:
        if session.constant_tensors.among([root_of(value).base]):  # which would miss its writes
            raise session.constant_tensors.give_up()
        return operand(value)
    return session.heap.adopt(value)


def if_large(create: Callable[[], Any]) -> TracedArray | None:
    """A traced array in place of a large concrete one, which would be compiled in."""
    session = current()
    if session.prefers_concrete:
        return None
    try:
        with session.inside(Block()):
            trial = create()
    except Exception:  # NumPy's own function may take more, and otherwise has the better message
        return None
    if not isinstance(trial, TracedArray) or trial.size <= LARGEST_CONCRETE:
        return None
    session.has_traced_early = True
    array: TracedArray = create()
    return array
