"""Runs ONNX's own node cases through `load`.

python -m tests.onnx_bridge.nodes [--backend B] [--write] [PATTERN...]
"""

import argparse
import functools
import importlib
import os
import pickle
import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import loopwise as lw
import loopwise.onnx

MANUAL = Path(__file__).parents[2] / "docs" / "onnx-loading.md"
CODES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(letter)) for letter in "?bhilBHILfd"}


class Case(NamedTuple):
    name: str
    model: bytes
    inputs: list
    outputs: list
    rtol: float
    atol: float

    @property
    def is_counted(self):
        """Whether it has only tensors of bools, integers, float32 and float64."""
        graph = onnx.ModelProto.FromString(self.model).graph
        return all(x.type.tensor_type.elem_type in CODES for x in [*graph.input, *graph.output])


def _plain(value):
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


@functools.cache
def built(*modules):
    """The cases of these of onnx's modules, or else all. Importing a module builds its own."""
    from onnx.backend.test.case import node

    with warnings.catch_warnings(action="ignore"):
        start = len(node._NodeTestCases) if modules else 0
        for name in modules:
            importlib.import_module(f"{node.__name__}.{name}")
        cases = node._NodeTestCases[start:] if modules else node.collect_testcases()
    return [
        (
            case.name,
            case.model.SerializeToString(),
            _plain([*x]),
            _plain([*y]),
            case.rtol,
            case.atol,
        )
        for case in cases
        for x, y in case.data_sets
    ]


def _kept():
    """All the cases, from a folder of this user's own, since building them takes a while."""
    folder = Path(tempfile.gettempdir()) / f"loopwise-node-cases-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        return built()
    path = folder / f"{onnx.__version__}.pickle"
    if not path.exists():
        partial = folder / str(os.getpid())
        partial.write_bytes(pickle.dumps(built()))
        partial.replace(path)
    return pickle.loads(path.read_bytes())


def _compare(got, wanted, case):
    if wanted is None:
        assert got is None, "an empty optional has a value"
    elif isinstance(wanted, list):
        for pair in zip(got, wanted, strict=True):
            _compare(*pair, case)
    else:
        got = np.asarray(got)
        assert got.shape == wanted.shape, f"shape {got.shape}, not {wanted.shape}"
        assert got.dtype == wanted.dtype, f"dtype {got.dtype}, not {wanted.dtype}"
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=case.rtol, atol=case.atol)
        else:
            np.testing.assert_array_equal(got, wanted)


def _ops(graph):
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from _ops(attribute.g)


def outcome(case, backend="native"):
    """ "pass", "refused" with the op's name, or "WRONG"; and the reason."""
    try:
        with lw.Environment(backend=backend):
            results = loopwise.onnx.load(case.model)(*case.inputs)
        _compare(results if len(case.outputs) > 1 else [results], case.outputs, case)
    except Exception as error:
        reason = " ".join(str(error).split())
        ops = set(_ops(onnx.ModelProto.FromString(case.model).graph))
        is_named = bool(ops & set(re.findall(r"\w+", reason)))
        if isinstance(error, NotImplementedError) and is_named:
            return "refused", reason
        return "WRONG", f"{type(error).__name__}: {reason}"
    return "pass", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="regular expressions, to find in the names")
    parser.add_argument("--backend", default="native")
    parser.add_argument("--write", action="store_true", help="put the figures in the manual")
    options = parser.parse_args()
    if options.write and options.patterns:
        parser.error("--write needs all the cases")
    counts, wanted = Counter(), re.compile("|".join(options.patterns))
    for case in (Case(*each) for each in _kept()):
        if wanted.search(case.name) and case.is_counted:
            start = time.perf_counter()
            verdict, reason = outcome(case, options.backend)
            counts[verdict] += 1
            seconds = time.perf_counter() - start
            print(f"{verdict:8}{case.name} ({seconds:.1f} s) {reason[:300]}", flush=True)
    total, passed = counts.total(), counts["pass"]
    print(f"{total} cases: {passed} pass, {counts['refused']} refused, {counts['WRONG']} WRONG")
    if options.write and not counts["WRONG"]:
        version = ".".join(onnx.__version__.split(".")[:2])
        figures = f"**{passed:,} of the {total:,}** in onnx {version}"
        pattern = r"\*\*[\d,]+ of the [\d,]+\*\* in onnx \d+\.\d+"
        MANUAL.write_text(re.sub(pattern, figures, MANUAL.read_text()))
    return bool(counts["WRONG"])


if __name__ == "__main__":
    sys.exit(main())
