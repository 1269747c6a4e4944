"""Runs torch's own code on traced values, and hands back its results and its writes."""

import collections
import functools
import weakref
from collections.abc import ItemsView, Iterator, KeysView, Mapping, Sequence, ValuesView
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from loopwise._environment import describe
from loopwise._errors import TraceError
from loopwise._hosts.torch.spellings import default_dtype
from loopwise._hosts.torch.tensors import NUMPY_DTYPES, TORCH_DTYPES
from loopwise._ir.types import FLOAT32, FLOAT64, DType
from loopwise._syntax import calls, tensors
from loopwise._syntax.objects import is_plain_instance, reachable, usable
from loopwise._syntax.session import current
from loopwise._syntax.source import Owner, owner_of
from loopwise._trace import layout
from loopwise._trace.elementwise import Masked, assigned, astype
from loopwise._trace.scalars import Traced, blame, strong, wrap
from loopwise._trace.storage import Content, TracedArray
from loopwise._trace.table import Table
from loopwise._trace.values import graph_value, is_numeric, kind_of_any, operand, viewable
from loopwise._trees import split
from loopwise.torch._capture import hold, release
from loopwise.torch._derivatives import differentiable
from loopwise.torch._on_traced.aliasing import same_view
from loopwise.torch._on_traced.proxies import Proxy
from loopwise.torch._running import tensors as storages

_TAKE_A_DTYPE = ("to", "type", "type_as", "result_type", "double")


@dataclass
class Number:
    """A scalar that must become a tensor, even if it is one of Python's numbers."""

    value: Any


class _Pair(NamedTuple):
    """A tensor and the traced value that it stands for, with what each held when they agreed."""

    tensor: Any
    value: Any
    stored: object
    content: object


