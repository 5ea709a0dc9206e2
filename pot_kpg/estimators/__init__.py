"""Internal: the estimators that `pot_kpg` exports, and help with choosing keypoints."""
