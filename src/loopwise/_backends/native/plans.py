"""Writes the plans that the native entry follows, and loads it if this Python suits it."""

import ctypes
import functools
import sys
from array import array
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from loopwise._backends.interface import Array
from loopwise._backends.native import pool
from loopwise._backends.native.context import Words
from loopwise._backends.native.shortcuts import Entry, Plan
from loopwise._codegen import entry
from loopwise._codegen.entry import ALIGNED, ARGUMENT_COUNT, Layout, Link, Op
from loopwise._locks import COMPILING

_METH_FASTCALL = 0x80
_NUMPY_ABI = 0x02000000
_ABI_VERSION, _SCALAR, _NEW_FROM_DESCR = 0, 60, 94  # places in NumPy's table of functions


class Held(NamedTuple):
    """A register, and what it holds in the call that the plan is modelled on."""

    register: int
    value: Any


class Writer:
    """The operands of an instruction are words, so an object goes through `keep`."""

    def __init__(self, words: Sequence[int] = ()) -> None:
        self.words = list(words)
        self._instructions: list[int] = []
        self._registers = ARGUMENT_COUNT
        self._kept: list[object] = []
        self._constants: dict[int, int] = {}
        self.fixed: set[int] = set()  # the registers that hold the same object in every call

    def keep(self, value: object) -> int:
        self._kept.append(value)
        return id(value)

    def do(self, op: Op, register: int = 0, a: int = 0, b: int = 0) -> None:
        self._instructions += op, register, a, b

    def give(self, op: Op, register: int = 0, a: int = 0, b: int = 0) -> int:
        self.do(op, register, a, b)
        self._registers += 1
        return self._registers - 1

    def constant(self, value: object) -> int:
        if id(value) not in self._constants:
            self._constants[id(value)] = self.give(Op.CONSTANT, 0, self.keep(value))
            self.fixed.add(self._constants[id(value)])
        return self._constants[id(value)]

    def call(self, function: Callable[[Any], Any], register: int) -> int:
        return self.give(Op.CALL, register, self.keep(function))

    def expect(
        self, register: int, value: object, or_else: Callable[[Any], bool] | None = None
    ) -> None:
        self.do(Op.IS, register, self.keep(value), self.keep(or_else) if or_else else 0)
        if not or_else:
            self.fixed.add(register)

    def require(self, register: int, test: Callable[[Any], bool]) -> None:
        self.do(Op.IS, register, 0, self.keep(test))

    def expect_type(self, register: int, cls: type) -> None:
        """An instance of most other classes can be given a new one."""
        if register not in self.fixed or cls not in (dict, FunctionType):
            self.do(Op.HAS_TYPE, register, self.keep(cls))

    def new_word(self, value: int = 0) -> int:
        self.words.append(value)
        return len(self.words) - 1

    def new_tuple(self, registers: Sequence[int]) -> int:
        items = self.give(Op.NEW_TUPLE, 0, len(registers))
        for position, register in enumerate(registers):
            self.do(Op.PUT, register, items, position)
        return items

    def record(self, like: Array, stretches: bool) -> int:
        """The address of an `entry.Array`."""
        self.keep(
            record := Words(
                [self.keep(like.dtype), like.ndim, stretches, *like.shape, *like.strides]
            )
        )
        return record.address

    def finish(self, result: int) -> Plan:
        self.do(Op.RETURN, result)
        words = [self._registers, len(self.words), *self.words, *self._instructions]
        return array("q", words).tobytes(), self._kept


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def entry_for(plans: list[Plan]) -> Entry | None:
    """A builtin that follows whatever plans the list holds when it is called."""
    with COMPILING:
        definition = _definition()
    return None if definition is None else _builtin(definition, plans)


def _builtin(definition: _MethodDef, plans: list[Plan]) -> Entry:
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    builtin: Entry = new(ctypes.addressof(definition), plans, None)
    return builtin


@functools.cache
def _definition() -> _MethodDef | None:
    if not (table := _numpy_functions()) or not _has_known_layouts():
        return None
    library = pool.load_for_ever("the entry", entry.entry_text, *entry.SYMBOLS)
    links = (ctypes.c_int64 * len(Link)).from_address(library.addresses["links"])
    links[Link.NOT_IMPLEMENTED], links[Link.EXCEPTION] = id(NotImplemented), id(Exception)
    links[Link.NDARRAY], links[Link.LAUNCH] = id(np.ndarray), pool.launch_address()
    links[Link.NEW_FROM_DESCR] = _word(table, _NEW_FROM_DESCR)
    links[Link.SCALAR] = _word(table, _SCALAR)
    definition = _MethodDef(b"enter", library.address, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # builtins only borrow it
    return definition if _works(definition) else None


def _word(address: int, position: int, type: Any = ctypes.c_int64) -> int:
    return int(type.from_address(address + 8 * position).value)


def _numpy_functions() -> int:
    """The address of their table; 0 unless this is 64-bit CPython with a GIL, and NumPy 2."""
    is_usual = sys.implementation.name == "cpython" and sys.maxsize == 2**63 - 1
    if not is_usual or object.__basicsize__ != 16:
        return 0
    capsule = getattr(sys.modules.get("numpy._core._multiarray_umath"), "_ARRAY_API", None)
    if type(capsule).__name__ != "PyCapsule":
        return 0
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table: int = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    version = ctypes.PYFUNCTYPE(ctypes.c_uint)(_word(table, _ABI_VERSION))()
    return table if version == _NUMPY_ABI else 0


def _has_known_layouts() -> bool:
    sample, number = np.zeros((3, 10), np.int32)[:, 1::2], np.int64(1234567)
    at = id(sample)
    dtypes = [np.dtype(each) for each in ("<i4", ">i4", "<u4", "<f4", "<i8", "<f8", "?")]
    return (
        _word(at, Layout.TYPE) == id(np.ndarray)
        and _word(at, Layout.DATA) == sample.ctypes.data
        and _word(at, Layout.RANK, ctypes.c_int32) == 2
        and _word(at, Layout.DTYPE) == id(sample.dtype)
        and _word(at, Layout.FLAGS, ctypes.c_int32) == sample.flags.num
        and bool(sample.flags.num & ALIGNED)
        and _word(_word(at, Layout.SHAPE), 1) == 5
        and _word(_word(at, Layout.STRIDES), 1) == 8
        and _word(id(number), Layout.VALUE) == number
        and len({_word(id(dtype), Layout.IDENTITY) for dtype in dtypes}) == len(dtypes)
    )


def _works(definition: _MethodDef) -> bool:
    writer, like = Writer(), np.empty((2, 3), np.int16)
    word, record = writer.new_word(), writer.record(like, stretches=True)
    writer.do(Op.HAS_ROWS, 0, 2, 9)
    writer.do(Op.ARRAY, 0, record, word)
    made = writer.give(Op.NEW_ARRAY, 0, record, word)
    writer.do(Op.FLOAT, 1, word)
    number = writer.give(Op.NEW_SCALAR, 0, writer.keep(np.dtype(float)), word)
    enter = _builtin(definition, [writer.finish(writer.new_tuple([made, number]))])
    rest = [1.5] * (ARGUMENT_COUNT - 1)
    result = enter(np.empty((7, 3), np.int16), *rest)
    return (
        enter(np.empty((7, 3), np.uint16), *rest) is NotImplemented
        and type(result) is tuple
        and (result[0].shape, result[0].dtype) == ((7, 3), like.dtype)
        and (type(result[1]), result[1]) == (np.float64, 1.5)
    )
