"""Exact copies of a graph and exact symmetries within one, by colour refinement."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.stats import rankdata

from ...base._entries import listed, with_narrow_indices, with_values


class Refinement:
    """Of some graphs side by side. Colours are integers on their nodes, in turn."""

    def __init__(self, adjacencies: list[Any], rng: np.random.Generator) -> None:
        self._rng = rng
        ranked = [with_values(A, rankdata(A.data, "dense")) for A in adjacencies]  # without units
        union = scipy.sparse.csr_array(scipy.sparse.block_diag(ranked))
        self._arcs = with_values(union, self._hashes(union.data.astype(int)))
        self.links = with_narrow_indices((union + union.T).sign().astype(np.float64))
        # Refinement alone cannot tell a short cycle from a long one.
        component = connected_components(self.links)[1]
        self._sizes = self._hashes(np.bincount(component)[component])

    def stable(self, colours: np.ndarray) -> np.ndarray:
        """The colours, split until the nodes of each have alike neighbours."""
        count, before = 0, np.inf
        while True:
            own, after = self._hashes(colours), np.bincount(colours)[colours]
            signature = self._hashes(colours) + self._sizes
            signature += self._arcs @ own + self._hashes(colours) @ self._arcs
            # A round looks one edge further, so a path would take a round for each node. The
            # distance to some of the colours that have just split off carries their news at once.
            if len(news := np.flatnonzero((2 * after <= before) & (own % 2 == 0))):
                hops = dijkstra(self.links, indices=news, min_only=True)
                signature += self._hashes(np.minimum(hops, len(hops)).astype(int))
            names, colours = np.unique(signature, return_inverse=True)
            if len(names) in (count, len(colours)):
                return colours
            count, before = len(names), after

    def _hashes(self, codes: np.ndarray) -> np.ndarray:
        return self._rng.integers(2**63, size=codes.max(initial=0) + 1, dtype=np.uint64)[codes]


def isomorphism(
    A: Any, B: Any, colours: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray] | None:
    """An exact match by colour refinement and individualisation, or None where there is none.

    `colours` are integers on the source's nodes, then the target's. Returns each source node's
    partner, and the colours before any symmetry was broken.
    """
    n = A.shape[0]
    if B.shape[0] != n or A.nnz != B.nnz:
        return None
    refinement = Refinement([A, B], rng)
    colours = classes = refinement.stable(colours)
    while True:
        sizes = np.bincount(colours)
        if (sizes != 2 * np.bincount(colours[:n], minlength=len(sizes))).any():
            return None
        tied = np.flatnonzero(sizes[colours] > 2)
        if not len(tied):
            return np.argsort(colours[n:])[colours[:n]], classes
        # Components of tied nodes are independent, so one node of each can be fixed at once.
        tied = tied[np.argsort(colours[tied], kind="stable")]
        component = connected_components(refinement.links[tied][:, tied])[1]
        chosen = tied[np.sort(np.unique(component, return_index=True)[1])]
        colours = colours.copy()
        for side in (chosen[chosen < n], chosen[chosen >= n]):
            colours[side] = len(sizes) + np.arange(len(side))
        colours = refinement.stable(colours)


def twins(colours: np.ndarray, most: int) -> scipy.sparse.csr_array:
    """A 0/1 matrix that links each node to itself and others of its colour, `most` in all."""
    order, sizes = np.argsort(colours, kind="stable"), np.bincount(colours)
    size, start = sizes[colours[order]], (np.cumsum(sizes) - sizes)[colours[order]]
    place, shift = (np.arange(most) < size[:, None]).nonzero()
    other = start[place] + (place - start[place] + shift) % size[place]
    return listed(1, order[place], order[other], (len(colours), len(colours)))
