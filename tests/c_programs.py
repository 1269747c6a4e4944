"""Builds many elements' C++ into one program, runs it, and holds it against the native backend.

LOOPWISE_TEST_CXXFLAGS replaces the flags, as with "-O1 -fsanitize=address,undefined".
"""

import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from loopwise._api.exporting import traced
from loopwise._backends.kernel import Variant
from loopwise._codegen import c
from loopwise._ir.graph import Constant, Region, Var
from loopwise._ir.ops.structured import Map
from loopwise._transforms import optimise
from loopwise._transforms.simplify import simplify

COMPILER = shutil.which(os.environ.get("CXX", "c++"))
needs_compiler = pytest.mark.skipif(not COMPILER, reason="there is no C++ compiler")
STRICT = "-std=c++17 -Wall -Wextra -Wpedantic -Werror -ffp-contract=off -fno-math-errno"
_GARBAGE = 0xA5

# Each operand has an allocation of just its size, so that a sanitizer sees any overrun.
_DRIVER = r"""
#include <cstdio>
#include <cstdlib>
static std::size_t word() {
  std::uint64_t read;
  if (std::fread(&read, 8, 1, stdin) != 1) std::abort();
  return read;
}
int main() {
  for (auto call : calls) {
    const std::size_t elements = word(), scratch = word(), count = word();
    std::size_t* sizes = new std::size_t[count];
    char** operands = new char*[count + 1];
    for (std::size_t n = 0; n < count; ++n) operands[n] = new char[sizes[n] = word()];
    operands[count] = static_cast<char*>(std::aligned_alloc(64, scratch));
    if (scratch) std::memset(operands[count], 0xA5, scratch);
    for (std::size_t element = 0; element < elements; ++element) {
      for (std::size_t n = 0; n < count; ++n)
        if (std::fread(operands[n], 1, sizes[n], stdin) != sizes[n]) std::abort();
      const std::int32_t status = call(operands);
      std::fwrite(&status, 4, 1, stdout);
      for (std::size_t n = 0; n < count; ++n) std::fwrite(operands[n], 1, sizes[n], stdout);
    }
    for (std::size_t n = 0; n < count; ++n) delete[] operands[n];
    std::free(operands[count]);
    delete[] operands;
    delete[] sizes;
  }
}
"""


class Job(NamedTuple):
    node: Map
    columns: list  # for each input, an array with one row for each element
    names: tuple = ()  # of the inputs
    totals_from: float = 0.0

    def element(self, name):
        inputs = self.names or [f"x{n}" for n in range(len(self.columns))]
        return c.element(name, self.node, inputs, ["result"] * len(self.node.outputs))


class Outcome(NamedTuple):
    results: list  # with one row for each element, even if they are summed
    errors: list  # for each element, `None` or the kind and the message


def output_of(source, given=b"", flags="-O1"):
    flags = shlex.split(f"{STRICT} {os.environ.get('LOOPWISE_TEST_CXXFLAGS', flags)}")
    with tempfile.TemporaryDirectory() as directory:
        path, program = Path(directory, "test.cpp"), Path(directory, "test")
        path.write_text(f'#include "{c.SCALARS.name}"\n{source}', "ascii")
        _succeeding([COMPILER, *flags, f"-I{c.SCALARS.parent}", path, "-o", program])
        return _succeeding([program], given)


def _succeeding(command, given=b""):
    done = subprocess.run(command, input=given, capture_output=True, timeout=200, check=False)
    assert not done.returncode and not done.stderr, done.stderr.decode()[:4000]
    return done.stdout


def run(jobs, flags="-O1"):
    elements = [job.element(f"f{n}") for n, job in enumerate(jobs)]
    operands = list(map(_operands, jobs, elements))
    callers = ",\n".join(_caller(f"f{n}", job.node) for n, job in enumerate(jobs))
    texts = [each.text for each in elements]
    source = "\n".join([*texts, f"static int (*const calls[])(char**) = {{{callers}}};", _DRIVER])
    given = b""
    for element, own in zip(elements, operands, strict=True):
        rows = [_bytes_of(each) for each in own]
        head = len(own[0]), element.scratch, len(own), *(each.shape[1] for each in rows)
        given += np.array(head, np.uint64).tobytes() + np.hstack(rows).tobytes()
    output, start, outcomes = output_of(source, given, flags), 0, []
    for job, element, own in zip(jobs, elements, operands, strict=True):
        fields = [("", np.int32), *(("", each.dtype, each.shape[1:]) for each in own)]
        records = np.frombuffer(output, np.dtype(fields), len(own[0]), start)
        start += records.nbytes
        statuses, *columns, evidence = (records[name].copy() for name in records.dtype.names)
        for before, after in zip(job.columns, columns, strict=False):
            assert before.tobytes() == after.tobytes(), "an input has changed"
        errors = [
            _error(element.failures[status - 1], words) if status else None
            for status, words in zip(statuses, evidence, strict=True)
        ]
        outcomes.append(Outcome(columns[len(job.columns) :], errors))
    return outcomes


def _bytes_of(column):
    return np.ascontiguousarray(column).reshape(len(column), column[0].size).view(np.uint8)


