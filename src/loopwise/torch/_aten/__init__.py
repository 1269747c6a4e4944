"""ATen's operators, written with `xp`. Importing a module adds its entries to the table."""

from loopwise.torch._aten import (  # noqa: F401
    activations,
    arranging,
    attention,
    creation,
    embedding,
    indexing,
    linalg,
    losses,
    normalizing,
    ordering,
    pointwise,
    products,
    recurrent,
    reductions,
    resizing,
    sampling,
    scattering,
    special,
    varying,
    windows,
)
from loopwise.torch._aten.table import TABLE

__all__ = ["TABLE"]
