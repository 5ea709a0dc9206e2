"""Internal: turns what the caller gave into one checked, immutable problem."""