def _operands(job, element):
    """The inputs, the results and the evidence, as they are before the call."""
    count, results = len(job.columns[0]), []
    for position, result in enumerate(job.node.body.results):
        shape = count, *result.type.sizes
        if position in job.node.summed:
            results.append(np.full(shape, job.totals_from))
        else:
            garbage = np.full(count * result.type.bytes, _GARBAGE, np.uint8)
            results.append(garbage.view(result.type.dtype).reshape(shape))
    most = max([1, *(len(report.evidence) for report in element.failures)])
    return [*job.columns, *results, np.zeros((count, most), np.int64)]


def _caller(name, node):
    types = [
        *(("" if x.type.shape else "*", c.stored_type(x.type.dtype)) for x in node.body.params),
        *(
            ("", "double" if n in node.summed else c.stored_type(x.type.dtype))
            for n, x in enumerate(node.body.results)
        ),
    ]
    arguments = [f"{star}({type}*)p[{n}]" for n, (star, type) in enumerate(types)]
    arguments += [f"p[{len(types) + 1}]", f"(loopwise::Number*)p[{len(types)}]"]
    return f"[](char** p) {{ return {name}({', '.join(arguments)}); }}"


def _error(report, words):
    views = {"i": np.int64, "u": np.uint64, "f": np.float64, "g": np.float64, "b": np.int64}
    pairs = zip(report.evidence, words, strict=False)
    values = [(bool if x == "b" else lambda v: v)(w.view(views[x]).item()) for x, w in pairs]
    return report.kind, report.message.format(*values)


def batched(body, summed=()):
    """An optimised program: a map, all of whose inputs are batched."""
    inputs = [Var(param.type.batched()) for param in body.params]
    node = Map(inputs=inputs, body=body, summed=tuple(summed))
    return optimise(Region(inputs, [node], node.define_outputs()))


class Pair(NamedTuple):
    """One map, for both emitters."""

    variant: Variant
    job: Job


def _pair(kernel, columns, names, baked, summed=()):
    inputs = zip(kernel.body.params, names, columns, strict=True)
    known = {param: Constant(x[0], x.dtype) for param, name, x in inputs if name in baked}
    program, count = batched(simplify(kernel.body, known=known), summed), len(columns)
    variant = Variant(kernel, program, list(range(count)), count, tuple(summed))
    return Pair(variant, Job(variant.node, columns, tuple(names)))


def pairs_for(function, *args, with_vjp=True, baked=(), **kwargs):
    """For a call's values, and for its gradients if it has any.

    The shared inputs that are named in `baked` become constants.
    """
    call = traced(function, args, kwargs)
    kernel, names = call.kernel, [each.name for each in call.operands]
    values = [each.value for each in call.operands]
    types = kernel.input_types
    batch = kernel.batch_shape([*map(np.shape, values), *[()] * (len(types) - len(values))]) or (1,)
    if call.draws:
        values += [2024, np.arange(batch[0])]
        names += ["seed", "position"]
    columns = [
        np.broadcast_to(np.asarray(value, type.dtype), (*batch, *type.sizes)).copy()
        for value, type in zip(values, types, strict=True)
    ]
    pairs = [_pair(kernel, columns, names, baked)]
    inputs, outputs = (
        tuple(n for n, type in enumerate(each) if type.dtype.kind == "f")
        for each in (types, kernel.output_types)
    )
    if with_vjp and inputs and outputs:
        generator = np.random.default_rng(0)
        seeds = [
            generator.uniform(-1, 1, (*batch, *type.sizes)).astype(type.dtype)
            for type in (kernel.output_types[n] for n in outputs)
        ]
        pullback, names = kernel.vjp(inputs, outputs), [*names, *["cotangent"] * len(seeds)]
        pairs.append(_pair(pullback, [*columns, *seeds], names, baked, range(len(inputs))))
    return pairs


def assert_agree(pair, outcome, tolerance=0.0):
    """With no `tolerance`, to the last bit, but for the order in which a total is added up."""
    for row, error in enumerate(outcome.errors):
        arrays = [column[row : row + 1] for column in pair.job.columns]
        try:
            expected = pair.variant.run(arrays, None)
        except Exception as raised:
            if not hasattr(raised, "index"):
                raise
            assert error and error[0] is type(raised), f"element {row}: {error}, not {raised!r}"
            path = pair.variant.failures[0].location.filename
            message = str(raised).replace(path, Path(path).name)
            assert message.startswith(error[1]), f"element {row}: {error}, not {raised!r}"
            continue
        assert error is None, f"element {row}: {error}"
        for position, (column, wanted) in enumerate(zip(outcome.results, expected, strict=True)):
            is_total = position in pair.variant.summed
            with np.errstate(all="ignore"):
                own, wanted = column[row].astype(wanted.dtype), wanted if is_total else wanted[0]
            slack = max(tolerance, 8 * np.finfo(own.dtype).eps) if is_total else tolerance
            assert_same(own, wanted, slack, f"result {position} of element {row}")


def assert_same(actual, expected, tolerance=0.0, name=""):
    """`tolerance` is relative to the largest finite entry."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
    if tolerance and expected.dtype.kind == "f":
        scale = np.max(abs(expected), where=np.isfinite(expected), initial=0)
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(actual, expected, 0, tolerance * scale, err_msg=name)
        return
    bits = f"u{expected.dtype.itemsize}"
    both_nan = (actual != actual) & (expected != expected)
    wrong = (actual.view(bits) != expected.view(bits)) & ~both_nan
    assert not wrong.any(), f"{name}: {actual[wrong][:5]}, not {expected[wrong][:5]}"
