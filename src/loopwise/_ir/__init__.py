"""The graph: typed SSA with regions, which every front end builds and every backend runs."""
