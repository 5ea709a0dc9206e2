"""The source's class centres, which stand in as the partners of labelled target rows."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from ..base._backends import Array
from ..base._limits import require_memory
from ..geometry._points import Points
from ..plans._plan import Plan
from ..problem._weights import Weights

_SHARE_BYTES = 48  # of a row's share in a centre, with its copies
_OUTWEIGHED = (
    "The labelled target rows of a class weigh more than it does in the source, so the plan "
    "departs from the source's weights. To keep them, give that class more weight."
)


def require_centres(source: Points, count: int) -> None:
    what = f"Pairing {count:,} labelled target rows with the classes of {len(source):,} rows"
    remedy = "A few labels a class are enough: mark the others with -1."
    require_memory(what, _SHARE_BYTES * count * len(source), remedy)


class ClassCentres:
    """A centre for each labelled target row. It takes its mass from the rows of its class."""

    def __init__(self, members: np.ndarray, Yt: np.ndarray, weights: Weights) -> None:
        a, labelled = weights.a, Yt.any(1)
        members = members * np.where(a @ members > 0, a[:, None], 1)
        shares = (members / members.sum(0))[:, Yt[labelled].argmax(1)].T
        self._shares, masses = scipy.sparse.csr_array(shares), weights.b[labelled]
        left, room = a - masses @ shares, a.sum() - masses.sum()
        self.doubts = [] if left.min() >= -1e-9 * a.max() else [_OUTWEIGHED]
        left = np.maximum(left, 0)
        # Rounding must not leave mass to one side when the other has none.
        left *= room / left.sum() if room > 1e-12 * a.sum() else 0
        self.weights = replace(weights, a=np.append(left, masses))

    def below(self, rows: Array) -> Array:
        """Values on the source's rows, with their means on the centres below them."""
        stack = scipy.sparse.vstack if scipy.sparse.issparse(rows) else np.vstack
        return stack([rows, self._shares @ rows])

    def handed_back(self, plan: Plan) -> Plan:
        """The plan with what the centres send given to the rows that they are the means of."""
        rows = scipy.sparse.eye_array(self._shares.shape[1])
        return plan.shared_out(scipy.sparse.hstack([rows, self._shares.T], format="csr"))
