"""The builtins and `math` functions that loop. They are interpreted like the user's own code."""

from collections.abc import Callable, Iterable, Sequence
from operator import index
from typing import Any

from loopwise._syntax.objects import is_one_object

MISSING: Any = ...


def product(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_true(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_true(items: Iterable[Any], /) -> bool:
    return not any(not item for item in items)


def extreme(
    items: Iterable[Any],
    beats: Callable[[Any, Any], Any],
    key: Callable[[Any], Any] | None = None,
    default: Any = MISSING,
) -> Any:
    """`min` or `max`. Of equal items, the first wins."""
    is_empty = True
    for item in items:
        rank = item if key is None else key(item)
        if is_empty or beats(rank, best_rank):  # type: ignore[has-type]  # noqa: F821
            best, best_rank = item, rank  # noqa: F841
        is_empty = False
    if is_empty:
        if default is MISSING:
            raise ValueError("min() and max() need at least one item")
        return default
    return best


def is_less(a: Any, b: Any) -> Any:
    return a < b


def is_greater(a: Any, b: Any) -> Any:
    return a > b


def mapped(
    function: Callable[..., Any], /, *iterables: Iterable[Any], strict: bool = False
) -> Iterable[Any]:
    if len(iterables) == 1:
        return (function(item) for item in iterables[0])
    return (function(*items) for items in zip(*iterables, strict=strict))


def filtered(function: Callable[[Any], Any] | None, items: Iterable[Any], /) -> Iterable[Any]:
    return (item for item in items if (item if function is None else function(item)))


def in_order(
    items: Iterable[Any], /, *, key: Callable[[Any], Any] | None = None, reverse: bool = False
) -> list[Any]:
    """`sorted`, by exchanging neighbours, so that which items are compared never varies."""
    ranked = [(item if key is None else key(item), item) for item in items]
    for position in [n for last in range(len(ranked)) for n in range(last, 0, -1)]:
        left, right = ranked[position - 1], ranked[position]
        if left[0] < right[0] if reverse else right[0] < left[0]:
            ranked[position - 1], ranked[position] = right, left
    return [item for _, item in ranked]


def contains(items: Iterable[Any], wanted: Any) -> bool:
    return any(is_one_object(item, wanted) or item == wanted for item in items)


def range_contains(numbers: range, wanted: int) -> bool:
    if len(numbers) == 0:
        return False
    low, high = min(numbers[0], numbers[-1]), max(numbers[0], numbers[-1])
    return bool(low <= wanted <= high and (int(wanted) - low) % numbers.step == 0)


def compare_sequences(a: Sequence[Any], b: Sequence[Any], compare: Callable[..., Any]) -> Any:
    for x, y in zip(a, b, strict=False):
        if not (is_one_object(x, y) or x == y):
            return compare(x, y)
    return compare(len(a), len(b))


def equal_records(a: Any, b: Any, left: Sequence[Any], right: Sequence[Any]) -> Any:
    """From Python 3.13 on, dataclasses compare field by field, so a NaN differs from itself."""
    if is_one_object(a, b):
        return True
    result = True
    for x, y in zip(left, right, strict=True):
        result = result and x == y
    return result


def first(items: Iterable[Any], default: Any = MISSING) -> Any:
    """`next`, of a generator expression."""
    for item in items:
        return item
    if default is MISSING:
        raise StopIteration
    return default


def get(mapping: dict[Any, Any], key: Any, default: Any = None) -> Any:
    return mapping[key] if key in mapping else default  # noqa: SIM401


def _count(number: Any) -> int:
    if number < 0:
        raise ValueError("this function is not defined for negative integers")
    return index(number)


def gcd(*numbers: int) -> int:
    divisor = 0
    for number in numbers:
        rest = abs(index(number))
        while rest:
            divisor, rest = rest, divisor % rest
    return divisor


def lcm(*numbers: int) -> int:
    multiple = 1
    for number in numbers:
        size = abs(index(number))
        multiple = multiple // gcd(multiple, size) * size if size else 0
    return multiple


def isqrt(n: int, /) -> int:
    n = _count(n)
    root = int(float(n) ** 0.5)  # rounding can put this one above the answer, but never below
    return root - 1 if root > 0 and root > n // root else root


def perm(n: int, k: int | None = None, /) -> int:
    n = _count(n)
    k = n if k is None else _count(k)
    return product(range(n - k + 1, n + 1)) if k <= n else 0


def comb(n: int, k: int, /) -> int:
    n, k = _count(n), _count(k)
    ways = 1 if k <= n else 0
    for chosen in range(min(k, n - k)):
        # Dividing first keeps every step within range whenever the answer is.
        shared = gcd(ways, chosen + 1)
        ways = ways // shared * ((n - chosen) // ((chosen + 1) // shared))
    return ways


def modular_power(base: int, exponent: int, modulus: int) -> int:
    if modulus == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    if exponent < 0:
        raise ValueError("pow() of traced integers cannot take a modular inverse")
    exponent, modulus = index(exponent), index(modulus)
    result, base = 1 % modulus, index(base) % modulus
    while exponent:
        if exponent & 1:
            result = result * base % modulus
        exponent >>= 1
        if exponent:
            base = base * base % modulus
    return result
