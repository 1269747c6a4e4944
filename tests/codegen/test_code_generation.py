import math

import llvmlite.binding
import numpy as np
import pytest

import loopwise as lw
from loopwise._backends.native import llvm
from loopwise._backends.native.target import Target, compiling_for
from loopwise._codegen.instructions import INSTRUCTIONS
from loopwise._codegen.lowering.regions import Lowering
from loopwise._codegen.runtime import runtime_text
from loopwise._ir.graph import Region
from loopwise._ir.ops.arrays import weighed_matmul
from loopwise._ir.ops.primitive import PRIMITIVES
from loopwise._ir.ops.primitives import DERIVATIVE_ONLY
from loopwise._math import COMPOSED
from support import AARCH64, RUNNABLE_TARGETS

TABLE = np.arange(5.0)


@lw.elementwise
def everything(x):
    total = TABLE[int(abs(x)) % 5] if abs(x) < 100 else 0.0
    for k in range(3):
        total += math.sin(x * k) + math.lgamma(abs(x) + 1) * math.exp(-abs(x)) + x % 0.7
    return total


def test_every_primitive_has_an_instruction_or_a_composition():
    on_arrays = {*Lowering(Region([], [], []), has_blas=False).rules, weighed_matmul}
    assert {*INSTRUCTIONS, *COMPOSED, *DERIVATIVE_ONLY, *on_arrays} == set(PRIMITIVES.values())


@pytest.mark.parametrize("target", RUNNABLE_TARGETS, ids=lambda target: target.cpu)
def test_same_bits_on_narrower_cpus(target):
    x = np.concatenate([np.linspace(-9, 9, 101), [1e22, 1e-310, 1e300]])
    expected = everything(x)
    with compiling_for(target):
        np.testing.assert_array_equal(everything(x), expected)
        assert "zmm" not in everything.explain(x).asm


def test_same_bits_for_a_shared_number_and_an_array():
    x = [0.3, -7.7, 1e22]
    assert [everything(value) for value in x] == everything(x).tolist()


def test_compiles_for_aarch64():
    with compiling_for(AARCH64):
        assert ".2d" in everything.explain(np.ones(3)).asm
    assert "FPCR" in llvm.assembly(runtime_text(AARCH64.triple), AARCH64)


def test_runtime_compiles_for_a_cpu_it_has_no_special_code_for():
    target = Target("powerpc64le-unknown-linux-gnu", "pwr8")
    llvmlite.binding.initialize_all_targets()
    try:
        llvmlite.binding.Target.from_triple(target.triple)
    except RuntimeError:
        pytest.skip("this build of LLVM has no POWER target")
    assert "fegetenv" in llvm.assembly(runtime_text(target.triple), target)


def test_counter_and_shared_arithmetic_stay_scalar():
    @lw.elementwise
    def f(x, *, rate):
        k = 0
        while x > 1:
            k += 1
            x -= math.sqrt(rate * k)
        return x

    code = f.explain(np.ones(3), rate=2.0).llvm
    assert "sqrt.f64" in code and "sqrt.v" not in code
