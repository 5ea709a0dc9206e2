"""Internal: solvers of problems without keypoints.

A solver takes float64 NumPy arrays and positive weights, and reads +inf in a cost as a forbidden
pair. It returns a status and never warns.
"""
