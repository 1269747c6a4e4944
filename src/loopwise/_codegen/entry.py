"""The native function that takes a repeated call from Python's arguments to its results.

One entry serves every function. It is a builtin whose `self` is a list of *plans*, and it follows
the first whose checks all hold. A plan is a tuple that starts with the bytes of a short program,
and keeps alive what they refer to. If no plan holds, or an element fails, the entry returns
`NotImplemented` and Python makes the call, so it never has to explain anything.

A program has *registers*, each of which is set once and owns an object. The first hold the
entry's arguments. It also has a copy of a context, followed by room for numbers.
"""

from collections.abc import Callable
from enum import IntEnum

from loopwise._codegen import cpython
from loopwise._codegen.abi import FOREVER, MAX_RANK, Context
from loopwise._codegen.llvm_text import (
    NULL,
    RARELY,
    FunctionText,
    Register,
    i64,
    is_null,
    is_set,
    return_if,
    symbol,
)

SYMBOLS = ("entry", "links")
ARGUMENT_COUNT = 5


class Link(IntEnum):
    """The words of `@links`, which are filled in when the code is loaded."""

    NOT_IMPLEMENTED = 0
    EXCEPTION = 1
    NDARRAY = 2
    NEW_FROM_DESCR = 3  # from NumPy's table of functions
    SCALAR = 4
    LAUNCH = 5  # the scheduler's


class Head(IntEnum):
    """The start of a program. The words to copy follow, and then the instructions."""

    REGISTERS = 0
    WORDS = 1
    SIZE = 2


class Layout(IntEnum):
    """The words of objects, as the public headers of CPython and NumPy lay them out."""

    TYPE = 1
    VALUE = 2  # of one of NumPy's scalars
    DATA = 2  # of an array
    RANK = 3
    SHAPE = 4
    STRIDES = 5
    DTYPE = 7
    FLAGS = 8
    IDENTITY = 3  # of a dtype: its kind, its character, its byte order and its number


ALIGNED = 0x100


class Op(IntEnum):
    """An instruction is four words: one of these, the number of a register r, and then a and b.

    One that gives an object puts it in the next free register.
    """

    CONSTANT = 0  # the object a
    ATTRIBUTE = 1  # the attribute a of r
    ITEM = 2  # r[a]
    MEMBER = 3  # the same, of a plain tuple and a plain index
    LOOK_UP = 4  # the same, of a plain dict
    ASK = 5  # a()
    CALL = 6  # a(r)
    NEW_ARRAY = 7  # for the `Array` record at a, whose address goes to the word b
    NEW_SCALAR = 8  # of the dtype a, from the word b
    NEW_TUPLE = 9  # of length a
    NEW_LENGTH = 10  # the length of the batch, as an int

    IS = 11  # r is a, or else there is a function b, and b(r) is true
    IS_REGISTER = 12  # r is the register a
    HAS_TYPE = 13  # r has exactly the type a
    HAS_LENGTH = 14  # len(r) is a
    LACKS = 15  # the plain dict r lacks the key a
    IS_UNSPENT = 16  # the word at the address a is not negative
    HAS_ROWS = 17  # r is an array with between a and b rows, which is then the batch's length
    ARRAY = 18  # r fits the `Array` record at a, and its address goes to the word b
    FLOAT = 19  # r is put in the word a as a float
    INTEGER = 20  # the same, as an int64
    SCALAR = 21  # the address of the number in NumPy's scalar r goes to the word b
    POINT = 22  # the address of the word a goes to the word b
    STRETCH = 23  # the word b is multiplied by the batch's length
    PUT = 24  # r becomes the item b of the new tuple in the register a
    RUN = 25  # with the `scheduler.Order` at a, and as many elements as the word b says
    RETURN = 26  # r


class Array(IntEnum):
    DTYPE = 0
    RANK = 1
    STRETCHES = 2  # whether the batch's length stands in for the first size
    SHAPE = 3  # from here: the sizes, and then the strides


