"""One row for each function of `xp`: how to draw arguments that the standard allows."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.special
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes

FLOATS = (np.float64, np.float32)
SIGNED = (np.int64, np.int8, np.int16, np.int32)
UNSIGNED = (np.uint8, np.uint16, np.uint32, np.uint64)
INTEGERS = SIGNED + UNSIGNED
BOOLS = (np.bool,)
NUMBERS = FLOATS + INTEGERS
BITS = INTEGERS + BOOLS
ANY = NUMBERS + BOOLS

SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    2.0,
    -2.0,
    3.0,
    -3.0,
    2.5,
    math.inf,
    -math.inf,
    math.nan,
]
_SIZES = st.sampled_from([3, 2, 1, 0, 4, 9])


class Draw:
    """Hypothesis chooses each example's form, and a seed for its entries.

    `smooth` asks for finite differences' needs: float64, and no tie, zero, infinity or NaN.
    """

    def __init__(self, draw, smooth):
        self.draw, self.smooth = draw, smooth
        self.rng = np.random.default_rng(draw(st.integers(0, 2**32)))

    def one(self, *choices):
        return self.draw(st.sampled_from(choices))

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def flag(self):
        return self.draw(st.booleans())

    def dtype(self, dtypes):
        if np.float64 in dtypes and (self.smooth or self.flag()):
            return np.float64 if self.smooth else self.one(*FLOATS)
        return self.one(*dtypes)

    def partner(self, dtype):
        """A dtype that the standard promotes with this one."""
        if dtype in FLOATS + BOOLS:
            return self.dtype(FLOATS) if dtype in FLOATS else dtype
        return self.one(dtype, *(x for x in INTEGERS if np.result_type(x, dtype).kind != "f"))

    def size(self, least=0):
        return max(self.draw(_SIZES), least)

    def shape(self, ndim=0, most=3, least=0):
        ranks = sorted(range(ndim, most + 1), key=lambda n: abs(n - 2))
        return tuple(self.size(least) for _ in range(self.one(*ranks)))

    def within(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(self.one(n, 1) for n in shape[self.integer(0, len(shape)) :])

    def axis(self, ndim):
        return self.integer(-ndim, ndim - 1)

    def axes(self, ndim):
        single = st.integers(-ndim, ndim - 1) if ndim else st.nothing()
        return self.draw(single | st.none() | shapes.valid_tuple_axes(ndim))

    def entries(self, dtype, shape, *, finite=False):
        """Floats are eighths, whose sums are exact in any order and which often tie."""
        rng = self.rng
        if dtype is np.bool:
            return np.asarray(rng.random(shape) < 0.6)
        if dtype in INTEGERS:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            common = rng.integers(max(low, -6), 7, shape, dtype)
            rare = rng.choice(np.array([low, high, high // 3], dtype), shape)
        elif self.smooth:
            return np.asarray(rng.uniform(0.2, 3, shape) * rng.choice([-1, 1], shape))
        else:
            common, rare = (
                rng.integers(-16, 17, shape) / 8,
                rng.choice(SPECIAL[-4:] + [-0.0], shape),
            )
        share = 0 if finite else self.one(0, 0.2)
        return np.where(rng.random(shape) < share, rare, common).astype(dtype)

    def array(self, dtypes=ANY, ndim=0, most=3, least=0, finite=False):
        return self.entries(self.dtype(dtypes), self.shape(ndim, most, least), finite=finite)

    def beside(self, x, shape, finite=False):
        return self.entries(self.partner(x.dtype.type), shape, finite=finite)

    def indices(self, size, shape):
        return np.asarray(self.rng.integers(-size, max(size, 1), shape, self.one(*SIGNED)))

    def number(self, dtype):
        return self.entries(dtype, (), finite=True).item()

    def order(self):
        """Of a matrix. The last is one for LAPACK."""
        return self.one(3, 2, 1, 0, 4, 6, 17)

    def matrices(self, rows=None, columns=None, *, symmetric=False, positive=False, rank=None):
        """A stack whose singular values are apart, and between 1 and 3."""
        rows = self.order() if rows is None else rows
        columns = rows if columns is None else columns
        batch, k = self.one((), (2,), (0,), (3, 1)), min(rows, columns)
        u, v = (np.linalg.qr(self.rng.normal(size=(*batch, n, k)))[0] for n in (rows, columns))
        values = np.linspace(1, 3, k) * (1 if positive else self.rng.choice([-1, 1], k))
        values[k if rank is None else rank :] = 0
        a = (u * values) @ (u if symmetric else v).mT
        return ((a + a.mT) / 2 if symmetric else a).astype(self.dtype(FLOATS))

    def rectangles(self, **options):
        return self.matrices(self.order(), self.order(), **options)


def call(*args, **kwargs):
    return args, kwargs


@dataclass
class Row:
    draw: Callable
    oracle: Callable | None = None  # for a function that array-api-strict lacks
    fixed: tuple = ()  # examples that every run includes
    is_entrywise: bool = False  # so each entry has a relative error of its own
    signs_zeros: bool = False
    has_derivative: bool = True
    is_symmetric: bool = False
    is_shaped_by_values: bool = False
    is_slow_to_compile: bool = False  # so it gets fewer examples
    # Where results are not unique: what is, given the results; and the same for derivatives.
    properties: Callable | None = None
    smooth_part: Callable = lambda results: results


ROWS: dict[str, Row] = {}


def rows(names, draw=None, **options):
    if draw is None:
        return lambda draw: rows(names, draw, **options)
    ROWS.update(dict.fromkeys(names.split(), Row(draw, **options)))


# Functions of each entry.


def spread(g, x, domain):
    """Floats of many sizes, or for derivatives those inside the function's domain."""
    if x.dtype.kind != "f" or (g.smooth and not domain):
        return x
    if g.smooth:
        return np.asarray(g.rng.uniform(*domain, x.shape))
    return np.asarray(x * 10 ** g.rng.uniform(-2, 1.2, x.shape), x.dtype)


