"""The Array API's functions on scalars, for traced values, Python numbers and NumPy arrays.

They follow NumPy, except that Python numbers give a Python number, so a constant such as
`xp.sqrt(2.0)` does not widen float32. `cbrt`, `erf`, `erfc`, `exp2`, `fmod`, `frexp`, `gamma`,
`ldexp` and `lgamma` go beyond the standard.
"""

import math as _math

import numpy as _np

from loopwise._trace import conversions as _conversions
from loopwise._trace import functions as _functions
from loopwise.xp._dispatch import lifted as _lifted

e, pi, inf, nan = _math.e, _math.pi, _math.inf, _math.nan

bool = _np.bool
int8 = _np.int8
int16 = _np.int16
int32 = _np.int32
int64 = _np.int64
uint8 = _np.uint8
uint16 = _np.uint16
uint32 = _np.uint32
uint64 = _np.uint64
float32 = _np.float32
float64 = _np.float64

can_cast = _functions.can_cast
finfo = _functions.finfo
iinfo = _functions.iinfo
isdtype = _np.isdtype
result_type = _functions.result_type

asarray = _lifted("asarray", _functions.asarray)
astype = _lifted("astype", _conversions.astype)
full_like = _lifted("full_like", _functions.full_like)
ones_like = _lifted("ones_like", _functions.ones_like)
zeros_like = _lifted("zeros_like", _functions.zeros_like)

abs = _lifted("abs")
acos = _lifted("acos")
acosh = _lifted("acosh")
add = _lifted("add")
asin = _lifted("asin")
asinh = _lifted("asinh")
atan = _lifted("atan")
atan2 = _lifted("atan2")
atanh = _lifted("atanh")
bitwise_and = _lifted("bitwise_and")
bitwise_invert = _lifted("bitwise_invert")
bitwise_left_shift = _lifted("bitwise_left_shift")
bitwise_or = _lifted("bitwise_or")
bitwise_right_shift = _lifted("bitwise_right_shift")
bitwise_xor = _lifted("bitwise_xor")
cbrt = _lifted("cbrt")
ceil = _lifted("ceil")
clip = _lifted("clip")
conj = _lifted("conj")
copysign = _lifted("copysign")
cos = _lifted("cos")
cosh = _lifted("cosh")
divide = _lifted("divide")
equal = _lifted("equal")
erf = _lifted("erf")
erfc = _lifted("erfc")
exp = _lifted("exp")
exp2 = _lifted("exp2")
expm1 = _lifted("expm1")
floor = _lifted("floor")
floor_divide = _lifted("floor_divide")
fmod = _lifted("fmod")
frexp = _lifted("frexp")
gamma = _lifted("gamma")
greater = _lifted("greater")
greater_equal = _lifted("greater_equal")
hypot = _lifted("hypot")
imag = _lifted("imag")
isfinite = _lifted("isfinite")
isinf = _lifted("isinf")
isnan = _lifted("isnan")
ldexp = _lifted("ldexp")
less = _lifted("less")
less_equal = _lifted("less_equal")
lgamma = _lifted("lgamma")
log = _lifted("log")
log10 = _lifted("log10")
log1p = _lifted("log1p")
log2 = _lifted("log2")
logaddexp = _lifted("logaddexp")
logical_and = _lifted("logical_and")
logical_not = _lifted("logical_not")
logical_or = _lifted("logical_or")
logical_xor = _lifted("logical_xor")
maximum = _lifted("maximum")
minimum = _lifted("minimum")
multiply = _lifted("multiply")
negative = _lifted("negative")
nextafter = _lifted("nextafter")
not_equal = _lifted("not_equal")
positive = _lifted("positive")
pow = _lifted("pow")
real = _lifted("real")
reciprocal = _lifted("reciprocal")
remainder = _lifted("remainder")
round = _lifted("round")
sign = _lifted("sign")
signbit = _lifted("signbit")
sin = _lifted("sin")
sinh = _lifted("sinh")
sqrt = _lifted("sqrt")
square = _lifted("square")
subtract = _lifted("subtract")
tan = _lifted("tan")
tanh = _lifted("tanh")
trunc = _lifted("trunc")
where = _lifted("where")
