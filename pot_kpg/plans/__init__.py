"""Internal: dense, sparse and lazy plans."""
