"""Internal: one domain, which answers questions about itself."""
