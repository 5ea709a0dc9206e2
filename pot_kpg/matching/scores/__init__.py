"""Internal: a file for each model of what a true pair looks like."""
