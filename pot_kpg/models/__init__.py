"""Internal: the public solvers. Each states a problem, chooses a route, solves and warns."""
