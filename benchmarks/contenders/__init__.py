"""One module for each contender, imported on demand so that a missing peer stops nothing.

Each has `build(kernel)`, which takes a kernel's name and returns a function from NumPy arrays to a
new NumPy array. Those that differentiate have `build_gradients(kernel)`, which returns such a
function for each mode, giving the value and then every partial derivative.
None asks for fast math, and each runs on its default number of threads.
"""

import importlib

MODULES = {
    "loopwise": "with_loopwise",
    "NumPy": "with_numpy",
    "numba": "with_numba",
    "Dr.Jit": "with_drjit",
    "JAX": "with_jax",
}
RIVALS = ("numba", "Dr.Jit", "JAX")  # a lead is measured against the fastest of these
OPTIONAL = ("numba", "Dr.Jit")


def load(contender):
    """The contender's module. Raises `ImportError` if it cannot run here."""
    return importlib.import_module(f"{__name__}.{MODULES[contender]}")
