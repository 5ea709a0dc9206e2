"""Internal: transport without entropy."""