def run(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Unlike torch, it takes a Python number for the first tensor, as variables often start."""
    default_dtype()  # which the trace may now depend on
    try:
        return Leaf(function, args, kwargs).run()
    except (TypeError, AttributeError) as error:
        if not args or type(args[0]) not in (bool, int, float) or vars(error).get("_blame"):
            raise
    return Leaf(function, [Number(args[0]), *args[1:]], kwargs).run()


class Leaf:
    def __init__(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._session = current()
        self._function, self._args, self._kwargs = function, args, dict(kwargs)
        self._capture = ExitStack()
        self._is_capturing = False
        self._pairs: dict[int, _Pair] = {}  # by the tensor's id
        self._taken: dict[int, tuple[Any, Any]] = {}  # so that one object is one object inside
        self._given: dict[int, Any] = {}
        self._python_numbers: list[Traced] = []
        self._dtype = self._widest_float()
        name = getattr(function, "__name__", "")
        self._widens = name not in _TAKE_A_DTYPE and not name.startswith("new_")
        self._is_weak = False  # whether its only floats are Python's, and so its results too

    def run(self) -> Any:
        try:
            with self._capture:
                self._resume()
                result = self._function(*map(self.take, self._args), **self.take(self._kwargs))
                is_lazy = isinstance(result, Iterator)
                result = list(result) if is_lazy else result
            result = self._give(result)
        except Exception as error:
            raise self._explained(error) from error.__cause__
        return self._session.heap.adopt(iter(result) if is_lazy else result)

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, NotImplementedError):
            error = TraceError(f"{describe(self._function)} cannot take traced values: {error}")
        # torch wants some numbers as Python's own, and hides why it could not have them.
        behind = self._session.choices_behind
        if needed := [var for var in blame(*self._python_numbers) if behind([var])]:
            vars(error)["_blame"] = needed
        return error

    def _resume(self) -> None:
        self._capture.enter_context(torch._C._DisableAutocast())  # a trace outlives that block
        self._capture.enter_context(differentiable())
        self._is_capturing = True

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For the interpreter, and what it reads from outside, in the middle of a leaf."""
        if not self._is_capturing:
            yield
            return
        self._capture.close()
        self._is_capturing = False
        try:
            yield
        finally:
            self._resume()

    def _widest_float(self) -> DType | None:
        """Floats of different dtypes meet in the wider, as in NumPy, where torch would refuse."""
        outside, found = self._session.outside, set()
        for each in reachable([self._args, self._kwargs], outside.holds):
            if is_numeric(each) and (kind := kind_of_any(each)).is_float and not kind.weak:
                found.add(kind.computed)
            elif tensors.is_module(each):
                found.add(outside.read(each, _widest_weight))
        return next((each for each in (FLOAT64, FLOAT32) if each in found), None)

    def take(self, value: Any) -> Any:
        """What torch's code is to see of one of the interpreter's values."""
        if id(value) not in self._taken:
            self._taken[id(value)] = value, self._converted(value)
        return self._taken[id(value)][1]

    def _converted(self, value: Any) -> Any:
        outside = self._session.outside
        value = usable(outside.settle(value))
        if isinstance(value, Masked | Table):
            raise value.refusal("torch's functions")
        if isinstance(value, torch.Tensor):  # which code that is not interpreted has read
            outside.reads.is_volatile = True
            with self.paused():
                value = outside.constant(value)
        if isinstance(value, Number):
            return self._tensor(value.value)
        if isinstance(value, np.integer):
            return int(value)
        if is_numeric(value) and type(value) not in (bool, int, float):
            return self._tensor(value)
        if isinstance(value, np.dtype) or (
            isinstance(value, type) and issubclass(value, np.number)
        ):
            return TORCH_DTYPES[np.dtype(value)]
        if type(value) in (list, tuple) and any(map(tensors.is_tensor, value)):
            value = type(value)(Number(x) if type(x) is float else x for x in value)
        if parts := split(value):
            return parts[0].build(map(self.take, parts[1]))
        if isinstance(value, MethodType):
            function, receiver = (calls.part_of(value, name) for name in ("__func__", "__self__"))
            return MethodType(self.take(function), self.take(receiver))
        if isinstance(value, ModuleType) and not value.__name__.startswith(("torch", "math")):
            return Proxy(self, value)
        if tensors.is_module(value) or (outside.holds(value) and _is_torchs_object(value)):
            return self._proxy(value)
        if callable(value) and not isinstance(value, type) and _is_users(value):
            return functools.partial(self._call_back, value)
        outside.pin(value)
        outside.reads.is_volatile |= is_plain_instance(value) and not tensors.is_leaf(value)
        return value

    def _proxy(self, value: Any) -> Any:
        proxy = Proxy(self, value)
        self._given[id(proxy)] = value
        return proxy

    def _tensor(self, value: Any) -> Any:
        kind, entries = kind_of_any(value), operand(value)
        if isinstance(value, Traced) and kind.weak:
            self._python_numbers.append(value)
        if kind.is_float and self._dtype is None:
            self._is_weak = self._widens and "dtype" not in self._kwargs
        elif kind.is_float and (self._widens or kind.weak):
            entries = astype(entries, self._dtype, copy=False)
        tensor = hold(entries if isinstance(entries, TracedArray) else strong(entries))
        self._pair(tensor, viewable(value) if isinstance(value, np.ndarray) else value)
        return tensor

    def _pair(self, tensor: Any, value: Any) -> None:
        content = value.storage.content if isinstance(value, TracedArray) else None
        self._pairs[id(tensor)] = _Pair(tensor, value, _stored(tensor), content)

    def _call_back(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        session = self._session
        given = self._give([list(args), kwargs])
        with self.paused():
            caller, session.is_torch = session.is_torch, True
            result = calls.call(function, *session.heap.adopt(given))
            session.is_torch = caller
        for tensor, value, _, content in list(self._pairs.values()):
            now = value.storage.content if isinstance(value, TracedArray) else None
            if now is not content and isinstance(now, Content):
                tensor.copy_(hold(value))
                self._pair(tensor, value)
        return self.take(result)

    def _give(self, result: Any) -> Any:
        """The interpreter's value for one of torch's, once what was written has been passed on."""
        for tensor, value, stored, _ in list(self._pairs.values()):
            if _stored(tensor) != stored:
                self._write(value, release(tensor))
                self._pair(tensor, value)
        return self._restored(result)

    def _write(self, target: Any, new: Any) -> None:
        name = describe(self._function)
        if not isinstance(target, TracedArray) or target.storage.is_outside:
            if any(map(tensors.is_module, self._args)):
                raise TraceError(
                    f"{name} writes to a buffer or a parameter, which compiled code cannot change",
                    "Call .eval() on the module, or give a norm track_running_stats=False.",
                )
            if not isinstance(target, TracedArray):
                raise TraceError(
                    f"{name} writes to a value with no dimensions, which cannot be changed",
                    "Use the form that returns its result. A buffer cannot be changed at all.",
                )
        if np.shape(new) != target.shape:
            raise TraceError(
                f"{name} changes an array's shape in place", "Use the form that returns its result."
            )
        target.write(assigned(new, target.dtype, target.shape))

    def _restored(self, value: Any) -> Any:
        if id(value) in self._given:
            return self._given[id(value)]
        if isinstance(value, torch.Tensor):
            return self._traced(value)
        if isinstance(value, KeysView | ValuesView | ItemsView):
            value = list(value)
        value = as_named_tuple(value)
        if parts := split(value):
            return parts[0].build(map(self._restored, parts[1]))
        return tuple(value) if isinstance(value, torch.Size) else value

    def _traced(self, tensor: Any) -> Any:
        if pair := self._pairs.get(id(tensor)):
            return pair.value
        sharing = [pair for pair in self._pairs.values() if _share(pair.tensor, tensor)]
        arrays = [pair for pair in sharing if isinstance(pair.value, TracedArray)]
        value = None
        for base, array, _, _ in arrays:
            if value is None and base.is_contiguous() and array.dtype == NUMPY_DTYPES[base.dtype]:
                value = same_view(array, base, tensor)
        if value is None:
            value = release(tensor)
            if isinstance(value, TracedArray):
                operands = [pair.value for pair in self._pairs.values()]
                value = layout.laid_out_like(value, operands)
                for pair in arrays:
                    layout.entangle(value, pair.value)
            elif self._is_weak and tensor.dtype is torch.float64:
                value = wrap(graph_value(value), weak=True)
        self._session.from_torch.add(
            value.storage.held().value if isinstance(value, TracedArray) else graph_value(value)
        )
        self._pair(tensor, value)
        if tensors.is_tensor(value):
            self._taken[id(value)] = value, tensor
        return value


def _stored(tensor: Any) -> object:
    """Equal for as long as nothing writes to a tensor."""
    content = storages.content_of(tensor)
    array = storages.read(tensor) if content is None or content.array is None else content.array
    entries = graph_value(array) if isinstance(array, TracedArray | Traced) else array.tobytes()
    return entries, tensor.shape, tensor.stride()


def _share(a: Any, b: Any) -> bool:
    return a.untyped_storage() is b.untyped_storage()


def _widest_weight(module: Any, key: None) -> DType | None:
    dtypes = {each.dtype for each in (*module.parameters(), *module.buffers())}
    if torch.float64 in dtypes:
        return FLOAT64
    return FLOAT32 if any(each.is_floating_point for each in dtypes) else None


def _is_torchs_object(value: Any) -> bool:
    """Such as a hook that has settings."""
    home = tensors.home_of(type(value))
    return home.startswith("torch.nn") and is_plain_instance(value)


def _is_users(function: Any) -> bool:
    if isinstance(function, FunctionType):
        return not tensors.is_leaf(function) and owner_of(function) is not Owner.FOREIGN
    return not (
        tensors.is_leaf(function) or isinstance(function, weakref.ref | BuiltinFunctionType)
    )


def as_named_tuple(value: Any) -> Any:
    """A tree can hold a named tuple, and not one of `torch.return_types`."""
    if isinstance(value, tuple) and hasattr(value, "n_fields"):
        return _named_like(type(value))(*value)
    return value


@functools.cache
def _named_like(cls: Any) -> Any:
    return collections.namedtuple(cls.__name__, cls.__match_args__)
