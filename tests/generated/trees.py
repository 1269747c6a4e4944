"""Source text as a tree whose nodes know their types, so that it can shrink and stay valid."""

import textwrap
from typing import NamedTuple

import numpy as np

FLOATS = (np.float64, np.float32, float)
SIGNED = (int, np.int64, np.int32, np.int16, np.int8)
UNSIGNED = (np.uint8, np.uint16, np.uint32, np.uint64)
INTEGERS = SIGNED + UNSIGNED
BOOLS = (bool, np.bool)
PYTHON_KINDS = (bool, int, float)
KINDS = FLOATS + INTEGERS + BOOLS

TEST, STATEMENT, BLOCK = "test", "statement", "block"
FIXED = None  # the program relies on this node, say to end a loop, so only its children shrink


class Node(NamedTuple):
    sort: object  # one of the four above, or for an expression the type or the shape of its value
    template: str  # each $ stands for a child
    children: tuple["Node", ...] = ()

    def __str__(self):
        if self.sort == BLOCK:
            return textwrap.indent("\n".join(map(str, self.children)) or "pass", "    ")
        *pieces, last = self.template.split("$")
        pairs = zip(pieces, self.children, strict=True)
        return "".join(f"{piece}{child}" for piece, child in pairs) + last

    def descendants(self):
        for child in self.children:
            yield child
            yield from child.descendants()


def node(sort, template, *children):
    return Node(sort, template, children)


def block(statements):
    return Node(BLOCK, "", tuple(statements))


def joined(separator, children):
    children = tuple(children)
    return Node(FIXED, separator.join("$" * len(children)), children)


def spelled(kind):
    return kind.__name__ if kind in PYTHON_KINDS else f"np.{kind.__name__}"


def constant(kind, value):
    if isinstance(kind, tuple):
        return node(kind, f"np.full({kind}, {value / 3:.3f})" if kind else f"{value / 3:.3f}")
    if kind in PYTHON_KINDS:
        text = repr(kind(value))
        return node(kind, f"({text})" if text.startswith("-") else text)
    return node(kind, f"{spelled(kind)}({value})")
