"""Random expressions over small arrays of float64. A node's sort is its shape."""

import itertools
import math
from typing import NamedTuple

from generated.trees import FIXED, TEST, node


class Scope(NamedTuple):
    readable: tuple = ()  # pairs of a name and a shape
    writable: tuple = ()  # the same, for arrays and views
    rebindable: tuple = ()  # the same, for those that have no other name
    integers: tuple = ()
    is_in_loop: bool = False
    is_in_helper: bool = False

    def adding(self, **more):
        return self._replace(**{key: (*getattr(self, key), *new) for key, new in more.items()})


class ArrayExpressions:
    def __init__(self, random):
        self.random, self.pick, self.numbers = random, random.choice, itertools.count()
        # Half the programs have arrays too large for registers.
        small = self.pick([1, 2, 3, 3]), self.pick([2, 3, 4, 5])
        wide, long = (random.randint(7, 12), random.randint(12, 19)), (2, random.randint(99, 140))
        self.rows, self.columns = self.pick([small, small, wide, long])
        self.risk = self.pick([0, 0, 0, 0.04])  # of an index that may be out of range

    def chance(self, probability):
        return self.random.random() < probability

    def fresh(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def number(self):
        """With five digits, so that no value is likely to equal it."""
        return f"{self.random.uniform(-0.9, 0.9):.5f}"

    def shape(self):
        m, n = self.rows, self.columns
        return self.pick([(n,), (n,), (m,), (m, n), (n, m), (m, m), (2, m, 2)])

    def length_beside(self, shape):
        """For a new axis, such that the array stays small."""
        fitting = [n for n in (2, 3, self.rows, self.columns) if n * math.prod(shape) <= 300]
        return self.pick(fitting or [1])

    def position(self, length, scope):
        if self.chance(0.35):
            return str(self.random.randrange(-length, length))
        name = self.pick(scope.integers)
        if self.chance(self.risk):
            return name
        return self.pick([f"{name} % {length}"] * 2 + [f"({name} + 1) % {length} - {length}"])

    def positions(self, length, count, scope):
        """An array of indices, which may repeat."""
        if count < 6 and self.chance(0.5):
            items = ", ".join(self.position(length, scope) for _ in range(count))
            return f"np.array([{items}], np.int64)"
        step, start = self.pick([1, 2, -3]), self.pick(scope.integers)
        return f"(np.arange({count}) * {step} + {start}) % {length}"

    def span(self, length, count, scope):
        if 0 < count < length and self.chance(0.15):
            start = f"{self.pick(scope.integers)} % {length - count + 1}"
            return f"{start}:{start} + {count}"
        step = self.pick([s for s in (1, 1, 1, -1, 2, -2) if (count - 1) * abs(s) < length])
        if count == length:
            return ":" if step > 0 else "::-1"
        reach = max((count - 1) * abs(step) + 1, 0)
        start = self.random.randint(0, length - reach)
        return (
            f"{start}:{start + reach}:{abs(step)}"
            if step > 0 or not count
            else (f"{start + reach - 1}:{start - 1 if start else ''}:{step}")
        )

    def key(self, whole, part, scope):
        """Integers and slices that take `part` from `whole`, or None if none can."""
        choices = [
            axes
            for axes in itertools.combinations(range(len(whole)), len(part))
            if all(whole[axis] >= count for axis, count in zip(axes, part, strict=True))
        ]
        if not choices:
            return None
        kept = dict(zip(self.pick(choices), part, strict=True))
        return ", ".join(
            self.span(length, kept[axis], scope) if axis in kept else self.position(length, scope)
            for axis, length in enumerate(whole)
        )

    def view(self, name, whole, part, scope):
        if len(whole) > 1 and self.chance(0.3):
            name, whole = f"{name}.T", whole[::-1]
        if whole == part and self.chance(0.8):
            return name
        key = self.key(whole, part, scope)
        return None if key is None else f"{name}[{key}]" if whole else name

    def leaf(self, shape, scope):
        for name, whole in self.random.sample(scope.readable, len(scope.readable)):
            if text := self.view(name, whole, shape, scope):
                return node(shape, text)
        name, whole = self.pick([each for each in scope.readable if each[1]])
        indices = self.positions(math.prod(whole), math.prod(shape), scope)
        return node(shape, f"{name}.ravel()[{indices}].reshape({shape})")

    def value(self, shape, scope, depth=2):
        if depth <= 0 or self.chance(0.1):
            return self.leaf(shape, scope)
        forms = [self._unary, self._chosen, self._reduced, self._gathered, self._product]
        forms += [self._binary] * 3
        forms += [self._created, self._joined, self._rearranged] if shape else [self._scalar]
        if self.chance(0.07):
            forms = [self._scan, self._loop_call, self._cond, self._vmap, self._at]
        template, *children = self.pick(forms)(shape, scope, depth - 1)
        return node(shape, template, *children)

    def operand(self, shape, scope, depth):
        """One that broadcasts to `shape`."""
        if self.chance(0.4):
            shape = shape[self.random.randint(0, len(shape)) :]
            shape = tuple(1 if self.chance(0.15) else length for length in shape)
        return self.value(shape, scope, depth)

    def mask(self, shape, scope):
        masks = [
            node(FIXED, f"($ {self.pick('<>')} {self.number()})", self.value(shape, scope, depth))
            for depth in (0, 1)
        ]
        if shape and self.chance(0.3):
            return node(FIXED, self.pick(["($ & $)", "($ | ~$)", "($ ^ $)"]), *masks)
        return masks[1]

    def test(self, scope):
        if self.chance(0.2):
            return node(TEST, f"{self.pick(scope.integers)} % {self.pick([2, 3])} == 0")
        if self.chance(0.2):
            template = self.pick(["$.any()", "np.all($)", "$.sum() > 1"])
            return node(TEST, template, self.mask((self.pick([2, 3]),), scope))
        if self.chance(0.15):
            return node(
                TEST, self.pick(["($ and $)", "($ or not $)"]), *map(self.test, [scope] * 2)
            )
        return node(TEST, "$", self.mask((), scope))

    def _unary(self, shape, scope, depth):
        templates = ["np.sin($)", "np.tanh($)", "(-$)", "abs($)", "np.sqrt(1 + $ ** 2)"]
        templates += ["np.exp(np.cos($))", "np.clip($, -0.61803, 0.70711)"]
        return self.pick(templates), self.value(shape, scope, depth)

    def _binary(self, shape, scope, depth):
        templates = ["($ + $)", "($ - $)", "($ * $)", "($ * $)", "($ / (2 + np.cos($)))"]
        operands = [self.value(shape, scope, depth), self.operand(shape, scope, depth)]
        self.random.shuffle(operands)
        return self.pick([*templates, "np.maximum($, $)"]), *operands

    def _chosen(self, shape, scope, depth):
        first = self.value(shape, scope, depth)
        if not shape or self.chance(0.3):
            second = self.value(shape, scope, depth)
            return "(0.9 * ($ if $ else $))", first, self.test(scope), second
        return "np.where($, $, $)", self.mask(shape, scope), first, self.operand(shape, scope, 0)

    def _widened(self, shape, scope, depth):
        """A value with one more axis, and that axis."""
        axis = self.random.randint(0, len(shape))
        wider = (*shape[:axis], self.length_beside(shape), *shape[axis:])
        return self.value(wider, scope, depth), axis

    def _reduced(self, shape, scope, depth):
        wider, axis = self._widened(shape, scope, depth)
        axis -= self.pick([0, len(wider.sort)])
        templates = ["np.sum($, axis={})", "$.mean({})", "$.max(axis={})", "np.min($, {})"]
        templates += ["np.linalg.norm($ + 0.31831, axis={})"]
        if wider.sort[axis] < 6:
            templates += ["np.prod($, axis={})"]
        return self.pick(templates).format(axis), wider

    def _gathered(self, shape, scope, depth):
        if not shape or self.chance(0.3):
            wider, axis = self._widened(shape, scope, depth)
            return f"$[{':, ' * axis}{self.position(wider.sort[axis], scope)}]", wider
        axis = self.random.randrange(len(shape))
        others = shape[:axis], shape[axis + 1 :]
        length = self.length_beside(others[0] + others[1])
        source = self.value((*others[0], length, *others[1]), scope, depth)
        return f"$[{':, ' * axis}{self.positions(length, shape[axis], scope)}]", source

    def _product(self, shape, scope, depth):
        inner = self.length_beside((max(shape, default=1),))
        if len(shape) > 1:
            left, right = (*shape[:-1], inner), (*self.pick([(), shape[:-2]]), inner, shape[-1])
        else:
            left, right = self.pick([((*shape, inner), (inner,)), ((inner,), (inner, *shape))])
        return f"($ @ $ / {inner})", self.value(left, scope, depth), self.value(right, scope, depth)

    def _scalar(self, shape, scope, depth):
        if self.chance(0.2):
            return (f"np.sin({self.pick(scope.integers)} + 0.5)",)
        if self.chance(0.2):
            return "np.trace($)", self.value((self.rows,) * 2, scope, depth)
        template = self.pick(["$.mean()", "np.max($)", "np.tanh($.sum())"])
        return template, self.value(self.shape(), scope, depth)

    def _created(self, shape, scope, depth):
        ramp = f"np.linspace(-1, 0.9, {math.prod(shape)}).reshape({shape})"
        templates = [f"np.full({shape}, $)", f"(np.ones({shape}) * $)", f"({ramp} + $)"]
        if len(shape) == 2:
            templates += [f"(np.eye{shape} * $)"]
        return self.pick(templates), self.value((), scope, depth)

    def _joined(self, shape, scope, depth):
        axis = self.random.randrange(len(shape))
        before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
        if 0 < length < 4 and self.chance(0.6):
            items = ", ".join("$" * length)
            is_plain = axis == 0 and self.chance(0.6)
            template = f"np.array([{items}])" if is_plain else f"np.stack([{items}], {axis})"
            return template, *(self.value(before + after, scope, depth) for _ in range(length))
        first = self.random.randint(0, length)
        pieces = [(*before, count, *after) for count in (first, length - first)]
        # Only leaves are empty, since the maximum of nothing is an error.
        pieces = [self.value(each, scope, depth * bool(each[axis])) for each in pieces]
        return f"np.concatenate([$, $], axis={axis})", *pieces

    def _rearranged(self, shape, scope, depth):
        forms = [
            (f"$.reshape({shape})", self.pick([shape[::-1], (math.prod(shape),)])),
            ("$.T", shape[::-1]),
            (f"np.broadcast_to($, {shape})", shape[1:]),
            ("$[..., ::-1]", shape),
            (f"np.roll($, {self.pick([1, -2])}, 0)", shape),
        ]
        template, source = self.pick(forms)
        return template, self.value(source, scope, depth)

    def _function(self, shapes, result, scope, depth):
        """The parameters of a pure function that may read its surroundings, and its body."""
        parameters = [(self.fresh("p"), shape) for shape in shapes]
        body = self.value(result, scope.adding(readable=parameters * 6), depth + 1)
        return ", ".join(name for name, _ in parameters), body

    def _scan(self, shape, scope, depth):
        carry, keeps_steps = shape, shape and shape[0] < 13 and self.chance(0.5)
        if keeps_steps:
            carry = shape[1:]
        item = self.pick([(), carry])
        xs = self.value((shape[0] if keeps_steps else self.pick([1, 2, 5]), *item), scope, 0)
        names, body = self._function([carry, item], carry, scope, depth)
        step = f"lambda {names}: (np.sin($ + {names.replace(',', ' *')}), {names.split(',')[0]})"
        call = f"lw.scan({step}, $, $, reverse={self.chance(0.3)})[{int(bool(keeps_steps))}]"
        return call, body, self.value(carry, scope, 0), xs

    def _loop_call(self, shape, scope, depth):
        name, body = self._function([shape], shape, scope, depth)
        trips, start = f"{self.pick(scope.integers)} % 5", self.value(shape, scope, 0)
        if self.chance(0.4):
            return f"lw.fori_loop(0, {trips}, lambda _, {name}: np.sin($ + {name}), $)", body, start
        going = f"lambda s: (s[0] < {trips}) & (np.max(s[1]) < 0.97531)"
        step = f"lambda s: (s[0] + 1, (lambda {name}: np.sin($ + {name}))(s[1]))"
        return f"lw.while_loop({going}, {step}, (0, $))[1]", body, start

    def _cond(self, shape, scope, depth):
        (first, yes), (second, no) = (self._function([shape], shape, scope, 0) for _ in range(2))
        branches, operand = f"lambda {first}: $, lambda {second}: $", self.value(shape, scope, 0)
        if self.chance(0.3):
            return f"lw.switch({self.pick(scope.integers)} % 2, [{branches}], $)", yes, no, operand
        return f"lw.cond($, {branches}, $)", self.test(scope), yes, no, operand

    def _vmap(self, shape, scope, depth):
        if not shape:
            return "$.mean()", self.value((3,), scope, depth)
        axis, item = self.random.randrange(len(shape)), self.pick([(), (2,)])
        name, body = self._function([item], shape[:axis] + shape[axis + 1 :], scope, depth)
        xs = self.value((shape[axis], *item), scope, 0)
        return f"lw.vmap(lambda {name}: $ * np.sum({name}), out_axes={axis})($)", body, xs

    def _at(self, shape, scope, depth):
        if not shape:
            return self._scalar(shape, scope, depth)
        key = self.pick([self.position(shape[0], scope), self.positions(shape[0], 3, scope)])
        template = f"xp.at($)[{key}].{self.pick(['set', 'add'])}($)"
        return template, self.value(shape, scope, depth), self.operand(shape[1:], scope, depth)
