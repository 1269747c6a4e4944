"""Dask as the host: a call adds tasks to the graph, and each runs the kernel on NumPy's chunks."""

from loopwise._hosts.dask.host import HOST

__all__ = ["HOST"]