def entrywise(names, dtypes, arity, *, domain=None, second=None, signs_zeros=True, **options):
    def draw(g):
        x = spread(g, g.array(dtypes), domain)
        if arity == 1:
            return call(x)
        y = spread(g, g.beside(x, g.within(x.shape)), None)
        if second and y.dtype.kind != "f":
            return call(x, np.asarray(second(y)))
        number = g.number(x.dtype.type)
        return g.one(call(x, y), call(x, number), *[call(y, x), call(number, x)] * (not domain))

    grids = [np.array(SPECIAL, dtype) for dtype in FLOATS if dtype in dtypes]
    fixed = tuple(call(*(x, x[:, None])[:arity]) for x in grids)
    options.setdefault("has_derivative", bool(grids))
    rows(names, draw, fixed=fixed, is_entrywise=True, signs_zeros=signs_zeros, **options)


def in_float64(function):
    return lambda x: function(x.astype(float)).astype(x.dtype)


def log_gamma(x):
    return np.where(np.isinf(x), math.inf, in_float64(scipy.special.gammaln)(x))


entrywise("asinh atan cos cosh exp expm1 reciprocal sin sinh tan tanh", FLOATS, 1)
entrywise("log log10 log1p log2 sqrt", FLOATS, 1, domain=(0.1, 9))
entrywise("acos asin atanh", FLOATS, 1, domain=(-0.9, 0.9))
entrywise("acosh", FLOATS, 1, domain=(1.1, 9))
entrywise("abs ceil conj floor negative positive real round square trunc", NUMBERS, 1)
entrywise("sign", NUMBERS, 1, signs_zeros=False)
entrywise("isfinite isinf isnan", NUMBERS, 1, has_derivative=False)
entrywise("signbit", FLOATS, 1, has_derivative=False)
entrywise("bitwise_invert", BITS, 1)
entrywise("logical_not", BOOLS, 1)
entrywise("add multiply subtract", NUMBERS, 2)
entrywise("maximum minimum", NUMBERS, 2, signs_zeros=False)
entrywise("atan2 copysign divide hypot logaddexp nextafter", FLOATS, 2)
entrywise("floor_divide remainder", NUMBERS, 2, second=lambda y: y + (y == 0))
entrywise("fmod", NUMBERS, 2, second=lambda y: y + (y == 0), oracle=np.fmod)
entrywise("pow", NUMBERS, 2, second=lambda y: y % 9, domain=(0.2, 3))
entrywise("equal not_equal", ANY, 2, has_derivative=False)
entrywise("greater greater_equal less less_equal", NUMBERS, 2, has_derivative=False)
entrywise("bitwise_and bitwise_or bitwise_xor", BITS, 2)
entrywise("bitwise_left_shift bitwise_right_shift", INTEGERS, 2, second=lambda y: y % 70)
entrywise("logical_and logical_or logical_xor", BOOLS, 2)
entrywise("imag", NUMBERS, 1, oracle=np.imag)
for _name in ("cbrt", "exp2", "frexp"):
    entrywise(_name, FLOATS, 1, oracle=getattr(np, _name))
