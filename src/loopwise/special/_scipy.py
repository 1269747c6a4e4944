"""What stands for the functions of `scipy.special` in compiled code."""

from loopwise import special, xp
from loopwise.special._wrapping import Number, floats, public


@public
def _erf(x: Number) -> Number:
    return xp.erf(*floats(x))


@public
def _erfc(x: Number) -> Number:
    return xp.erfc(*floats(x))


@public
def _gamma(x: Number) -> Number:
    return xp.gamma(*floats(x))


@public
def _gammaln(x: Number) -> Number:
    return x if x == -xp.inf else xp.lgamma(*floats(x))


BY_NAME = {name: getattr(special, name) for name in special.__all__}
BY_NAME |= {"erf": _erf, "erfc": _erfc, "gamma": _gamma, "gammaln": _gammaln}
