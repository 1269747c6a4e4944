"""Traces a call from one compiled function to another, under the callee's own settings."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from loopwise._api import streams
from loopwise._api.cores import ON_SCALARS, SCALARS, Operand, mismatch
from loopwise._api.maps import as_array, over_batch
from loopwise._api.parameters import Parameters, Role
from loopwise._api.precision import as_float, cast_floats, result_dtype
from loopwise._api.regions import is_float
from loopwise._api.results import checked, localised, private
from loopwise._api.reuse import call_once
from loopwise._api.signatures import by_position
from loopwise._api.tracing import or_nan
from loopwise._backends import batches
from loopwise._ir.types import Shape
from loopwise._syntax import calls
from loopwise._syntax.session import Session, Unreachable, current
from loopwise._trace.builder import ACTIVE
from loopwise._trace.scalars import Kind, is_scalar
from loopwise._trace.values import is_numeric, kind_of_any
from loopwise._trees import Structure, flatten, map_leaves


class Call:
    """The arguments of a call from a function that is being traced, or run by CPython."""

    def __init__(
        self,
        name: str,
        parameters: Parameters,
        roles: Sequence[Role],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        by_name = dict(zip(parameters.names, roles, strict=True))
        self.given: dict[int | str, Any] = dict([*enumerate(args), *kwargs.items()])
        self.roles = {
            key: by_name.get(key if isinstance(key, str) else parameters.name_at(key), Role.SHARED)
            for key in self.given
        }
        self.groups: list[list[Operand]] = []
        self.numbers: list[Any] = []  # the value of each operand
        self.has_lists = False
        self._trees: dict[int | str, tuple[list[Any], Structure]] = {}
        self._cores = parameters.cores
        for key in (*range(len(args)), *(name for name in parameters.names if name in kwargs)):
            if self.roles[key] is Role.BATCHED:
                self._add(key, key if isinstance(key, str) else parameters.path_at(key))
        self._operands = [operand for group in self.groups for operand in group]
        pairs = zip(self._operands, self._cores.ranks(name, self.groups), strict=True)
        self.batches = [each.shape[: len(each.shape) - rank] for each, rank in pairs]
        self.is_batched = any(self.batches)

    def _add(self, key: int | str, path: str) -> None:
        argument, is_tracing = self.given[key], bool(ACTIVE.get())
        if is_tracing and not is_scalar(argument):
            argument = localised(argument)
        leaves, structure = flatten(argument, self._cores.is_array_list)
        if structure.layout and self._cores is SCALARS and ON_SCALARS.get():
            return
        if any(type(leaf) is list for leaf in leaves):
            self.has_lists, convert = True, as_array if is_tracing else np.array
            leaves = [convert(leaf) if type(leaf) is list else leaf for leaf in leaves]
            self.given[key] = structure.build(iter(leaves))
        self._trees[key] = leaves, structure
        pairs = [
            pair for pair in zip(structure.paths(path), leaves, strict=True) if is_numeric(pair[1])
        ]
        if pairs or argument is None:
            self.groups.append([Operand.of(*pair) for pair in pairs])
            self.numbers += [leaf for _, leaf in pairs]

    def require_broadcast(self) -> None:
        names = [operand.path for operand in self._operands]
        shapes: list[Shape] = [operand.shape for operand in self._operands]
        try:
            batches.broadcast_shape(self.batches, lambda: names, shapes)
        except ValueError as error:
            raise mismatch(str(error), "Give their batch dimensions sizes that match.") from None

    def with_numbers(self, numbers: Sequence[Any]) -> dict[int | str, Any]:
        """The arguments for one element, which are its own to change."""
        remaining, given = iter(numbers), dict(self.given)
        for key, (leaves, structure) in self._trees.items():
            own = [next(remaining) if is_numeric(leaf) else leaf for leaf in leaves]
            given[key] = private(structure.build(iter(own)))
        return given


def inline(
    function: Any,
    name: str,
    parameters: Parameters,
    settings: Mapping[str, Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    has_receiver: bool,
    reports_success: bool,
) -> Any:
    args, kwargs = by_position(function, args, kwargs)  # as from outside, for `argnums`
    call = Call(name, parameters, parameters.roles_given(has_receiver), args, kwargs)
    compute_dtype = settings.get("compute_dtype")

    def element(*cores: Any) -> Any:
        floats = list[Kind]()

        def run() -> Any:
            given = call.with_numbers(cores) if call.is_batched else dict(call.given)
            for key, role in call.roles.items():
                if role in (Role.BATCHED, Role.SHARED):
                    given[key] = cast_floats(given[key], compute_dtype, floats)
            positional = [value for key, value in given.items() if isinstance(key, int)]
            named = {key: value for key, value in given.items() if isinstance(key, str)}
            result = call_once(
                function, (positional, named), lambda: calls.call(function, positional, named)
            )
            if parameters.cores is not SCALARS:
                parameters.cores.check_results(name, call.groups, localised(result))
            return result

        def cast_back(leaf: Any) -> Any:
            if not is_float(leaf):
                return leaf
            return as_float(leaf, result_dtype(kind_of_any(leaf).dtype, floats, compute_dtype))

        result, ok = _with_settings(name, run, settings, reports_success)
        if compute_dtype is not None:
            result = map_leaves(cast_back, result)
        return (result, ok) if reports_success else result

    def whole() -> Any:
        if not call.is_batched:
            return element()
        call.require_broadcast()
        return over_batch(name, element, call.numbers, call.batches)

    return streams.apart(whole) if catches(settings, reports_success) else whole()


def catches(settings: Mapping[str, Any], reports_success: bool) -> bool:
    """Whether a nested call goes on after its own failures."""
    return reports_success or settings.get("on_error") == "nan"


def _with_settings(
    name: str, run: Callable[[], Any], settings: Mapping[str, Any], reports_success: bool
) -> tuple[Any, Any]:
    """The result, and whether the element succeeded."""
    session = current()
    caller = session.options
    session.options, session.is_torch = caller._replace(**settings), False
    try:
        if catches(settings, reports_success):
            session.options = session.options._replace(on_error="nan")
            return or_nan(name, lambda: checked(name, run()))
        return _under_own_checks(session, run), True
    finally:
        session.options = caller


def _under_own_checks(session: Session, call: Callable[[], Any]) -> Any:
    """An exception on a concrete path must become a check while the callee's options hold."""
    try:
        return call()
    except Exception as error:
        if not session.is_run_time(error):
            raise
        session.fail_with(error)
        raise Unreachable from None
