"""Internal: from two geometries and keypoints to relations, and from relations to G."""
