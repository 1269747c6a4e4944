"""Traced values, and the operations that turn their use into a graph."""
