"""A part of ONNX's own node cases. `make onnx-coverage` runs them all."""

import pytest

from onnx_bridge import nodes

MODULES = """
    add argmax batch_normalization clip concat constantofshape conv cumsum einsum expand gather
    gathernd gelu gemm if_ layernormalization logsoftmax loop matmul optionalgetelement pad
    reducemean reshape scan scatternd sequence_map sequenceinsert slice softmax split
    splittosequence topk transpose where
""".split()
REFUSED = {"test_scan_sum"}  # of opset 8


@pytest.mark.parametrize("module", MODULES)
def test_cases(module):
    cases = [nodes.Case(*each) for each in nodes.built(module)]
    cases = [case for case in cases if case.is_counted or "seq" in case.name or "opt" in case.name]
    assert cases
    for case in cases[:: len(cases) // 12 + 1]:
        verdict, reason = nodes.outcome(case, "numpy")
        assert verdict == ("refused" if case.name in REFUSED else "pass"), (case.name, reason)
    assert nodes.outcome(cases[-1], "native") == ("pass", "")
