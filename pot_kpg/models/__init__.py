"""Internal: the solvers that `pot_kpg` exports. Each states a problem and picks an engine."""
