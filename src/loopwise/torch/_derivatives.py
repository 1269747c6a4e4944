"""Makes loopwise's derivatives of captured torch code stop where torch's own would."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from loopwise import _hosts as hosts
from loopwise._api.rules.stop import stop_gradient
from loopwise._hosts.torch.tensors import Tensor
from loopwise._ir.graph import Constant, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops import structured
from loopwise._syntax.session import current
from loopwise._trace.builder import emit
from loopwise._trace.values import from_graph, is_numeric
from loopwise._trees import flatten, map_leaves
from loopwise.torch._aten.table import aten
from loopwise.torch._capture import capturing, hold, release
from loopwise.torch._environment import LocalMode
from loopwise.torch._running import kernels, strides, tensors
from loopwise.torch._running.rewrites import FUNCTIONS, rewrites
from loopwise.torch._running.schemas import Call, leaves, mapped
from loopwise.torch._running.tensors import Content, Held


@contextlib.contextmanager
def differentiable(vet: Callable[[Tensor], None] = lambda tensor: None) -> Iterator[None]:
    """As `capturing`, for code that may use `detach`, `no_grad` or a custom function.

    `vet` sees each tensor that the code uses, and may refuse it.
    """
    session = current()
    before, session.guest = session.guest, _Guest(vet)
    try:
        with torch.inference_mode(False), torch.enable_grad(), capturing(), _Mode(vet):
            yield
    finally:
        session.guest = before


def taken_in(tensor: Tensor) -> Tensor:
    """One that holds JAX's array becomes a read-only argument of the trace."""
    content = tensors.content_of(tensor)
    if content is None or not hosts.host_of(content.array):
        return tensor
    session = current()
    with session.inside(session.root):
        return hold(session.outside.constant(tensors.read(tensor)), tensor.dtype)


