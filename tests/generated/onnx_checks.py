"""Holds exported models against the oracle, in onnxruntime or loaded again.

Each is exported with a batch of two, and run with the case's own and with none.
"""

import inspect

import numpy as np

import loopwise as lw
from generated import array_checks, array_oracle, bounded
from generated.array_oracle import FLOAT_PLACES, Outcome
from generated.calculus import with_floats_only
from generated.comparison import MismatchError, compare_array, loaded
from generated.dual_oracle import dual_outcomes, expected_slopes, float_places
from generated.dual_rules import RULES
from generated.trees import FLOATS

RUNTIMES = "in_onnxruntime", "after_load"


def _through_onnx(runtime, function, args, *, has_batch=True):
    """The last argument is the table."""
    import loopwise.onnx
    from onnx_bridge import exporting

    def resized(size):
        *batched, table = args
        return [np.resize(x, (size, *x.shape[1:])) if np.ndim(x) else x for x in batched] + [table]

    *example, table = resized(2) if has_batch else args
    if inspect.signature(function).parameters["table"].kind is inspect.Parameter.KEYWORD_ONLY:
        model = loopwise.onnx.export(function, *example, table=table)
    else:
        model = loopwise.onnx.export(function, *example, table)
    run = getattr(exporting, runtime)(model)
    names = [*(f"x{place}" for place in range(len(example))), "table"]
    places = [names.index(each.name) for each in model.graph.input]
    results = run(*(args[place] for place in places))
    if has_batch:
        for empty, full in zip(run(*(resized(0)[place] for place in places)), results, strict=True):
            compare_array("empty", empty, full[:0])
    return results


def values(case, runtime):
    outcomes = dual_outcomes(case, RULES["native"], order=0)
    args = (*case.at(np.array(list(outcomes), int)), case.table)
    with loaded(case.program.source) as names:
        results = _through_onnx(runtime, lw.elementwise(names["kernel"]), args)
    bounded.compare_outcomes(case, outcomes, results, "native")


def derivatives(case, runtime):
    outcomes = dual_outcomes(case, RULES["native"], order=1)
    passes = np.array([isinstance(each, tuple) for each in outcomes.values()], bool)
    if not passes.any():
        return
    kinds = [*case.program.parameters, case.program.table.kind]
    coarsest = np.float32 if np.float32 in (*kinds, *case.program.results) else np.float64
    with np.errstate(all="ignore"):
        slopes = expected_slopes(case, outcomes, 1).rounded(coarsest)
    *places, table = float_places(kinds)
    with loaded(with_floats_only(case.program)) as names:
        args = (*case.at(np.array(list(outcomes))), case.table)
        function = lw.jacobian(lw.elementwise(names["floats"], shared="table"), (*places, table))
        blocks = iter(_through_onnx(runtime, function, args))
    for result in range(sum(kind in FLOATS for kind in case.program.results)):
        for part in (*range(len(places)), slice(len(places), None)):
            actual, expected = next(blocks), slopes[:, result, part]
            name = f"jacobian of result {result} in {part}"
            bounded.compare_within(
                name, actual[passes], expected.middle, expected.error, actual.dtype
            )
            if not np.isnan(actual[~passes]).all():
                raise MismatchError("failed", f"{name}: not NaN where an element failed")


def array_values(case, runtime, form):
    outcomes = array_oracle.outcomes(case)
    if not (passing := array_checks.passing_of(outcomes)):
        return
    chosen = outcomes if form == "blockwise" else passing
    passes = np.array([isinstance(each, Outcome) for each in chosen.values()])
    with array_checks.kernel_of(case) as kernel:
        function, args = array_checks.FORMS[form](kernel), array_checks.arguments(case, chosen)
        results = _through_onnx(runtime, function, args, has_batch=form == "blockwise")
        array_checks.compare_values([each[passes] for each in results], [*passing.values()])
        if not all(np.isnan(each[~passes]).all() for each in results[:-1]):
            raise MismatchError("failed", "not NaN where an element failed")


def array_derivatives(case, runtime, route, kind):
    def each_gradient(loss, args, **options):
        function = lw.grad(array_checks.blockwise(loss, **options), FLOAT_PLACES)
        return _through_onnx(runtime, function, args)

    def summed(loss, args, **options):
        def total(x0, x1, x2, x3, table):
            return np.sum(lw.vmap(loss, (0, 0, 0, 0, None))(x0, x1, x2, x3, table))

        function = lw.grad(lw.jit(total, **options), FLOAT_PLACES)
        return _through_onnx(runtime, function, args, has_batch=False)

    routes = {"grad": each_gradient, "vmap": summed}
    array_checks.check_gradients(case, "numpy", route, 1, [kind], routes)
