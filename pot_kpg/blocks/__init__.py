"""Internal: costs and plans that are visited block by block, here or on a cluster."""