def entry_text() -> str:
    links = f"@links = global [{len(Link)} x i64] zeroinitializer"
    functions = _entry(), _Follower().f
    return "\n".join([links, *cpython.DECLARATIONS, *map(str, functions), RARELY, ""])


def _link(f: FunctionText, link: Link) -> Register:
    return f.word(symbol("links"), link, "ptr")


def _entry() -> FunctionText:
    """By the convention `METH_FASTCALL`."""
    f = FunctionText("ptr", "entry", "ptr", "ptr", "i64", is_public=True)
    plans, arguments, count = f.params
    number = f.slot(i64(0))
    with f.forever() as after:
        f.jump_if(f.compare("ne", count, ARGUMENT_COUNT), after)
        # Following one plan may run Python, which may change the list.
        f.jump_if(f.compare("sge", f.get(number), cpython.call(f, "PyList_Size", plans)), after)
        plan = cpython.call(f, "PyList_GetItem", plans, f.get(number))
        cpython.call(f, "Py_IncRef", plan)
        text = cpython.call(f, "PyTuple_GetItem", plan, i64(0))
        result = f.call("ptr", "@follow", cpython.call(f, "PyBytes_AsString", text), arguments)
        cpython.call(f, "Py_DecRef", plan)
        return_if(f, is_set(f, result), result)
        return_if(f, is_set(f, cpython.call(f, "PyErr_Occurred")), NULL)
        f.set(number, f.binary("add", f.get(number), 1))
    cpython.call(f, "Py_IncRef", declined := _link(f, Link.NOT_IMPLEMENTED))
    f.do(f"ret {declined}")
    return f


