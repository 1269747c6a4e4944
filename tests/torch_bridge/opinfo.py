"""Runs PyTorch's own operator samples under the environment, and compares with eager torch.

    python -m tests.torch_bridge.opinfo [--backend B] [--samples N] [--grad] [NAME or PATTERN ...]

Importing `op_db` freezes torch's flags, so this needs a process of its own.
"""

import argparse
import collections
import fnmatch
import re
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import torch
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import loopwise as lw
import loopwise.torch
from tests.torch_bridge import opinfo_checks, support

MANUAL = Path(__file__).parents[2] / "docs" / "torch-programs.md"
UNINITIALISED = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_"),
}
# From best to worst. An entry's verdict is the worst of its samples'.
VERDICTS = "match", "rounding", "form", "refused", "WRONG"
# How each one's row begins in the manual.
ROWS = dict(zip(VERDICTS, ["match", "miss", "have", "raise", "differ"], strict=True))


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


class Draws(TorchDispatchMode):
    """Notes whether any operator takes numbers from the generator."""

    has_drawn = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs or {})
        before = torch.get_rng_state()
        result = op(*args, **kwargs or {})
        self.has_drawn |= not torch.equal(before, torch.get_rng_state())
        return result


def tolerances(info, dtype):
    """torch's defaults, or the widest that the entry itself declares for the CPU."""
    rtol, atol = torch.testing._comparison.default_tolerances(dtype)
    for each in info.decorators:
        if getattr(each, "device_type", None) not in (None, "cpu"):
            continue
        for decorator in getattr(each, "decorators", [each]):
            if isinstance(decorator, precisionOverride):
                atol = max(atol, decorator.d.get(dtype, 0))
            elif isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                rtol, atol = max(rtol, decorator.d[dtype].rtol), max(atol, decorator.d[dtype].atol)
    return {"rtol": rtol, "atol": atol}


def copied(tensor):
    """With the same strides and offset, in a storage of its own."""
    if tensor.layout is not torch.strided:
        return tensor.detach().clone()
    twin = torch.empty(0, dtype=tensor.dtype)
    storage = tensor.untyped_storage().clone()
    return twin.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def check(info, sample, options):
    def run(x, args, kwargs):
        if not options.grad:
            return info.op(x, *args, **kwargs)
        pairs = zip(tree_leaves((x, args, kwargs)), tree_leaves(original), strict=True)
        inputs = [x.requires_grad_() for x, like in pairs if getattr(like, "requires_grad", False)]
        result = sample.output_process_fn_grad(info.op(x, *args, **kwargs))
        outputs = [x for x in tree_leaves(result) if torch.is_tensor(x) and x.requires_grad]
        weights = [torch.linspace(0.5, 2, x.numel()).view(x.shape).to(x.dtype) for x in outputs]
        return torch.autograd.grad(outputs, inputs, weights, materialize_grads=True)

    original = sample.input, sample.args, sample.kwargs
    theirs, ours, spare = (tree_map_only(torch.Tensor, copied, original) for _ in range(3))
    try:
        expected = run(*theirs)
    except Exception:
        return None  # eager torch cannot do it either
    with Draws() as draws:
        run(*spare)
    try:
        if options.backend == "traced":
            found = support.traced(run, *ours)
            ours = theirs
        else:
            with loopwise.torch.Environment(backend=options.backend):
                found = run(*ours)
        if draws.has_drawn or info.name in UNINITIALISED:
            forms = [tree_map_only(torch.Tensor, form, each) for each in (found, expected)]
            assert forms[0] == forms[1], f"{forms[0]} is not {forms[1]}"
            return Outcome("form")
        floats = [x for x in tree_leaves(expected) if torch.is_tensor(x) and x.is_floating_point()]
        limits = tolerances(info, floats[0].dtype if floats else options.dtype)
        opinfo_checks.compare(ours, theirs, limits)
        compare = opinfo_checks.compare if options.grad else opinfo_checks.for_entry(info, sample)
        try:
            compare(found, expected, limits)
        except AssertionError:
            if compare is not opinfo_checks.compare or options.dtype is torch.float64:
                raise
            exact = run(*tree_map_only(torch.Tensor, widened, original))
            nearby = [run(*tree_map_only(torch.Tensor, nudged, original)) for _ in range(8)]
            opinfo_checks.check_rounding(found, [expected, *nearby], exact, limits)
            return Outcome("rounding")
    except NotImplementedError as error:
        if named := re.match(r"(\w+\.\w+\.\w+) is not supported (.*?);.*env\.register", str(error)):
            return Outcome("refused", " ".join(named.groups()).removesuffix(" by loopwise"))
        return wrong(error, sample, options)
    except lw.TraceError as error:
        if options.backend == "traced" and "a traced tensor cannot be" in str(error):
            return Outcome("refused", "needs values while tracing")
        return wrong(error, sample, options)
    except Exception as error:
        return wrong(error, sample, options)
    return Outcome("match")


