"""Changes the dtypes at the edges of a region."""

from collections.abc import Sequence

from loopwise._ir.graph import Region, Value
from loopwise._ir.types import DType, Type
from loopwise._trace.scalars import cast
from loopwise._transforms.derivatives import build
from loopwise._transforms.jvp import inline


def retyped(region: Region, inputs: Sequence[DType], outputs: Sequence[DType]) -> Region:
    """Values are cast on the way in and out, unchecked."""

    def body(*values: Value) -> list[Value]:
        pairs = zip(values, region.params, strict=True)
        results = inline(region, [cast(value, param.type.dtype) for value, param in pairs])
        return [cast(result, dtype) for result, dtype in zip(results, outputs, strict=True)]

    types = [
        Type(dtype, param.type.shape) for dtype, param in zip(inputs, region.params, strict=True)
    ]
    return build(types, body)
