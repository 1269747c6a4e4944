"""Holds forward and reverse mode against the dual numbers, and against each other.

The rules for elements that are out of the ordinary:

- One whose path is unspecified is left out of the batch.
- One that fails must have NaN derivatives under `attempt`. `jvp` and `vjp` get only the rest.
- Nothing is claimed of a derivative that is not finite, that passes through a value that is not, or
  that comes near the limits of its type. In `vjp` that result has the cotangent 0, and so it must
  add nothing to the sums.
"""

import math
from typing import NamedTuple

import numpy as np

import loopwise as lw
from generated.bounded import compare_within
from generated.comparison import (
    MismatchError,
    compare_array,
    loaded,
)
from generated.dual_oracle import dual_outcomes, expected_slopes, float_places
from generated.dual_rules import RULES
from generated.estimates import Estimate
from generated.trees import FLOATS


def _compare_estimate(name, actual, estimate, kind):
    compare_within(name, np.asarray(actual), estimate.middle, estimate.error, kind)


def with_floats_only(program):
    """The source, and a function `floats` that takes the table as `jvp` needs it: by position."""
    args = ", ".join(f"x{place}" for place in range(len(program.parameters)))
    results = [f"result{place}" for place in range(len(program.results))]
    return (
        f"{program.source}\n"
        f"def floats({args}, table):\n"
        f"    {', '.join(results)} = kernel({args}, table=table)\n"
        f"    return {', '.join(results[place] for place in float_places(program.results))},\n"
    )


def check_derivatives(case, backend, order):
    """The second order is checked as the first order of the derivative in `x0`."""
    outcomes = dual_outcomes(case, RULES[backend], order)
    passing = [position for position, each in outcomes.items() if isinstance(each, tuple)]
    if not passing:
        return
    kinds = [*case.program.parameters, case.program.table.kind]
    results = [kind for kind in case.program.results if kind in FLOATS]
    coarsest = np.float32 if np.float32 in (*kinds, *results) else np.float64
    with np.errstate(all="ignore"):
        slopes = expected_slopes(case, outcomes, order).rounded(coarsest)
    with loaded(with_floats_only(case.program)) as names:
        function = lw.elementwise(names["floats"], shared="table", backend=backend)
        if order == 2:
            function, results = lw.jacobian(function), kinds[:1] * len(results)
        subject = _Subject(function, kinds, results, coarsest, slopes)
        primals = (*case.at(np.array(passing)), case.table)
        forward, reverse = subject.check_jvp(primals), subject.check_vjp(primals)
        subject.check_transposes(forward, reverse)
        if order == 1:
            _compare_values(case, [outcomes[each] for each in passing], forward, reverse)
        passes = np.isin(list(outcomes), passing)
        subject.check_jacobian((*case.at(np.array(list(outcomes))), case.table), passes)


def _compare_values(case, outcomes, *products):
    """The values that come with a derivative are computed by the transformed program."""
    for column, place in enumerate(float_places(case.program.results)):
        kind = case.program.results[place]
        values = np.array([each[place].value for each in outcomes], kind)
        radii = np.array([each[place].radius for each in outcomes])
        for product in products:
            for row in np.atleast_2d(product.values[column]):
                compare_within(f"primal {place}", row, values, radii, kind)


def _weights(shape):
    """Few bits, so that every type holds them. Some are 0."""
    return np.random.default_rng(0).integers(-6, 7, shape) / 4


def _weighted_sum(slopes, weights, axes):
    terms = (slopes * Estimate.of(weights)).map(lambda part: np.where(weights == 0, 0, part))
    return terms.map(lambda part: part.sum(axes))


def _dot(vectors, derivatives):
    """A weight of 0 adds nothing, even to a derivative that is not finite."""
    return math.fsum(
        term
        for vector, derivative in zip(vectors, derivatives, strict=True)
        if vector is not None
        for term in np.ravel(np.float64(vector) * np.where(vector == 0, 0, derivative))
    )


class _Product(NamedTuple):
    """What `jvp` or `vjp` was given, and what it gave."""

    weights: np.ndarray  # it broadcasts against the slopes
    vectors: tuple
    values: tuple
    derivatives: tuple