for _name in ("erf", "erfc"):
    entrywise(_name, FLOATS, 1, oracle=in_float64(np.vectorize(getattr(math, _name), "d")))
entrywise("gamma", FLOATS, 1, oracle=in_float64(scipy.special.gamma))
rows("lgamma", lambda g: call(g.array(FLOATS)), oracle=log_gamma)


@rows("ldexp", oracle=np.ldexp, is_entrywise=True)
def _(g):
    return call(x := g.array(FLOATS), g.entries(g.one(*SIGNED), g.within(x.shape), finite=True))


@rows("clip")
def _(g):
    x = g.array(NUMBERS)
    low = g.entries(x.dtype.type, g.within(x.shape), finite=True)
    high = np.asarray(low + 2)
    by_name = call(x, **g.one({"min": low, "max": high}, {"max": high}, {"min": 1}, {}))
    return g.one(call(x, low), by_name, call(x, low, max=high), call(x, None, high))


@rows("where")
def _(g):
    x = g.array()
    y = g.one(g.beside(x, g.within(x.shape)), g.number(x.dtype.type))
    return call(g.entries(np.bool, g.within(x.shape)), *g.one((x, y), (y, x)))


# Creating and converting.


def made_as(g, dtypes=ANY):
    return {"dtype": g.one(None, g.dtype(dtypes)), "device": None}


def form(results, *args, **kwargs):
    return np.zeros_like(results)


_CONSTANT = {"has_derivative": False}
rows("zeros ones", lambda g: call(shape=g.one(g.shape(), 5, (40, 30)), **made_as(g)), **_CONSTANT)
rows("empty", lambda g: call(shape=g.shape(), **made_as(g)), properties=form, **_CONSTANT)
rows("zeros_like ones_like", lambda g: call(g.array(), **made_as(g)))
rows("empty_like", lambda g: call(g.array(), **made_as(g)), properties=form, **_CONSTANT)
rows("full_like", lambda g: call(x := g.array(), fill_value=g.number(x.dtype.type), device=None))
rows("tril triu", lambda g: call(g.array(ndim=2), k=g.integer(-3, 3)))
rows("from_dlpack", lambda g: call(g.array(), copy=g.one(None, True)))
rows("asarray", lambda g: call(g.array(), copy=g.one(None, True), device=None))


@rows("full", **_CONSTANT)
def _(g):
    dtype = g.dtype(ANY)
    return call(shape=g.shape(), fill_value=g.number(dtype), dtype=g.one(None, dtype))


@rows("eye", **_CONSTANT)
def _(g):
    return call(g.one(3, 0, 40), g.one(None, 0, 2, 50), k=g.integer(-3, 3), **made_as(g))


@rows("arange", **_CONSTANT)
def _(g):
    stop, step = g.one(None, 9, -4, 2.5, 1500), g.one(1, 3, -2, 0.25)
    return call(g.integer(-3, 5), stop=stop, step=step, **made_as(g, FLOATS))


@rows("linspace", **_CONSTANT)
def _(g):
    ends = g.number(np.float64), g.number(np.int8)
    return call(*ends, num=g.one(5, 0, 1, 1500), endpoint=g.flag(), **made_as(g, FLOATS))


@rows("astype")
def _(g):
    x, dtype = g.array(), g.dtype(ANY)
    if x.dtype.kind == "f" and dtype in INTEGERS:  # which must fit
        x = np.asarray(np.abs(g.entries(x.dtype.type, x.shape, finite=True)))
    return call(x, dtype, copy=g.flag())


@rows("meshgrid")
def _(g):
    dtype = g.dtype(NUMBERS)
    vectors = [g.entries(dtype, (g.size(),)) for _ in range(g.one(2, 1, 3))]
    return call(*vectors, indexing=g.one("xy", "ij"))


