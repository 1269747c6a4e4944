"""`torch.cond` and `torch.while_loop`.

Where the condition is known, Python follows it, and torch's autograd records the path that was
taken. Where it is traced, by loopwise or by JAX, they are `lw.cond` and `lw.while_loop`.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.utils import _pytree as trees

from loopwise._api import flow
from loopwise._api.wrappers import APPLY
from loopwise._environment import current_environment
from loopwise._errors import StepLimitError, TraceError
from loopwise._hosts.torch.tensors import Tensor
from loopwise._syntax.session import current
from loopwise._trace.builder import ACTIVE
from loopwise.torch._capture import hold, release
from loopwise.torch._derivatives import differentiable, taken_in
from loopwise.torch._running import tensors
from loopwise.torch._running.tensors import Form

Function = Callable[..., Any]


def cond(pred: Any, true_fn: Function, false_fn: Function, operands: Sequence[Any]) -> Any:
    if _is_known(pred):
        return (true_fn if pred else false_fn)(*operands)
    staged = _Staged("the branches of torch.cond")

    def arm(function: Function) -> Function:
        return lambda: staged.released(function(*operands))

    return staged.run(lambda: flow.cond(_condition(pred), arm(true_fn), arm(false_fn)))


def while_loop(
    cond_fn: Function, body_fn: Function, carried: Sequence[Any], additional: Sequence[Any] = ()
) -> tuple[Any, ...]:
    state = tuple(each.clone() if torch.is_tensor(each) else each for each in carried)
    limit = current_environment()._resolve({}).max_steps
    for trips in itertools.count():
        if ACTIVE.get() or not _is_known(holds := cond_fn(*state, *additional)):
            break
        if not holds:
            return state
        if trips == limit:
            raise StepLimitError(f"torch.while_loop had not ended after {limit:,} steps")
        before, state = state, tuple(trees.tree_leaves(body_fn(*state, *additional)))
        _require_same("the trips of torch.while_loop", _forms(before), _forms(state))

    staged = _Staged("the trips of torch.while_loop")

    def test(arrays: Sequence[Any]) -> Any:
        return _condition(cond_fn(*staged.held(arrays), *additional))

    def trip(arrays: Sequence[Any]) -> Any:
        following = body_fn(*staged.held(arrays), *additional)
        return staged.released(tuple(trees.tree_leaves(following)))

    return tuple(staged.run(lambda: flow.while_loop(test, trip, staged.released(state))))


OPERATORS: dict[str, Function] = {"cond": cond, "while_loop": while_loop}


def _is_known(condition: Any) -> bool:
    content = tensors.content_of(condition)
    return content is None or tensors.is_concrete(content.array)


def _condition(value: Any) -> Any:
    return release(taken_in(value).reshape(())) if torch.is_tensor(value) else value


def _forms(leaves: Sequence[Any]) -> list[Any]:
    """An integer may turn into a tensor, as it does in a trace."""
    given = [torch.tensor(x) if isinstance(x, int | float) else x for x in leaves]
    return [x if x is None else (x.dtype, tuple(x.shape)) for x in given]


def _require_same(what: str, first: Any, second: Any) -> None:
    if first != second:
        raise TraceError(
            f"{what} disagree: one gives {first}, and another {second}",
            "Return the same tree, with the same dtypes and shapes, from each.",
        )


class _Staged:
    """Takes trees of tensors, all of one form, to and from loopwise's control flow."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._structure: Any = None
        self._forms: list[Any] = []
        self._recorded: list[Tensor] = []  # by torch's autograd

    def released(self, tree: Any) -> list[Any]:
        leaves, structure = trees.tree_flatten(tree)
        if self._structure is None:
            self._structure, self._forms = structure, _forms(leaves)
        _require_same(self._what, self._forms, _forms(leaves))
        _require_same(self._what, self._structure, structure)
        given = [torch.as_tensor(each) for each in leaves if each is not None]
        self._recorded += [each for each in given if each.requires_grad]
        return [release(taken_in(each)) for each in given]

    def held(self, arrays: Sequence[Any], make: Function = hold) -> Any:
        pending = iter(arrays)
        leaves = [form and make(next(pending), form[0]) for form in self._forms]
        return trees.tree_unflatten(leaves, self._structure)

    def run(self, trace: Callable[[], Sequence[Any]]) -> Any:
        if ACTIVE.get():
            result = self.held(trace())
        else:
            with sys.modules["jax"].enable_x64(True):
                arrays = APPLY.with_options(backend="jax")(functools.partial(_anew, trace))
            result = self.held(arrays, _from_jax)
        if not (self._recorded and torch.is_grad_enabled()):
            return result
        return trees.tree_map_only(
            torch.Tensor, lambda x: _Unrecorded.apply(x, *self._recorded), result
        )


def _anew(trace: Callable[[], Sequence[Any]]) -> Sequence[Any]:
    current().outside.reads.is_volatile = True  # nothing guards what torch code reads
    with differentiable():
        return trace()


def _from_jax(array: Any, dtype: Any) -> Tensor:
    return tensors.new(Form.contiguous(dtype, tuple(array.shape)), array, may_hold=True)


class _Unrecorded(torch.autograd.Function):  # type: ignore[misc]
    """Stands in torch's graph for traced control flow, so that no gradient is lost unnoticed."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, *sources: Tensor) -> Tensor:
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> NoReturn:
        raise TraceError(
            "torch's autograd cannot cross torch.cond or torch.while_loop with a traced condition",
            "Differentiate the whole function, with lw.grad or jax.grad.",
        )