class _Follower:
    """`follow(program, arguments)` gives null, with no exception, if the plan does not hold."""

    def __init__(self) -> None:
        self.f = f = FunctionText("ptr", "follow", "ptr", "ptr")
        program, arguments = f.params
        word_count = f.word(program, Head.WORDS)
        self.registers = f.define("ptr", 0, f"alloca ptr, {f.word(program, Head.REGISTERS)}")
        self.words = f.define("ptr", 0, f"alloca i64, {word_count}, align 64")
        template = f.offset(program, "i64", Head.SIZE)
        no = Register("i1", "false")
        f.call_void("@llvm.memcpy", self.registers, arguments, i64(8 * ARGUMENT_COUNT), no)
        f.call_void("@llvm.memcpy", self.words, template, f.binary("mul", word_count, 8), no)
        self.used, self.rows = f.slot(i64(ARGUMENT_COUNT)), f.slot(i64(0))
        self.result, self.given = f.slot(NULL), f.slot(NULL)
        self.declined, self.left = f.label(), f.label()
        position = f.slot(f.offset(template, "i64", word_count))
        onward, give, labels = f.label(), f.label(), {op: f.label() for op in Op}

        f.place(onward)
        here = f.get(position)
        f.set(position, f.offset(here, "i64", 4))
        self.r = f.word(self.registers, f.word(here, 1), "ptr")
        self.a, self.b = f.word(here, 2), f.word(here, 3)
        self.object = f.word(here, 2, "ptr")
        self.function = f.word(here, 3, "ptr")
        cases = " ".join(f"i64 {op:d}, label %{label}" for op, label in labels.items())
        f.do(f"switch {f.word(here, 0)}, label %{self.declined} [{cases}]")
        for op, label in labels.items():
            f.do(f"{label}:")
            write: Callable[[], Register | None] = getattr(self, f"_{op.name.lower()}")
            if (value := write()) is not None:
                f.set(self.given, value)
            f.do(f"br label %{onward if value is None else give}")

        f.do(f"{give}:")
        self._require(is_set(f, f.get(self.given)))
        f.set_word(self.registers, f.get(self.used), f.get(self.given))
        f.set(self.used, f.binary("add", f.get(self.used), 1))
        f.do(f"br label %{onward}")

        f.do(f"{self.declined}:")
        with f.when(is_set(f, cpython.call(f, "PyErr_Occurred"))):
            is_ordinary = cpython.call(f, "PyErr_ExceptionMatches", _link(f, Link.EXCEPTION))
            with f.when(f.compare("ne", is_ordinary, 0)):
                cpython.call(f, "PyErr_Clear")
        f.place(self.left)
        with f.count(ARGUMENT_COUNT, f.get(self.used)) as number:
            cpython.call(f, "Py_DecRef", f.word(self.registers, number, "ptr"))
        f.do(f"ret {f.get(self.result)}")

    def _require(self, condition: Register) -> None:
        self.f.jump_if(self.f.invert(condition), self.declined, rarely=True)

    def _require_equal(self, a: Register, b: Register | int) -> None:
        self._require(self.f.compare("eq", a, b))

    def _python(self, name: str, *args: Register) -> Register:
        return cpython.call(self.f, name, *args)

    def _owned(self, value: Register) -> Register:
        self._python("Py_IncRef", value)  # which takes null too
        return value

    def _constant(self) -> Register:
        return self._owned(self.object)

    def _attribute(self) -> Register:
        return self._python("PyObject_GetAttr", self.r, self.object)

    def _item(self) -> Register:
        return self._python("PyObject_GetItem", self.r, self.object)

    def _member(self) -> Register:
        return self._owned(self._python("PyTuple_GetItem", self.r, self.a))

    def _look_up(self) -> Register:
        return self._owned(self._python("PyDict_GetItemWithError", self.r, self.object))

    def _ask(self) -> Register:
        return self._python("PyObject_CallNoArgs", self.object)

    def _call(self) -> Register:
        return self._call_back(self.object)

    def _call_back(self, function: Register) -> Register:
        """Whatever is raised there is the caller's to see: it may be from a signal's handler."""
        result = self._python("PyObject_CallFunctionObjArgs", function, self.r, NULL)
        self.f.jump_if(is_null(self.f, result), self.left, rarely=True)
        return result

    def _size(self, axis: Register) -> Register:
        f, record = self.f, self.object
        is_free = f.compare("slt", axis, f.word(record, Array.STRETCHES))
        return f.select(
            is_free, f.get(self.rows), f.word(record, f.binary("add", axis, Array.SHAPE))
        )

    def _new_array(self) -> Register:
        f, record = self.f, self.object
        shape, rank = f.allocate(f"[{MAX_RANK} x i64]"), f.word(record, Array.RANK)
        with f.count(0, rank) as axis:
            f.set_word(shape, axis, self._size(axis))
        dtype = self._owned(f.word(record, Array.DTYPE, "ptr"))  # NumPy takes this reference
        array = f.call(
            *("ptr", _link(f, Link.NEW_FROM_DESCR).name, _link(f, Link.NDARRAY), dtype),
            *(f.convert("trunc", rank, "i32"), shape, NULL, NULL, Register("i32", "0"), NULL),
        )
        self._require(is_set(f, array))
        f.set_word(self.words, self.b, f.word(array, Layout.DATA))
        return array

    def _new_scalar(self) -> Register:
        f = self.f
        number = f.offset(self.words, "i64", self.b)
        return f.call("ptr", _link(f, Link.SCALAR).name, number, self.object, NULL)

    def _new_tuple(self) -> Register:
        return self._python("PyTuple_New", self.a)

    def _new_length(self) -> Register:
        return self._python("PyLong_FromLongLong", self.f.get(self.rows))

    def _is(self) -> None:
        f = self.f
        with f.when(f.compare("ne", self.r, self.object), rarely=True):
            self._require(is_set(f, self.function))
            answer = self._call_back(self.function)
            truth = self._python("PyObject_IsTrue", answer)
            self._python("Py_DecRef", answer)
            self._require_equal(truth, 1)

    def _is_register(self) -> None:
        self._require_equal(self.r, self.f.word(self.registers, self.a, "ptr"))

    def _has_type(self) -> None:
        self._require_equal(self.f.word(self.r, Layout.TYPE), self.a)

    def _has_length(self) -> None:
        self._require_equal(self._python("PyObject_Size", self.r), self.a)

    def _lacks(self) -> None:
        self._require(is_null(self.f, self._python("PyDict_GetItemWithError", self.r, self.object)))
        self._require(is_null(self.f, self._python("PyErr_Occurred")))

    def _is_unspent(self) -> None:
        self._require(self.f.compare("sge", self.f.shared_word(self.object, 0), 0))

    def _rank(self) -> Register:
        f = self.f
        self._require_equal(f.word(self.r, Layout.TYPE, "ptr"), _link(f, Link.NDARRAY))
        return f.convert("sext", f.word(self.r, Layout.RANK, "i32"), "i64")

    def _has_rows(self) -> None:
        f = self.f
        self._require(f.compare("sgt", self._rank(), 0))
        f.set(self.rows, rows := f.word(f.word(self.r, Layout.SHAPE, "ptr"), 0))
        self._require(f.compare("sge", rows, self.a))
        self._require(f.compare("sle", rows, self.b))

    def _array(self) -> None:
        f, record, array = self.f, self.object, self.r
        self._require_equal(rank := self._rank(), f.word(record, Array.RANK))
        dtypes = f.word(array, Layout.DTYPE, "ptr"), f.word(record, Array.DTYPE, "ptr")
        self._require_equal(*(f.word(dtype, Layout.IDENTITY) for dtype in dtypes))
        self._require_equal(f.binary("and", f.word(array, Layout.FLAGS, "i32"), ALIGNED), ALIGNED)
        strides = f.offset(record, "i64", f.binary("add", rank, Array.SHAPE))
        with f.count(0, rank) as axis:
            self._require_equal(f.word(f.word(array, Layout.SHAPE, "ptr"), axis), self._size(axis))
            stride = f.word(f.word(array, Layout.STRIDES, "ptr"), axis)
            self._require_equal(stride, f.word(strides, axis))
        f.set_word(self.words, self.b, f.word(array, Layout.DATA))

    def _float(self) -> None:
        self.f.set_word(self.words, self.a, self._python("PyFloat_AsDouble", self.r))

    def _integer(self) -> None:
        f = self.f
        f.set_word(self.words, self.a, number := self._python("PyLong_AsLongLong", self.r))
        with f.when(f.compare("eq", number, -1)):
            self._require(is_null(f, self._python("PyErr_Occurred")))

    def _scalar(self) -> None:
        self.f.set_word(self.words, self.b, self.f.offset(self.r, "i64", Layout.VALUE))

    def _point(self) -> None:
        self.f.set_word(self.words, self.b, self.f.offset(self.words, "i64", self.a))

    def _stretch(self) -> None:
        f = self.f
        f.set_word(
            self.words, self.b, f.binary("mul", f.word(self.words, self.b), f.get(self.rows))
        )

    def _put(self) -> None:
        items = self.f.word(self.registers, self.a, "ptr")
        self._python("PyTuple_SetItem", items, self.b, self._owned(self.r))

    def _run(self) -> None:
        f = self.f
        size = f.word(self.words, self.b)
        status = f.call("i64", _link(f, Link.LAUNCH).name, self.object, self.words, i64(0), size)
        f.jump_if(f.compare("ne", status, 0), self.left, rarely=True)  # a signal's handler raised
        with f.when(f.compare("ne", f.word(self.words, Context.FAILED), FOREVER), rarely=True):
            f.set(self.result, self._owned(_link(f, Link.NOT_IMPLEMENTED)))
            f.jump_if(Register("i1", "true"), self.left)

    def _return(self) -> None:
        self.f.set(self.result, self._owned(self.r))
        self.f.jump_if(Register("i1", "true"), self.left)
