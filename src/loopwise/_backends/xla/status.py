"""Which elements have failed, as arrays that pass through `lax` control flow."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from loopwise._backends.interface import Failed
from loopwise._ir.graph import Region, Value
from loopwise._ir.ops.structured import Call, Check, failures
from loopwise._ir.types import INT32, DType, Shape

# Any other code is the number of the check that ended the element.
RUNNING = -1
RECOVERING = -2
ESCAPED = -3  # nothing inside its map catches the failure, so the enclosing element recovers

Slot = tuple[str, int]


class Status(NamedTuple):
    codes: Any
    evidence: dict[Slot, Any]  # an element ends only once, so all checks share these


@dataclass(frozen=True)
class Policy:
    """By default nobody will hear of failures: an element that fails stops, and the rest go on."""

    # Those whose evidence is kept. Copies of one check may differ in its types, so each has a code.
    codes: dict[Check, int] = field(default_factory=dict)
    span: int = 1  # in each run of this many lanes, one that ends cancels those above it

    @classmethod
    def reporting(cls, body: Region, lanes: int) -> "Policy":
        """One that keeps what the lowest failure's message needs."""
        checks = dict.fromkeys(n for n in body.walk() if isinstance(n, Check) and not n.recoverable)
        return cls({check: code for code, check in enumerate(checks)}, lanes if checks else 1)

    def inner(self, body: Region, siblings: int, *, has_owners: bool, is_caught: bool) -> "Policy":
        """For the lanes of an inner map. Each run of `siblings` has one of these as its owner."""
        if not (checks := list(_uncaught(body))):
            return replace(self, span=1)
        # If its owner can recover from an earlier failure, a lane's own says nothing about others.
        recovers = is_caught and any(check.recoverable for check in checks)
        return replace(self, span=siblings * (self.span if has_owners and not recovers else 1))

    def start(self, lanes: Shape) -> Status:
        slots = {slot for check in self.codes for slot in _slots(check.inputs[1:])}
        return Status(jnp.full(lanes, RUNNING, INT32), {s: jnp.zeros(lanes, s[0]) for s in slots})

    def running(self, status: Status) -> Any:
        if self.span == 1:
            return status.codes == RUNNING
        codes, numbers = status.codes.reshape(-1, self.span), jnp.arange(self.span)
        has_ended = (codes != RUNNING) & (codes != RECOVERING)
        lowest = jnp.min(jnp.where(has_ended, numbers, self.span), 1, keepdims=True)
        return ((codes == RUNNING) & (numbers < lowest)).reshape(-1)

    def fail(
        self, status: Status, check: Check, failing: Any, evidence: Sequence[Any], is_caught: bool
    ) -> Status:
        if check not in self.codes:
            code = (RECOVERING if is_caught else ESCAPED) if check.recoverable else 0
            return status._replace(codes=jnp.where(failing, code, status.codes))
        pairs = zip(_slots(check.inputs[1:]), evidence, strict=True)
        kept = {slot: jnp.where(failing, value, status.evidence[slot]) for slot, value in pairs}
        return Status(jnp.where(failing, self.codes[check], status.codes), status.evidence | kept)

    def report(self, body: Region, status: Status, start: int) -> Failed:
        """From the status of a block that began at `start` and failed, in NumPy's arrays."""
        position = int((status.codes >= 0).argmax())
        check = list(self.codes)[status.codes.flat[position]]
        evidence = [status.evidence[slot].flat[position] for slot in _slots(check.inputs[1:])]
        return Failed(start + position, failures(body).index(check.failure), evidence)


def inherited(status: Status, inner: Status, shape: Shape, mask: Any, is_caught: bool) -> Status:
    """Each owner fails as the lowest of its lanes did. They have `shape`, with siblings last."""
    inner = jax.tree.map(lambda x: x.reshape(shape), inner)
    lowest = jnp.argmax(inner.codes != RUNNING, -1, keepdims=True)
    first = jax.tree.map(lambda x: jnp.take_along_axis(x, lowest, -1)[..., 0], inner)
    if is_caught:
        first = first._replace(codes=jnp.where(first.codes == ESCAPED, RECOVERING, first.codes))
    failing = mask & (first.codes != RUNNING)
    failed: Status = jax.tree.map(lambda new, old: jnp.where(failing, new, old), first, status)
    return failed


def _uncaught(region: Region) -> Iterator[Check]:
    for node in region.nodes:
        if isinstance(node, Check):
            yield node
        catches = isinstance(node, Call) and node.catches
        for inner in node.regions:
            yield from (check for check in _uncaught(inner) if not (catches and check.recoverable))


def _slots(evidence: Sequence[Value]) -> list[Slot]:
    """For each value, its dtype and how many of that dtype come before it."""
    slots, seen = [], Counter[DType]()
    for value in evidence:
        slots.append((value.type.dtype.name, seen[value.type.dtype]))
        seen[value.type.dtype] += 1
    return slots
