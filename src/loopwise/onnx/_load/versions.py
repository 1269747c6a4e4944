"""Brings a model from before opset 13 up to it, where that keeps its meaning."""

from collections.abc import Iterable

import onnx
import onnx.version_converter

from loopwise.onnx._load.graphs import Node
from loopwise.onnx._operators.table import UnsupportedError

OLDEST = 13
# The first version from which onnx's converter is used. It changes what these three compute.
_FIRST_CONVERTED = {"Resize": 11, "Upsample": OLDEST, "Scan": 9}
_FIRST_WITH_BROADCASTING = 7


def outdated(nodes: Iterable[Node]) -> list[Node]:
    """Those whose operators have changed since, up to the oldest opset that entries know."""
    return [
        node
        for node in nodes
        if isinstance(schema := node.callee, onnx.defs.OpSchema)
        and not schema.domain
        and node.opset < OLDEST
        and schema.since_version != onnx.defs.get_schema(node.op, OLDEST).since_version
    ]


def converted(model: onnx.ModelProto, nodes: list[Node]) -> onnx.ModelProto:
    """Given its `outdated` nodes."""
    for node in nodes:
        if model.functions or node.opset < _FIRST_CONVERTED.get(node.op, _FIRST_WITH_BROADCASTING):
            raise _refusal([node], "")
    try:
        return onnx.version_converter.convert_version(model, OLDEST)
    except Exception as error:  # it has several classes, with no common base
        raise _refusal(nodes, f" ({error})") from None


def _refusal(nodes: list[Node], cause: str) -> UnsupportedError:
    ops = ", ".join(sorted({node.op for node in nodes}))
    return UnsupportedError(
        f"{ops} of opset {nodes[0].opset} cannot be converted to opset {OLDEST}{cause}",
        f"Save the model with opset {OLDEST} or a later one.",
    )
