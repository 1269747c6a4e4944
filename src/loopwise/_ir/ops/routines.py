"""What a call may stand for, so that a backend can run its library's routine and not the body.

None raises or warns. A singular, indefinite or non-finite matrix gives inf or NaN.
"""

# The operands are floats of one dtype. With `a` of shape (m, n), k is the smaller of the two.
FACTORISATIONS = {
    "solve": "(n,n),(n,r)->(n,r)",
    "det": "(n,n)->()",
    "slogdet": "(n,n)->(),()",
    "cholesky": "(n,n)->(n,n)",  # the lower factor, from the lower triangle
    "qr": "(m,n)->(m,k),(k,n)",
    "qr_complete": "(m,n)->(m,m),(m,n)",
    "eigh": "(n,n)->(n),(n,n)",  # ascending, from the lower triangle
    "eigvalsh": "(n,n)->(n)",
    "svd": "(m,n)->(m,k),(k),(k,n)",
    "svd_full": "(m,n)->(m,m),(k),(n,n)",
    "svdvals": "(m,n)->(k)",
}
# These take any numbers.
SEQUENCES = {
    "cumsum": "(n)->(n)",
    "cumprod": "(n)->(n)",
    "argsort": "(n)->(n)",  # as i64: stable, ascending, with NaN last
}
# Of floats, with m = n - 1: y[k] = a[k - 1] * y[k - 1] + b[k], where zero times anything is zero.
ROUTINES = FACTORISATIONS | SEQUENCES | {"recurrence": "(m),(n)->(n)"}
