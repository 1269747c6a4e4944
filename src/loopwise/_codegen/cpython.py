"""The functions of CPython's stable ABI that generated code calls."""

import ctypes

from loopwise._codegen.llvm_text import NULL, FunctionText, Register

LONG = f"i{8 * ctypes.sizeof(ctypes.c_long)}"

_SIGNATURES = {
    "PyBytes_AsString": ("ptr", "ptr"),
    "PyDict_GetItemWithError": ("ptr", "ptr, ptr"),
    "PyErr_CheckSignals": ("i32", ""),
    "PyErr_Clear": ("void", ""),
    "PyErr_ExceptionMatches": ("i32", "ptr"),
    "PyErr_NoMemory": ("ptr", ""),
    "PyErr_Occurred": ("ptr", ""),
    "PyEval_RestoreThread": ("void", "ptr"),
    "PyEval_SaveThread": ("ptr", ""),
    "PyFloat_AsDouble": ("double", "ptr"),
    "PyList_GetItem": ("ptr", "ptr, i64"),
    "PyList_Size": ("i64", "ptr"),
    "PyLong_AsLongLong": ("i64", "ptr"),
    "PyLong_FromLongLong": ("ptr", "i64"),
    "PyObject_CallFunctionObjArgs": ("ptr", "ptr, ..."),
    "PyObject_CallNoArgs": ("ptr", "ptr"),
    "PyObject_GetAttr": ("ptr", "ptr, ptr"),
    "PyObject_GetItem": ("ptr", "ptr, ptr"),
    "PyObject_IsTrue": ("i32", "ptr"),
    "PyObject_Size": ("i64", "ptr"),
    "PyThread_acquire_lock_timed": ("i32", "ptr, i64, i32"),
    "PyThread_allocate_lock": ("ptr", ""),
    "PyThread_free_lock": ("void", "ptr"),
    "PyThread_get_thread_ident": (LONG, ""),
    "PyThread_release_lock": ("void", "ptr"),
    "PyThread_start_new_thread": (LONG, "ptr, ptr"),
    "PyTuple_GetItem": ("ptr", "ptr, i64"),
    "PyTuple_New": ("ptr", "i64"),
    "PyTuple_SetItem": ("i32", "ptr, i64, ptr"),
    "Py_DecRef": ("void", "ptr"),
    "Py_IncRef": ("void", "ptr"),
}
DECLARATIONS = [
    f"declare {result} @{name}({params})" for name, (result, params) in _SIGNATURES.items()
]


def addresses() -> dict[str, int]:
    return {
        name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        for name in _SIGNATURES
    }


def call(f: FunctionText, name: str, *args: Register) -> Register:
    result, params = _SIGNATURES[name]
    instruction = f"call {result} ({params}) @{name}({', '.join(map(str, args))})"
    if result != "void":
        return f.define(result, 0, instruction)
    f.do(instruction)
    return NULL
