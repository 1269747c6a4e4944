"""Who runs a graph."""
