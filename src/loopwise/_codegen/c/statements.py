"""Writes a loop program as C++ functions: structured statements over short expressions."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from loopwise._codegen.c import expressions as forms
from loopwise._codegen.c.expressions import Expression
from loopwise._codegen.c.lines import WIDTH, Lines, declaration
from loopwise._codegen.c.reports import Report, reports
from loopwise._codegen.c.spelling import comment, number, stored_type, value_type
from loopwise._codegen.lowering.ranges import Ranges
from loopwise._codegen.memory import Access, Add, Allocate, Independent, Load
from loopwise._codegen.scratch import MOST_SCRATCH, Scratch, last_uses
from loopwise._ir.graph import FALSE, TRUE, Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Loop
from loopwise._ir.types import BOOL, INT64, DType, Type
from loopwise._transforms import intervals

_MEMORY = "scratch"  # stands for all that is written to, since arrays take each other's places
_ROW = re.compile(rf"(\S.{{0,{WIDTH - 5}}})(?: |$)")
_MEMBERS = {"f": "f", "u": "u", "i": "i", "b": "i"}


def signature(result: str, name: str, params: Sequence[str]) -> str:
    head = f"LOOPWISE_FUNCTION {result} {name}("
    if len(head) + len(", ".join(params)) < WIDTH:
        return f"{head}{', '.join(params)})"
    return head + ",".join(f"\n    {param}" for param in params) + ")"


class Unit:
    """What a function shares with its helpers. Their names all start with its own."""

    def __init__(self, name: str, tables: dict[Constant, str]) -> None:
        self.name, self._tables = name, tables
        self.definitions: list[str] = []
        self.failures: dict[Report, int] = {}
        self._names: dict[Hashable, str] = {}

    def table(self, constant: Constant) -> str:
        if constant not in self._tables:
            name = self._tables[constant] = f"{self.name}_table{len(self._tables) + 1}"
            rows = _ROW.findall(", ".join(map(number, constant.value.flat)))
            head = f"LOOPWISE_TABLE {stored_type(constant.type.dtype)} {name}[{constant.type.size}]"
            self.definitions.append("\n    ".join([f"{head} = {{", *rows]) + "};")
        return self._tables[constant]

    def helper(self, node: Call) -> str:
        """It returns its first result, and takes a reference for each of the others."""
        key = node.name, *(x.type for x in node.inputs)
        if key not in self._names:
            stem = node.name.rpartition(".")[2].strip("_")
            name = self._names[key] = f"{self.name}_{stem}_{node.inputs[0].type}"
            self.definitions.append(Function(self, node.body).as_helper(name))
        return self._names[key]

    def status(self, report: Report) -> int:
        return self.failures.setdefault(report, len(self.failures) + 1)


class _Catcher(NamedTuple):
    label: str
    jumps: list[Check]


class Function:
    def __init__(self, unit: Unit, body: Region) -> None:
        self.unit, self.body, self.out, self.ranges = unit, body, Lines(), Ranges()
        self.memories: dict[Value, str] = {}
        # No address ever holds two types, so no access breaks the rules of aliasing.
        self._pools: defaultdict[DType, Scratch] = defaultdict(Scratch)
        self._dtypes = {x.inputs[0]: x.dtype for x in body.walk() if isinstance(x, Access)}
        self._written = {x.inputs[0] for x in body.walk() if _writes(x)}
        self._written.update(x.outputs[0] for x in body.walk() if isinstance(x, Allocate))
        self._foldable = _foldable(body)
        self._catchers: list[_Catcher] = []
        self._homes: dict[Value, Expression] = {}  # for an arm's result, the variable that it sets
        self._loops = 0

    def as_helper(self, name: str) -> str:
        params = []
        for param in self.body.params:
            self.out.bind(param, x := Expression(self.out.fresh("x")))
            params.append(declaration(value_type(param.type.dtype), x.text))
        results = self.region(self.body)
        assert results, "a slow path cannot fail"
        types = [value_type(x.type.dtype) for x in self.body.results]
        for type, result in zip(types[1:], results[1:], strict=True):
            params.append(f"{type}& {(own := self.out.fresh('y'))}")
            self.out.write(f"{own} = {result.text};")
        self.out.write(f"return {results[0].text};")
        return self.out.finished(signature(types[0], name, params))

    def lay_out_scratch(self) -> int:
        """Once the body is written. Gives the bytes that it needs."""
        size = 0
        for position, (dtype, pool) in enumerate(self._pools.items()):
            type = stored_type(dtype)
            start = f"loopwise::array_at<{type}>(scratch, {size})"
            self.out.lines.insert(position, f"  {type}* const scratch_{Type(dtype)} = {start};")
            size = min(size + pool.size, MOST_SCRATCH)
        return size

    def region(self, region: Region) -> list[Expression] | None:
        """Its results, unless it always fails."""
        releases, goes_on = last_uses(region), True
        for node in region.nodes:
            if goes_on:
                self.node(node)
                goes_on = not (isinstance(node, Check) and node.inputs[0] == FALSE)
            for memory in releases.get(node, ()):
                if memory in self.memories:
                    self._pools[self._dtypes[memory]].release(memory)
        if not goes_on:
            self.out.abandon(x for node in region.nodes for x in node.outputs)
        return list(map(self.out.take, region.results)) if goes_on else None

    def node(self, node: Node) -> None:
        match node:
            case Apply():
                self.define(node.outputs[0], self.apply(node))
            case Branch():
                self.branch(node)
            case Loop():
                self.loop(node)
            case Check():
                self.check(node)
            case Access():
                self.access(node)
            case Allocate():
                self.allocate(node)
            case Call() if node.catches:
                self.catching_call(node)
            case Call():
                self.rare_call(node)
            case _:
                assert isinstance(node, Independent), f"{type(node).__name__} has no C++ form"

    def define(self, var: Var, x: Expression) -> None:
        self.out.define(var, x, may_wait=var in self._foldable)

    def apply(self, node: Apply) -> Expression:
        if node.primitive is arrays.index:  # into one of the tables of `_math`
            table, index = node.inputs
            ends = Expression("0"), Expression(str(table.type.size - 1))
            inside = forms.call("loopwise::clamp", self.out.take(index), *ends)
            return forms.combined(f"{self.memory(table)}[{inside.text}]", forms.ATOM, [inside])
        dtype, form = node.outputs[0].type.dtype, forms.FORMS[node.primitive]
        if node.primitive in forms.OPERATORS and dtype.kind != "f":
            given = list(map(self.ranges.of, node.inputs))
            exact = intervals.result(node.primitive, given, dtype, dtype)
            form = forms.plain_arithmetic if exact and intervals.fits(exact, dtype) else form
        self.ranges.note(node.primitive, node.inputs, node.outputs[0])
        return form(node, *map(self.out.take, node.inputs))

    def memory(self, value: Value) -> str:
        return self.unit.table(value) if isinstance(value, Constant) else self.memories[value]

    def allocate(self, node: Allocate) -> None:
        (memory,) = node.outputs
        dtype, name = self._dtypes[memory], self.out.fresh("a")
        offset = min(self._pools[dtype].reserve(memory, node.size), MOST_SCRATCH) // dtype.itemsize
        start = f"scratch_{Type(dtype)}" + f" + {offset}" * bool(offset)
        pointer = declaration(f"{stored_type(dtype)}* const", name)
        self.out.write(f"{pointer} = {start};  // [{node.size // dtype.itemsize}]")
        self.memories[memory] = name

    def entries(self, node: Access) -> Iterator[Expression]:
        memory, size = node.inputs[0], node.dtype.itemsize
        assert self._dtypes[memory] == node.dtype
        assert not any(distance % size for distance in (*node.strides, *node.offsets))
        fixed = sum(int(x.value) * by for x, by in node.terms if isinstance(x, Constant))
        terms = [(self.out.take(x), by // size) for x, by in node.terms if isinstance(x, Var)]
        reads = frozenset([_MEMORY] * (memory in self._written)).union(*(x.reads for x, _ in terms))
        for offset in node.offsets:
            index = _sum_text(terms, (fixed + offset) // size)
            yield Expression(f"{self.memory(memory)}[{index}]", reads=reads)

    def access(self, node: Access) -> None:
        if isinstance(node, Load):
            for output, entry in zip(node.outputs, self.entries(node), strict=True):
                self.define(output, forms.from_memory(entry, node.dtype))
            return
        if len(node.offsets) > 1:
            self.out.before_changing(_MEMORY)
        pairs = list(zip(self.entries(node), map(self.out.take, node.values), strict=True))
        self.out.before_changing(_MEMORY)
        for entry, value in pairs:
            self.out.write(f"{entry.text} {'+=' if isinstance(node, Add) else '='} {value.text};")

    def before_entering(self, node: Node) -> None:
        if any(_writes(inner) for region in node.regions for inner in region.walk()):
            self.out.before_changing(_MEMORY)

    def region_into(self, region: Region, variables: Sequence[Expression]) -> bool:
        """Assign its results. Tells whether its end can be reached."""
        if (results := self.region(region)) is not None:
            rows = zip(variables, results, region.results, strict=True)
            self.out.assign(
                [(to.text, x, of.type.dtype) for to, x, of in rows if not isinstance(of, Undefined)]
            )
        return results is not None

    def branch(self, node: Branch) -> None:
        condition, first, second = self.out.take(node.inputs[0]), node.if_true, node.if_false
        self.before_entering(node)
        has_homes = bool(node.outputs) and all(x in self._homes for x in node.outputs)
        if not first.nodes and not has_homes:
            condition, first, second = forms.prefix("!", condition), second, first
        is_set = has_homes and not all(isinstance(x, Undefined) for x in second.results)
        has_else = is_set or bool(second.nodes)
        for output, otherwise in zip(node.outputs, second.results, strict=True):
            if has_homes:
                self.out.bind(output, self._homes[output])
            else:
                self.out.variable("r", output, None if has_else else self.out.take(otherwise))
        variables = list(map(self.out.take, node.outputs))
        for arm in node.regions:  # nothing reads these in an arm, so its last branch can set them
            last = arm.nodes[-1].outputs if arm.nodes else ()
            self._homes.update(x for x in zip(arm.results, variables, strict=True) if x[0] in last)
        with self.out.block(f"if ({condition.text})"):
            self.region_into(first, variables)
        if has_else:
            with self.out.block("else"):
                self.region_into(second, variables)

    def loop(self, node: Loop) -> None:
        out, body = self.out, node.body
        (step, *params), (bound, enters, *initial) = body.params, node.inputs
        variables = []
        for param, output, value in zip(params, node.outputs[1:], initial, strict=True):
            variables.append(out.variable("s", param, out.take(value)))
            out.bind(output, variables[-1])
        counter = "ijk"[self._loops] if self._loops < 3 else f"i{self._loops}"
        test = f"{counter} < {out.take(bound).text}"
        if enters == body.results[0] == TRUE:
            out.bind(node.outputs[0], forms.literal(TRUE))
            body = Region(body.params, body.nodes, body.results[1:])
        else:
            variables.insert(0, out.variable("more", node.outputs[0], out.take(enters)))
            test = f"{variables[0].text} && {test}"
        self.before_entering(node)
        out.bind(step, Expression(counter))
        self.ranges.limit(step, self.ranges.of(bound).high)
        self._loops += 1
        with out.block(f"for ({value_type(INT64)} {counter} = 0; {test}; ++{counter})"):
            self.region_into(body, variables)
        self._loops -= 1

    def check(self, node: Check) -> None:
        if node.inputs[0] == FALSE:
            self.fail(node)
            return
        head = f"if ({forms.prefix('!', self.out.take(node.inputs[0])).text})"
        if node.recoverable:
            self.out.write(f"{head} {self.jump(node)}")
        else:
            with self.out.block(head):
                self.fail(node)

    def jump(self, node: Check) -> str:
        self._catchers[-1].jumps.append(node)
        return f"goto {self._catchers[-1].label};"

    def fail(self, node: Check) -> None:
        if node.recoverable:
            self.out.write(self.jump(node))
            return
        evidence = node.inputs[1:]
        for position, value in enumerate(evidence):
            member = _MEMBERS[value.type.dtype.kind]
            self.out.write(f"evidence[{position}].{member} = {self.out.take(value).text};")
        for test, report in reports(node.failure, [x.type.dtype for x in evidence]):
            guard = f"if ({test}(evidence[0].f)) " if test else ""
            remark = comment(f"{report.kind.__name__}: {report.message}")
            self.out.write(f"{guard}return {self.unit.status(report)};  {remark}")

    def catching_call(self, node: Call) -> None:
        self.before_entering(node)
        variables = [self.out.variable("r", output) for output in node.outputs[:-1]]
        succeeded = self.out.variable("ok", node.outputs[-1], forms.literal(FALSE))
        self._catchers.append(catcher := _Catcher(self.out.fresh("failed"), []))
        with self.out.block(""):
            if self.region_into(node.body, variables):
                self.out.assign([(succeeded.text, forms.literal(TRUE), BOOL)])
        self._catchers.pop()
        if catcher.jumps:
            self.out.write(f"{catcher.label}:;")

    def rare_call(self, node: Call) -> None:
        first, *others = node.outputs
        arguments = [*map(self.out.take, node.inputs), *(self.out.variable("r", x) for x in others)]
        result = forms.call(self.unit.helper(node), *arguments)
        self.out.define(first, result, may_wait=not others and first in self._foldable)


def _writes(node: Node) -> bool:
    return isinstance(node, Access) and not isinstance(node, Load)


def _sum_text(terms: Sequence[tuple[Expression, int]], constant: int) -> str:
    if len(terms) == 1 and terms[0][1] == 1 and not constant:
        return terms[0][0].text
    parts = [
        (by, x.within(forms.PRODUCT) if abs(by) == 1 else f"{abs(by)} * {x.within(forms.PREFIX)}")
        for x, by in terms
    ]
    parts += [(constant, str(abs(constant)))] if constant else []
    parts.sort(key=lambda part: part[0] < 0)
    text = "".join(f" {'-' if by < 0 else '+'} {part}" for by, part in parts)
    return text[3:] if text.startswith(" +") else f"0{text}"


def _foldable(body: Region) -> set[Value]:
    """The values that are written out just once, in their own region, and so need no name."""
    uses: Counter[Value] = Counter()
    nearby: set[Value] = set()
    for region in (body, *(inner for node in body.walk() for inner in node.regions)):
        used = list(region.results)
        for node in region.nodes:
            used += [*node.inputs, *_repeated(node)]
        uses.update([*used, *forms.overlapping_tests(region.nodes)])
        nearby.update({x for node in region.nodes for x in node.outputs}.intersection(used))
    return {value for value in nearby if uses[value] == 1}


def _repeated(node: Node) -> Sequence[Value]:
    """Those of its inputs that must have names, even if nothing else uses them."""
    match node:
        case Apply() if forms.wants_names(node):
            return node.inputs
        case Access() if len(node.offsets) > 1:
            return [index for index, _ in node.terms]
        case Loop():
            return node.inputs[:1]
        case Check():
            return node.inputs[1:]
    return ()
