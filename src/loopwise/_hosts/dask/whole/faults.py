"""Failed checks as values, so that they can wait in a task graph and still keep their order.

A *status* is an array of one object: the first `Fault` so far, or `None`.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import dask.array as da
import numpy as np

from loopwise._backends.interface import Array, Failed
from loopwise._backends.kernel import Variant
from loopwise._hosts.dask import shipping
from loopwise._hosts.dask.whole import blocks
from loopwise._hosts.dask.whole.blocks import OBJECT
from loopwise._hosts.dask.whole.space import Space
from loopwise._hosts.dask.whole.values import Held, current, is_here
from loopwise._ir.types import Shape


@dataclass(frozen=True)
class Fault:
    number: int  # among the failures of the whole program
    is_recoverable: bool
    evidence: tuple[Any, ...]
    index: Shape = ()  # of the element, in the map that failed


class FaultError(Exception):
    """Carries a fault out of a kernel."""

    index: Shape

    def __init__(self, number: int, is_recoverable: bool, *evidence: Any) -> None:
        super().__init__(Fault(number, is_recoverable, evidence))

    @property
    def fault(self) -> Fault:
        fault: Fault = self.args[0]
        return replace(fault, index=self.index)


def status_of(fault: Fault | None, rank: int = 0) -> Array:
    return np.full((1,) * rank, fault, OBJECT)


def fault_in(status: Any) -> Fault | None:
    fault: Fault | None = np.asarray(status, OBJECT).item()
    return fault


PASSED = status_of(None)


def has_passed(status: Held) -> bool:
    """Whether it is known to have."""
    return is_here(status) and not fault_in(current(status))


def on_scalars(space: Space, function: Any, dtype: Any, *values: Held) -> Held:
    """Apply a function now, or as a task if it must wait."""
    if all(map(is_here, values)):
        return np.asarray(function(*map(current, values)), dtype)
    return space.lazy(blocks.combined("check", (), dtype, function, *map(space.array, values)))


def first(space: Space, earlier: Held, later: Held) -> Held:
    if has_passed(earlier):
        return later
    return earlier if has_passed(later) else on_scalars(space, _first, OBJECT, earlier, later)


def _first(earlier: Array, later: Array) -> Array:
    return status_of(fault_in(earlier) or fault_in(later))


def unless(number: int, is_recoverable: bool, holds: Array, *evidence: Array) -> Array:
    numbers = tuple(np.asarray(each)[()] for each in evidence)
    return status_of(None if holds else Fault(number, is_recoverable, numbers))


def chosen(condition: Array, if_true: Array, if_false: Array) -> Array:
    return if_true if condition else if_false


def succeeded(status: Array) -> Array:
    return np.asarray(fault_in(status) is None)


def uncaught(status: Array) -> Array:
    fault = fault_in(status)
    return status_of(None if fault and fault.is_recoverable else fault)


def lowest(statuses: Any) -> Any:
    """The status of a map, from those of its chunks."""
    if not statuses.ndim:
        return statuses
    meta = np.empty((), OBJECT)
    return da.reduction(statuses, _lowest, _lowest, dtype=OBJECT, name="check", meta=meta)


def _lowest(statuses: Array, axis: Shape, keepdims: bool) -> Array:
    fault = min(filter(None, statuses.flat), key=lambda each: each.index, default=None)
    return status_of(fault, statuses.ndim * keepdims)


class Reporter:
    """Raises the program's own exception for a fault, in this process or another."""

    def __init__(
        self,
        variant: Variant | None,
        shown: Mapping[int, Any],
        parcel: shipping.Parcel | None = None,
    ) -> None:
        self._variant, self._shown, self._parcel = variant, shown, parcel

    def raise_for(self, fault: Fault) -> NoReturn:
        variant = self._variant or shipping.unpack(self._packed())
        failed = Failed(0, fault.number, fault.evidence)
        raise variant.error(failed, (), lambda position, _: self._shown[position]) from None

    def __call__(self, status: Array) -> Array:
        if fault := fault_in(status):
            self.raise_for(fault)
        return status

    def _packed(self) -> shipping.Parcel:
        if self._parcel is None:
            assert self._variant
            self._parcel = shipping.pack(self._variant)
        return self._parcel

    def __reduce__(self) -> tuple[Any, ...]:
        return Reporter, (None, self._shown, self._packed())

    def guarded(self, results: Sequence[Any], status: Any) -> list[Any]:
        """No chunk of these can be had unless every check passes."""
        self._packed()  # while the objects that a message shows are as they were in the call
        verdict = blocks.combined("check", (), OBJECT, self, status)
        after = functools.partial(blocks.combined, "checked")
        return [after(x.chunks, x.dtype, _unchanged, x, verdict) for x in results]


def _unchanged(block: Array, verdict: Array) -> Array:
    return block
