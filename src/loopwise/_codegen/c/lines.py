"""The lines of one C++ function, and the expressions that wait to be folded into them."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from loopwise._codegen.c.expressions import Expression, literal
from loopwise._codegen.c.spelling import value_type
from loopwise._ir.graph import Constant, Value, Var
from loopwise._ir.types import DType

WIDTH = 100
_LONGEST_FOLDED = 56  # characters
_NAME = re.compile(r"[A-Za-z_]\w*")
_BREAK = re.compile(r"(,| [-+=?:]| &&| \|\|)(?= )")
_DECLARED = re.compile("\0(\\w+)\0")


def declaration(type: str, name: str) -> str:
    """`Lines.finished` marks it if nothing reads it."""
    return f"\0{name}\0{type} {name}"


class Lines:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 1
        self._counts: Counter[str] = Counter()
        self._assignments: Counter[str] = Counter()
        self._named: dict[Value, Expression] = {}
        self._waiting: dict[Value, Expression] = {}

    def fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def write(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.write(f"{head} {{".lstrip())
        start = len(self.lines)
        self._depth += 1
        yield
        is_chain = head == "else" and self._are_one_if(self.lines[start:])
        self._depth -= 1
        if is_chain:  # compilers limit how deep brackets go
            first, *rest = self.lines[start:]
            joined = self.lines[start - 1].removesuffix("{") + first.lstrip()
            self.lines[start - 1 :] = [joined, *(line[2:] for line in rest)]
        else:
            self.write("}")

    def _are_one_if(self, lines: Sequence[str]) -> bool:
        indent = "  " * self._depth
        own = [line.lstrip() for line in lines if line[len(indent)] != " "]
        is_if = len(own) > 1 and own[0].startswith("if (") and own[-1] == "}"
        return is_if and all(line.startswith("} else ") for line in own[1:-1])

    def take(self, value: Value) -> Expression:
        if isinstance(value, Constant):
            return literal(value)
        return self._waiting.pop(value, None) or self._named[value]

    def bind(self, var: Var, x: Expression) -> None:
        self._named[var] = x

    def define(self, var: Var, x: Expression, *, may_wait: bool = False) -> None:
        """One that `may_wait` must be taken just once, in this block."""
        if may_wait and len(x.text) <= _LONGEST_FOLDED:
            self._waiting[var] = x.typed
        else:
            self.bind(var, self.constant(x, var.type.dtype))

    def constant(self, x: Expression, dtype: DType, qualifier: str = "const") -> Expression:
        name = self.fresh("t")
        self.write(f"{declaration(f'{qualifier} {value_type(dtype)}', name)} = {x.text};")
        return Expression(name)

    def variable(self, stem: str, var: Var, initial: Expression | None = None) -> Expression:
        name = self.fresh(stem)
        value = f" = {initial.text}" if initial else "{}"
        self.write(f"{declaration(value_type(var.type.dtype), name)}{value};")
        self.bind(var, x := Expression(name, reads=frozenset([name])))
        return x

    def before_changing(self, name: str) -> None:
        """Compute whatever waits, and would be different afterwards."""
        for var in [var for var, x in self._waiting.items() if name in x.reads]:
            assert isinstance(var, Var)
            self.define(var, self._waiting.pop(var))

    def abandon(self, variables: Iterable[Var]) -> None:
        """Nothing will take these."""
        for var in variables:
            self._waiting.pop(var, None)

    def assign(self, moves: Sequence[tuple[str, Expression, DType]]) -> None:
        """As if all at once."""
        left = {name: (x, dtype) for name, x, dtype in moves if x.text != name}
        readers = Counter(read for name, (x, _) in left.items() for read in x.reads - {name})
        while left:
            if ready := [name for name in left if not readers[name]]:
                for name in ready:
                    x, _ = left.pop(name)
                    self.write(f"{name} = {x.text};")
                    self._assignments[name] += 1
                    readers.subtract(x.reads - {name})
            else:  # each is still needed by another
                blocking = [name for name, (x, _) in left.items() if x.reads - {name}]
                name = min(blocking, key=lambda name: left[name][0].text in left)
                x, dtype = left[name]
                # GCC 12 may never finish optimising a loop whose variables only trade places.
                qualifier = "volatile" if x.text in left else "const"
                left[name] = self.constant(x, dtype, qualifier), dtype
                readers.subtract(x.reads - {name})

    def finished(self, head: str) -> str:
        text = "\n".join([f"{head} {{", *self.lines, "}"])
        mentions = Counter(_NAME.findall(_DECLARED.sub("", re.sub("//.*", "", text))))
        mentions.subtract(self._assignments)
        text = _DECLARED.sub(lambda found: "[[maybe_unused]] " * (mentions[found[1]] < 2), text)
        return "\n".join(map(_wrapped, text.split("\n")))


def _wrapped(line: str) -> str:
    """A long one is broken once, as far outside any brackets as can be."""
    if len(line) <= WIDTH or "//" in line:
        return line
    steps = ((x in "([") - (x in ")]") for x in line)
    depths, indent = list(itertools.accumulate(steps)), len(line) - len(line.lstrip()) + 4
    breaks = [found.end() for found in _BREAK.finditer(line) if found.end() <= WIDTH]
    if not breaks:
        return line
    end = max(breaks, key=lambda at: (len(line) - at + indent <= WIDTH, -depths[at - 1], at))
    return f"{line[:end]}\n{' ' * indent}{line[end + 1 :]}"
