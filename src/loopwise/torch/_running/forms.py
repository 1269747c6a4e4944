"""Asks torch's meta kernels for a call's errors, and for the forms of its results."""

import functools
from collections.abc import Hashable
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from loopwise._hosts.torch.tensors import Tensor
from loopwise.torch._running.dtypes import UnservedError, computed
from loopwise.torch._running.schemas import Call, arguments, mapped
from loopwise.torch._running.tensors import Form, unwatched

_MOST_KEPT = 8192
# Their CPU kernels insist on it, and their meta kernels do not.
_ONE_DTYPE = {
    getattr(torch.ops.aten, name).default
    for name in ("mm", "bmm", "mv", "addmm", "addmv", "addbmm", "baddbmm", "convolution")
}
# Their CPU kernels keep channels last, which decides whether a later reshape is a view.
_KEEP_FORMAT = {
    getattr(torch.ops.aten, name).default
    for name in (
        *("convolution", "pixel_shuffle", "pixel_unshuffle"),
        *(f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (2, 3)),
    )
}
# These have no meta kernel.
_BROADCASTING = {
    getattr(torch.ops.aten, name).default
    for name in ("binomial", "_sample_dirichlet", "_standard_gamma_grad", "_dirichlet_grad")
}


class Cache(dict[Hashable, Any]):
    def keep(self, key: Hashable, value: Any) -> Any:
        if len(self) >= _MOST_KEPT:
            self.clear()
        self[key] = value
        return value


_KNOWN = Cache()


def signature(call: Call, tensors: list[Tensor]) -> Hashable:
    """All of a call but its tensors' values. The tensors are added to the list."""
    args, keywords = _describe(call.args, tensors), _describe(call.kwargs.values(), tensors)
    return call.op, args, keywords, tuple(call.kwargs), torch.get_default_dtype()


def _describe(values: Any, tensors: list[Tensor]) -> Hashable:
    parts: list[Any] = []
    for value in values:
        if type(value) is int or value is None:
            parts.append(value)
        elif isinstance(value, torch.Tensor):
            tensors.append(value)
            parts.append((value.dtype, value.shape, value.stride()))
        elif isinstance(value, list | tuple):
            parts.append(_describe(value, tensors))
        else:  # the text tells 1 from 1.0 and True, and 0.0 from -0.0
            parts.append("" if isinstance(value, torch.Generator) else repr(value))
    return tuple(parts)


def results(call: Call, key: Hashable) -> Any:
    """A `Form` in place of each tensor; `NotImplemented` if the meta kernel cannot tell."""
    try:
        return _KNOWN[key]
    except KeyError:
        pass
    if call.op in _ONE_DTYPE and len(dtypes := {str(x.dtype) for x in call.tensors()}) > 1:
        raise RuntimeError(f"{call.op} needs one dtype, but got {' and '.join(sorted(dtypes))}")
    with unwatched():
        trial = call.map(_on_meta)
        if any(each.name == "device" and each.is_keyword for each in arguments(call.op)):
            trial = trial._replace(kwargs={**trial.kwargs, "device": torch.device("meta")})
        try:
            if call.op in _BROADCASTING:
                found = _form(functools.reduce(torch.add, trial.tensors()))
            elif call.op in _KEEP_FORMAT:
                found = _form(_in_format_of(trial.tensors(), trial.run(call.op)))
            else:
                found = mapped(_form, trial.run(call.op))
        except RuntimeError as error:
            cannot_tell = isinstance(error, NotImplementedError) or "meta" in str(error).lower()
            if call.op.namespace == "aten" and not cannot_tell:
                raise
            found = NotImplemented
    return _KNOWN.keep(key, found)


def _in_format_of(inputs: list[Tensor], result: Tensor) -> Tensor:
    formats = set(map(suggest_memory_format, inputs)) - {torch.contiguous_format}
    return torch.empty_like(result, memory_format=formats.pop()) if formats else result


def _on_meta(value: Any) -> Any:
    if isinstance(value, complex):
        raise UnservedError("with complex numbers")
    if not isinstance(value, torch.Tensor):
        return None if isinstance(value, torch.Generator) else value
    computed(value.dtype)
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _form(result: Any) -> Any:
    if not isinstance(result, torch.Tensor):
        return result
    computed(result.dtype)
    return Form.of(result)
