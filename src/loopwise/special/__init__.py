"""Special functions, with SciPy's names and conventions, written in loopwise.

Each is an `lw.Function` of scalars. It works on any library's arrays and inside compiled code, has
derivatives of every order in every argument, and gives NaN outside its domain.
"""

__all__: list[str] = []
