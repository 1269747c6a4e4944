"""Random programs: a function named `kernel`, and its helpers. Every loop ends by construction."""

import itertools
from typing import NamedTuple

import numpy as np

from generated.expressions import SYMBOLS, Callee, Expressions, Scope, Sequence, result_kind
from generated.trees import (
    BOOLS,
    FIXED,
    FLOATS,
    INTEGERS,
    STATEMENT,
    Node,
    block,
    joined,
    node,
    spelled,
)


class Program(NamedTuple):
    tree: Node
    parameters: tuple[type, ...]  # NumPy's types stand for arrays, and Python's for numbers
    table: Sequence
    results: tuple[type, ...]

    @property
    def source(self):
        return f"{self.tree}\n"


def random_program(random, is_uneven=False):
    """If it is uneven, its main loops take far more trips for some elements than for others."""
    return _Writer(random, is_uneven).program()


def smooth_program(random, is_uneven=False):
    """One that is mostly on floats, with elementary functions. `x0` and the table are floats."""
    while True:
        program = _SmoothWriter(random, is_uneven).program()
        if any(kind in FLOATS[:2] for kind in program.results):
            return program


def _statement(template, *children):
    return node(STATEMENT, template, *children)


class _Writer(Expressions):
    def __init__(self, random, is_uneven):
        super().__init__(random)
        self.is_uneven = is_uneven

    def program(self):
        parameters = (*self.array_kinds, self.pick([np.int64, np.int32, np.uint8]))
        parameters += tuple(kind for kind in (int, float) if self.chance(0.4))
        table = Sequence("table", self.pick(self.array_kinds), self.pick([1, 3, 5]), False)
        definitions, callees = [], []
        for _ in range(self.pick([0, 0, 1, 1, 2])):
            definition, callee = self._helper(Scope(callees=tuple(callees)), "helper")
            definitions.append(definition)
            callees.append(callee)
        names = [f"x{position}" for position in range(len(parameters))]
        scope = Scope(
            readable=tuple(zip(names, parameters, strict=True)) * 2,
            sequences=(table,),
            callees=tuple(callees),
        )
        body, results = self._body(scope, None, variables=self.pick([2, 3, 4]), depth=3)
        kernel = node(FIXED, f"def kernel({', '.join(names)}, *, table):\n$", body)
        tree = node(
            FIXED, "$\n$", node(FIXED, "\n".join("$" * len(definitions)), *definitions), kernel
        )
        return Program(tree, parameters, table, results)

    def _helper(self, outer, prefix):
        """A function of its own. It declares `nonlocal` all that `outer` can write."""
        kinds = tuple(self.kind() for _ in range(self.pick([1, 2])))
        callee = Callee(self.fresh(prefix), kinds, self.kind())
        parameters = [(self.fresh("p"), kind) for kind in kinds]
        scope = outer.adding(readable=parameters * 2, writable=parameters).but(accumulators=())
        body, _ = self._body(scope, (callee.result,), variables=1, depth=self.pick([1, 2]))
        header = f"def {callee.name}({', '.join(name for name, _ in parameters)}):\n"
        if outer.writable:
            header += f"    nonlocal {', '.join(name for name, _ in outer.writable)}\n"
        return _statement(header + "$", body), callee

    def _body(self, scope, results, variables, depth):
        is_kernel = results is None
        statements, own = [], []
        for _ in range(variables):
            name, kind = self.fresh("v"), self.kind()
            statements.append(_statement(f"{name} = $", self.value(kind, scope, 1)))
            scope = scope.adding(readable=[(name, kind)] * 2, writable=[(name, kind)])
            own.append((name, kind))
        if is_kernel and self.chance(0.5):
            kind, length = self.kind(), self.pick([2, 3, 4])
            items = Sequence(self.fresh("items"), kind, length, True)
            values = joined(", ", (self.leaf(kind, scope) for _ in range(length)))
            statements.append(_statement(f"{items.name} = [$]", values))
            scope = scope.adding(sequences=[items])
            own.append((f"{items.name}[{self.random.randrange(length)}]", kind))
        if is_kernel and self.chance(0.35):
            definition, callee = self._helper(scope, "closure")
            statements.append(definition)
            scope = scope.adding(callees=[callee] * 2)
        if is_kernel and self.chance(0.5):
            name = self.fresh("total")
            kind = self.pick([kind for kind in self.array_kinds if kind not in BOOLS])
            statements.append(_statement(f"{name} = {self.pick([0, 1])}"))
            widened = f"{spelled(kind)}({name})", kind
            scope = scope.adding(readable=[widened], accumulators=[(name, kind)])
            own.append(widened)

        if is_kernel:  # returning the variables themselves shows what happened to them
            own = own[:1] if self.chance(0.1) else own
            results = tuple(kind for _, kind in own)
        scope = scope.but(results=results)
        forms = [self._loop if self.chance(0.85 if is_kernel else 0.5) else self._if]
        if is_kernel and self.is_uneven:
            forms = self.pick([[self._long_loop], [self._long_loop] * 2, [self._long_arms]])
        forms += [self._any_statement] * self.pick([0, 1, 2] if is_kernel else [0, 1])
        self.random.shuffle(forms)
        for form in forms:
            statement, scope = form(scope, depth)
            statements.append(statement)
        if is_kernel:
            values = joined(", ", (node(kind, name) for name, kind in own))
        else:
            values = self.value(results[0], scope)
        return block([*statements, node(FIXED, "return $", values)]), results

    def _block(self, scope, depth, first=None):
        """Some statements, and the names that they bind."""
        statements, inner = [], scope
        for form in [first or self._any_statement] + [self._any_statement] * self.pick(
            [0, 1, 1, 2]
        ):
            statement, inner = form(inner, depth)
            statements.append(statement)
        return statements, inner.readable[len(scope.readable) :]

    def _after(self, scope, bound):
        """Now and then, later code reads a name that only some paths have bound."""
        return scope.adding(readable=[*dict.fromkeys(bound)] * 3 * self.chance(self.risk * 3))

    def _any_statement(self, scope, depth):
        forms = {
            self._assignment: 3,
            self._augmented: 5,
            self._unpacking: 1,
            self._new_variable: 1,
            self._accumulation: 3 * bool(scope.accumulators),
            self._store: 3 * any(each.is_writable for each in scope.sequences),
            self._call_statement: 2 * bool(scope.callees),
            self._guarded_jump: 4 if scope.in_loop else 0.7,
            self._partial_binding: self.risk * 8,
            self._failure: self.risk * 15,
            self._if: 1.8 * depth,
            self._loop: 1.6 * depth,
        }
        return self.weighted(forms)(scope, depth)

    def _assignment(self, scope, depth):
        name, kind = self.pick(scope.writable)
        return _statement(f"{name} = $", self.value(kind, scope)), scope

    def _update(self, target, kind, scope):
        pairs = itertools.product(self.symbols, self.kinds)
        options = [(s, k) for s, k in pairs if result_kind(s, kind, k) is kind]
        symbol, right = self.pick(options)
        operand = self.right_operand(symbol, kind, right, scope, self.pick([1, 2]))
        return _statement(f"$ {symbol}= $", target, operand)

    def _augmented(self, scope, depth):
        name, kind = self.pick(scope.writable)
        return self._update(node(FIXED, name), kind, scope), scope

    def _unpacking(self, scope, depth):
        targets = [self.pick(scope.writable) for _ in range(2)]
        values = (self.value(kind, scope, 1) for _, kind in targets)
        return _statement(f"{targets[0][0]}, {targets[1][0]} = $, $", *values), scope

    def _new_variable(self, scope, depth):
        name, kind = self.fresh("t"), self.kind()
        statement = _statement(f"{name} = $", self.value(kind, scope))
        return statement, scope.adding(readable=[(name, kind)] * 3)

    def _partial_binding(self, scope, depth):
        """A name that is read at once, and that most elements have bound."""
        target, kind = self.pick(scope.writable)
        name, tests = self.fresh("t"), (self.test(scope, 0) for _ in range(2))
        binding = block([_statement(f"{name} = $", self.value(kind, scope, 1))])
        return _statement(f"if $ or $:\n$\n{target} = {name}", *tests, binding), scope

    def _accumulation(self, scope, depth):
        name, kind = self.pick(scope.accumulators)
        return _statement(f"{name} {self.pick('++-*')}= $", self.value(kind, scope, 1)), scope

    def _store(self, scope, depth):
        items = self.pick([each for each in scope.sequences if each.is_writable])
        target = self.subscript(items, scope, 1)
        if self.chance(0.4):
            return self._update(target, items.kind, scope), scope
        if self.chance(0.2):
            other = self.subscript(items, scope, 0)
            return _statement("$, $ = $, $", target, other, other, target), scope
        return _statement("$ = $", target, self.value(items.kind, scope, 1)), scope

    def _call_statement(self, scope, depth):
        call = self.call(self.pick(scope.callees), scope, 1)
        name, kind = self.pick(scope.writable)
        return _statement(f"{name} = $", self.converted(call, kind)), scope

    def _jump(self, scope):
        if scope.in_loop and self.chance(0.75):
            return _statement(self.pick(["break", "continue"]))
        values = (self.value(kind, scope, self.pick([0, 0, 1])) for kind in scope.results)
        return _statement("return $", joined(", ", values))

    def _guarded_jump(self, scope, depth):
        return _statement("if $:\n$", self.test(scope), block([self._jump(scope)])), scope

    def _failure(self, scope, depth):
        rare = node(FIXED, "$ and $", self.test(scope, 0), self.test(scope, 0))
        if self.chance(0.5):
            return _statement(self.pick(["assert not ($)", "assert not ($), 'no'"]), rare), scope
        error = self.pick(["ValueError", "KeyError", "ArithmeticError", "RuntimeError"])
        detail = self.pick(["", "('no')", f"(f'got {{{self.pick(scope.readable)[0]}}}')"])
        return _statement("if $:\n$", rare, block([_statement(f"raise {error}{detail}")])), scope

    def _arm(self, scope, depth, jump_chance):
        statements, bound = self._block(scope, depth - 1)
        if self.chance(jump_chance):
            statements.append(self._jump(scope))
        return block(statements), bound

    def _if(self, scope, depth):
        headers = (
            ["if $:"] + ["elif $:"] * self.pick([0, 0, 0, 1, 2]) + ["else:"] * self.chance(0.5)
        )
        children, bound = [], ()
        for header in headers:
            if "$" in header:
                is_bare = self.chance(0.1)
                children.append(self.value(self.kind(), scope, 1) if is_bare else self.test(scope))
            arm, names = self._arm(scope, depth if len(headers) < 3 else 1, jump_chance=0.2)
            children.append(arm)
            bound += names
        template = "\n".join(f"{header}\n$" for header in headers)
        return _statement(template, *children), self._after(scope, bound)

    def _loop(self, scope, depth, start=None):
        if start:
            header, targets = start
        elif self.chance(0.5):
            header, targets = self.iteration(scope, 1)
            header = node(FIXED, "$:", header)
        else:
            header, targets = self._while_header(scope)
        inner = scope.adding(readable=targets * 3).but(in_loop=True)
        nested = self.pick([self._if, self._loop]) if depth == 3 and self.chance(0.7) else None
        statements, bound = self._block(inner, depth - 1, nested)
        if self.chance(0.04):
            statements.append(self._jump(inner))
        template, children = "$\n$", [header, block(statements)]
        if self.chance(0.25):
            template += "\nelse:\n$"
            children.append(self._arm(scope, 1, jump_chance=0.25)[0])
        return _statement(template, *children), self._after(scope, (*targets, *bound))

    def _long_loop(self, scope, depth):
        count = self.fresh("n")
        trips = f"(int(x3) % {self.pick([5, 7])}) ** 2 + {self.pick([0, 0, 1])}"
        headers = [
            f"for {count} in range({trips}):",
            f"{count} = 0\nwhile {count} < {trips}:\n    {count} += 1",
            f"{count} = {trips}\nwhile {count}:\n    {count} -= 1",
        ]
        start = node(FIXED, self.pick(headers)), [(count, int)]
        return self._loop(scope, self.pick([depth - 2, depth - 1]), start)

    def _long_arms(self, scope, depth):
        test = self.test(scope) if self.chance(0.5) else node(FIXED, "x0 > x1")
        arms = (block([self._long_loop(scope, depth)[0]]) for _ in range(2))
        return _statement("if $:\n$\nelse:\n$", test, *arms), scope

    def _while_header(self, scope):
        """The counter moves before anything can `continue`, and nothing else writes to it."""
        count = self.fresh("n")
        inner = scope.adding(readable=[(count, int)])
        limit = self.small(inner, 0, 1, 5)
        match self.pick(["test", "test", "walrus", "endless", "countdown"]):
            case "test":
                template = f"{count} = 0\nwhile $ and {count} < $:\n    {count} += 1"
                header = node(
                    FIXED,
                    template,
                    node(FIXED, "($ or $)", self.test(inner), self.test(inner, 0)),
                    limit,
                )
            case "walrus":
                header = node(FIXED, f"{count} = 0\nwhile ({count} := {count} + 1) <= $:", limit)
            case "endless":
                template = f"{count} = 0\nwhile True:\n    {count} += 1\n    if {count} > $:\n$"
                leave = (
                    self._jump(inner.but(in_loop=False))
                    if self.chance(0.2)
                    else node(FIXED, "break")
                )
                header = node(FIXED, template, limit, block([block([leave._replace(sort=FIXED)])]))
            case "countdown":
                kind = self.kind(INTEGERS)
                template = f"{count} = $ % 6\nwhile {count}:\n    {count} -= 1"
                return node(FIXED, template, self.value(kind, scope, 1)), [(count, kind)]
        return header, [(count, int)]


