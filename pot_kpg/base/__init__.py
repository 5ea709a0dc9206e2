"""Internal: backends, errors, limits, and the readers of arrays, names, pairs and labels."""
