"""JAX's functions on tensors, and torch's on JAX's arrays. JAX is imported on the first call."""

from collections.abc import Callable
from typing import Any

import torch

from loopwise._api.function import is_in_dynamo
from loopwise._extras import require


def call_jax(jax_fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a JAX function on trees of tensors, as one differentiable torch operation.

    The function gets a JAX array for each tensor, and anything else as it is. The arrays among
    its results come back as tensors. JAX computes the derivatives that torch asks for.

    Examples
    --------
    >>> import jax.numpy as jnp, torch
    >>> from loopwise.torch import call_jax
    >>> x = torch.tensor([3.0, 4.0], requires_grad=True)
    >>> call_jax(jnp.linalg.norm, x).backward()
    >>> x.grad
    tensor([0.6000, 0.8000])
    """
    if is_in_dynamo():
        return torch.compiler.disable(call_jax)(jax_fn, *args, **kwargs)
    _prepare("call_jax", jax_fn)
    from loopwise.torch._crossing import to_jax

    return to_jax.call(jax_fn, args, kwargs)


def call_torch(torch_fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a torch function on trees of JAX's arrays, as one differentiable JAX operation.

    The function gets a tensor for each array, and anything else as it is. The tensors among its
    results come back as JAX's arrays. It may run several times, so it should have no effects.
    Tensors that it closes over, such as a module's parameters, are read whenever it runs, also
    under `jax.jit`, and get no gradients: pass them as arguments for that.

    Examples
    --------
    >>> import jax, jax.numpy as jnp, torch
    >>> from loopwise.torch import call_torch
    >>> jax.grad(lambda x: call_torch(torch.linalg.norm, x))(jnp.array([3.0, 4.0]))
    Array([0.6, 0.8], dtype=float32)
    """
    _prepare("call_torch", torch_fn)
    from loopwise.torch._crossing import to_torch

    return to_torch.call(torch_fn, args, kwargs)


def _prepare(name: str, function: Any) -> None:
    require(f"loopwise.torch.{name}", "jax", "jax")
    if not callable(function):
        raise TypeError(f"{name} needs a function first; got {function!r}")