# Rearranging and picking.

rows("matrix_transpose linalg.matrix_transpose", lambda g: call(g.array(ndim=2)))
rows("broadcast_arrays", lambda g: call(x := g.array(), g.entries(g.dtype(ANY), g.within(x.shape))))
rows("broadcast_to", lambda g: call(g.entries(g.dtype(ANY), g.within(s := g.shape())), shape=s))
rows("expand_dims", lambda g: call(x := g.array(), axis=g.axis(x.ndim + 1)))
rows("flip", lambda g: call(x := g.array(), axis=g.axes(x.ndim)))
rows("unstack", lambda g: call(x := g.array(ndim=1), axis=g.axis(x.ndim)))
rows("tile", lambda g: call(g.array(), tuple(n % 4 for n in g.shape())))
rows("linalg.diagonal", lambda g: call(g.array(ndim=2), offset=g.integer(-4, 4)))


def permutation(g, ndim):
    return tuple(g.draw(st.permutations(range(ndim))))


rows("permute_dims", lambda g: call(x := g.array(), axes=permutation(g, x.ndim)))


@rows("moveaxis")
def _(g):
    x = g.array(ndim=1)
    count = g.integer(0, x.ndim)
    several = [permutation(g, x.ndim)[:count] for _ in range(2)]
    return call(x, *g.one([g.axis(x.ndim), g.axis(x.ndim)], several))


@rows("reshape")
def _(g):
    x = g.array()
    shape = g.one(x.shape[::-1], (-1,), (1, x.size), (*x.shape[1:], *x.shape[:1]))
    return call(x, shape=shape, copy=g.one(None, True))


@rows("squeeze")
def _(g):
    x = np.expand_dims(x := g.array(), axis := g.axis(x.ndim + 1))
    return call(x, axis=g.one(axis, tuple(n for n in range(x.ndim) if x.shape[n] == 1)))


@rows("roll")
def _(g):
    axis = g.axes((x := g.array(ndim=1)).ndim)
    shift = g.integer(-5, 5)
    if isinstance(axis, tuple) and axis and g.flag():
        shift = tuple(g.integer(-5, 5) for _ in axis)
    return call(x, shift=shift, axis=axis)


def resized(shape, axis, size):
    return tuple(size if n == axis % len(shape) else each for n, each in enumerate(shape))


@rows("concat")
def _(g):
    axis = g.axis((x := g.array(ndim=1)).ndim)
    arrays = [x, g.beside(x, resized(x.shape, axis, g.size())), x][: g.one(2, 1, 3)]
    return call(g.one(list, tuple)(arrays), axis=g.one(axis, None))


rows("stack", lambda g: call([x := g.array(), g.beside(x, x.shape)], axis=g.axis(x.ndim + 1)))


@rows("repeat")
def _(g):
    x = g.array()
    return call(x, g.one(2, 0, 1, 3), axis=g.one(g.axis(x.ndim), None) if x.ndim else None)


@rows("take")
def _(g):
    size = (x := g.array(ndim=1)).shape[axis := g.axis(x.ndim)]
    indices = g.indices(size, (size and g.size(),))
    return call(x, indices, axis=None if x.ndim == 1 and g.flag() else axis)


@rows("take_along_axis")
def _(g):
    x = g.array(ndim=1)
    options = g.one({"axis": g.axis(x.ndim)}, {})
    size = x.shape[axis := options.get("axis", -1)]
    shape = resized([g.one(n, 1) for n in x.shape], axis, size and g.size())
    return call(x, g.indices(size, shape), **options)


# Reducing, running along an axis, sorting and searching.


def reduction(g, dtypes, least=0, **options):
    x = g.array(dtypes, least=least)
    return call(x, axis=g.axes(x.ndim), keepdims=g.flag(), **options)


def widened(g, x):
    return g.one(None, np.result_type(x, g.partner(x.dtype.type)).type)


rows("all any count_nonzero", lambda g: reduction(g, ANY), **_CONSTANT)
rows("max min", lambda g: reduction(g, NUMBERS, least=1))
rows("mean", lambda g: reduction(g, FLOATS, int(g.smooth)))


