"""How much likelier than by chance a conserved edge has two given types.

The ratio has two factors. One is for the arcs' forms, their directions and weights, which are
presumed to mean the same on both sides. The other is for the user's types, of which nothing is
presumed: it is the posterior mean of a Poisson rate under a gamma prior of mean 1.
"""

from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.special import gammaln

from ...base._entries import entries, listed, values_at
from ...geometry._edges import Edges

_SHAPES = np.geomspace(1e-3, 1e3, 13)  # of the prior: from types that pair off to unrelated ones
_FLOOR = 0.1  # a search avoids unlike types, and so meets too few: they must never veto an edge


class Affinity:
    """From the expected number of `conserved` arcs in each pair of types that occurs."""

    def __init__(self, graphs: tuple[Edges, Edges], conserved: scipy.sparse.csr_array) -> None:
        self._graphs, self._conserved, self._total = graphs, conserved, float(conserved.sum())
        (A, B), (counts, s, t) = graphs, entries(conserved)
        self._named = A.named or B.named
        a, b = (np.bincount(G.form_of, G.shares) for G in graphs)
        met = scipy.sparse.coo_array((counts, (A.form_of[s], B.form_of[t])), (len(a), len(b)))
        # Half counted, half presumed.
        alike = np.outer(a, b) * (1 + np.equal.outer(A.forms, B.forms) / b)
        alike /= alike.sum()
        self._forms = (alike + (met.toarray() + alike) / (self._total + 1)) / 2 / np.outer(a, b)
        self._met = (met.toarray() + 1e-9) / np.outer(a, b)

    @cached_property
    def table(self) -> np.ndarray:
        """For all pairs of types."""
        s, t = np.indices(self._conserved.shape).reshape(2, -1)
        return self.of_types(s, t).reshape(self._conserved.shape)

    def of_types(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        A, B = self._graphs
        ratios = self._forms[A.form_of[s], B.form_of[t]]
        return ratios * self._learned(s, t) if self._named else ratios

    def of_arcs(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Where their heads are partners. At a country, it tells nothing that two arcs both mean
        "born in": most of its arcs do.
        """
        A, B = self._graphs
        ratios = self.of_types(A.type_of[a], B.type_of[b])
        if not self._named:
            return ratios
        ours = values_at(self._usual[0], A.heads[a], B.type_of[B.reverse[b]])
        theirs = values_at(self._usual[1], B.heads[b], A.type_of[A.reverse[a]])
        return ratios / np.sqrt((1 + ours) * (1 + theirs))

    def _learned(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        others = (values_at(self._conserved, s, t) - 1).clip(0)  # no edge vouches for itself
        return _FLOOR + (1 - _FLOOR) * (others + self._shape) / (self._chance(s, t) + self._shape)

    def _chance(self, s: np.ndarray, t: np.ndarray) -> np.ndarray:
        """The count that the forms alone would give."""
        A, B = self._graphs
        return self._met[A.form_of[s], B.form_of[t]] * A.shares[s] * B.shares[t]

    @cached_property
    def _shape(self) -> float:
        """The one under which the counts are likeliest. Equally common types are taken together."""
        counts, s, t = entries(self._conserved)
        (a, many_a), (b, many_b) = (
            np.unique(G.form_of + 1j * G.shares, return_index=True, return_counts=True)[1:]
            for G in self._graphs
        )
        chance, every, fits = self._chance(s, t), self._chance(a[:, None], b), []
        for k in _SHAPES:
            # A count below 1 is the probability of one edge.
            rising = np.where(counts < 1, counts * np.log(k), gammaln(counts + k) - gammaln(k))
            unmet = k * many_a @ np.log1p(every / k) @ many_b
            fits.append(rising.sum() - counts @ np.log(chance + k) - unmet)
        return float(_SHAPES[np.argmax(fits)])

    @cached_property
    def _usual(self) -> tuple[scipy.sparse.csr_array, scipy.sparse.csr_array]:
        """For each node and each type of the other side, the mean ratio above 1 of its arcs."""
        (A, B), (counts, s, t) = self._graphs, entries(self._conserved)
        s, t = s[counts > 1], t[counts > 1]
        excess = listed((self._learned(s, t) - 1).clip(0), s, t, self._conserved.shape)
        return (A.profiles @ excess).sorted_indices(), (B.profiles @ excess.T).sorted_indices()
