"""Exact copies of a graph, whose symmetries a soft plan would spread its mass over."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata

from ...base._entries import listed, with_values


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

    def hashes(codes: np.ndarray) -> np.ndarray:
        return rng.integers(2**63, size=codes.max(initial=0) + 1, dtype=np.uint64)[codes]

    # Ranks of weights have no units.
    union = scipy.sparse.block_diag(
        [with_values(G, rankdata(G.data, "dense")) for G in (A, B)], "csr"
    )
    union = with_values(union, hashes(union.data.astype(int)))
    # Refinement alone cannot tell a short cycle from a long one.
    component = connected_components(union.astype(bool), directed=False)[1]
    colours = np.unique(
        hashes(colours) + hashes(np.bincount(component)[component]), return_inverse=True
    )[1]
    classes, count = None, 0
    while True:
        signature = hashes(colours) + union @ hashes(colours) + hashes(colours) @ union
        names, colours = np.unique(signature, return_inverse=True)
        sizes = np.bincount(colours[:n], minlength=len(names))
        if (2 * sizes != np.bincount(colours)).any():
            return None
        if len(names) > count:
            count = len(names)
            continue
        classes = colours if classes is None else classes
        tied = np.flatnonzero(sizes[colours] > 1)
        if not len(tied):
            return np.argsort(colours[n:])[colours[:n]], classes
        # Components of tied nodes are independent, so one node of each can be fixed at once.
        tied = tied[np.argsort(colours[tied], kind="stable")]
        component = connected_components(union[tied][:, tied].astype(bool), directed=False)[1]
        chosen = tied[np.sort(np.unique(component, return_index=True)[1])]
        colours = colours.copy()
        for side in (chosen[chosen < n], chosen[chosen >= n]):
            colours[side] = count + np.arange(len(side))


def twins(colours: np.ndarray, most: int) -> scipy.sparse.csr_array:
    """A 0/1 matrix that links each node to itself and others of its colour, `most` in all."""
    order, sizes = np.argsort(colours, kind="stable"), np.bincount(colours)
    size, start = sizes[colours[order]], (np.cumsum(sizes) - sizes)[colours[order]]
    place, shift = (np.arange(most) < size[:, None]).nonzero()
    other = start[place] + (place - start[place] + shift) % size[place]
    return listed(1, order[place], order[other], (len(colours), len(colours)))
