"""What a program means: CPython runs it on each element. Nothing here comes from loopwise."""

import ast
import functools
import math
import operator
import re
from types import SimpleNamespace

import numpy as np

from generated.trees import BOOLS, FLOATS, INTEGERS, PYTHON_KINDS

OPERATORS = {
    "+": (ast.Add, operator.add),
    "-": (ast.Sub, operator.sub),
    "*": (ast.Mult, operator.mul),
    "/": (ast.Div, operator.truediv),
    "//": (ast.FloorDiv, operator.floordiv),
    "%": (ast.Mod, operator.mod),
    "**": (ast.Pow, operator.pow),
    "<<": (ast.LShift, operator.lshift),
    ">>": (ast.RShift, operator.rshift),
    "&": (ast.BitAnd, operator.and_),
    "|": (ast.BitOr, operator.or_),
    "^": (ast.BitXor, operator.xor),
}
_SYMBOLS = {syntax: symbol for symbol, (syntax, _) in OPERATORS.items()}


class UnspecifiedError(Exception):
    """More than one outcome is right for this element, so it is left out of the batch."""


class _Plain:
    """CPython's own rules, which the `python` backend follows."""

    def namespace(self):
        return {"math": math, "np": np}

    def binary(self, symbol, a, b):
        return OPERATORS[symbol][1](a, b)

    def negative(self, a):
        return -a

    def table(self, array):
        return array

    def checked(self, value, is_traced):
        if type(value) is int and value.bit_length() > 1000:
            raise UnspecifiedError  # squaring it in a loop would take all the memory there is
        return value


class CompiledRules(_Plain):
    """CPython's rules, with the documented departures."""

    def namespace(self):
        casts = {kind.__name__: functools.partial(_to_integer, kind) for kind in INTEGERS[1:]}
        return {
            "np": SimpleNamespace(**vars(np) | casts | {"sqrt": _numpy_sqrt}),
            "math": SimpleNamespace(
                **vars(math)
                | {"sqrt": _keeping_dtype(np.sqrt), "copysign": _keeping_dtype(np.copysign)}
            ),
            "float": _to_float,
            "sum": self._sum,
        }

    def binary(self, symbol, a, b):
        apply = OPERATORS[symbol][1]
        if type(a) in BOOLS and type(b) in BOOLS and symbol not in "&|^/":
            a, b = int(a), int(b)
        if symbol in ("/", "//", "%") and b == 0:
            quotient = apply(a, type(b)(1))  # for its type, and errors that come before dividing
            if type(quotient) in INTEGERS:
                raise ZeroDivisionError
            if type(quotient) is float:
                return float(apply(np.float64(a), np.float64(b)))
        return apply(a, b)

    def negative(self, a):
        return -int(a) if type(a) in BOOLS else -a

    def table(self, array):
        # Any index out of range is an IndexError. NumPy raises OverflowError from 2**63 on.
        return list(array)

    def checked(self, value, is_traced):
        if type(value) is int and not -(2**63) <= value < 2**63:
            # What is computed from constants alone may stay exact.
            raise OverflowError if is_traced else UnspecifiedError
        return value

    def _sum(self, terms, total=0):
        for term in terms:
            total = self.checked(self.binary("+", total, term), is_traced=False)
        return total


PLAIN, COMPILED = _Plain(), CompiledRules()


def _to_float(x):
    return x if type(x) in FLOATS else float(x)


def _to_integer(kind, x):
    # Through Python's int, NaN and numbers out of range raise, where NumPy's cast is arbitrary.
    return kind(int(x) if type(x) in FLOATS else x)


def _numpy_sqrt(x):
    return np.sqrt(np.float32(x) if np.sqrt(x).dtype == np.float16 else x)


def _keeping_dtype(ufunc):
    def function(*args):
        args = [_to_float(each) for each in args]
        is_weak = all(type(each) in PYTHON_KINDS for each in args)
        return float(ufunc(*args)) if is_weak else ufunc(*args)

    return function


def _is_surely_traced(tree):
    """Whether this is arithmetic on one of the kernel's parameters, which are never assigned."""
    match tree:
        case ast.Name(name):
            return bool(re.fullmatch(r"x\d+", name))
        case ast.BinOp(left, _, right):
            return _is_surely_traced(left) or _is_surely_traced(right)
        case ast.UnaryOp(ast.USub() | ast.Invert(), operand):
            return _is_surely_traced(operand)
        case ast.Call(ast.Name("int" | "abs" | "round") | ast.Attribute(), [argument]):
            return _is_surely_traced(argument)
    return False


def _rule(name, *args):
    method = ast.Attribute(ast.Name("rules", ast.Load()), name, ast.Load())
    return ast.Call(method, [a if isinstance(a, ast.AST) else ast.Constant(a) for a in args], [])


class _ThroughRules(ast.NodeTransformer):
    """Sends arithmetic through `rules`. Control flow stays CPython's."""

    def visit_BinOp(self, tree):
        is_traced = _is_surely_traced(tree)
        operands = self.visit(tree.left), self.visit(tree.right)
        return _rule("checked", _rule("binary", _SYMBOLS[type(tree.op)], *operands), is_traced)

    def visit_UnaryOp(self, tree):
        if not isinstance(tree.op, ast.USub):
            return self.generic_visit(tree)
        is_traced = _is_surely_traced(tree)
        return _rule("checked", _rule("negative", self.visit(tree.operand)), is_traced)

    def visit_Call(self, tree):
        is_traced = _is_surely_traced(tree)
        return _rule("checked", self.generic_visit(tree), is_traced)

    def visit_AugAssign(self, tree):
        target, first = ast.unparse(tree.target), ""
        if isinstance(tree.target, ast.Subscript):  # the index is evaluated only once
            first = f"_index = ({ast.unparse(tree.target.slice)})\n"
            target = f"{ast.unparse(tree.target.value)}[_index]"
        value = f"{target} {_SYMBOLS[type(tree.op)]} ({ast.unparse(tree.value)})"
        return self.visit(ast.parse(f"{first}{target} = {value}")).body


def outcomes(source, rules, rows, table):
    """For each row of arguments, what `kernel` returns, or the exception that it raises."""
    tree = ast.fix_missing_locations(_ThroughRules().visit(ast.parse(source)))
    namespace = {"rules": rules, **rules.namespace()}
    exec(compile(tree, "<oracle>", "exec"), namespace)
    table = rules.table(table)

    def outcome(row):
        try:
            return namespace["kernel"](*row, table=table)
        except Exception as error:
            return error.with_traceback(None)

    with np.errstate(all="ignore"):
        return [outcome(row) for row in rows]