class _SmoothWriter(_Writer):
    symbols = (*"++--***/" * 2, *SYMBOLS)

    def __init__(self, random, is_uneven):
        super().__init__(random, is_uneven)
        precisions = self.pick([[np.float64]] * 3 + [[np.float32], FLOATS[:2]])
        self.array_kinds = [self.pick(precisions) for _ in range(3)]
        self.kinds = [*self.array_kinds * 4, float, int, np.int64, bool]
        self.risk = self.pick([0, 0, 0.03, 0.08])

    def value(self, kind, scope, depth=2):
        if kind not in FLOATS or depth <= 0 or not self.chance(0.2):
            return super().value(kind, scope, depth)
        templates = ["math.sin($)", "math.cos($)", "math.exp(-abs($))", "math.exp(math.sin($))"]
        templates += ["math.log(1 + abs($))", "math.sqrt(abs($))"]
        templates += ["math.exp($)", "math.log($)"] * self.chance(0.3)
        return node(kind, self.pick(templates), self.value(kind, scope, depth - 1))

    def _any_statement(self, scope, depth):
        """Often a step that is not linear, so that each trip of a loop has a slope of its own."""
        targets = [pair for pair in scope.writable if pair[1] in FLOATS[:2]]
        if not targets or not self.chance(0.35 if scope.in_loop else 0.1):
            return super()._any_statement(scope, depth)
        name, kind = self.pick(targets)
        factor = "x0" if ("x0", kind) in scope.readable and self.chance(0.6) else name
        steps = ["{0} += math.sin($ * {1})", "{0} = {0} * {1} / 8 - $", "{0} *= math.cos({1} + $)"]
        steps += ["{0} = ({0} + $) / (1 + {1} * {1})"]
        return _statement(self.pick(steps).format(name, factor), self.value(kind, scope, 1)), scope

    def small(self, scope, depth, low, high):
        # Bounds that come from floats are often all the same, and then a loop may never run.
        if self.chance(0.5):
            return super().small(scope, depth, low, high)
        integers = tuple(pair for pair in scope.readable if pair[1] in INTEGERS)
        value = node(FIXED, self.pick(integers)[0]) if integers else self.value(int, scope, 0)
        return node(FIXED, f"(int($) % {high - low + 1} + {low})", value)
