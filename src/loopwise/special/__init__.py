"""Special functions, with SciPy's names and conventions, written in loopwise.

Each is an `lw.Function` of scalars. It works on any library's arrays and inside compiled code, has
derivatives of every order in every argument, and gives NaN outside its domain.
"""

from ._complete import cel, ellipe, ellipk, ellipkm1

__all__ = [
    "cel",
    "ellipe",
    "ellipk",
    "ellipkm1",
]
