"""What it costs to call a kernel on torch's or JAX's arrays, beside the call on NumPy's."""

from benchmarks import contenders, measure, report
from benchmarks.throughput import SIZE

CALL_TARGET = 1.15
BACKWARD_TARGET = 4


def run(workloads):
    if not (workloads := [workload for workload in workloads if workload.is_differentiated]):
        return
    report.paragraph("## Hosts")
    report.paragraph(
        f"The time of a call on {SIZE:,} elements, over that of the call on NumPy's arrays."
    )
    report.table([_row(workload) for workload in workloads])


def _row(workload):
    import jax  # only now, so that other jobs run without them
    import torch

    function, inputs = contenders.load("loopwise").build(workload.kernel), workload.inputs(SIZE)
    tensors = [torch.from_numpy(each) for each in inputs]
    leaves, ones = [each.clone().requires_grad_() for each in tensors], torch.ones_like(tensors[0])
    with jax.enable_x64(True):
        arrays, jitted = [jax.numpy.asarray(each) for each in inputs], jax.jit(function)
        calls = {
            "NumPy": lambda: function(*inputs),
            "torch": lambda: function(*tensors).numpy(),
            "jax.jit": lambda: jitted(*arrays).block_until_ready(),
        }
        for name, call in calls.items():
            workload.check(call().__array__(), calls["NumPy"](), name)
        calls["both"] = lambda: torch.autograd.grad(function(*leaves), leaves, ones)
        seconds = measure.fastest_in_turn(calls, ())
    ratios = {name: each / seconds["NumPy"] for name, each in seconds.items()}
    return {
        "Workload": workload.name,
        **{name: report.at_most(ratios[name], CALL_TARGET) for name in ("torch", "jax.jit")},
        "torch, forward and backward": report.at_most(ratios["both"], BACKWARD_TARGET),
    }
