"""Which elements have failed, as arrays that pass through `lax` control flow."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from loopwise._backends.interface import Failed
from loopwise._ir.graph import Region, Value
from loopwise._ir.ops.structured import Check, failures
from loopwise._ir.types import INT32, DType

# Any other code is the number of the failure that ended the element.
RUNNING = -1
RECOVERING = -2

Slot = tuple[str, int]


class Status(NamedTuple):
    codes: Any
    evidence: dict[Slot, Any]  # an element ends only once, so all checks share these


class Quiet:
    """Failures that nobody will hear of: an element that fails stops, and the others go on."""

    def start(self, shape: tuple[int, ...]) -> Status:
        return Status(jnp.full(shape, RUNNING, INT32), {})

    def running(self, status: Status) -> Any:
        return status.codes == RUNNING

    def fail(self, status: Status, check: Check, failing: Any, evidence: Sequence[Any]) -> Status:
        code = RECOVERING if check.recoverable else 0
        return status._replace(codes=jnp.where(failing, code, status.codes))


class Reporting(Quiet):
    """For a flat batch: keeps what the lowest failure's message needs, and cancels those above."""

    def __init__(self, body: Region) -> None:
        # Copies of one check may differ in their evidence's types, so codes number the checks.
        self._checks = [n for n in body.walk() if isinstance(n, Check) and not n.recoverable]
        self._codes = {check: code for code, check in enumerate(self._checks)}
        self._failures = failures(body)

    def start(self, shape: tuple[int, ...]) -> Status:
        slots = {slot for check in self._checks for slot in _slots(check.inputs[1:])}
        return super().start(shape)._replace(evidence={s: jnp.zeros(shape, s[0]) for s in slots})

    def running(self, status: Status) -> Any:
        if not self._checks:
            return super().running(status)
        return super().running(status) & (jnp.arange(status.codes.size) < _lowest(status))

    def fail(self, status: Status, check: Check, failing: Any, evidence: Sequence[Any]) -> Status:
        if check.recoverable:
            return super().fail(status, check, failing, evidence)
        pairs = zip(_slots(check.inputs[1:]), evidence, strict=True)
        kept = {slot: jnp.where(failing, value, status.evidence[slot]) for slot, value in pairs}
        return Status(jnp.where(failing, self._codes[check], status.codes), status.evidence | kept)

    def report(self, status: Status, start: int) -> Failed | None:
        """From a finished status in NumPy's arrays, for a block that began at `start`."""
        position = int((status.codes >= 0).argmax())
        if status.codes[position] < 0:
            return None
        check = self._checks[status.codes[position]]
        evidence = [status.evidence[slot][position] for slot in _slots(check.inputs[1:])]
        return Failed(start + position, self._failures.index(check.failure), evidence)


def _lowest(status: Status) -> Any:
    size = status.codes.size
    return jnp.min(jnp.where(status.codes >= 0, jnp.arange(size), size))


def _slots(evidence: Sequence[Value]) -> list[Slot]:
    """For each value, its dtype and how many of that dtype come before it."""
    slots, seen = [], Counter[DType]()
    for value in evidence:
        slots.append((value.type.dtype.name, seen[value.type.dtype]))
        seen[value.type.dtype] += 1
    return slots
