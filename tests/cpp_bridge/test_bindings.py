"""Each binding is built once, since a build takes many seconds."""

import numpy as np
import pytest

import loopwise as lw
from c_programs import needs_compiler
from cpp_bridge import promises
from cpp_bridge.building import (
    OnArrays,
    assert_close,
    built,
    descend,
    descend_arguments,
    library_of,
    thorough,
)
from support import run_script

pytestmark = needs_compiler

ON_NUMPY_ALONE = """
    import sys
    import numpy as np
    import descend_numpy

    v, steps, product = descend_numpy.entry(np.zeros(3), 0.5, 1, [1.0, 3.0, 0.0, 0.0])
    print(repr(steps), repr(product), {"loopwise", "torch", "nanobind"} & set(sys.modules))
"""
ON_TORCH_ALONE = """
    import sys
    import torch

    torch.ops.load_library(sys.argv[1])
    entry = lambda *args: getattr(torch.ops, sys.argv[2]).entry(*args)[::2]  # the floats
    torch.manual_seed(0)
    v, table = (torch.randn(shape, dtype=torch.float64) for shape in [(4, 1, 3), (4,)])
    limit = torch.tensor([0.3, 0.7], dtype=torch.float64)
    slot = torch.tensor([1, 3], dtype=torch.int32)
    args = v.requires_grad_(), limit.requires_grad_(), slot, table.requires_grad_()
    print(torch.autograd.gradcheck(entry, args, check_batched_grad=True), "loopwise" in sys.modules)
"""


def test_c_binding(capfd):
    module = built(descend, *descend_arguments((1,)))
    promises.keeps_every_promise(module, capfd)
    promises.sums_alike_on_any_threads(module)
    promises.refuses_masks(module)


def test_numpy_binding(capfd, tmp_path):
    module, _ = library_of(descend, *descend_arguments((1,)), bindings="numpy", folder=tmp_path)
    promises.keeps_every_promise(module, capfd)
    promises.sums_alike_on_any_threads(module)
    promises.refuses_masks(module)
    assert run_script(tmp_path, ON_NUMPY_ALONE) == "np.int64(0) np.float64(1.5) set()"


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_torch_binding(capfd, tmp_path):
    torch = pytest.importorskip("torch")
    module, path = library_of(descend, *descend_arguments(()), bindings="torch", folder=tmp_path)
    promises.keeps_every_promise(OnArrays(module), capfd)
    space = module.set_logging._qualified_op_name.partition("::")[0]
    assert run_script(tmp_path, ON_TORCH_ALONE, path, space) == "True False"

    v, limit, slot, table = args = [torch.tensor(x) for x in descend_arguments((6,))]
    expected = descend(*args)
    assert_close(module.entry(torch._neg_view(-v), limit, slot, table), expected)
    assert_close(torch.vmap(module.entry, (0, 0, 0, None))(*args), expected)
    shapes = [x.shape for x in module.entry(*(x.to("meta") for x in args))]
    assert shapes == [(6, 3), (6,), (6,)]
    with pytest.raises(TypeError, match="'limit' must be a dense tensor on the CPU"):
        module.entry(v, limit.to_sparse(), slot, table)
    freed = limit.clone()
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="'limit' has had its storage freed"):
        module.entry(v, freed, slot, table)
    with pytest.raises(TypeError, match="'v' must be a tensor"):
        module.entry(np.ones(3), limit, slot, table)

    def slope(function, **options):
        return torch.autograd.grad(function(*args)[0].sum(), v, **options)[0]

    v.requires_grad_()
    compiled = torch.compile(module.entry, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(slope(compiled), slope(descend))

    # What it lacks is an error, and never a zero.
    with pytest.raises(NotImplementedError, match="entry_vjp has no derivative"):
        slope(module.entry, create_graph=True).sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="jvp"):
        module.entry(torch.autograd.forward_ad.make_dual(v.detach(), v.detach()), *args[1:])
    with pytest.raises(RuntimeError, match="functorch"):
        torch.func.grad(lambda v: module.entry(v, *args[1:])[0].sum())(v.detach())


@thorough
def test_torch_takes_more_arguments_than_an_operator_may_have():
    torch = pytest.importorskip("torch")
    function = lw.elementwise(lambda *xs: sum(n * x for n, x in enumerate(xs)))
    module = built(function, *[1.0] * 64, bindings="torch")  # and the cotangent is one too many
    args = [torch.ones(2, dtype=torch.float64, requires_grad=True) for _ in range(64)]
    module.entry(*args).sum().backward()
    assert [x.grad.tolist() for x in args] == [[n, n] for n in range(64)]
    assert torch.stack(module.entry_vjp(*args, 2.0))[:, 0].tolist() == list(range(0, 128, 2))
