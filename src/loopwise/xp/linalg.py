"""The Array API's linear algebra."""

from loopwise.xp._dispatch import in_linalg as _in_linalg

cholesky = _in_linalg("cholesky")
det = _in_linalg("det")
diagonal = _in_linalg("diagonal")
eigh = _in_linalg("eigh")
eigvalsh = _in_linalg("eigvalsh")
inv = _in_linalg("inv")
matmul = _in_linalg("matmul")
matrix_norm = _in_linalg("matrix_norm")
matrix_power = _in_linalg("matrix_power")
matrix_transpose = _in_linalg("matrix_transpose")
outer = _in_linalg("outer")
qr = _in_linalg("qr")
slogdet = _in_linalg("slogdet")
solve = _in_linalg("solve")
svd = _in_linalg("svd")
svdvals = _in_linalg("svdvals")
tensordot = _in_linalg("tensordot")
trace = _in_linalg("trace")
vecdot = _in_linalg("vecdot")
vector_norm = _in_linalg("vector_norm")
