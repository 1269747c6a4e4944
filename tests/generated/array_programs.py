"""Random programs over small arrays, and their arguments. Every loop ends by construction."""

import math
from random import Random
from typing import NamedTuple

import numpy as np

from generated.array_expressions import ArrayExpressions, Scope
from generated.cases import Case
from generated.trees import FIXED, STATEMENT, Node, block, node

ELEMENTS = 19  # more than a vector's lanes, and a multiple of none
MOST_TRIPS = 7  # of any loop whose trip count is traced
# Marks a statement after which a traced value decides which arrays share memory.
MAY_BE_REFUSED = "  # may be refused"


class ArrayProgram(NamedTuple):
    tree: Node

    @property
    def source(self):
        return f"{self.tree}\n"


def array_case(seed):
    """For `kernel(x0, x1, x2, x3, table)`: a vector, a matrix, a float, an integer and a matrix."""
    writer, generator = _Writer(Random(seed)), np.random.default_rng(seed)
    m, n = writer.rows, writer.columns
    floats = [generator.uniform(-1, 1, (ELEMENTS, *core)) for core in [(n,), (m, n), ()]]
    args = *floats, generator.integers(-3, 9, ELEMENTS)
    return Case(writer.program(), args, generator.uniform(-1, 1, (n, m)))


def _statement(template, *children):
    return node(STATEMENT, template, *children)


