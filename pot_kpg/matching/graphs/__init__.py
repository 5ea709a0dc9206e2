"""Internal: the costs and the judgement of a match between two graphs."""
