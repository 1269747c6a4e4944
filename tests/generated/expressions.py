"""Random expressions of a given type.

Every expression has one type on all paths, since compiled code would promote where CPython
does not.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from generated import oracle
from generated.trees import (
    BOOLS,
    FIXED,
    FLOATS,
    INTEGERS,
    KINDS,
    PYTHON_KINDS,
    SIGNED,
    TEST,
    constant,
    joined,
    node,
    spelled,
)

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# Repeats make an operator more likely.
SYMBOLS = (*"+++--**//", "//", "%", "**", "<<", ">>", *"&|^")


class Callee(NamedTuple):
    name: str
    parameters: tuple[type, ...]
    result: type


class Sequence(NamedTuple):
    name: str
    kind: type
    length: int
    is_writable: bool


@dataclasses.dataclass(frozen=True)
class Scope:
    """The names in reach. `readable` and `writable` hold pairs of source text and type."""

    readable: tuple[tuple[str, type], ...] = ()
    writable: tuple[tuple[str, type], ...] = ()
    accumulators: tuple[tuple[str, type], ...] = ()  # these start as Python ints, and widen
    sequences: tuple[Sequence, ...] = ()
    callees: tuple[Callee, ...] = ()
    results: tuple[type, ...] = ()
    in_loop: bool = False

    def adding(self, **more):
        return self.but(**{key: (*getattr(self, key), *new) for key, new in more.items()})

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


@functools.cache
def result_kind(symbol, left, right):
    if symbol == "**" and not (left in INTEGERS and right in (left, int)):
        return None  # a float power is not exact
    try:
        return type(oracle.COMPILED.binary(symbol, left(1), right(1)))
    except TypeError:
        return None


class Expressions:
    symbols = SYMBOLS

    def __init__(self, random):
        self.random = random
        # With few types in a program, its variables feed one another.
        strong = [kind for kind in KINDS if kind not in PYTHON_KINDS]
        self.array_kinds = [random.choice(FLOATS[:2]), *random.sample(strong, 2)]
        self.kinds = [*self.array_kinds * 3, int, int, int, float, *BOOLS]
        # How often an operation that can fail goes without its guard.
        self.risk = random.choice([0, 0.03, 0.08, 0.15])
        self._names = 0

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, options):
        return self.random.choice(options)

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def fresh(self, prefix):
        self._names += 1
        return f"{prefix}{self._names}"

    def kind(self, among=KINDS):
        return self.pick([kind for kind in self.kinds if kind in among])

    def literal(self, kind):
        if kind in BOOLS:
            return constant(kind, self.chance(0.5))
        if kind in FLOATS:
            return constant(kind, self.pick([0.0, -0.0, 1.0, -1.0, 0.5, 0.1, 2.0, -2.5, 3.0, 1e3]))
        if self.chance(self.risk):
            limits = np.iinfo(kind)
            return constant(kind, self.pick([limits.min, limits.max, limits.max // 2 + 1, 127]))
        negatives = [-1, -3] if kind in SIGNED else []
        return constant(kind, self.pick([0, 1, 1, 2, 3, 5, 7, 100, *negatives]))

    def leaf(self, kind, scope):
        names = [name for name, own in scope.readable if own is kind]
        if self.chance(0.12):
            return self.literal(kind)
        if names:
            return node(kind, self.pick(names))
        name, own = self.pick(scope.readable)
        return self.converted(node(own, name), kind)

    def value(self, kind, scope, depth=2):
        forms = {
            self._binary: 10,
            self._unary: 2,
            self._cast: 2,
            self._conditional: 1.5,
            self._short_circuit: 0.5,
            self._extreme: 0.7,
            self._reduction: 0.7,
            self._item: 4,
            self._call: 4,
            self._walrus: 0.5,
            self._truth: 12 * (kind in BOOLS),
        }
        if depth <= 0 or self.chance(0.15):
            return self.leaf(kind, scope)
        while not (found := self.weighted(forms)(kind, scope, depth - 1)):
            pass
        return found

    def converted(self, value, kind):
        name = spelled(kind)
        if value.sort is kind:
            return value
        if kind is float and value.sort in FLOATS:  # float() would keep the dtype
            return node(kind, "($ / 4)", self.converted(value, int))
        if kind in INTEGERS and not self.chance(self.risk):
            if value.sort in FLOATS:
                cap = constant(value.sort, 99.5)  # it comes first, so that min() drops a NaN
                value = node(value.sort, "min($, abs($))", cap, value)
            elif value.sort is int or (value.sort, kind) == (np.uint64, int):
                value = node(value.sort, "($ % 101)", value)
        if kind is int and value.sort in FLOATS:
            name = self.pick(["int", "math.floor", "math.ceil", "round"])
        return node(kind, f"{name}($)", value)

    def right_operand(self, symbol, left, right, scope, depth):
        """An operand that seldom makes `left symbol right` fail."""
        value = self.value(right, scope, depth)
        if symbol == "**" or (symbol == "<<" and right is int and left in PYTHON_KINDS):
            # Python's own integers would grow without limit.
            may_be_negative = left is not int and right in SIGNED and self.chance(self.risk)
            return node(FIXED, "($ % 4 - 1)" if may_be_negative else "($ % 4)", value)
        if result_kind(symbol, left, right) in FLOATS or self.chance(self.risk):
            return value
        if right is int and self.chance(0.5):
            return constant(int, self.pick([1, 2, 3, 7, 8, 10]))
        is_division = symbol in ("//", "%")
        if right is int and (left is not int or symbol == ">>"):
            return node(int, "($ % 70 + 1)", value)
        if symbol in ("<<", ">>") and right in INTEGERS and self.chance(0.7):
            return node(right, "($ % 9)", value)
        return node(right, "($ or $)", value, constant(right, 3)) if is_division else value

    def _binary(self, kind, scope, depth):
        symbol = self.pick(self.symbols)
        kinds = [*self.kinds, kind, kind]
        pairs = [(a, b) for a in kinds for b in kinds if result_kind(symbol, a, b) is kind]
        if not pairs:
            return None
        left, right = self.pick(pairs)
        first = self.value(left, scope, depth)
        if left is int and kind in INTEGERS[1:] and not self.chance(self.risk):
            first = node(int, "($ % 101)", first)
        second = self.right_operand(symbol, left, right, scope, depth)
        return node(kind, f"($ {symbol} $)", first, second)

    def _unary(self, kind, scope, depth):
        if kind in BOOLS:
            templates = ["(~$)", "abs($)"] if kind is np.bool else ["(not $)"]
        elif kind in INTEGERS:
            templates = ["(-$)", "abs($)", "(~$)", "(+$)"]
        else:
            templates = ["(-$)", "abs($)", "math.sqrt(abs($))", "math.sqrt($)", "float($)"]
            templates += ["math.copysign(1.5, $)"]
            templates += ["np.floor($)", "np.sqrt(abs($))"] * (kind is not float)
        operand = self.kind()
        if operand in INTEGERS and np.promote_types(operand, np.float32).type is kind:
            return node(kind, "np.sqrt($)", self.value(operand, scope, depth))
        if operand in BOOLS and kind is int:
            return node(kind, "(-$)", self.value(operand, scope, depth))
        return node(kind, self.pick(templates), self.value(kind, scope, depth))

    def _cast(self, kind, scope, depth):
        return self.converted(self.value(self.kind(), scope, depth), kind)

    def _conditional(self, kind, scope, depth):
        first, second = (self.value(kind, scope, depth) for _ in range(2))
        return node(kind, "($ if $ else $)", first, self.test(scope, depth), second)

    def _short_circuit(self, kind, scope, depth):
        operands = (self.value(kind, scope, depth) for _ in range(2))
        return node(kind, self.pick(["($ and $)", "($ or $)"]), *operands)

    def _extreme(self, kind, scope, depth):
        operands = (self.value(kind, scope, depth) for _ in range(self.pick([2, 2, 3])))
        return node(kind, self.pick(["min($)", "max($)"]), joined(", ", operands))

    def generator(self, element, scope):
        """A generator expression without its parentheses, whose items `element(scope)` makes."""
        clauses = []
        for _ in range(self.pick([1, 1, 1, 1, 2])):
            # Python allows no := in the iterable of a comprehension.
            header, targets = self.iteration(scope.but(writable=()), 0)
            scope = scope.adding(readable=targets * 3)
            clauses.append(header)
            if self.chance(0.3):
                clauses.append(node(FIXED, "if $", self.test(scope, 0)))
        return joined(" ", [element(scope), *clauses])

    def _reduction(self, kind, scope, depth):
        items = self.generator(lambda inner: self.value(kind, inner, depth), scope)
        # From Python 3.12, sum() of Python's own floats is compensated.
        if kind not in (float, *BOOLS) and self.chance(0.6):
            if self.chance(0.5):
                return node(kind, f"{spelled(kind)}(sum($))", items)
            return node(kind, "sum(($), $)", items, self.leaf(kind, scope))
        name = self.pick(["min", "max"])
        if self.chance(self.risk * 3):
            return node(kind, f"{name}($)", items)
        return node(kind, f"{name}(($), default=$)", items, self.leaf(kind, scope))

    def subscript(self, sequence, scope, depth):
        name, length = sequence.name, sequence.length
        if self.chance(0.2):
            return node(FIXED, f"{name}[{self.random.randrange(-length, length)}]")
        kind = self.kind(INTEGERS)
        index = self.value(kind, scope, depth)
        if self.chance(self.risk):
            return node(FIXED, f"{name}[{self.pick(['$', f'$ % {length + 1}'])}]", index)
        if kind in SIGNED and self.chance(0.4):
            return node(FIXED, f"{name}[$ % {2 * length} - {length}]", index)
        return node(FIXED, f"{name}[$ % {self.pick([length, f'len({name})'])}]", index)

    def _item(self, kind, scope, depth):
        sequences = [each for each in scope.sequences if each.kind is kind]
        return sequences and node(kind, "$", self.subscript(self.pick(sequences), scope, depth))

    def call(self, callee, scope, depth):
        args = joined(", ", (self.value(kind, scope, depth) for kind in callee.parameters))
        return node(callee.result, f"{callee.name}($)", args)

    def _call(self, kind, scope, depth):
        callees = [each for each in scope.callees if each.result is kind]
        return callees and self.call(self.pick(callees), scope, depth)

    def _walrus(self, kind, scope, depth):
        names = [name for name, own in scope.writable if own is kind]
        return names and node(kind, f"({self.pick(names)} := $)", self.value(kind, scope, depth))

    def _truth(self, kind, scope, depth):
        operand = self.kind()
        if (operand in PYTHON_KINDS) == (kind is bool):
            operands = self.value(operand, scope, depth), self.leaf(operand, scope)
            return node(kind, f"($ {self.pick(COMPARISONS)} $)", *operands)
        return node(kind, f"{spelled(kind)}($)", self.test(scope, depth))

    def test(self, scope, depth=1):
        """A condition: a bool, Python's or NumPy's."""

        def operand(among=KINDS):
            return self.value(self.kind(among), scope, depth - self.chance(0.5))

        def comparand():
            return self.literal(self.pick([int, float])) if self.chance(0.4) else operand()

        forms = {"compare": 8, "residue": 3, "chain": 1.5, "in": 1, "truth": 1, "classify": 0.4}
        if depth > 0:
            forms |= {"and": 2, "or": 2, "not": 1, "quantify": 0.8}
        match form := self.weighted(forms):
            case "compare":
                symbol = self.pick(COMPARISONS + COMPARISONS[:4] * 2)
                return node(TEST, f"($ {symbol} $)", operand(), comparand())
            case "residue":
                return node(TEST, f"($ % {self.pick([2, 3])} == 1)", operand(INTEGERS))
            case "chain":
                template = f"($ {self.pick(COMPARISONS)} $ {self.pick(COMPARISONS)} $)"
                return node(TEST, template, comparand(), operand(), comparand())
            case "in":  # no NaN among the items, since CPython would find it by identity
                items = [self.literal(self.kind()), self.literal(int), operand(INTEGERS)]
                return node(
                    TEST, self.pick(["($ in ($, $, $))", "($ not in ($, $, $))"]), operand(), *items
                )
            case "truth":
                return node(TEST, "bool($)", operand())
            case "classify":
                return node(TEST, self.pick(["math.isnan($)", "math.isfinite($)"]), operand(FLOATS))
            case "and" | "or":
                tests = (self.test(scope, depth - 1) for _ in range(self.pick([2, 2, 3])))
                return node(TEST, "($)", joined(f" {form} ", tests))
            case "not":
                return node(TEST, "(not $)", self.test(scope, depth - 1))
        tests = self.generator(lambda inner: self.test(inner, depth - 1), scope)
        return node(TEST, self.pick(["any($)", "all($)"]), tests)

    def small(self, scope, depth, low, high):
        """An integer from `low` to `high`, as a rule a traced one."""
        if self.chance(0.25):
            return node(FIXED, str(self.random.randint(low, high)))
        value = self.value(self.kind(INTEGERS if low >= 0 else SIGNED), scope, depth)
        offset = f" {'+' if low > 0 else '-'} {abs(low)}" if low else ""
        return node(FIXED, f"($ % {high - low + 1}{offset})", value)

    def _range(self, scope, depth):
        def small(low, high):
            return self.small(scope, depth, low, high)

        match self.weighted({"count": 4, "span": 2, "up": 1, "down": 1.5, "any": 1.5}):
            case "count":
                bounds = [small(0, 5)]
            case "span":
                bounds = [small(-2, 1), small(0, 4)]
            case "up":
                bounds = [small(-3, 2), small(1, 5), small(1, 3)]
            case "down":
                bounds = [small(1, 5), small(-2, 1), small(-3, -1)]
            case "any":
                step = small(-2, 2)
                step = step if self.chance(self.risk) else node(FIXED, "$ or 1", step)
                bounds = [small(-3, 3), small(-3, 3), step]
        return node(FIXED, "range($)", joined(", ", bounds))

    def iteration(self, scope, depth):
        """`for targets in iterable`, and the names that it binds."""

        def iterable():
            if scope.sequences and self.chance(0.2):
                sequence = self.pick(scope.sequences)
                return node(FIXED, sequence.name), sequence.kind
            if self.chance(0.05):
                kind = self.kind()
                return node(FIXED, "($, $)", self.leaf(kind, scope), self.leaf(kind, scope)), kind
            return self._range(scope, depth), int

        source, kind = iterable()
        kinds = [kind]
        match self.weighted({"plain": 10, "reversed": 1, "enumerate": 1, "zip": 1}):
            case "reversed":
                source = node(FIXED, "reversed($)", source)
            case "enumerate":
                source, kinds = node(FIXED, "enumerate($)", source), [int, kind]
            case "zip":
                other, other_kind = iterable()
                source, kinds = node(FIXED, "zip($, $)", source, other), [kind, other_kind]
        targets = [(self.fresh("i"), kind) for kind in kinds]
        return node(FIXED, f"for {', '.join(name for name, _ in targets)} in $", source), targets
