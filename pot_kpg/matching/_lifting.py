"""From what is known about two samples to all nodes.

Each node has a *cell*: the sample's node that is nearest to it. It takes over that one's links and
its row of the plan, but to random members of the cells at their other ends. So a step along the
links is as long as among the sample, however many nodes there are.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree

from ..base._entries import argmax_in_rows, entries, largest_in_rows, listed
from ._side import Side

_DRAWS, _LINKS = 6, 10  # from a cell's row of the plan, and its links that are taken over
_AROUND = 4  # nodes around an image, and cells between which a position lies
_USUAL = 0.99  # the quantile of the distances to the cells, beyond which a sample has missed a part


@dataclass(frozen=True)
class Lift:
    """One side. `places` are positions of the nodes and of the cells, where the side is an area."""

    coarse: Side
    node_of: np.ndarray
    cell: np.ndarray
    gaps: np.ndarray  # from each node to its cell
    places: tuple[np.ndarray, np.ndarray] | None
    rng: np.random.Generator

    @cached_property
    def shares(self) -> np.ndarray:
        """Of each node in its cell."""
        counts = np.bincount(self.node_of)
        return counts / np.bincount(self.cell, counts)[self.cell]

    def members(self, cells: np.ndarray) -> np.ndarray:
        """A random one of each."""
        order, sizes = np.argsort(self.cell, kind="stable"), np.bincount(self.cell)
        return order[(np.cumsum(sizes) - sizes)[cells] + self.rng.integers(sizes[cells])]

    def side(self, other: "Lift") -> Side:
        """The chance of the very partner falls as the cells grow."""
        coarse, cell, size = self.coarse, self.cell, len(self.cell)
        strengths, i, j = entries(largest_in_rows(coarse.links, _LINKS)[cell])
        typical, far = np.quantile(self.gaps, (0.5, _USUAL))
        beyond = (self.gaps - far) / (far - typical + 1e-6)
        known = np.exp(-((beyond - 1).clip(0, 9) ** 2) / 2)
        # The certainty of a given pair is not that of the others in its cell.
        chances = np.minimum(coarse.confidence, np.median(coarse.confidence))
        thinning = min(len(lift.coarse.weights) / len(lift.cell) for lift in (self, other))
        confidence = known * chances[cell] * thinning
        return replace(
            coarse,
            node_of=self.node_of,
            weights=coarse.weights[cell] * self.shares
            if coarse.by_area
            else np.bincount(self.node_of) * 1.0,
            links=listed(strengths, i, self.members(j), (size, size)),
            confidence=confidence,
            present=confidence if self.places is None else known * coarse.present[cell],
            covered=known * coarse.covered[cell],
            own_item=None,
            anchored=None if coarse.anchored is None else coarse.anchored[cell],
        )


def lifted_plan(plan: scipy.sparse.csr_array, source: Lift, target: Lift) -> scipy.sparse.csr_array:
    """Half of it is by rows and half by columns, so that every node has entries."""
    send = _by_draws if source.places is None else _by_position
    plan = scipy.sparse.csr_array(plan, dtype=np.float64)
    return scipy.sparse.csr_array(
        send(plan, source, target) + send(plan.T.tocsr(), target, source).T
    )


def _by_draws(plan: scipy.sparse.csr_array, own: Lift, other: Lift) -> scipy.sparse.csr_array:
    """The row's largest entry, and then a stratified sample of it."""
    sums, ends = plan.sum(1), np.cumsum(plan.data)
    nodes = np.flatnonzero(sums[own.cell] > 0)
    cell = own.cell[nodes, None]
    steps = (np.arange(_DRAWS) + own.rng.random(cell.shape)) / _DRAWS
    places = np.searchsorted(ends, np.append(0, ends)[plan.indptr[cell]] + steps * sums[cell])
    drawn = plan.indices[places.clip(plan.indptr[cell], plan.indptr[cell + 1] - 1)]
    cells = np.c_[argmax_in_rows(plan)[cell], drawn]
    mass = sums[cell] * own.shares[nodes, None] * np.append(1.5, np.ones(_DRAWS)) / (_DRAWS + 1.5)
    shape = len(own.cell), len(other.cell)
    return listed(mass.ravel(), nodes.repeat(_DRAWS + 1), other.members(cells.ravel()), shape)


def _by_position(plan: scipy.sparse.csr_array, own: Lift, other: Lift) -> scipy.sparse.csr_array:
    """To the nodes around a node's image, which lies between those of the nearest cells."""
    assert own.places is not None and other.places is not None
    sums = plan.sum(1)
    sending = np.flatnonzero(sums > 0)
    images = (plan @ other.places[1])[sending] / sums[sending, None]
    weights, cells = _around(own.places[1][sending], own.places[0])
    weights, found = _around(other.places[0], np.einsum("ij,ijk->ik", weights, images[cells]))
    mass = weights * (sums[own.cell] * own.shares)[:, None]
    rows = np.arange(len(found)).repeat(found.shape[1])
    return listed(mass.ravel(), rows, found.ravel(), (len(own.cell), len(other.cell)))


def _around(points: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shepard's weights on each query's nearest points, and those points."""
    gaps, found = KDTree(points).query(queries, range(1, min(_AROUND, len(points)) + 1))
    weights = (gaps + 1e-3 * gaps[:, -1:] + 1e-100) ** -2.0
    return weights / weights.sum(1, keepdims=True), found
