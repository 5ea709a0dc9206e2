"""Samples of a side that is too large for the loop, and the way back from each to the whole."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ..base._indices import slices, spread
from ..costs._scanner import Passes
from ..costs._search import nearest
from ..geometry._mesh import Mesh, Surface
from ..geometry._table import Table
from ._evidence import Evidence
from ._lifting import Lift
from ._side import Side
from .scores._attributes import CommonFeatures

_MOST_PAIRS = 500  # and labelled nodes, that a sample is sure to hold
_POOL = 8  # times a scan's sample: the random points among which it is spread evenly
_STRAY = 3  # times the usual distance to the neighbours, from which a point is left out of that


@dataclass(frozen=True)
class Sample:
    """`nodes` are those of the `whole`, in order. A surface's are its vertices."""

    whole: Any
    nodes: np.ndarray
    geometry: Any

    def lift(self, coarse: Side, by_position: bool, passes: Passes, rng: Any) -> Lift:
        if isinstance(self.whole, Surface):
            Z = space = self.whole.mesh._in_safe_units()
            node_of = np.arange(len(Z))
        else:
            basis, node_of = self.geometry.components, self.whole.node_of
            rank = basis.axes.shape[1]
            scales = np.ones(rank) if by_position else basis.shrinkage
            Z = space = self.whole.projected(basis, np.eye(rank, len(scales)) * scales)
            if not by_position:
                blocks = (basis.neighbours.embedded(Z[part]) for part in slices(len(Z), 2**16))
                space = np.vstack([block.astype(np.float32) for block in blocks])
        found = nearest(space, space[self.nodes], 1, passes)[0][:, 0]
        found[self.nodes] = np.arange(len(self.nodes))
        gaps = np.linalg.norm(Z - Z[self.nodes][found], axis=1).astype(float)
        first = np.unique(coarse.node_of, return_index=True)[1]
        places = Z, Z[self.nodes[first if coarse.own_item is None else coarse.own_item]]
        return Lift(
            coarse, node_of, coarse.node_of[found], gaps, places if by_position else None, rng
        )


def sampled(
    sides: tuple[Any, Any], evidence: Evidence, sizes: tuple[int, int], rng: np.random.Generator
) -> tuple[list[Sample], Evidence, np.ndarray]:
    """With the evidence on the samples, and the numbers of the pairs that it holds."""
    kept = np.sort(rng.permutation(len(evidence.pairs))[:_MOST_PAIRS])
    samples: list[Sample] = []
    for s, (side, size) in enumerate(zip(sides, sizes, strict=True)):
        needed = evidence.pairs[kept, s]
        if evidence.classes:
            needed = np.append(needed, _of_each_class(evidence.classes[s], rng))
        if (
            evidence.common
            and len(known := np.flatnonzero(~np.isnan(evidence.common[s]).all(1))) < size
        ):
            needed = np.append(needed, known[spread(len(known), _MOST_PAIRS)])
        if isinstance(side, Table):
            if samples and evidence.common:
                # Features that tell items apart say nothing unless the samples share some.
                some = rng.permutation(samples[0].nodes)[: size // 2]
                shared = CommonFeatures((evidence.common[0][some], evidence.common[1]), rng)
                alike = np.unique(shared.nearest(1).indices)
                needed, size = np.append(needed, alike), size - len(alike) * (size < len(side))
            nodes = np.union1d(needed, rng.permutation(len(side.first_rows))[:size])
            samples.append(Sample(side, nodes, side.sample(nodes)))
        elif size >= len(side.mesh._used):
            samples.append(Sample(side, np.arange(len(side)), side))
        else:
            nodes = np.union1d(needed, _evenly(side.mesh, size, rng))
            scan = Mesh(side.mesh._vertices[nodes, : side.mesh._columns])
            samples.append(Sample(side, nodes, Surface(side.name, scan)))
    ours, theirs = (sample.nodes for sample in samples)
    excluded = evidence.excluded
    excluded = excluded[np.isin(excluded[:, 0], ours) & np.isin(excluded[:, 1], theirs)]
    pairs, excluded = (
        np.c_[np.searchsorted(ours, K[:, 0]), np.searchsorted(theirs, K[:, 1])]
        for K in (evidence.pairs[kept], excluded)
    )
    classes, common = (
        values and (values[0][ours], values[1][theirs])
        for values in (evidence.classes, evidence.common)
    )
    return (
        samples,
        replace(evidence, pairs=pairs, excluded=excluded, classes=classes, common=common),
        kept,
    )


def _of_each_class(codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Labelled nodes, taken from the classes in turn."""
    nodes = rng.permutation(np.flatnonzero(codes >= 0))
    nodes = nodes[np.argsort(codes[nodes], kind="stable")]
    ranks = np.arange(len(nodes)) - np.searchsorted(codes[nodes], codes[nodes])
    return nodes[np.argsort(ranks, kind="stable")[:_MOST_PAIRS]]


def _evenly(mesh: Mesh, count: int, rng: np.random.Generator) -> np.ndarray:
    """Vertices by farthest-point sampling, which would prefer stray ones if they were left in."""
    pool = rng.permutation(mesh._used)[: _POOL * count]
    points = mesh._in_safe_units()[pool]
    reach, near = KDTree(points).query(points, _POOL)
    kept = reach[:, -1] <= _STRAY * np.median(reach[near, -1], axis=1)
    pool, points = pool[kept], points[kept]
    tree, gaps = KDTree(points), np.full(len(pool), np.inf)
    chosen: list[np.intp] = []
    while len(chosen) < count and gaps.max() > 0:
        chosen.append(next_one := gaps.argmax())
        near = tree.query_ball_point(points[next_one], gaps[next_one])
        gaps[near] = np.minimum(gaps[near], np.linalg.norm(points[near] - points[next_one], axis=1))
    return pool[chosen]
