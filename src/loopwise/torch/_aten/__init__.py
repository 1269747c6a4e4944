"""ATen's operators, written with `xp`. Importing a module adds its entries to the table."""

from loopwise.torch._aten import (  # noqa: F401
    activations,
    linalg,
    ordering,
    pointwise,
    products,
    reductions,
    special,
)
from loopwise.torch._aten.table import TABLE

__all__ = ["TABLE"]
