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


@lw.blockwise("(2)->()", shared="net")
def ours(point, net):
    """The `u` at which `2 u + net(u, t)` meets the load, for a point `(load, t)`."""
    import torch

    load, t = point

    def residual(u):
        return 2 * u + net(torch.stack([u, t]))[0] - load

    u = load / 2
    while True:
        value, slope = lw.value_and_grad(residual)(u)
        step = value / slope
        u = u - step
        if abs(step) < LAST_STEP:
            return u


def eager(points, net):
    """On whole columns, dropping the points that have finished. Autograd gives each slope."""
    import torch

    through_steps = torch.is_grad_enabled()
    load, t = points.T.contiguous()
    u, index = load / 2, torch.arange(len(points))
    places, roots = [], []
    while len(index):
        with torch.enable_grad():
            u.requires_grad_()
            value = 2 * u + net(torch.stack([u, t], 1))[:, 0] - load
            (slope,) = torch.autograd.grad(
                value, u, torch.ones_like(value), create_graph=through_steps
            )
        step = value / slope
        u = u - step
        is_done = step.detach().abs() < LAST_STEP
        done, going = is_done.nonzero()[:, 0], (~is_done).nonzero()[:, 0]
        places.append(index[done])
        roots.append(u[done])
        u, t, load, index = (each.index_select(0, going) for each in (u, t, load, index))
    roots = torch.cat(roots)
    return torch.empty_like(roots).index_copy(0, torch.cat(places), roots)


def roots(solve):
    import torch

    return torch.no_grad()(solve)


def gradients(solve):
    """Of a loss in the roots, through the steps taken."""
    import torch

    def call(points, net):
        return torch.autograd.grad(solve(points, net).square().mean(), [*net.parameters()])

    return call


TASKS = {"The roots": roots, "With the gradient in the weights": gradients}


def checked(task, points, net):
    """Each contender's function, once they have agreed."""
    import torch

    functions = {"loopwise": task(ours), "torch": task(eager)}
    found, expected = (function(points, net) for function in functions.values())
    torch.testing.assert_close(found, expected, rtol=AGREEMENT, atol=AGREEMENT)
    return functions


def run():
    report.paragraph("## A network in a solver")
    report.paragraph(
        f"Nanoseconds for each of {SIZE:,} Newton solves that call a 2-16-16-1 tanh network."
    )
    inputs, rows = (points_of(SIZE), network()), []
    for name, task in TASKS.items():
        times = measure.nanoseconds_each(checked(task, *inputs), inputs, SIZE)
        lead = report.at_least(
            times["torch"] / times["loopwise"], TARGET if task is roots else None
        )
        rows.append({"Task": name, **report.figures(times, times), "Lead": lead})
    report.table(rows)
