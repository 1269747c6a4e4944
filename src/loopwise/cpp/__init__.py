"""Compiled functions as C++ that needs neither loopwise nor a JIT."""

from loopwise.cpp._export import export
from loopwise.cpp._load import load

__all__ = ["export", "load"]
