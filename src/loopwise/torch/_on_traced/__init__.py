"""torch's functions, methods and modules, where compiled code uses them on traced values.

The interpreter imports this when it first meets one. A call to torch's own code is a *leaf*: it
runs as it is, on tensors that hold the traced values. The user's code is interpreted, also where a
leaf calls it.
"""

from loopwise.torch._on_traced.functions import (
    attribute,
    call,
    call_method,
    numpy_dtype,
    operands,
)
from loopwise.torch._on_traced.modules import call_without_source

__all__ = ["attribute", "call", "call_method", "call_without_source", "numpy_dtype", "operands"]
