"""Internal: from points and keypoints to relations, and from relations to G."""