class _Writer(ArrayExpressions):
    def program(self):
        m, n = self.rows, self.columns
        self.is_tangled = self.chance(0.2)
        arrays = ("x0", (n,)), ("x1", (m, n))
        scope = Scope((*arrays, ("x2", ()), ("table", (n, m))), arrays, integers=("x3", "k"))
        statements, self.results = [node(FIXED, "k = x3 + 1")], list(arrays[: self.pick([0, 1, 2])])
        if self.chance(0.3):
            statements.append(_statement(f"counts = np.arange({n}) + x3"))
            scope = scope.adding(integers=[f"counts[{self.position(n, scope)}]"])
        for shape in [self.shape(), self.pick([(), self.shape()]), ()][: self.pick([2, 3])]:
            variable = self.fresh("v"), shape
            statements.append(self._binding(*variable, scope))
            scope = scope.adding(readable=[variable] * 2)
            role = self.pick(["writable", "rebindable"]) if shape else "rebindable"
            scope = scope.adding(**{role: [variable] * 2})
            self.results.append(variable)
        forms = [self._loop] + [self._any_statement] * self.pick([1, 2, 3])
        self.random.shuffle(forms)
        for form in forms:
            statement, scope = form(scope, 2)
            statements.append(statement)
        body = block([*statements, node(FIXED, self._returning(scope))])
        return ArrayProgram(node(FIXED, "def kernel(x0, x1, x2, x3, table):\n$", body))

    def _returning(self, scope):
        if scope.is_in_helper:
            return f"return {scope.writable[0][0]}"
        return f"return {', '.join(name for name, _ in self.results)}, k"

    def _binding(self, name, shape, scope):
        """To a new array. Like every store, it keeps the values from growing."""
        if shape and self.chance(0.2):
            return _statement(f"{name} = np.full({shape}, {self.number()})")
        template = self.pick(["np.sin($)", "np.tanh($)", "np.cos($)"])
        return _statement(f"{name} = {template}", self.value(shape, scope))

    def _block(self, scope, depth, first=None):
        statements = []
        for form in [first or self._any_statement] + [self._any_statement] * self.pick([0, 1, 2]):
            statement, scope = form(scope, depth)
            statements.append(statement)
        return statements

    def _any_statement(self, scope, depth):
        forms = [self._store] * 4 + [self._rebind] * 2 + [self._alias] * 2
        forms += [self._scatter, self._masked, self._temporary]
        forms += [self._if, self._if, self._loop] * depth + [self._leave] * 2 * scope.is_in_loop
        if not scope.is_in_helper:
            forms += (
                [self._count] * 2
                + [self._call] * (depth > 0)
                + [self._tangle] * 3 * self.is_tangled
            )
        return self.pick(forms)(scope, depth)

    def _target(self, scope):
        return self.pick(scope.writable + tuple(each for each in scope.rebindable if each[1]))

    def _part(self, whole):
        kept = [length for length in whole if self.chance(0.6)]
        return tuple(self.pick([n, n, max(n - 1, 1), self.random.randint(1, n)]) for n in kept)

    def _assignment(self, target, shape, scope, *children):
        """A leaf on the right is often a view that overlaps the left."""
        if self.chance(0.25):
            operator = self.pick(["=", "=", "-="])
            # Between vectors of different strides, NumPy's `=` can read what it has just written.
            source = "$.copy()" if operator == "=" and len(shape) == 1 else "$"
            return _statement(f"{target} {operator} {source}", *children, self.leaf(shape, scope))
        operator = self.pick(["=", "=", "+=", "-=", "*="])
        value = self.operand(shape, scope, 2)
        return _statement(f"{target} {operator} np.sin($)", *children, value)

    def _store(self, scope, depth):
        name, whole = self._target(scope)
        if self.chance(0.2):
            operator = self.pick(["+=", "-=", "*="])
            return _statement(f"{name} {operator} np.sin($)", self.operand(whole, scope, 2)), scope
        if len(whole) > 1 and self.chance(0.3):
            name, whole = self.pick(
                [
                    (f"{name}.T", whole[::-1]),
                    (f"{name}[{self.position(whole[0], scope)}]", whole[1:]),
                ]
            )
        part = self._part(whole)
        return self._assignment(f"{name}[{self.key(whole, part, scope)}]", part, scope), scope

    def _scatter(self, scope, depth):
        (name, whole), count = self._target(scope), self.pick([1, 2, 4])
        first = self.random.randrange(len(whole))
        last = self.random.randint(first + 1, len(whole))
        key = [":"] * first + [self.positions(n, count, scope) for n in whole[first:last]]
        part = (*whole[:first], count, *whole[last:])
        return self._assignment(f"{name}[{', '.join(key)}]", part, scope), scope

    def _masked(self, scope, depth):
        name, whole = self._target(scope)
        mask = self.mask(whole[: self.pick([1, len(whole)])], scope)
        if self.chance(0.4):
            chosen = self.fresh("mask")
            template = f"{chosen} = $\n{name}[{chosen}] = np.sin($[{chosen}])"
            return _statement(template, mask, self.value(whole, scope, 1)), scope
        return self._assignment(f"{name}[$]", (), scope, mask), scope

    def _call(self, scope, depth):
        """A helper that writes to its argument: a view, or under `vmap` a copy of each row."""
        (name, whole), helper, parameter = self._target(scope), self.fresh("f"), self.fresh("p")
        is_mapped = len(whole) > 1 and whole[0] < 13
        own = [(parameter, whole[is_mapped:])] * 3
        inner = Scope(scope.readable, integers=scope.integers, is_in_helper=True)
        body = self._block(inner.adding(readable=own, writable=own), 1, self._loop)
        if is_mapped:
            call = f"{name}[...] = lw.vmap(lambda row: {helper}(row.copy()))({name})"
        else:
            call = f"{helper}({name}[::-1])"
        body = block([*body, node(FIXED, f"return {parameter}")])
        return _statement(f"def {helper}({parameter}):\n$\n{call}", body), scope

    def _rebind(self, scope, depth):
        if not scope.rebindable:
            return self._store(scope, depth)
        name, shape = self.pick(scope.rebindable)
        if self.chance(0.5):
            return _statement(f"{name} = np.sin({name} + $)", self.operand(shape, scope, 2)), scope
        return self._binding(name, shape, scope), scope

    def _alias(self, scope, depth):
        (name, whole), alias = self.pick(scope.writable), self.fresh("view")
        part = self._part(whole) or whole
        text = self.view(name, whole, part, scope) or f"{name}[{self.key(whole, part, scope)}]"
        if name in ("x0", "x1") and self.chance(0.2):  # NumPy knows that these are contiguous
            part = self.pick([(math.prod(whole),), (*whole[::-1], 1)])
            text = f"{name}.reshape({part})"
        both = [(alias, part)] * 3
        return _statement(f"{alias} = {text}"), scope.adding(readable=both, writable=both)

    def _temporary(self, scope, depth):
        (source, shape), name = self._target(scope), self.fresh("t")
        text = self.pick([f"{source}.copy()", f"np.zeros_like({source})", f"np.array({source})"])
        if self.chance(0.4):  # concrete, until it is given a traced value
            text = f"np.full({shape}, {self.number()})"
        both = [(name, shape)] * 3
        return _statement(f"{name} = {text}"), scope.adding(readable=both, writable=both)

    def _tangle(self, scope, depth):
        (name, shape), (other, whole) = self._target(scope), self._target(scope)
        if name in ("x0", "x1") or not (view := self.view(other, whole, shape, scope)):
            return self._store(scope, depth)
        if shape == whole and other not in ("x0", "x1") and self.chance(0.5):
            return _statement(f"{name}, {other} = {other}, {name}{MAY_BE_REFUSED}"), scope
        value = self.pick([view, view, f"np.sin({view})"])
        return _statement(f"{name} = {value}{MAY_BE_REFUSED}"), scope

    def _count(self, scope, depth):
        if any("counts" in each for each in scope.integers) and self.chance(0.7):
            n = self.columns
            if self.chance(0.3):
                return _statement("counts += $", self.mask((n,), scope)), scope
            key = self.pick([self.position(n, scope), self.positions(n, 3, scope)])
            return _statement(f"counts[{key}] += {self.pick(scope.integers)} % 4"), scope
        if self.chance(0.5):
            return _statement("k += np.sum($)", self.mask(self.shape(), scope)), scope
        return _statement(f"k += {self.pick(['1', *scope.integers])} % 3"), scope

    def _leave(self, scope, depth):
        way = self.pick(["break", "break", "continue", "continue", self._returning(scope)])
        return _statement(f"if $:\n    {way}", self.test(scope)), scope

    def _if(self, scope, depth):
        bodies = [self._block(scope, depth - 1) for _ in range(self.pick([1, 2]))]
        if self.chance(0.12):
            bodies[0].append(_statement(self._returning(scope)))
        template = "if $:\n$" + "\nelse:\n$" * (len(bodies) - 1)
        return _statement(template, self.test(scope), *map(block, bodies)), scope

    def _loop(self, scope, depth):
        counter, bound = self.fresh("i"), f"{self.pick(scope.integers)} % {MOST_TRIPS}"
        inner = scope.adding(integers=[counter] * 3)._replace(is_in_loop=True)
        (name, whole), first = self.pick(scope.writable), self.pick([self._store, self._rebind])
        if self.chance(0.35):
            going = f"{counter} < {self.pick([3, MOST_TRIPS - 1])} and ({counter} < 1 or $)"
            body = block([node(FIXED, f"{counter} += 1"), *self._block(inner, depth - 1, first)])
            return _statement(f"{counter} = 0\nwhile {going}:\n$", self.test(scope), body), scope
        if whole[0] < 13 and self.chance(0.2):
            row = [(self.fresh("row"), whole[1:])] * 3
            inner = inner.adding(readable=row, writable=row if whole[1:] else [])
            header = f"for {counter}, {row[0][0]} in enumerate({name}):"
        else:
            ranges = [bound, bound, f"{bound}, 0, -1", str(self.pick([2, 5, 9]))]
            header = f"for {counter} in range({self.pick(ranges)}):"
        return _statement(f"{header}\n$", block(self._block(inner, depth - 1, first))), scope
