"""Two meshes: partners agree in ever more Laplace-Beltrami modes, aligned under the plan.

That follows ZoomOut (Melzi et al., 2019). Each term of a cost has unit variance before it is
weighted.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from ...base._entries import entries
from ...base._limits import require_memory
from ...geometry._distances import distance_factors
from ...geometry._mesh import MOST_MODES, Surface
from ...solvers._marginals import AtMost, Fixed, Marginal, Penalised
from .._evidence import Evidence
from .._ranking import MOST_CANDIDATES
from .._score import Findings, Run, Score, Stage, Start, require_pairs
from .._transport import Fit, RoundPlan
from ._attributes import standardised
from ._surface_findings import surface_findings

_VERTEX_BYTES = 12_000  # of the modes, their factorisation and the candidates
_FIRST_RANK = 5  # few modes mend a poor start
_GUIDE_WEIGHTS = 0.3, 0.03  # first and last: the guide holds the match, but stretches with the pose
_BRACKET_WEIGHT = 0.3  # in a first cost: tells front from back, but is noisier than the guide
_SIGNATURE_WEIGHT = 0.3  # in a first cost: reaches far from the evidence, but needs like shapes
_NORMAL_WEIGHT = 0.3  # undoes folds and twists, but is noisier than the modes
_FIRST_REG = 0.02  # lower trusts a first cost more
_REG_PER_RESIDUAL = 0.15  # lower sharpens the plan sooner, and keeps its errors
_PENALTY = 15  # on the target's marginal, over reg: lower lets areas differ, but leaves gaps
_MIRROR_HANDICAP = 1.05  # how much better a mirror image must fit than the shape as it is
_PAIR_BONUS = 1.05  # and a match that does without a landmark, than one that keeps it
_PART = 0.1, 0.85  # the shares of the other's area, by the landmarks, at which a side may be a part
_PART_SLACK = 1.1  # times its area, that a whole may receive: the landmarks give the scale roughly
_WHOLE = 1.0, 1.0
_FEATURE_TIME = 0.002  # of the diffusion of common features: longer removes noise, and detail
_MOST_LANDMARKS = 32  # pairs in the guide; each costs a search along the edges
_SAMPLE = 800  # nodes in a coarse round: several for each mode, and time grows as the square
_TILT = 0.1  # the most mass that a pair gains for a low cost: more would undo the marginals
_NEAR_COPY = 0.01  # the misfit below which the guide is exact too, and more fine rounds pay
_CONFIDENCE_MISFIT = 0.08  # the misfit that divides the confidence by e
_TAIL = 30  # the power by which a prediction falls with the cost, before the judge tempers it
_ROUNDS = 14  # from the first modes to all

_Features: TypeAlias = tuple[np.ndarray, np.ndarray]  # whose squared distance is a cost
_Term: TypeAlias = tuple[float, _Features]  # with its weight


class _Reading(NamedTuple):
    """Of the evidence: like functions on both sides, and whether the map mirrors."""

    guide: _Features
    mirrored: bool
    shares: tuple[float, float]  # of each side's area, that the other side has too


class SurfaceScore(Score):
    @staticmethod
    def require_room(source: Surface, target: Surface, evidence: Evidence) -> None:
        require_pairs(source, target, "vertices")
        columns = len(evidence.shared_classes) + (
            evidence.common[0].shape[1] if evidence.common else 0
        )
        needed = (_VERTEX_BYTES + 64 * columns) * (len(source) + len(target)) + 2**26
        require_memory(
            f"match on {len(source):,} x {len(target):,} vertices", needed, "Decimate the meshes."
        )

    def __init__(
        self, source: Surface, target: Surface, evidence: Evidence, rng: np.random.Generator
    ) -> None:
        super().__init__(source, target, evidence, rng)
        S, T = self._sides = source.nodes, target.nodes
        # With as many modes as nodes, every permutation would fit.
        self._rank = min(MOST_MODES, max(min(len(S.mass), len(T.mass)) // 4, _FIRST_RANK))
        self._landmarks, K = [], evidence.pairs  # sets of nodes that correspond: a pair, or a class
        if len(K):
            chosen = S.farthest(K[:1, 0], _MOST_LANDMARKS, among=np.unique(K[:, 0]))
            self._landmarks += [(np.array([i]), K[K[:, 0] == i, 1]) for i in chosen]
        if evidence.classes is not None:
            ys, yt = evidence.classes
            self._landmarks += [
                (np.flatnonzero(ys == c), np.flatnonzero(yt == c)) for c in evidence.shared_classes
            ]

    def starts(self) -> Iterator[Start]:
        """Each reading of the evidence, as it is and mirrored, on a sample of the nodes."""
        a, b = (
            side.sample(seeds[: _SAMPLE // 4] if len(seeds) else [side.mass.argmax()], _SAMPLE)
            for side, seeds in zip(self._sides, self.evidence.pairs.T, strict=True)
        )
        for reading, cost in self._readings():
            yield Start(_fit(cost, _FIRST_REG, (a, b), reading), [Stage(self._refit, _ROUNDS)])

    def resume(self, run: Run) -> Start:
        near_copy = self._merit(run.plan, run.fit.state) > 1 / _NEAR_COPY / 4
        return Start(run.fit, [Stage(self._on_all_nodes, 8 if near_copy else 1, 2, gain=0.1)])

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        """With heavy tails, since a tip that has stretched is missed by far."""
        odds = super().predict(run, side, nodes)
        return -_TAIL * np.log1p((odds.max(1, keepdims=True) - odds) / _TAIL)

    def findings(self, run: Run) -> Findings:
        belief = np.exp(-1 / self._merit(run.plan, run.fit.state) / _CONFIDENCE_MISFIT)
        return surface_findings(_without_ties(run), self._sides, run.fit.state.shares, belief)

    def _on_all_nodes(self, last: Fit, plan: RoundPlan, step: int) -> Fit:
        masses = tuple(side.mass.astype(float) for side in self._sides)
        fit = self._refit(replace(last, weights=masses), plan, _ROUNDS - 1)
        # Fixed marginals, or a copy's boundary stays drawn in by a vertex.
        return replace(fit, marginals=(Fixed, Fixed)) if fit.state.shares == _WHOLE else fit

    def _refit(self, last: Fit, plan: RoundPlan, step: int) -> Fit:
        resolution = step / (_ROUNDS - 1)
        (S, T), reading = self._sides, last.state
        rank = round(_FIRST_RANK * (self._rank / _FIRST_RANK) ** resolution)
        x, y, correlations = self._align(plan, rank, reading)
        # The source, laid smoothly on the target, must face the way that the target does.
        shape = T.smooth(T.points, rank=rank)
        facing = (
            S.normals(x @ (x.T @ (plan @ shape))),
            T.normals(shape) * (-1 if reading.mirrored else 1),
        )
        modes = _stack((1 / (correlations**2).sum(), (x * correlations, y * correlations)))
        # Inverse variances: evidence that the plan fits closely, as on a copy, counts for more.
        precision = (_mean_cost(modes, plan) + 1e-6) / (_mean_cost(reading.guide, plan) + 1e-6)
        weight = _GUIDE_WEIGHTS[0] * (_GUIDE_WEIGHTS[1] / _GUIDE_WEIGHTS[0]) ** resolution
        if resolution == 1 and 1 - correlations.mean() < _NEAR_COPY:
            weight = 1  # the modes are flat at a boundary, and cannot undo a slip of one vertex
        features = _stack((1, modes), (weight * precision, reading.guide), (_NORMAL_WEIGHT, facing))
        reg = max(_REG_PER_RESIDUAL * _mean_cost(features, plan), 1e-6)
        merit = self._merit(plan, reading) if resolution == 1 else 0.0
        merit *= _PAIR_BONUS ** len(self._landmarks)
        fit = _fit(features, reg, last.weights, reading)
        # Many modes would learn a pinned pair by heart, right or wrong.
        return replace(fit, pinned=step < _ROUNDS - 2, merit=merit)

    def _merit(self, plan: RoundPlan, reading: _Reading) -> float:
        """One over the misfit, which is 0 for an isometry and near 1 for a random plan."""
        misfit = max(1 - self._align(plan, self._rank, reading, square=True)[2].mean(), 0) + 1e-5
        return 1 / misfit / (_MIRROR_HANDICAP if reading.mirrored else 1)

    def _readings(self) -> Iterator[tuple[_Reading, _Features]]:
        S, T = self._sides
        for shares, terms in self._guides():
            a, b = guide = _stack(*terms, *self._common)
            axes = np.linalg.eigh((a.T * S.mass) @ a)[1][:, -6:]  # brackets grow as the square
            left, right = S.brackets(a @ axes), T.brackets(b @ axes)
            for mirrored in (False, True):
                brackets = left, -right if mirrored else right
                cost = _stack((1, guide), (_BRACKET_WEIGHT, brackets))
                yield _Reading(guide, mirrored, shares), cost

    def _guides(self) -> Iterator[tuple[tuple[float, float], list[_Term]]]:
        """Distances to the landmarks: between like shapes, unlike ones, or a part and a whole."""
        S, T = self._sides
        signatures = _SIGNATURE_WEIGHT, (S.signature(), T.signature())
        if not self._landmarks:
            yield _WHOLE, [signatures]
            return
        distances, between = [], []
        for side, sets in zip(self._sides, zip(*self._landmarks, strict=True), strict=True):
            distances.append(np.column_stack([side.distance_in_body(nodes) for nodes in sets]))
            between.append(np.array([distances[-1][nodes].mean(0) for nodes in sets]) + 1e-9)
        a, b = distances
        yield _WHOLE, [signatures, _term(a / (S.mass @ a + 1e-9), b / (T.mass @ b + 1e-9), S.mass)]
        if len(self._landmarks) == 1:
            return
        # The landmarks are a yardstick that both sides share, whatever their proportions.
        yield _WHOLE, [_term(a / between[0].mean(), b / between[1].mean(), S.mass)]
        # At unit area, a part is magnified.
        ratio = float(np.median((between[1] / between[0])[~np.eye(a.shape[1], dtype=bool)]))
        if _PART[0] < ratio**2 < _PART[1]:
            yield (1, ratio**2), [_term(a * ratio, b, S.mass)]
        elif _PART[0] < ratio**-2 < _PART[1]:
            weight, (b, a) = _term(b, a * ratio, T.mass)
            yield (ratio**-2, 1), [(weight, (a, b))]

    @cached_property
    def _common(self) -> list[_Term]:
        """The common features without their noise, which is what varies from node to node."""
        if self.evidence.common is None:
            return []
        S, T = self._sides
        a, b = standardised(self.evidence.common)
        smooth = S.smooth(a, _FEATURE_TIME), T.smooth(b, _FEATURE_TIME)
        weight, features = _term(*smooth, S.mass)
        # Beside landmarks, they count only as far as they are more than noise.
        return [(_term(a, b, S.mass)[0] if self._landmarks else weight, features)]

    def _align(
        self, plan: RoundPlan, rank: int, reading: _Reading, square: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The modes' canonical variates under the plan, and their correlations.

        With `square`, a whole keeps only as many as its part has, those that lie most within the
        part's image. Spare modes would flatter the fit.
        """
        # By Weyl's law, a part has fewer modes than the whole up to the same wavelength.
        ranks = (max(round(rank * share), _FIRST_RANK) for share in reading.shares[::-1])
        x, y = (side.modes(count) for side, count in zip(self._sides, ranks, strict=True))
        left, right = _whitening(x, plan.marginals[0]), _whitening(y, plan.marginals[1])
        if square and reading.shares != _WHOLE:
            count = min(x.shape[1], y.shape[1])
            left, right = left[:, -count:], right[:, -count:]
        U, correlations, Vt = np.linalg.svd(
            left.T @ (x.T @ (plan @ y)) @ right, full_matrices=False
        )
        return x @ (left @ U), y @ (right @ Vt.T), correlations


