"""Internal: the adapters, which are the only callers of POT's solvers."""
