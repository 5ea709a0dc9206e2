"""A graph's arcs, each with one type."""

from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.stats import rankdata

from ..base._entries import entries, listed, values_at, with_values
from ._scaling import unit_rows

_WEIGHT_LEVELS = 3  # quantiles: more tell edges apart, and fewer are easier to estimate
_FORMS = 4 * (_WEIGHT_LEVELS + 1)
_LEARNABLE = 10  # arcs: a rarer set of types stands for its rarest member, which tells the most
_WALK_STEPS, _PERSISTENCE = 15, 0.85  # of the personalised PageRank


class Edges:
    """Each node's neighbours. An edge is two arcs, which `all` lists with a 1.

    Each arc has a tail, a head, a `reverse`, a `type_of` it, and the `chance` that two nodes of
    these degrees are linked. A type has its `shares` of the arcs, and a `form_of` it in `forms`: a
    direction (out, in, both) and a quantile of the weight. Where the user has `named` types, they
    divide the forms further.
    """

    def __init__(self, adjacency: scipy.sparse.csr_array, typed: np.ndarray | None = None) -> None:
        A = scipy.sparse.csr_array(adjacency - scipy.sparse.diags_array(adjacency.diagonal()))
        A.eliminate_zeros()
        quantiles = (rankdata(A.data) - 0.5) / max(A.nnz, 1)
        level, arcs = with_values(A, 1 + np.floor(_WEIGHT_LEVELS * quantiles)), A.sign()
        # A form's name is 4 times its level, plus its direction.
        forms = scipy.sparse.csr_array(arcs + 2 * arcs.T + 4 * level.maximum(level.T))
        names, self.tails, self.heads = entries(forms := forms.sorted_indices())
        self.all = listed(1, self.tails, self.heads, A.shape)
        self.reverse = np.lexsort((self.tails, self.heads))
        self._levels, self.named = names // 4, typed is not None
        if typed is not None:
            names = names + _FORMS * _relations(typed, with_values(forms, np.arange(forms.nnz)))
        types, self.type_of = np.unique(names, return_inverse=True)
        self.forms, self.form_of = np.unique(types % _FORMS if A.nnz else [0], return_inverse=True)
        self.shares = np.bincount(self.type_of) / forms.nnz if A.nnz else np.ones(1)
        self.degrees = np.diff(self.all.indptr).astype(np.float64)
        stubs = self.degrees[self.tails] * self.degrees[self.heads] / max(forms.nnz, 1)
        self.chance = -np.expm1(-stubs)

    @cached_property
    def layers(self) -> list[scipy.sparse.csr_array]:
        return [self.all * self.weighted(self.type_of == t) for t in range(len(self.shares))]

    @cached_property
    def profiles(self) -> scipy.sparse.csr_array:
        """The share of each type among each node's arcs."""
        shape = len(self.degrees), len(self.shares)
        return listed(1 / self.degrees[self.tails], self.tails, self.type_of, shape)

    def leaving(self, nodes: np.ndarray) -> tuple["Edges", np.ndarray]:
        """With only the arcs whose tails are in a mask, and their numbers. It has no `reverse`."""
        part, arcs = Edges.__new__(Edges), np.flatnonzero(nodes[self.tails])
        part.tails, part.heads, part.type_of = (
            self.tails[arcs],
            self.heads[arcs],
            self.type_of[arcs],
        )
        part.all = listed(1, part.tails, part.heads, self.all.shape)
        part.shares, part.degrees = self.shares, self.degrees
        return part, arcs

    def weighted(self, by_arc: np.ndarray) -> scipy.sparse.csr_array:
        return with_values(self.all, by_arc.astype(np.float32))

    @property
    def signature(self) -> np.ndarray:
        """Each node's log degree and its means at one and two steps, and its clustering."""
        links, sizes = self.all.astype(float), np.log1p(self.degrees)
        walk = scipy.sparse.diags_array(1 / np.maximum(self.degrees, 1)) @ links
        closed = ((links @ links) * links).sum(1) / (1 + self.degrees**2.0)
        found = np.c_[sizes, walk @ sizes, walk @ (walk @ sizes), closed]
        return (found - found.mean(0)) / (found.std(0) + 1e-9)

    def positions(self, anchors: np.ndarray) -> np.ndarray:
        """Each node's centred, unit-length profile of personalised PageRank from the anchors."""
        if not anchors.size:
            return anchors
        links, reach = self.weighted(self._levels), anchors
        walk = scipy.sparse.diags_array(_PERSISTENCE / np.maximum(links.sum(1), 1)) @ links
        for _ in range(_WALK_STEPS):
            reach = anchors + walk @ reach
        reach = np.sqrt(reach / reach.sum(0))
        return unit_rows(reach - reach.mean(0))


def _relations(typed: np.ndarray, numbers: scipy.sparse.csr_array) -> np.ndarray:
    """For each arc in `numbers`, a code for the set of the user's types on it, out and in."""
    u, v, kinds = typed[typed[:, 0] != typed[:, 1]].T
    arcs, kinds = values_at(numbers, np.r_[u, v], np.r_[v, u]), np.r_[2 * kinds, 2 * kinds + 1]
    hashes = np.random.default_rng(0).integers(2**63, size=len(np.bincount(kinds)), dtype=np.uint64)
    sets = np.zeros(numbers.nnz, np.uint64)
    np.add.at(sets, arcs, hashes[kinds])
    _, codes, counts = np.unique(sets, return_inverse=True, return_counts=True)
    order = np.lexsort((np.bincount(kinds)[kinds], arcs))
    rarest = hashes[kinds[order[np.unique(arcs[order], return_index=True)[1]]]]
    return np.unique(np.where(counts[codes] < _LEARNABLE, rarest, sets), return_inverse=True)[1]