@rows("std var")
def _(g):
    correction = g.one(0.0, 0.5) if g.smooth else g.one(0.0, 1, 0.5)  # NaN has no slope
    return reduction(g, FLOATS, int(g.smooth), correction=correction)


@rows("sum prod")
def _(g):
    x = g.array(NUMBERS, most=2)
    return call(x, axis=g.axes(x.ndim), dtype=widened(g, x), keepdims=g.flag())


@rows("argmax argmin", **_CONSTANT)
def _(g):
    x = g.array(NUMBERS, least=1)
    return call(x, axis=g.one(g.axis(x.ndim), None) if x.ndim else None, keepdims=g.flag())


def lines(g):
    """An array and an axis, which may be long."""
    shape = g.shape(ndim=1)
    axis = g.axis(len(shape))
    return g.entries(g.dtype(NUMBERS), g.one(shape, resized(shape, axis, 21))), axis


@rows("cumulative_sum cumulative_prod")
def _(g):
    x, axis = lines(g)
    axis = None if x.ndim == 1 and g.flag() else axis
    return call(x, axis=axis, dtype=widened(g, x), include_initial=g.flag())


@rows("diff")
def _(g):
    x, axis = lines(g)
    ends = {
        name: g.entries(x.dtype.type, resized(x.shape, axis, g.size()))
        for name in g.one((), ("prepend",), ("append",), ("prepend", "append"))
    }
    return call(x, axis=axis, n=g.one(1, 2, 3), **ends)


@rows("sort argsort")
def _(g):
    x, axis = lines(g)
    return call(x, **g.one({"axis": axis}, {"stable": True}), descending=g.flag())


@rows("searchsorted", **_CONSTANT)
def _(g):
    x = g.entries(g.dtype(NUMBERS), (g.one(5, 0, 1, 70),))
    values, side = g.entries(x.dtype.type, g.shape()), g.one("left", "right")
    if g.flag():
        return call(x, values, side=side, sorter=np.argsort(x))
    return call(np.sort(x), values, side=side)


_BY_VALUES = {"is_shaped_by_values": True, **_CONSTANT}
rows("nonzero", lambda g: call(g.array(ndim=1)), **_BY_VALUES)
rows("unique_all unique_counts unique_inverse", lambda g: call(g.array()), **_BY_VALUES)
rows("unique_values", lambda g: call(g.array()), properties=lambda r, x: np.sort(r), **_BY_VALUES)


# Products.


def factors(g, first, second):
    return (x := g.entries(g.dtype(NUMBERS), first, finite=True)), g.beside(x, second, finite=True)


@rows("matmul linalg.matmul")
def _(g):
    batch, k = g.shape(most=1), g.size()
    first = g.one((*batch, g.size(), k), (k,))
    return call(*factors(g, first, g.one((*g.within(batch), k, g.size()), (k,))))


@rows("vecdot linalg.vecdot")
def _(g):
    shape = g.shape(ndim=1)
    axis = g.integer(-len(shape), -1)
    other = resized([g.one(n, 1) for n in shape], axis, shape[axis])
    return call(*factors(g, shape, other), axis=axis)


@rows("tensordot linalg.tensordot")
def _(g):
    left, summed, right = g.shape(most=1), g.shape(most=2), g.shape(most=1)
    x, y = factors(g, left + summed, summed + right)
    pairs = tuple(range(-len(summed), 0)), tuple(range(y.ndim - 1, len(right) - 1, -1))
    return call(x, y, axes=len(summed)) if g.flag() else call(x, y.T, axes=pairs)


@rows("einsum", oracle=np.einsum)
def _(g):
    sizes = {letter: g.size() for letter in "ijk."}
    subscripts = g.one(
        *("ij,jk->ik", "ii", "ii->i", "ji", "i,i", "i,j", "ijk->kj", ",i->i", "ij,ij,k->"),
        *("...ij,...j->...i", "i...,i", "iij,jk,k->i"),
    )
    dtype, terms = g.dtype(NUMBERS), subscripts.replace("...", ".").partition("->")[0].split(",")
    return call(subscripts, *(g.entries(dtype, [sizes[x] for x in t], finite=True) for t in terms))


@rows("linalg.cross")
def _(g):
    shape = g.shape(ndim=1)
    axis = g.integer(-len(shape), -1)
    other = [g.one(n, 1) for n in shape]
    return call(*factors(g, resized(shape, axis, 3), resized(other, axis, 3)), axis=axis)