def _fit(features: _Features, reg: float, weights: Any, reading: _Reading) -> Fit:
    dtype = np.float32 if reg > 1e-4 else np.float64  # which the expanded square then needs
    cost = distance_factors(features[0].astype(dtype), features[1].astype(dtype), centred=True)
    marginals: tuple[Callable[[np.ndarray], Marginal], ...]
    if reading.shares == _WHOLE:
        marginals = Fixed, partial(Penalised, strength=_PENALTY * reg)
    else:
        marginals = tuple(partial(_marginal, share) for share in reading.shares)
    fit = Fit(cost, marginals, weights, reg, sweeps=8, dense_up_to=4e6, candidates=12)
    return replace(fit, smooth=True, state=reading)


def _without_ties(run: Run) -> scipy.sparse.csr_array:
    """The plan's largest entries. Of the small nodes that a large one fills, the nearest leads."""
    plan = run.plan.largest_entries(MOST_CANDIDATES)
    mass, i, j = entries(plan)
    large = mass > 0.1 * np.minimum(run.plan.marginals[0][i], run.plan.marginals[1][j])
    costs = run.fit.cost.entries(i[large], j[large]).clip(0) * _REG_PER_RESIDUAL / run.fit.reg
    mass[large] *= 1 + _TILT / (1 + costs)
    return plan


