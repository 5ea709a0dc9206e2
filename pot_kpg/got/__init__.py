"""Internal: Graph Optimal Transport on one pair of token sets."""
