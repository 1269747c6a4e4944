"""The Array API's products, traces and norms."""

from loopwise.xp._dispatch import in_linalg as _in_linalg

diagonal = _in_linalg("diagonal")
matmul = _in_linalg("matmul")
matrix_norm = _in_linalg("matrix_norm")
matrix_transpose = _in_linalg("matrix_transpose")
outer = _in_linalg("outer")
trace = _in_linalg("trace")
vecdot = _in_linalg("vecdot")
vector_norm = _in_linalg("vector_norm")
