"""The Array API's functions, for traced values, Python numbers and every library's arrays.

They follow NumPy, except that Python numbers give a Python number, so a constant such as
`xp.sqrt(2.0)` does not widen float32. `cbrt`, `erf`, `erfc`, `exp2`, `fmod`, `frexp`, `gamma`,
`ldexp`, `lgamma`, `einsum`, `trace` and `at` go beyond the standard.
"""

import math as _math

import numpy as _np

from loopwise._trace import functions as _functions
from loopwise.xp import linalg as linalg
from loopwise.xp._at import at as at
from loopwise.xp._dispatch import elementwise as _elementwise
from loopwise.xp._dispatch import on_arrays as _on_arrays
from loopwise.xp._inspection import __array_api_version__ as __array_api_version__
from loopwise.xp._inspection import __array_namespace_info__ as __array_namespace_info__
from loopwise.xp._varying import repeating as _repeating
from loopwise.xp._varying import through_numpy as _through_numpy

e, pi, inf, nan = _math.e, _math.pi, _math.inf, _math.nan
newaxis = None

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
isdtype = _functions.isdtype
result_type = _functions.result_type

arange = _on_arrays("arange")
asarray = _on_arrays("asarray")
astype = _on_arrays("astype")
empty = _on_arrays("empty")
empty_like = _on_arrays("empty_like")
eye = _on_arrays("eye")
from_dlpack = _on_arrays("from_dlpack")
full = _on_arrays("full")
full_like = _on_arrays("full_like")
linspace = _on_arrays("linspace")
meshgrid = _on_arrays("meshgrid")
ones = _on_arrays("ones")
ones_like = _on_arrays("ones_like")
tril = _on_arrays("tril")
triu = _on_arrays("triu")
zeros = _on_arrays("zeros")
zeros_like = _on_arrays("zeros_like")

broadcast_arrays = _on_arrays("broadcast_arrays")
broadcast_to = _on_arrays("broadcast_to")
concat = _on_arrays("concat")
expand_dims = _on_arrays("expand_dims")
flip = _on_arrays("flip")
matrix_transpose = _on_arrays("matrix_transpose")
moveaxis = _on_arrays("moveaxis")
permute_dims = _on_arrays("permute_dims")
repeat = _repeating()
reshape = _on_arrays("reshape")
roll = _on_arrays("roll")
squeeze = _on_arrays("squeeze")
stack = _on_arrays("stack")
take = _on_arrays("take")
take_along_axis = _on_arrays("take_along_axis")
tile = _on_arrays("tile")
unstack = _on_arrays("unstack")

all = _on_arrays("all")
any = _on_arrays("any")
argmax = _on_arrays("argmax")
argmin = _on_arrays("argmin")
count_nonzero = _on_arrays("count_nonzero")
max = _on_arrays("max")
mean = _on_arrays("mean")
min = _on_arrays("min")
prod = _on_arrays("prod")
std = _on_arrays("std")
sum = _on_arrays("sum")
var = _on_arrays("var")

argsort = _on_arrays("argsort")
cumulative_prod = _on_arrays("cumulative_prod")
cumulative_sum = _on_arrays("cumulative_sum")
diff = _on_arrays("diff")
searchsorted = _on_arrays("searchsorted")
sort = _on_arrays("sort")

nonzero = _through_numpy("nonzero")
unique_all = _through_numpy("unique_all")
unique_counts = _through_numpy("unique_counts")
unique_inverse = _through_numpy("unique_inverse")
unique_values = _through_numpy("unique_values")

einsum = _on_arrays("einsum")
matmul = _on_arrays("matmul")
tensordot = _on_arrays("tensordot")
trace = _on_arrays("trace")
vecdot = _on_arrays("vecdot")

abs = _elementwise("abs")
acos = _elementwise("acos")
acosh = _elementwise("acosh")
add = _elementwise("add")
asin = _elementwise("asin")
asinh = _elementwise("asinh")
atan = _elementwise("atan")
atan2 = _elementwise("atan2")
atanh = _elementwise("atanh")
bitwise_and = _elementwise("bitwise_and")
bitwise_invert = _elementwise("bitwise_invert")
bitwise_left_shift = _elementwise("bitwise_left_shift")
bitwise_or = _elementwise("bitwise_or")
bitwise_right_shift = _elementwise("bitwise_right_shift")
bitwise_xor = _elementwise("bitwise_xor")
cbrt = _elementwise("cbrt")
ceil = _elementwise("ceil")
clip = _elementwise("clip")
conj = _elementwise("conj")
copysign = _elementwise("copysign")
cos = _elementwise("cos")
cosh = _elementwise("cosh")
divide = _elementwise("divide")
equal = _elementwise("equal")
erf = _elementwise("erf")
erfc = _elementwise("erfc")
exp = _elementwise("exp")
exp2 = _elementwise("exp2")
expm1 = _elementwise("expm1")
floor = _elementwise("floor")
floor_divide = _elementwise("floor_divide")
fmod = _elementwise("fmod")
frexp = _elementwise("frexp")
gamma = _elementwise("gamma")
greater = _elementwise("greater")
greater_equal = _elementwise("greater_equal")
hypot = _elementwise("hypot")
imag = _elementwise("imag")
isfinite = _elementwise("isfinite")
isinf = _elementwise("isinf")
isnan = _elementwise("isnan")
ldexp = _elementwise("ldexp")
less = _elementwise("less")
less_equal = _elementwise("less_equal")
lgamma = _elementwise("lgamma")
log = _elementwise("log")
log10 = _elementwise("log10")
log1p = _elementwise("log1p")
log2 = _elementwise("log2")
logaddexp = _elementwise("logaddexp")
logical_and = _elementwise("logical_and")
logical_not = _elementwise("logical_not")
logical_or = _elementwise("logical_or")
logical_xor = _elementwise("logical_xor")
maximum = _elementwise("maximum")
minimum = _elementwise("minimum")
multiply = _elementwise("multiply")
negative = _elementwise("negative")
nextafter = _elementwise("nextafter")
not_equal = _elementwise("not_equal")
positive = _elementwise("positive")
pow = _elementwise("pow")
real = _elementwise("real")
reciprocal = _elementwise("reciprocal")
remainder = _elementwise("remainder")
round = _elementwise("round")
sign = _elementwise("sign")
signbit = _elementwise("signbit")
sin = _elementwise("sin")
sinh = _elementwise("sinh")
sqrt = _elementwise("sqrt")
square = _elementwise("square")
subtract = _elementwise("subtract")
tan = _elementwise("tan")
tanh = _elementwise("tanh")
trunc = _elementwise("trunc")
where = _elementwise("where")