def widened(tensor):
    return copied(tensor).double() if tensor.is_floating_point() else copied(tensor)


def nudged(tensor):
    """With each float moved to one of its two neighbours."""
    if not tensor.is_floating_point():
        return copied(tensor)
    towards = torch.where(torch.rand(tensor.shape) < 0.5, -torch.inf, torch.inf)
    return torch.nextafter(tensor.detach(), towards.to(tensor.dtype))


def form(tensor):
    return tensor.dtype, tuple(tensor.shape)


def wrong(error, sample, options):
    if options.verbose:
        traceback.print_exception(error, limit=-options.verbose)
    message = " ".join(str(error).split())[:300]
    return Outcome("WRONG", f"{type(error).__name__}: {message}\n    {sample.summary()[:400]}")


def check_entry(info, options):
    torch.manual_seed(0)
    samples = list(info.sample_inputs("cpu", options.dtype, requires_grad=options.grad))
    if options.samples and len(samples) > options.samples:  # spread over all, and with the last
        step = (len(samples) - 1) / max(options.samples - 1, 1)
        samples = [samples[round(n * step)] for n in range(options.samples)]
    outcomes = []
    for sample in samples:
        if outcome := check(info, sample, options):
            outcomes.append(outcome)
            if outcome.verdict == "WRONG":
                break
    return max(outcomes, key=lambda each: VERDICTS.index(each.verdict), default=None)


def write_figure(counts):
    text = MANUAL.read_text()
    for verdict, row in ROWS.items():
        text, found = re.subn(rf"\| \d+ \| {row}", f"| {counts[verdict]} | {row}", text)
        assert found == 1
    MANUAL.write_text(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--backend", default="numpy", choices=["numpy", "jax", "native", "traced"])
    parser.add_argument("--samples", type=int, help="the most to take from each entry")
    parser.add_argument("--dtype", default="float32", type=lambda name: getattr(torch, name))
    parser.add_argument("--grad", action="store_true", help="compare gradients")
    parser.add_argument("--verbose", type=int, nargs="?", const=12, help="show tracebacks")
    parser.add_argument("--write", action="store_true", help="put the counts in the manual")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    counts = collections.Counter()
    for info in op_db:
        is_asked = any(fnmatch.fnmatchcase(info.full_name, each) for each in options.patterns)
        dtypes = (info.supported_backward_dtypes if options.grad else info.supported_dtypes)("cpu")
        if not is_asked or options.dtype not in dtypes:
            continue
        start = time.process_time()
        if outcome := check_entry(info, options):
            counts[outcome.verdict] += 1
            seconds = time.process_time() - start
            print(
                f"{outcome.verdict:9}{info.full_name} ({seconds:.1f} s)", outcome.detail, flush=True
            )
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
    if options.write:
        write_figure(counts)
    return bool(counts["WRONG"])


if __name__ == "__main__":
    sys.exit(main())
