"""Internal: solvers of masked problems, and the only callers of POT's solvers.

An engine takes float64 NumPy arrays and positive weights. It knows nothing of keypoints, and reads
+inf in a cost as a closed pair.
"""
