"""Special functions, with SciPy's names and conventions, written in loopwise.

Each is an `lw.Function` of scalars. It works on any library's arrays and inside compiled code, has
derivatives of every order in every argument, and gives NaN outside its domain.
"""

from loopwise.special._betainc import betainc
from loopwise.special._betaln import betaln
from loopwise.special._carlson import elliprc, elliprd, elliprf, elliprg, elliprj
from loopwise.special._complete import cel, ellipe, ellipk, ellipkm1
from loopwise.special._digamma import digamma
from loopwise.special._exponential import exp1, lambertw
from loopwise.special._gamma import gammainc, gammaincc, gammaincinv
from loopwise.special._incomplete import el3, ellipeinc, ellipkinc
from loopwise.special._normal import erfcx, erfinv, ndtr, ndtri

__all__ = [
    "betainc",
    "betaln",
    "cel",
    "digamma",
    "el3",
    "ellipe",
    "ellipeinc",
    "ellipk",
    "ellipkinc",
    "ellipkm1",
    "elliprc",
    "elliprd",
    "elliprf",
    "elliprg",
    "elliprj",
    "erfcx",
    "erfinv",
    "exp1",
    "gammainc",
    "gammaincc",
    "gammaincinv",
    "lambertw",
    "ndtr",
    "ndtri",
]
