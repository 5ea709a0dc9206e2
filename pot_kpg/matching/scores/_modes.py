"""Two whole surfaces: partners agree in ever more Laplace-Beltrami modes, aligned under the plan.

That follows ZoomOut (Melzi et al., 2019). Each term of a cost has unit variance before it is
weighted.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from ...base._entries import entries
from ...base._limits import require_memory
from ...geometry._distances import distance_factors
from ...geometry._mesh import Surface
from ...geometry._surface_nodes import MOST_MODES
from ...solvers._marginals import Fixed, Penalised
from .._evidence import Evidence
from .._ranking import MOST_CANDIDATES
from .._score import Findings, Run, Score, Stage, Start
from .._transport import Fit, RoundPlan
from ._attributes import standardised
from ._landmarks import Landmarks, are_enough
from ._registration import Registration
from ._surface_findings import chances, has_body, surface_findings

_VERTEX_BYTES = 12_000  # of the modes, their factorisation and the candidates
_FIRST_RANK = 5  # few modes mend a poor start
_GUIDE_WEIGHTS = 0.3, 0.03  # first and last: the guide holds the match, but stretches with the pose
_BRACKET_WEIGHT = 0.3  # in a first cost: tells front from back, but is noisier than the guide
_BRACKET_TIME = 0.006  # of the diffusion that smooths those
_SIGNATURE_WEIGHT = 0.3  # in a first cost: reaches far from the evidence, but needs like shapes
_NORMAL_WEIGHT = 0.3  # undoes folds and twists, but is noisier than the modes
_FIRST_REG = 0.02  # lower trusts a first cost more
_PLACES_REG, _PLACES_STEP = 0.002, 6  # for a registration, and the round that it is worth
_PLACES_WEIGHT = 20  # of a registration: better where shapes differ, and worse where poses do
_REG_PER_RESIDUAL = 0.15  # lower sharpens the plan sooner, and keeps its errors
_PENALTY = 15  # on the target's marginal, over reg: lower lets areas differ, but leaves gaps
_MIRROR_HANDICAP = 1.05  # how much better a mirror image must fit than the shape as it is
_FEATURE_TIME = 0.002  # of the diffusion of common features: longer removes noise, and detail
_SAMPLE = 800  # nodes in a coarse round: several for each mode, and time grows as the square
_TILT = 0.1  # the most mass that a pair gains for a low cost: more would undo the marginals
_NEAR_COPY = 0.01  # the misfit below which the guide is exact too, and more fine rounds pay
_DOUBT_AREA = 0.03  # within which a partner lies, over the misfit
_TAIL = 30  # the power by which a prediction falls with the cost, before the judge tempers it
_ROUNDS = 14  # from the first modes to all

_Features: TypeAlias = tuple[np.ndarray, np.ndarray]  # whose squared distance is a cost
_Term: TypeAlias = tuple[float, _Features]  # with its weight


class _Reading(NamedTuple):
    """Of the evidence: like functions on both sides, and whether the map mirrors."""

    guide: _Features
    mirrored: bool  # along the surface, which may just be wound inside out
    mirrors: bool  # in space
    places: _Features | None = None  # of a registration


class ModeScore(Score):
    @staticmethod
    def require_room(source: Surface, target: Surface, evidence: Evidence) -> None:
        columns = len(evidence.shared_classes) + (
            evidence.common[0].shape[1] if evidence.common else 0
        )
        needed = (_VERTEX_BYTES + 64 * columns) * (len(source) + len(target)) + 2**26
        require_memory(
            f"match on {len(source):,} x {len(target):,} vertices", needed, "Decimate the meshes."
        )

    @staticmethod
    def applies(source: Surface, target: Surface, evidence: Evidence) -> bool:
        """Otherwise a registration comes first."""
        return not are_enough(evidence)

    def __init__(
        self, source: Surface, target: Surface, evidence: Evidence, rng: np.random.Generator
    ) -> None:
        super().__init__(source, target, evidence, rng)
        S, T = self._sides = source.nodes, target.nodes
        # With as many modes as nodes, every permutation would fit.
        self._rank = min(MOST_MODES, max(min(len(S.mass), len(T.mass)) // 4, _FIRST_RANK))
        self._shared = [np.ones(len(side.mass)) for side in self._sides]

    def starts(self) -> Iterator[Start]:
        """From the shapes' signatures and the evidence, as it is and mirrored."""
        (S, T), marks = self._sides, Landmarks.of(self._sides, self.evidence)
        terms = [(_SIGNATURE_WEIGHT, self._signatures)]
        if len(marks):
            a, b = marks.distances
            terms.append(_term(a / (S.mass @ a + 1e-9), b / (T.mass @ b + 1e-9), S.mass))
        guide = _stack(*terms, *self._common(len(marks) > 0))
        axes = np.linalg.eigh((guide[0].T * S.mass) @ guide[0])[1][:, -6:]  # brackets are many
        left, right = (
            side.standardised(side.smooth(side.brackets(values @ axes), _BRACKET_TIME))
            for side, values in zip(self._sides, guide, strict=True)
        )
        for mirrored in (False, True):
            cost = _stack((1, guide), (_BRACKET_WEIGHT, (left, -right if mirrored else right)))
            yield self._start(
                cost,
                _FIRST_REG,
                _Reading(guide, mirrored, mirrored and not (S.is_open or T.is_open)),
                0,
            )

    def from_registration(self, found: Registration, shared: list[np.ndarray]) -> Start:
        (a, b), self._shared, places = found.landmarks.distances, shared, found.settled()
        guide = _stack(
            _term(a * found.landmarks.scale, b, self._sides[0].mass), *self._common(True)
        )
        if not self.evidence.pieces:  # its landmarks are only near each other
            reading = _Reading(self._signatures, found.reverses, found.deformation.mirrors)
            return self._start(places, _PLACES_REG, reading, 0)
        reading = _Reading(guide, found.reverses, found.deformation.mirrors, places)
        return self._start(places, _PLACES_REG, reading, _PLACES_STEP)

    def resume(self, run: Run) -> Start:
        near_copy = self.misfit(run.plan) < 4 * _NEAR_COPY
        return Start(run.fit, [Stage(self._on_all_nodes, 8 if near_copy else 1, 2, gain=0.1)])

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        return heavy_tailed(super().predict(run, side, nodes))

    def findings(self, run: Run) -> Findings:
        plan, misfit, (S, T) = _without_ties(run), self.misfit(run.plan), self._sides
        bodies = has_body(S, T, plan), has_body(T, S, plan.T.tocsr())
        present = [part * body for part, body in zip(self._shared, bodies, strict=True)]
        doubt = _DOUBT_AREA * misfit**2 / (misfit + _NEAR_COPY)
        confidence = chances(self._sides, plan, present, (doubt, doubt))
        return surface_findings(self, plan, confidence, present, run.fit.state.mirrors)

    @property
    def _signatures(self) -> _Features:
        return self._sides[0].signature(), self._sides[1].signature()

    def _start(self, cost: _Features, reg: float, reading: _Reading, first: int) -> Start:
        samples = (side.sample(_SAMPLE) for side in self._sides)
        weights = self._weights(*(np.bincount(s.nodes, s.mass, len(s.cell)) for s in samples))
        stage = Stage(lambda fit, plan, step: self._refit(fit, plan, first + step), _ROUNDS - first)
        return Start(_fit(cost, reg, weights, reading), [stage])

    def _weights(self, *masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b = (mass * (part + 1e-3) for mass, part in zip(masses, self._shared, strict=True))
        return a / a.sum(), b / b.sum()

    def _on_all_nodes(self, last: Fit, plan: RoundPlan, step: int) -> Fit:
        masses = self._weights(*(side.mass.astype(float) for side in self._sides))
        fit = self._refit(replace(last, weights=masses), plan, _ROUNDS - 1)
        # Fixed marginals, or a copy's boundary stays drawn in by a vertex.
        return replace(fit, marginals=(Fixed, Fixed))

    def _refit(self, last: Fit, plan: RoundPlan, step: int) -> Fit:
        resolution = step / (_ROUNDS - 1)
        (S, T), reading = self._sides, last.state
        rank = round(_FIRST_RANK * (self._rank / _FIRST_RANK) ** resolution)
        x, y, correlations = self._align(plan, rank)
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
        if reading.places:
            features = _stack((1, features), (_PLACES_WEIGHT, reading.places))
        reg = max(_REG_PER_RESIDUAL * _mean_cost(features, plan), 1e-6)
        merit = _MIRROR_HANDICAP**-reading.mirrored / self.misfit(plan) if resolution == 1 else 0.0
        fit = _fit(features, reg, last.weights, reading)
        # Many modes would learn a pinned pair by heart, right or wrong.
        return replace(fit, pinned=step < _ROUNDS - 2, merit=merit)

    def misfit(self, plan: RoundPlan) -> float:
        """0 for an isometry, and near 1 for a random plan."""
        return max(1 - self._align(plan, self._rank)[2].mean(), 0) + 1e-5

    def _common(self, has_landmarks: bool) -> list[_Term]:
        """The common features without their noise, which is what varies from node to node."""
        if self.evidence.common is None:
            return []
        S, T = self._sides
        a, b = standardised(self.evidence.common)
        smooth = S.smooth(a, _FEATURE_TIME), T.smooth(b, _FEATURE_TIME)
        weight, features = _term(*smooth, S.mass)
        # Beside landmarks, they count only as far as they are more than noise.
        return [(_term(a, b, S.mass)[0] if has_landmarks else weight, features)]

    def _align(self, plan: RoundPlan, rank: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The modes' canonical variates under the plan, and their correlations."""
        x, y = (side.modes(max(rank, _FIRST_RANK)) for side in self._sides)
        left, right = _whitening(x, plan.marginals[0]), _whitening(y, plan.marginals[1])
        U, correlations, Vt = np.linalg.svd(
            left.T @ (x.T @ (plan @ y)) @ right, full_matrices=False
        )
        return x @ (left @ U), y @ (right @ Vt.T), correlations


def heavy_tailed(odds: np.ndarray) -> np.ndarray:
    """A tip that has stretched is missed by far."""
    return -_TAIL * np.log1p((odds.max(1, keepdims=True) - odds) / _TAIL)


def _fit(features: _Features, reg: float, weights: Any, reading: _Reading) -> Fit:
    dtype = np.float32 if reg > 1e-4 else np.float64  # which the expanded square then needs
    cost = distance_factors(features[0].astype(dtype), features[1].astype(dtype), centred=True)
    marginals = Fixed, partial(Penalised, strength=_PENALTY * reg)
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