def _marginal(share: float, weights: np.ndarray) -> Marginal:
    return Fixed(weights) if share == 1 else AtMost(weights * _PART_SLACK / share)


def _term(a: np.ndarray, b: np.ndarray, mass: np.ndarray) -> _Term:
    """Like functions on two sides, weighted so that those of the first have unit variance."""
    centre = mass @ a
    return 1 / (mass @ ((a - centre) ** 2).sum(1) + 1e-12), (a - centre, b - centre)


def _stack(*terms: _Term) -> _Features:
    """The features of a weighted sum of costs."""
    a, b = (
        np.hstack([weight**0.5 * pair[s] for weight, pair in terms], dtype=np.float32)
        for s in (0, 1)
    )
    return a, b


def _whitening(modes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    used = np.flatnonzero(weights)
    values, vectors = np.linalg.eigh((modes[used].T * weights[used]) @ modes[used])
    return (vectors / np.sqrt(values.clip(1e-3))).astype(np.float32)


def _mean_cost(features: _Features, plan: RoundPlan) -> float:
    """In float64 throughout, since on a copy the terms cancel."""
    (a, b), total = features, 0.0
    for P, i, j in ((plan.block.matrix, plan.rows, plan.columns), (plan.pinned, ..., ...)):
        x, y, P = a[i].astype(float), b[j].astype(float), P.astype(float)
        total += P.sum(1) @ (x * x).sum(1) + P.sum(0) @ (y * y).sum(1) - 2 * np.vdot(x, P @ y)
    return float(total)
