"""Internal: dense, sparse and factored costs, and the passes over them in blocks."""
