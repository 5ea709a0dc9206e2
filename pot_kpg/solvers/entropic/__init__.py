"""Internal: Sinkhorn's iteration, accelerated, on any kernel."""
