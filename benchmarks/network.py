"""A small torch network inside a Newton solve for each point, beside the same in eager torch."""

import loopwise as lw
from benchmarks import measure, report

SIZE, TARGET = 100_000, 2
# The network is in float32. Newton's error after a step is about the square of that step.
LAST_STEP, AGREEMENT = 1e-4, 1e-4


def network():
    import torch  # only now, so that other jobs run without it
    from torch.nn import Linear, Sequential, Tanh

    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = Sequential(Linear(2, 16), Tanh(), Linear(16, 16), Tanh(), Linear(16, 1))
    with torch.no_grad():
        for weight in net.parameters():
            weight *= 2  # as first drawn, it is so nearly linear that one step would do
    return net


def points_of(count):
    import torch

    return torch.rand(count, 2, generator=torch.Generator().manual_seed(0)) * 4 - 2


def residual(u, point, net):
    import torch

    load, t = point
    return 2 * u + net(torch.stack([u, t]))[0] - load


def newton(point, net):
    u = point[0] / 2
    while True:
        value, slope = lw.value_and_grad(residual)(u, point, net)
        step = value / slope
        u = u - step
        if abs(step) < LAST_STEP:
            return u


ours = lw.blockwise("(2)->()", shared="net")(newton)
ours_implicit = lw.blockwise("(2)->()", shared="net")(lw.implicit(residual)(newton))


def _eager_step(u, load, t, net, *, through_slope):
    """On whole columns. The points are independent, so one backward pass gives every slope."""
    import torch

    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        u.requires_grad_()
        value = 2 * u + net(torch.stack([u, t], 1))[:, 0] - load
        (slope,) = torch.autograd.grad(
            value, u, torch.ones_like(u), retain_graph=keeps_graph, create_graph=through_slope
        )
    return value / slope


def eager(points, net):
    """It drops the points that have finished."""
    import torch

    load, t = points.T.contiguous()
    u, index = load / 2, torch.arange(len(points))
    places, roots = [], []
    while len(index):
        step = _eager_step(u, load, t, net, through_slope=torch.is_grad_enabled())
        u = u - step
        is_done = step.detach().abs() < LAST_STEP
        done, going = is_done.nonzero()[:, 0], (~is_done).nonzero()[:, 0]
        places.append(index[done])
        roots.append(u[done])
        u, t, load, index = (each.index_select(0, going) for each in (u, t, load, index))
    roots = torch.cat(roots)
    return torch.empty_like(roots).index_copy(0, torch.cat(places), roots)


def eager_implicit(points, net):
    """One more step from the root has the root's derivative."""
    u = roots(eager)(points, net).detach()
    return u.detach() - _eager_step(u, *points.T, net, through_slope=False)


def roots(solve):
    import torch

    return torch.no_grad()(solve)


def gradients(solve):
    """Of a loss in the roots, with respect to the weights."""
    import torch

    def call(points, net):
        return torch.autograd.grad(solve(points, net).square().mean(), [*net.parameters()])

    return call


TASKS = {
    "The roots": (roots, ours, eager),
    "Their gradient in the weights, implicitly": (gradients, ours_implicit, eager_implicit),
    "The same, through the steps": (gradients, ours, eager),
}


def checked(task, points, net):
    """Each contender's function, once they have agreed."""
    import torch

    wanted, *solvers = TASKS[task]
    functions = dict(zip(("loopwise", "torch"), map(wanted, solvers), strict=True))
    found, expected = (function(points, net) for function in functions.values())
    torch.testing.assert_close(found, expected, rtol=AGREEMENT, atol=AGREEMENT)
    return functions


def run():
    report.paragraph("## A network in a solver")
    report.paragraph(
        f"Nanoseconds for each of {SIZE:,} Newton solves that call a 2-16-16-1 tanh network."
    )
    inputs, rows = (points_of(SIZE), network()), []
    for task, (wanted, *_) in TASKS.items():
        times = measure.nanoseconds_each(checked(task, *inputs), inputs, SIZE)
        target = TARGET if wanted is roots else None
        lead = report.at_least(times["torch"] / times["loopwise"], target)
        rows.append({"Task": task, **report.figures(times, times), "Lead": lead})
    report.table(rows)
