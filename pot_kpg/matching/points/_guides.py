"""The first costs between two tables of points, from the evidence."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from ...base._arrays import to_host
from ...base._indices import spread
from ...costs._factored import FactoredCost
from ...geometry._components import Components
from ...geometry._distances import distance_factors, squared_distances
from ...geometry._scaling import standardise, unit_rows
from .._evidence import Evidence
from .._smooth import diffusion_guide
from .._transport import RoundPlan

_LINEAR_RANK, _LINEAR_WHITENING = 128, 0.7  # of the cosines to the anchors
MOST_ANCHORS = 1024  # pairs that enter the guides: more add memory, and all are pinned anyway
_REACH_STEPS = 10  # along the neighbour graph: more fill a population, but leak into the next
_REACHED = 0.25  # of the level at the evidence itself: a node with less is as likely beyond it


class Fit(NamedTuple):
    """How a fine round aligns the components."""

    most_axes: int
    by_likelihood: bool = False  # weights an axis by how little noise it has, not its correlation
    held_out: np.ndarray = np.zeros(0, np.intp)  # the source's nodes that take no part


class Costs(NamedTuple):
    """What a round between points came from."""

    cost: FactoredCost  # without the conflicts between labels
    alignment: np.ndarray | None = None  # of the components, in a fine round
    fit: Fit | None = None


class Anchors:
    """The evidence as weights on each side's nodes, with a column that means the same on both.

    `places` has a column for each pair and class, and `weights` also one for each common feature.
    """

    def __init__(self, sides: Sequence[Components], evidence: Evidence) -> None:
        self._sides, classes = sides, evidence.shared_classes
        pairs = evidence.pairs[spread(len(evidence.pairs), MOST_ANCHORS)]
        self.places, self.weights, members, features = [], [], [], []
        for index, side in enumerate(sides):
            rows = np.arange(len(side.node_of))
            pool = scipy.sparse.csr_array((1 / side.counts[side.node_of], (side.node_of, rows)))
            Y = pool @ np.equal.outer(
                evidence.classes[index] if evidence.classes else rows, classes
            )
            marks = np.hstack([np.equal.outer(np.arange(len(Y)), pairs[:, index]), Y])
            self.places.append(marks / marks.sum(0))
            shared = marks[:, :0]
            if evidence.common is not None:
                shared = standardise(to_host("common", pool @ evidence.common[index]))
            self.weights.append(np.hstack([self.places[-1], shared]))
            labelled = pool @ (evidence.classes[index] >= 0 if evidence.classes else 0 * rows)
            members.append(np.c_[Y, labelled - Y.sum(1)])
            features.append(shared / np.sqrt(max(shared.shape[1], 1)))
        self.one_sided = [Y[:, -1] for Y in members]  # labelled with a class that the other lacks
        self._ground = half_squares(*features) if features[0].any() else None
        # Two nodes that are both labelled, and differently, cost the sphere's diameter more.
        # The last column holds the classes of one side alone, which may be two names for one.
        self.conflicts = FactoredCost(2 * members[0], members[1].sum(1, keepdims=True) - members[1])

    def by_distances(self) -> FactoredCost:
        """Distances to the keypoints, on the scale of those between them: exact for a copy."""
        relations = []
        for side, places in zip(self._sides, self.places, strict=True):
            centres = places.T @ side.nodes if places.size else np.zeros_like(side.nodes[:1])
            scale = np.sqrt(centres.var(0).sum() * len(centres))
            distances = np.sqrt(squared_distances(side.nodes, centres))
            relations.append(distances / (scale if scale > 1e-9 else 1))
        return half_squares(*relations)

    def by_cosines(self) -> FactoredCost:
        relations = []
        for side, weights in zip(self._sides, self.weights, strict=True):
            Z = on_sphere(side.whitened(_LINEAR_RANK, _LINEAR_WHITENING))
            relations.append(unit_rows(standardise(Z @ (Z.T @ weights))).astype(np.float32))
        return half_squares(*relations)

    @cached_property
    def by_diffusion(self) -> FactoredCost:
        return diffusion_guide(*self._diffused)

    def ranks_by_others(self, pairs: np.ndarray) -> np.ndarray:
        """The share of nodes that the rest of the evidence prefers to each given partner."""
        ranks = np.zeros(len(pairs))
        for ends, own, other in ((pairs, 0, 1), (pairs[:, ::-1], 1, 0)):
            squares = self._diffused[other] ** 2
            totals = squares.sum(1)
            for number, (i, j) in enumerate(ends):
                itself = (self.weights[own][i] == 1) & (self.weights[other][j] == 1)
                lengths = np.sqrt(np.maximum(totals - squares[:, itself].sum(1), 1e-12))
                cosines = self._diffused[other] @ (self._diffused[own][i] * ~itself) / lengths
                ranks[number] += np.mean(cosines >= cosines[j]) / 2
        return ranks

    @cached_property
    def _diffused(self) -> list[np.ndarray]:
        graphs = (side.neighbours for side in self._sides)
        return [g.relate(g.pool(w))[g.node_of] for g, w in zip(graphs, self.weights, strict=True)]

    @property
    def reach(self) -> list[np.ndarray]:
        """The probability that a pair or a labelled row lies in each node's population."""
        reach = []
        for side, places in zip(self._sides, self.places, strict=True):
            graph = side.neighbours
            marked = graph.pool(places.any(1) * 1.0)
            # Over its own level, a mark reaches a large population as well as a small one.
            levels = graph.averaged(marked, _REACH_STEPS) + 1e-300
            near = graph.averaged(marked / levels, _REACH_STEPS)[graph.node_of]
            reach.append(1 - 1 / (1 + (near / _REACHED) ** 4))
        return reach

    def with_common(self, cost: FactoredCost, plan: RoundPlan) -> FactoredCost:
        """A mean of the cost and the common features' distance, by what each tells of the plan."""
        if self._ground is None:
            return cost
        ours, theirs = _precision(cost, plan), _precision(self._ground, plan)
        # Its own plan would flatter the ground cost, so that never gets the larger share.
        share = min(theirs / (ours + theirs + 1e-300), 0.5)
        return cost.affine(1 - share) + self._ground.affine(share)


def _precision(cost: FactoredCost, plan: RoundPlan) -> float:
    """The factor that makes a squared distance the log likelihood ratio of a Gaussian model."""
    sample = cost.sample().astype(np.float64)
    chance = sample.mean() or 1.0
    planned = np.vdot(cost.left, plan @ cost.right) / plan.marginals[0].sum()
    residual = np.clip(planned / chance, 1e-6, 1)
    return float((1 - residual) / residual * chance / (sample.var() + 1e-12))


def half_squares(x: np.ndarray, y: np.ndarray) -> FactoredCost:
    """Half the squared distances, in the points' dtype."""
    return distance_factors(x, y, centred=True).affine(0.5)


def on_sphere(Z: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Directions. In few dimensions they would lose the radius, so a coordinate is added first."""
    length = np.average(np.linalg.norm(Z, axis=1), weights=weights) or 1.0
    return unit_rows(np.c_[Z / length, np.full(len(Z), 2 / np.sqrt(Z.shape[1]))])
