"""The convex models in cvxpy, for checking the package's solvers on small problems.

They are written from the paper's masked formulation, and share only the reading of arguments with
the solvers that they check. Each takes the arguments of its namesake, with these differences:

- `method` is ``"auto"`` (HiGHS for a linear program, else Clarabel) or a solver's name in cvxpy.
- `stopThr` defaults to 1e-6, which an interior-point method can keep. `warmstart` is unused.
- The ``2`` variants have no gradients, and the log has no potentials.
- With entropy or penalties, coefficients that spread over more than 1e6 get a `ConvergenceWarning`.
- Where cvxpy calls its answer inaccurate, that counts as converged only if a second run, to a
  tolerance of 1e-7, ends as optimal at the same value.
- A problem of more than 250,000 pairs is refused.

Examples
--------
>>> G = [[0, 1, 3], [2, 0, 1], [1, 2, 0]]
>>> kpg_rl([], [], None, G, K=[(0, 1)]).argmax(axis=1)
array([1, 2, 0])
>>> round(float(kpg_rl2([], [], None, G, K=[(0, 1)])), 6)
1.0
"""

from ._comparison import cross_check
from ._solvers import (
    kpg_rl,
    kpg_rl2,
    kpg_rl_kp,
    kpg_rl_kp2,
    partial_kpg_rl,
    partial_kpg_rl2,
    unbalanced_kpg_rl,
    unbalanced_kpg_rl2,
)

__all__ = [
    "cross_check",
    "kpg_rl",
    "kpg_rl2",
    "kpg_rl_kp",
    "kpg_rl_kp2",
    "partial_kpg_rl",
    "partial_kpg_rl2",
    "unbalanced_kpg_rl",
    "unbalanced_kpg_rl2",
]
