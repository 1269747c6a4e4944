"""Holds programs over arrays, and their derivatives, against the oracle."""

import contextlib

import numpy as np

import loopwise as lw
from generated import array_oracle
from generated.array_oracle import FLOAT_PLACES, Outcome
from generated.array_programs import MAY_BE_REFUSED, MOST_TRIPS
from generated.bounded import compare_within
from generated.comparison import MismatchError, compare_array, loaded
from loopwise import xp

GRADIENTS = {
    "auto": {},
    "forward": {},
    "bounded": {"max_steps": MOST_TRIPS},
    "checkpointed": {"checkpoints": 2},
}
_IN_AXES = 0, 0, 0, 0, None


def blockwise(function, **options):
    return lw.blockwise("(n),(m,n),(),()", shared="table", **options)(function)


def _mapped(function, **options):
    """The batch as a loop inside one element."""

    def whole(x0, x1, x2, x3, table):
        return lw.vmap(function, _IN_AXES)(x0, x1, x2, x3, table)

    return lw.jit(whole, **options)


def _one_by_one(function, **options):
    jitted = lw.jit(function, **options)

    def whole(*args):
        rows = [jitted(*row, args[-1]) for row in zip(*args[:-1], strict=True)]
        return tuple(map(np.array, zip(*rows, strict=True)))

    return whole


FORMS = {"blockwise": blockwise, "jit": _one_by_one, "vmap": _mapped}


@contextlib.contextmanager
def kernel_of(case):
    with loaded(case.program.source) as names:
        names |= {"lw": lw, "xp": xp}
        try:
            yield names["kernel"]
        except lw.TraceError as error:
            if MAY_BE_REFUSED not in case.program.source or "be honoured" not in str(error):
                raise


def arguments(case, positions):
    return *case.at(np.array(list(positions), int)), case.table.copy()


def passing_of(outcomes):
    return {position: each for position, each in outcomes.items() if isinstance(each, Outcome)}


def _compare(name, actual, expected, tolerances):
    expected = np.array(expected, float)
    error = np.reshape(tolerances, np.shape(tolerances) + (1,) * (expected.ndim - 1))
    compare_within(name, np.asarray(actual), expected, error + np.zeros_like(expected), float)


def _compare_results(name, actual, outcomes, field, order):
    tolerances = [each.tolerance(order) for each in outcomes]
    for place in range(len(outcomes[0].slopes)):
        expected = [getattr(each, field)[place] for each in outcomes]
        _compare(f"{name} {place}", actual[place], expected, tolerances)


def compare_values(actual, outcomes):
    _compare_results("value", actual, outcomes, "results", 0)
    compare_array("count", actual[-1], np.array([each.results[-1] for each in outcomes]))


def check_values(case, backend, form):
    outcomes = array_oracle.outcomes(case)
    if not (passing := passing_of(outcomes)):
        return
    with kernel_of(case) as kernel:
        function, args = FORMS[form](kernel, backend=backend), arguments(case, passing)
        actual = function(*args)
        compare_values(actual, [*passing.values()])
        for given, original in zip(args, arguments(case, passing), strict=True):
            compare_array("argument", given.ravel(), original.ravel())
        if form == "blockwise":
            _check_neighbours(function, backend, case, outcomes, actual)
        if len(passing) < len(outcomes):
            with contextlib.suppress(IndexError):
                function(*arguments(case, outcomes))
                raise MismatchError("error", "expected an IndexError, got none")


def _check_neighbours(function, backend, case, outcomes, actual):
    """Neither failing elements nor a new position change a result."""
    passes = np.array([isinstance(each, Outcome) for each in outcomes.values()])
    results, ok = function.attempt(*arguments(case, outcomes))
    compare_array("ok", ok, passes)
    kept = [each[passes] for each in results]
    _compare_results("attempt", kept, [*passing_of(outcomes).values()], "results", 0)
    if backend == "native":
        alone = function(*arguments(case, [*passing_of(outcomes)][-1:]))
        for own, column in zip(alone, actual, strict=True):
            compare_array("alone", own.ravel(), column[-1:].ravel())


def _dot(arrays, weights):
    return sum(np.sum(each * weight) for each, weight in zip(arrays, weights, strict=False))


def _loss(kernel, weights, line, order):
    """A weighted sum of the results, or at the second order its slope along the line."""

    def loss(x0, x1, x2, x3, table):
        return _dot(kernel(x0, x1, x2, x3, table), weights)

    def slope(x0, x1, x2, x3, table):
        return _dot(lw.grad(loss, FLOAT_PLACES)(x0, x1, x2, x3, table), line)

    return loss if order == 1 else slope


def _each_gradient(loss, args, **options):
    return lw.grad(blockwise(loss, **options), FLOAT_PLACES)(*args)


def pulled_back(function, args):
    values, pullback = lw.vjp(function, *args)
    cotangents = pullback(np.ones_like(values))
    return [cotangents[place] for place in FLOAT_PLACES]


# The first gives the table a gradient for each element, and the others their sum.
ROUTES = {
    "grad": _each_gradient,
    "vjp": lambda loss, args, **options: pulled_back(blockwise(loss, **options), args),
    "vmap": lambda loss, args, **options: pulled_back(_mapped(loss, **options), args),
}


def check_gradients(case, backend, route, order, kinds, routes=ROUTES):
    """Each kind agrees with the oracle along its line, and with the first kind in every entry."""
    if not (passing := passing_of(array_oracle.outcomes(case))):
        return
    args, line, outcomes = (
        arguments(case, passing),
        array_oracle.directions(case),
        [*passing.values()],
    )
    generator = np.random.default_rng(1)
    weights = [generator.uniform(-1, 1, each.shape) / each.size**0.5 for each in outcomes[0].slopes]
    expected = np.array([_dot(o.slopes if order == 1 else o.curvatures, weights) for o in outcomes])
    tolerances = np.array([each.tolerance(order) for each in outcomes])
    first = None
    with kernel_of(case) as kernel:
        loss = _loss(kernel, weights, line, order)
        for kind in kinds:
            options = {"backend": backend, "gradient": kind, **GRADIENTS[kind]}
            gradients = routes[route](loss, args, **options)
            if route == "grad":
                actual = [_dot(row, line) for row in zip(*gradients, strict=True)]
                _compare(f"{kind} gradient", actual, expected, tolerances)
            else:
                _compare(
                    f"{kind} gradient", _dot(gradients, line), expected.sum(), tolerances.sum()
                )
            first = first or gradients
            for place, own, other in zip(FLOAT_PLACES, gradients, first, strict=True):
                # With no differences taken, only rounding parts them.
                bound = sum(each.tolerance(0) for each in outcomes) * max(abs(other).max(), 1)
                _compare(f"{kind} against {kinds[0]} in argument {place}", own, other, bound)


def check_tangents(case, backend):
    if not (passing := passing_of(array_oracle.outcomes(case))):
        return
    args, tangents = arguments(case, passing), [None] * 5
    for place, direction in zip(FLOAT_PLACES, array_oracle.directions(case), strict=True):
        tangents[place] = direction + np.zeros_like(args[place])
    with kernel_of(case) as kernel:

        def floats(x0, x1, x2, x3, table):
            return kernel(x0, x1, x2, x3, table)[:-1]

        values, slopes = lw.jvp(blockwise(floats, backend=backend), args, tangents)
        _compare_results("primal", values, [*passing.values()], "results", 0)
        _compare_results("tangent", slopes, [*passing.values()], "slopes", 1)
