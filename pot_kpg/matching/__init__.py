"""Internal: the loop that grows a few keypoints into a matching, and what it returns."""
