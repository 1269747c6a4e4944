"""JAX as the host. This is only imported once one of its arrays has been seen."""

from loopwise._hosts.jax.host import HOST

__all__ = ["HOST"]
