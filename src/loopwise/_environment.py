"""`Environment`: the options, the random state, the cache folder and the registry."""

import functools
import hashlib
import importlib
import itertools
import logging
import operator
import os
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

import numpy as np
import platformdirs

from loopwise._errors import TraceError
from loopwise._locks import COMPILING
from loopwise._options import Options, float_dtype, validated

Implementation = Callable[..., Any]

_LOGGER = logging.getLogger("loopwise")


class Environment:
    """Settings for the loopwise calls made inside a `with` block.

    Environments nest, inherit what they do not set, and belong to the thread or task that
    entered them. A function's own options win over the environment's.

    Parameters
    ----------
    seed
        Makes the random draws that have no key repeatable, as `manual_seed` does.
    default_dtype
        float32 or float64, for the floats that `xp` and `random` create outside compiled code.
    cache_dir
        The folder for compiled kernels. By default `LOOPWISE_CACHE_DIR`, or else the user's
        cache folder.
    debug
        Log each trace, compile, cache hit and dispatched operation to the `loopwise` logger.
    **options
        The options of `elementwise`. Each can be read as an attribute.

    Examples
    --------
    >>> import loopwise as lw
    >>> with lw.Environment(max_steps=50), lw.Environment(backend="numpy") as env:
    ...     env.backend, env.max_steps
    ('numpy', 50)
    """

    __module__ = "loopwise"

    def __init__(
        self,
        *,
        seed: int | None = None,
        default_dtype: Any = None,
        cache_dir: str | os.PathLike[str] | None = None,
        debug: bool | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(cache_dir, str | os.PathLike | None):
            raise TypeError(f"cache_dir must be a path; got {cache_dir!r}")
        if not isinstance(debug, bool | None):
            raise TypeError(f"debug must be True or False; got {debug!r}")
        self._options = validated(options)
        self._cache_dir = None if cache_dir is None else Path(cache_dir).expanduser().absolute()
        self._debug = debug
        self._registry: dict[Hashable, Implementation] = {}
        self._revision = object()
        self._default_dtype = float_dtype("default_dtype", default_dtype)
        self._seeds: tuple[int, Iterator[int]] | None = None
        if seed is not None:
            self.manual_seed(seed)

    def __enter__(self) -> Self:
        ENTERED.set((self, *ENTERED.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        entered = list(ENTERED.get())
        entered.remove(self)
        ENTERED.set(tuple(entered))

    def __getattr__(self, name: str) -> Any:
        if name not in Options._fields:
            raise AttributeError(f"'Environment' object has no attribute {name!r}")
        return getattr(self._resolve({}), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"{name} is read-only; enter lw.Environment({name}=...) instead")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return f"Environment({settings})"

    @property
    def cache_dir(self) -> Path:
        """The folder that holds compiled kernels."""
        for environment in self._lineage():
            if environment._cache_dir is not None:
                return environment._cache_dir
        folder = os.environ.get("LOOPWISE_CACHE_DIR") or platformdirs.user_cache_dir("loopwise")
        return Path(folder).expanduser()

    @property
    def debug(self) -> bool:
        """Whether work is logged to the `loopwise` logger."""
        for environment in self._lineage():
            if environment._debug is not None:
                return environment._debug
        return False

    @property
    def default_dtype(self) -> np.dtype[Any]:
        """The dtype of the floats which `xp` and `random` create outside compiled code."""
        for environment in self._lineage():
            if environment._default_dtype is not None:
                return environment._default_dtype
        return np.dtype(np.float64)

    def manual_seed(self, seed: int) -> None:
        """Start the draws that have no key afresh, here and in nested environments with no seed."""
        if isinstance(seed, bool) or not hasattr(seed, "__index__"):
            raise TypeError(f"seed must be an integer; got {seed!r}")
        if COMPILING.is_held:
            raise TraceError(
                "this would set the seed once, while compiling",
                "Seed the environment before the call, or draw with key=.",
            )
        self._seeds = operator.index(seed), itertools.count()

    def _next_seed(self) -> int:
        """For one call. Unseeded, there is no state for a fork to copy."""
        if seeds := next((each._seeds for each in self._lineage() if each._seeds), None):
            # Threads never get the same count, since taking one is a single step.
            bits = hashlib.blake2b(b"%x %x" % (seeds[0], next(seeds[1])), digest_size=8).digest()
        else:
            bits = os.urandom(8)
        return int.from_bytes(bits, "little", signed=True)

    def register(self, op: Implementation, implementation: Implementation) -> None:
        """Make compiled code call `implementation` wherever it calls `op`.

        The entry holds in this environment and those nested in it.
        """
        for name, value in (("op", op), ("implementation", implementation)):
            if not callable(value):
                raise TypeError(f"{name} must be callable; got {value!r}")
        self._registry[op] = implementation
        self._revision = LATEST[0] = object()

    def dispatch(self, op: Implementation, /, *args: Any, **kwargs: Any) -> Any:
        """Call the implementation that is registered for `op`."""
        implementation = self._registered(op) or standard_implementation(op)
        if implementation is None:
            raise NotImplementedError(
                f"{describe(op)} is not registered; add it with env.register(op, implementation)"
            )
        self._log("dispatch %s", describe(op))
        return implementation(*args, **kwargs)

    def _lineage(self) -> tuple["Environment", ...]:
        """This environment and those it inherits from, innermost first."""
        entered = ENTERED.get()
        return entered[entered.index(self) :] if self in entered else (self, *entered)

    def _resolve(self, own: Mapping[str, Any]) -> Options:
        settings: dict[str, Any] = {}
        for environment in reversed(self._lineage()):
            settings.update(environment._options)
        settings.update(own)
        return Options(**settings)

    def _registry_key(self) -> tuple[object, ...]:
        """Changes whenever the entries that users have added do; empty if there are none."""
        return tuple(each._revision for each in self._lineage() if each._registry)

    def _registered(self, op: object) -> Implementation | None:
        for environment in self._lineage():
            if found := look_up(environment._registry, op):
                return found
        return None

    def _log(self, message: str, *values: object) -> None:
        if self.debug:
            # The request for these records is `debug=True`, whatever the logger's level.
            record = _LOGGER.makeRecord("loopwise", logging.DEBUG, "", 0, message, values, None)
            (_LOGGER if _LOGGER.hasHandlers() else logging.StreamHandler()).handle(record)


ENTERED: ContextVar[tuple[Environment, ...]] = ContextVar("entered", default=(Environment(),))
LATEST = [object()]  # changes whenever any registry does


def current_environment() -> Environment:
    """Return the innermost environment that this thread or task has entered.

    Outside every `with` block, that is the one at the root, which all others inherit from.
    """
    return ENTERED.get()[0]


def state() -> Hashable:
    """Equal whenever the environments that have been entered make calls run alike."""
    environment = current_environment()
    return environment._resolve({}).key(), environment.debug, environment._registry_key()


def look_up(table: Mapping[Any, Implementation], op: object) -> Implementation | None:
    try:
        return table.get(op)
    except TypeError:  # a callable that cannot be hashed is in no table
        return None


def standard_implementation(op: object) -> Implementation | None:
    """loopwise's own version of a function from `math`, NumPy, SciPy, torch or the builtins."""
    # Whoever holds one of torch's or SciPy's has imported it, which nobody else should pay for.
    if str(getattr(op, "__module__", "")).partition(".")[0] == "torch":
        return look_up(_standard_registry("loopwise._hosts.torch.spellings"), op)
    found = look_up(_standard_registry("loopwise._syntax.registry"), op)
    scipy = sys.modules.get("scipy.special")
    if not found and scipy and vars(scipy).get(str(getattr(op, "__name__", ""))) is op:
        return look_up(_standard_registry("loopwise._syntax.scipy_spellings"), op)
    return found


@functools.cache
def _standard_registry(module: str) -> Mapping[Any, Implementation]:
    # By name, because the implementations live in higher layers.
    return dict(importlib.import_module(module).STANDARD)


def describe(op: object) -> str:
    """A callable's name, for messages."""
    if type(owner := getattr(op, "__self__", None)).__name__ == "ufunc":
        return f"{describe(owner)}.{getattr(op, '__name__', '')}"
    name = getattr(op, "__qualname__", None) or getattr(op, "__name__", None)
    if not isinstance(name, str):
        return f"a {type(op).__name__} object"
    # NumPy's own ufuncs name their module only from version 2.2 on.
    is_numpys = type(op).__name__ == "ufunc" and getattr(sys.modules["numpy"], name, None) is op
    module = "numpy" if is_numpys else getattr(op, "__module__", None)
    return name if module in (None, "builtins", "__main__") else f"{module}.{name}"