@rows("linalg.trace")
def _(g):
    return call(x := g.array(NUMBERS, ndim=2), offset=g.integer(-3, 3), dtype=widened(g, x))


rows("trace", lambda g: call(g.array(NUMBERS, ndim=2), offset=g.integer(-3, 3)), oracle=np.trace)
rows("linalg.outer", lambda g: call(*factors(g, (g.size(),), (g.size(),))))


# The rest of `linalg`.


@rows("linalg.vector_norm")
def _(g):
    order = g.one(2, 1, math.inf, 0, 3, -1, -math.inf, 0.5)
    x = g.array(FLOATS, least=int(order in (math.inf, -math.inf)))
    return call(x, axis=g.axes(x.ndim), keepdims=g.flag(), ord=order)


@rows("linalg.matrix_norm")
def _(g):
    order = g.one("fro", 2, "nuc", 1, math.inf, -1, -2, -math.inf)
    least = int(order not in ("fro", "nuc"))
    x = g.matrices(max(g.order(), least), max(g.order(), least))
    return call(x, keepdims=g.flag(), ord=order)


rows("linalg.det linalg.slogdet linalg.inv", lambda g: call(g.matrices()))
rows("linalg.matrix_power", lambda g: call(g.matrices(), g.one(2, 0, 1, 5, -1, -3)))
rows("linalg.svdvals", lambda g: call(g.rectangles()))
rows("linalg.eigvalsh", lambda g: call(g.matrices(symmetric=True)), is_symmetric=True)


@rows("linalg.cholesky", is_symmetric=True)
def _(g):
    return call(g.matrices(symmetric=True, positive=True), upper=g.flag())


@rows("linalg.solve")
def _(g):
    n = (a := g.matrices()).shape[-1]
    shape = g.one((n,), (*g.within(a.shape[:-2]), n, g.size()))
    return call(a, g.entries(a.dtype.type, shape, finite=True))


@rows("linalg.pinv linalg.matrix_rank")
def _(g):
    if g.smooth or g.flag():
        return call(g.matrices(g.order() or 1, g.order() or 1))
    x = g.matrices(g.order() or 1, g.order() or 1, rank=g.one(1, 0, 2))
    return call(x, rtol=g.one(1e-3, np.full(x.shape[:-2], 1e-3, x.dtype)))


def gram(q):
    return q.mT @ q


def marked(u, vh, k):
    """Tells each of the first pairs of vectors from the others, and ignores a pair's sign."""
    return (u[..., :k] * np.arange(1.0, k + 1)) @ vh[..., :k, :]


rows(
    "linalg.eigh",
    lambda g: call(g.matrices(symmetric=True)),
    is_symmetric=True,
    properties=lambda r, x: (r[0], gram(r[1]), (r[1] * r[0][..., None, :]) @ r[1].mT),
    smooth_part=lambda r: (r[0], marked(r[1], r[1].mT, r[0].shape[-1])),
)
rows(
    "linalg.qr",
    lambda g: call(g.rectangles(), mode=g.one("reduced", "complete")),
    properties=lambda r, x, mode: (gram(r[0]), r[0] @ r[1], np.tril(r[1], -1)),
    smooth_part=lambda r: (r[1] * r[1], marked(r[0], r[1], min(r[1].shape[-2:]))),
)


def _of_svd(results, x, full_matrices):
    u, s, vh = results
    k = s.shape[-1]
    return s, gram(u), gram(vh.mT), (u[..., :k] * s[..., None, :]) @ vh[..., :k, :]


rows(
    "linalg.svd",
    lambda g: call(g.rectangles(), full_matrices=g.flag()),
    properties=_of_svd,
    smooth_part=lambda r: (r[1], marked(r[0], r[2], r[1].shape[-1])),
)


for _name in "eigh eigvalsh svd svdvals pinv matrix_rank qr inv det slogdet matrix_norm".split():
    ROWS[f"linalg.{_name}"].is_slow_to_compile = True


def examples(name, *, smooth=False):
    return st.composite(lambda draw: ROWS[name].draw(Draw(draw, smooth)))()


def function_in(namespace, name):
    return functools.reduce(getattr, name.split("."), namespace)
