"""Control flow in plain Python, for the `python` backend."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from loopwise._api.cores import is_list_of_numbers
from loopwise._api.flow import forms
from loopwise._backends.python import copied
from loopwise._errors import StepLimitError
from loopwise._trees import flatten, map_leaves

Options = Mapping[str, Any]


def _own(tree: Any) -> Any:
    return map_leaves(copied, tree)


def _holds(subject: str, condition: Any) -> bool:
    return bool(forms.require_scalar(subject, copied(condition)))


def while_loop(cond: Any, body: Any, init: Any, options: Options) -> Any:
    state, limit = _own(init), options.get("max_steps")
    for step in itertools.count():
        if not _holds("the condition of while_loop", cond(_own(state))):
            break
        if step == limit:
            raise StepLimitError(f"while_loop had not ended after {limit:,} steps")
        state = forms.next_state("while_loop", state, _own(body(_own(state))))
    return state


def fori_loop(lower: Any, upper: Any, body: Any, init: Any, options: Options) -> Any:
    state = _own(init)
    lower = forms.require_integer("the lower bound of fori_loop", copied(lower))
    upper = forms.require_integer("the upper bound of fori_loop", copied(upper))
    for i in range(lower, upper):
        state = forms.next_state("fori_loop", state, _own(body(i, _own(state))))
    return state


def with_arrays(xs: Any) -> Any:
    """A list of numbers in a scan's inputs is an array."""
    leaves, structure = flatten(xs, is_list_of_numbers)
    return structure.build(iter([np.array(x) if type(x) is list else x for x in leaves]))


def scan(
    name: str, done: Any, f: Any, init: Any, xs: Any, length: int, reverse: bool, options: Options
) -> tuple[Any, Any, int]:
    """There must be a step, since nothing else tells the form of `ys`."""
    carry, rows = _own(init), list[Any]()
    leaves, structure = flatten(xs)
    for position in range(length)[:: -1 if reverse else 1]:
        x = structure.build(None if leaf is None else copied(leaf[position]) for leaf in leaves)
        following, y = forms.carry_and_output(name, _own(f(_own(carry), x)))
        carry = forms.next_state(name, carry, following)
        labels = "the first", "a later one"
        rows.append(forms.agreeing(f"steps of {name}", labels, rows[0], y) if rows else y)
        if done is not None and _holds("the result of done", done(_own(carry))):
            break

    def stacked(*column: Any) -> Any:
        if isinstance(column[0], str | None):
            return column[0]
        ys = np.zeros((length, *np.shape(column[0])), np.result_type(*column))
        ys[: len(column)] = column[::-1] if reverse else column
        return ys

    columns = map(stacked, *(flatten(row)[0] for row in rows))
    return carry, flatten(rows[0])[1].build(columns), len(rows)


def cond(pred: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
    return _own((if_true if _holds("the condition of cond", pred) else if_false)(*_own(operands)))


def switch(index: Any, branches: Sequence[Callable[..., Any]], operands: Sequence[Any]) -> Any:
    index = int(forms.require_integer("the index of switch", copied(index)))
    return _own(branches[min(max(index, 0), len(branches) - 1)](*_own(operands)))