class _Guest:
    """Lets captured code call a compiled function, which is then inlined."""

    def __init__(self, vet: Callable[[Tensor], None]) -> None:
        self._vet = vet

    def call(self, inline: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if not (given := list(filter(torch.is_tensor, flatten([args, kwargs])[0]))):
            return inline(args, kwargs)
        for tensor in given:
            self._vet(tensor)
        session = current()
        is_torch, session.is_torch = session.is_torch, False
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            own = map_leaves(lambda x: release(x) if torch.is_tensor(x) else x, (args, kwargs))
            result = inline(*session.heap.adopt(own))
            session.is_torch = is_torch
            result = result if torch.is_grad_enabled() else stop_gradient(result)
            return map_leaves(lambda x: hold(x) if is_numeric(x) else x, result)

    def value_of(self, value: Any) -> Any:
        self._vet(value)
        if (content := tensors.content_of(value)) is None or content.block is None:
            return None
        with current().inside(content.block):
            return release(value)


class _Mode(LocalMode):
    """A detached tensor gets a *twin* storage, with the same values and its own derivative."""

    def __init__(self, vet: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._vet = vet
        self._twins = weakref.WeakKeyDictionary[Any, Any]()  # for a storage, all of its family
        self._blocks = weakref.WeakKeyDictionary[Any, Any]()  # where each twin was made

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            call = Call(op, args, kwargs or {})
            for tensor in call.tensors():
                self._vet(tensor)
            return self._run(call.map(lambda x: taken_in(x) if type(x) is Held else x))

    def _run(self, call: Call) -> Any:
        is_stopped = _is_programs_detach(call.op) or not torch.is_grad_enabled()
        given = {id(each.untyped_storage()) for each in call.tensors() if type(each) is Held}
        written = [
            x for argument, value in call.bound() if argument.is_written for x in leaves(value)
        ]
        before = [(x, content, content.array, content.whole) for x, content in _floats(written)]
        result = call.run(call.op)
        for tensor, content, array, whole in before:
            if is_stopped and kernels.is_traced(content.array):
                content.array = _with_derivative(content, array, whole)
            self._share(tensor.untyped_storage())
        if not is_stopped:
            return result

        def stopped(x: Any) -> Any:
            for _, content in _floats([x]):
                if kernels.is_traced(content.array) and not any(x is each for each in written):
                    if id(x.untyped_storage()) in given:
                        return self._twin(x, content)
                    content.array = _with_derivative(content, None, content.whole)
            return x

        return mapped(stopped, result)

    def _twin(self, view: Tensor, content: Content) -> Tensor:
        storage = view.untyped_storage()
        size = [storage.nbytes() // view.element_size()]
        base = torch.Tensor._make_wrapper_subclass(Held, size, dtype=view.dtype, device="cpu")
        twin, array = base.untyped_storage(), _with_derivative(content, None, content.whole)
        twin._loopwise_content = Content(content.dtype, content.block, array, content.whole)
        family = self._twins[twin] = self._twins.setdefault(storage, weakref.WeakSet([storage]))
        family.add(twin)
        self._blocks[twin] = current().block
        with tensors.unwatched():
            return tensors.as_held(
                base.as_strided(view.shape, view.stride(), view.storage_offset())
            )

    def _share(self, storage: Any) -> None:
        content = storage._loopwise_content
        for twin in list(self._twins.get(storage, ())):
            if twin is not storage and self._blocks.get(twin, current().root).is_open:
                other = twin._loopwise_content
                other.array = _with_derivative(content, other.array, other.whole)
                other.whole = content.whole


def _is_programs_detach(op: Any) -> bool:
    """Autograd detaches what it saves too, but without going through the dispatcher."""
    is_excluded = torch._C._dispatch_tls_is_dispatch_key_excluded
    return op is aten.detach.default and is_excluded(torch._C.DispatchKey.ADInplaceOrView)


@rewrites(torch.Tensor.data.__get__, table=FUNCTIONS)
def _data(x: Tensor) -> Any:
    """It would look like one of autograd's own."""
    is_traced = any(kernels.is_traced(content.array) for _, content in _floats([x]))
    return x.detach() if is_traced else NotImplemented


@rewrites(torch.detach_, torch.Tensor.detach_, table=FUNCTIONS)
def _detach_in_place(x: Tensor) -> Any:
    """No operator stands for it."""
    for _, content in _floats([x]):
        if kernels.is_traced(content.array):
            tensors.write(x, from_graph(emit(op.stop_gradient, kernels.as_value(tensors.read(x)))))
    return NotImplemented


def _floats(values: Sequence[Any]) -> list[tuple[Tensor, Content]]:
    held = [(x, tensors.content_of(x)) for x in values if type(x) is Held and x.is_floating_point()]
    return [(x, content) for x, content in held if content]


def _with_derivative(content: Content, source: Any, whole: strides.Geometry) -> Any:
    """A storage's values, with the derivative of another array for that storage, if any."""
    value = kernels.as_value(content.array)
    # torch turns forward mode off too in a custom function, and otherwise only for inference.
    if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
        return from_graph(_without_rule(value))
    fixed = emit(op.stop_gradient, value)
    if not kernels.is_traced(source):
        return from_graph(fixed)
    old = strides.read(whole, content.whole, kernels.as_value(source))
    zero = emit(op.subtract, emit(op.stop_gradient, old), old)
    is_finite = emit(op.equal, zero, Constant(0, zero.type.dtype))
    return from_graph(emit(op.select, is_finite, emit(op.subtract, fixed, zero), fixed))


def _without_rule(value: Value) -> Value:
    session, param = current(), Var(value.type)
    problem = (
        "it runs a torch.autograd.Function, whose backward cannot be traced; write it with "
        "torch's operators, or use loopwise.torch.call_torch"
    )
    rule = structured.Rule(session.locate(), 1, is_implicit=False, problem=problem)
    body = Region([param], [], [param])
    return session.append(structured.Call(inputs=[value], name="custom", body=body, rule=rule))[0]
