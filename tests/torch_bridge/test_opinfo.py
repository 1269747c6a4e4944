"""A few of PyTorch's operator samples. `make torch-coverage` runs them all."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("expecttest")

EXPECTED = {
    "match": """
        add div.floor_rounding remainder pow clamp lerp where eq logical_and atan2 erf lgamma round
        sum mean var amax argmax cumsum logsumexp sort topk median matmul einsum addmm
        linalg.solve linalg.det linalg.cholesky linalg.qr linalg.eigh linalg.svd linalg.norm
        view as_strided as_strided_scatter unfold diagonal_copy split cat flip roll repeat tril
        arange eye full_like __getitem__ index_put gather scatter_add masked_fill nonzero unique
        softmax native_batch_norm nn.functional.batch_norm nn.functional.layer_norm
        nn.functional.conv2d nn.functional.max_pool2d nn.functional.avg_pool2d nn.functional.gelu
        nn.functional.embedding nn.functional.cross_entropy nn.functional.pad.reflect
        nn.functional.interpolate.bilinear item equal half bfloat16
    """,
    "form": "empty_strided randn bernoulli",
    "refused": "fft.fft complex to_sparse",
}


def test_a_quick_subset():
    expected = {name: verdict for verdict, names in EXPECTED.items() for name in names.split()}
    command = [sys.executable, "-m", "tests.torch_bridge.opinfo", "--samples", "3", *expected]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    lines = [line.split() for line in run.stdout.splitlines()[:-1]]
    assert {name: verdict for verdict, name, *_ in lines} == expected