class _Subject(NamedTuple):
    function: lw.Function
    kinds: list[type]  # of its arguments, the last of which is the table
    results: list[type]
    coarsest: type
    slopes: Estimate

    def inputs(self):
        """The place of each float argument, and its part of the last axis of `slopes`."""
        *places, table = float_places(self.kinds)
        return {place: n for n, place in enumerate(places)} | {table: slice(len(places), None)}

    def summed(self, estimate, terms):
        """A sum of this many terms, in any order, is off by at most half an `eps` for each."""
        rounding = terms * float(np.finfo(self.coarsest).eps) * estimate.size
        return Estimate(estimate.middle, estimate.size, estimate.error + rounding)

    def check_jvp(self, primals):
        elements, _, inputs = self.slopes.middle.shape
        directions, tangents = _weights((elements, 1, inputs)), [None] * len(primals)
        for place, part in self.inputs().items():
            if isinstance(part, slice) or not np.ndim(primals[place]):
                directions[:, 0, part] = directions[0, 0, part]
                tangents[place] = self.kinds[place](directions[0, 0, part])
            else:
                tangents[place] = self.kinds[place](directions[:, 0, part])
        values, actual = lw.jvp(self.function, primals, tangents)
        expected = self.summed(_weighted_sum(self.slopes, directions, 2), inputs)
        for place, (own, kind) in enumerate(zip(actual, self.results, strict=True)):
            _compare_estimate(f"jvp of result {place}", own, expected[:, place], kind)
        return _Product(directions, tuple(tangents), values, actual)

    def check_vjp(self, primals):
        # With two rows of the integer `x3`, the arrays of floats are broadcast too.
        primals = (*primals[:3], np.stack([primals[3]] * 2), *primals[4:])
        elements, results, _ = self.slopes.middle.shape
        # A term with a wide bound would hide the mistakes in all the others.
        is_sharp = self.slopes.error <= 2**12 * np.finfo(self.coarsest).eps * self.slopes.size
        is_sharp &= self.slopes.size < 2**12
        weights = _weights((2, elements, results, 1)) * is_sharp.all(axis=2, keepdims=True)
        cotangent = tuple(weights[:, :, n, 0].astype(kind) for n, kind in enumerate(self.results))
        values, pullback = lw.vjp(self.function, *primals)
        actual = pullback(cotangent)
        each = self.summed(_weighted_sum(self.slopes, weights, (0, 2)), 2 * results)
        total = self.summed(each.map(lambda part: part.sum(0)), elements)
        for place, part in self.inputs().items():
            is_summed = isinstance(part, slice) or not np.ndim(primals[place])
            expected = total[part] if is_summed else each[:, part]
            _compare_estimate(f"vjp in input {place}", actual[place], expected, self.kinds[place])
        return _Product(weights, cotangent, values, actual)

    def check_transposes(self, forward, reverse):
        """`u . (J v)` is `(u J) . v`. The oracle gives only the bound, which pays for two sides."""
        by_jvp = _dot(reverse.vectors, forward.derivatives)
        by_vjp = _dot(forward.vectors, reverse.derivatives)
        weights = reverse.weights * forward.weights
        error = self.summed(_weighted_sum(self.slopes, weights, None), sum(weights.shape)).error
        if not abs(by_jvp - by_vjp) <= error:
            details = f"jvp gives {by_jvp} and vjp {by_vjp}, which are not within {error:.2g}"
            raise MismatchError("transposes", details)

    def check_jacobian(self, primals, passes):
        rows, ok = lw.jacobian(self.function, tuple(self.inputs())).attempt(*primals)
        compare_array("ok", ok, passes)
        for result, row in zip(range(len(self.results)), rows, strict=True):
            for actual, (place, part) in zip(row, self.inputs().items(), strict=True):
                name = f"jacobian of result {result} in input {place}"
                expected = self.slopes[:, result, part]
                # A Python float has no precision of its own to give to its derivative.
                kind = self.results[result] if self.kinds[place] is float else self.kinds[place]
                _compare_estimate(name, actual[passes], expected, kind)
                if not np.isnan(actual[~passes]).all():
                    raise MismatchError("failed", f"{name}: not NaN where an element failed")
