"""A graph as text. Two graphs that print the same compute the same, so the text is also hashed."""

import hashlib
from collections.abc import Sequence

import numpy as np

from loopwise._ir.graph import Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Effect, Loop, Map, failures, format_key


def format_program(program: Region) -> str:
    printer = _Printer(program)
    printer.region("program", program, "")
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self, program: Region) -> None:
        self.lines: list[str] = []
        self.names: dict[Var, str] = {}
        self.count = 0
        self.failures = {failure: number for number, failure in enumerate(failures(program))}

    def region(self, title: str, region: Region, indent: str) -> None:
        params = f"({self.define(region.params)})" if region.params else ""
        self.lines.append(f"{indent}{title}{params}:")
        for node in region.nodes:
            self.node(node, indent + "  ")
        self.lines.append(f"{indent}  yield {self.use(region.results)}".rstrip())

    def node(self, node: Node, indent: str) -> None:
        operation = f"{self.operation(node)}({self.use(node.inputs)})"
        outputs = f"{self.define(node.outputs)} = " if node.outputs else ""
        self.lines.append(f"{indent}{outputs}{operation}")
        titles = ("then", "else") if isinstance(node, Branch) else ("body",)
        for title, region in zip(titles, node.regions, strict=False):
            self.region(title, region, indent + "  ")

    def operation(self, node: Node) -> str:
        match node:
            case Apply():
                name = node.primitive.name + _parameters(node)
                return _tagged(name, fast_math=node.fast_math)
            case Effect():
                return node.describe()
            case Map() if node.summed:
                return f"map[summed={','.join(map(str, node.summed))}]"
            case Check():
                name = f"check#{self.failures[node.failure]}"
                return _tagged(name, recoverable=node.recoverable)
            case Call() if node.routine:
                return f"routine {node.routine}"
            case Call():
                return _tagged(
                    f"call {node.name}", catches=node.catches, rare=node.rare, rule=bool(node.rule)
                )
        return {Loop: "loop", Branch: "branch", Map: "map"}[type(node)]

    def define(self, variables: Sequence[Var]) -> str:
        for var in variables:
            self.names[var] = f"%{self.count}"
            self.count += 1
        return ", ".join(f"{self.names[var]}: {var.type}" for var in variables)

    def use(self, values: Sequence[Value]) -> str:
        return ", ".join(self.names[v] if isinstance(v, Var) else _constant(v) for v in values)


def _parameters(node: Apply) -> str:
    """Those that the output's type does not show."""
    if "key" in node.params:
        return f"[{format_key(node.params['key'])}]"
    return "".join(f"[{n}={value}]" for n, value in node.params.items() if n in ("axis", "axes"))


def _tagged(name: str, **flags: bool) -> str:
    return name + "".join(f"[{flag}]" for flag, is_set in flags.items() if is_set)


def _constant(constant: Constant) -> str:
    value = constant.value
    if isinstance(constant, Undefined):
        text = "undefined"
    elif constant.type.shape:
        text = f"<{hashlib.sha256(value.tobytes()).hexdigest()[:32]}>"
    elif np.isnan(value):
        text = f"nan<{value.tobytes().hex()}>"
    else:
        text = repr(value.item())
    return f"{text}:{constant.type}"
