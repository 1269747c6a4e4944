import numpy as np
import pytest

from loopwise._errors import Location
from loopwise._ir.graph import TRUE, Constant, Region, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Failure, Loop, Map
from loopwise._ir.printer import format_program
from loopwise._ir.types import BOOL, FLOAT32, FLOAT64, INT64, GraphError, Type
from loopwise._ir.verifier import verify

REAL = Type(FLOAT64)
FAILURE = Failure(Location("model.py", 3, "f", "assert x"), AssertionError)


def defined(node):
    node.define_outputs()
    return node


def sum_of_table():
    """`map(lambda x: x + sum(table))`, with a checked condition."""
    x, table, step, total = Var(REAL), Var(Type(FLOAT64, (4,))), Var(Type(INT64)), Var(REAL)
    entry = defined(Apply(primitive=arrays.index, inputs=[table, step], params={"key": (None,)}))
    added = defined(Apply(primitive=op.add, inputs=[total, *entry.outputs]))
    body = Region([step, total], [entry, added], [TRUE, *added.outputs])
    loop = defined(Loop(inputs=[Constant(4, INT64), TRUE, x], body=body))
    check = Check(inputs=[loop.outputs[0], x], failure=FAILURE, recoverable=False)
    inputs = [Var(REAL.batched()), Var(table.type)]
    node = defined(Map(inputs=inputs, body=Region([x, table], [loop, check], loop.outputs[1:])))
    return Region(inputs, [node], node.outputs)


def test_prints_readably():
    verify(sum_of_table())
    assert format_program(sum_of_table()).splitlines() == [
        "program(%0: f64[...], %1: f64[4]):",
        "  %2: f64[...] = map(%0, %1)",
        "    body(%3: f64, %4: f64[4]):",
        "      %5: bool, %6: f64 = loop(4:i64, True:bool, %3)",
        "        body(%7: i64, %8: f64):",
        "          %9: f64 = index[_](%4, %7)",
        "          %10: f64 = add(%8, %9)",
        "          yield True:bool, %10",
        "      check#0(%5, %3)",
        "      yield %6",
        "  yield %2",
    ]


def test_constants_that_differ_print_differently():
    values = [0.0, -0.0, np.nan, -np.nan, 0.1, np.nextafter(0.1, 1), [1.0, 2.0], [1.0, 3.0]]
    constants = [Constant(value, FLOAT64) for value in values] + [Constant(0.0, FLOAT32)]
    texts = {format_program(Region([], [], [constant])) for constant in constants}
    assert len(texts) == len(set(constants)) == len(constants)


def test_primitives_have_shapes():
    vector = Type(FLOAT32, (3,))
    assert op.less.infer(vector, vector) == Type(BOOL, (3,))
    with pytest.raises(GraphError, match=r"add does not accept \(f32\[3\], f64\)"):
        op.add.infer(vector, Type(FLOAT64))
    assert op.add.infer(vector, Type(FLOAT32, (2, 1))) == Type(FLOAT32, (2, 3))


def reorder(program, loop, check):
    program.nodes[0].body.nodes = [check, loop]


def leak(program, loop, check):
    program.nodes[0].body.results = loop.body.results[1:]


def capture(program, loop, check):
    loop.body.nodes[0].inputs[0] = program.params[1]


def redefine(program, loop, check):
    loop.body.nodes = [*loop.body.nodes, loop.body.nodes[0]]


def change_type(program, loop, check):
    loop.body.results = [TRUE, Constant(0, FLOAT32)]


def mislabel(program, loop, check):
    loop.body.nodes[0].outputs[0].type = Type(INT64)


def uncaught(program, loop, check):
    check.recoverable = True


@pytest.mark.parametrize(
    ("damage", "saying"),
    [
        *((each, "out of scope") for each in (reorder, leak, capture)),
        (redefine, "defined twice"),
        (change_type, "changes a type"),
        (mislabel, "wrong type"),
        (uncaught, "nothing catches"),
    ],
)
def test_verifier_finds_damage(damage, saying):
    program = sum_of_table()
    damage(program, *program.nodes[0].body.nodes)
    with pytest.raises(GraphError, match=saying):
        verify(program)


def test_branch_and_call_check_their_regions():
    one, whole = Region([], [], [Constant(1, FLOAT64)]), Region([], [], [Constant(1, INT64)])
    with pytest.raises(GraphError, match="arms differ"):
        Branch(inputs=[TRUE], if_true=one, if_false=whole).output_types()
    with pytest.raises(GraphError, match="parameters differ"):
        Call(inputs=[TRUE], name="f", body=one).output_types()
    assert Call(inputs=[], name="f", body=one, catches=True).output_types() == [REAL, Type(BOOL)]
