"""Points in up to three dimensions: a partner lies where a smooth warp puts its source.

The warp is a similarity plus a Gaussian process. It predicts each partner's position, with a
variance, from all pairs but the item's own. The odds are that density over the target's own.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import orthogonal_procrustes
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import gammaln

from ...base._entries import entries
from ...base._indices import spread
from ...costs._sparse import SparseCost
from ...geometry._points import Points
from .._evidence import TRUSTED, Evidence
from .._score import Run, Stage, Start
from .._transport import Fit, RoundPlan, prior_log_odds
from ._odds import NEIGHBOURS
from ._points import PartnerScore

_CENTRES = 200  # of the process's basis: more follow a finer warp, and cost time
_WIDTHS = 0.25, 1.0, 4.0  # its squared length scales, over the source's variance
_NOISES = np.geomspace(1e-7, 1, 15)  # over its variance
_TAILS = 5  # the degrees of freedom of an error: fewer forgive more, and tell less
_DRAWS = 200  # of a few pairs, so that some draw holds no wrong one
_MOST_FITTED = 5000  # pairs: more add time, and no precision


class Prediction(NamedTuple):
    means: np.ndarray
    variances: np.ndarray  # of each coordinate


class PositionScore(PartnerScore):
    @staticmethod
    def applies(source: Points, target: Points, evidence: Evidence) -> bool:
        return all(
            side.components.axes.shape[1] <= 3 < len(side.counts) for side in (source, target)
        )

    def starts(self) -> Iterator[Start]:
        pairs = self.evidence.pairs
        if len(pairs) > self._tables[0].shape[1]:
            yield self.from_pairs(self._consensus(pairs))

    def from_pairs(self, pairs: np.ndarray) -> Start:
        return Start(self._fit(self._warp(pairs), None), self._stages)

    def resume(self, run: Run) -> Start:
        return Start(self._fit(run.fit.state, run.plan), self._stages)

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        own, others = nodes[:, None], np.arange(len(self.counts[1 - side]))
        return self._log_ratios(run.fit.state, *((others, own) if side else (own, others)))

    def for_maps(self, run: Run) -> tuple[Any, np.ndarray | None]:
        return run.plan.matrix(), run.fit.state.means[:, : self.sides[1].axes.shape[1]]

    @property
    def _stages(self) -> list[Stage]:
        return [Stage(self._refit, rounds=40, patience=3, gain=0.005)]

    def _refit(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        mass, i, j = entries(plan.matrix())
        likely = np.c_[i, j][mass > TRUSTED]
        warp = self._warp(likely) if len(likely) > self._tables[0].shape[1] else fit.state
        # The likely pairs were chosen for being near, so all candidates set the errors' scale.
        errors, d = self._errors(warp, i, j), warp.means.shape[1]
        scale = mass @ (errors * (_TAILS + d) / (_TAILS + errors)) / (d * mass.sum() + 1e-30)
        return self._fit(warp._replace(variances=warp.variances * max(scale, 0.5)), plan)

    def _fit(self, warp: Prediction, plan: RoundPlan | None) -> Fit:
        """The merit is the number of partners that the last plan expects to be right."""
        (X, Y), (m, n) = self._tables, (counts.sum() for counts in self.counts)
        i, j = nearest_pairs((warp.means, Y), (NEIGHBOURS, 3), self.evidence.pairs)
        mass = plan.matrix().data if plan else np.zeros(0)
        prior = prior_log_odds(float(mass.sum()) if plan else min(m, n) / 2, m, n)
        if plan:
            prior += self._locally(0, plan.marginals[0])[i] + self._locally(1, plan.marginals[1])[j]
        cost = SparseCost.listing(i, j, -prior - self._log_ratios(warp, i, j), (len(X), len(Y)))
        merit = float(mass @ mass.clip(0, 1)) - len(self.evidence.pairs)
        return Fit(cost, merit=max(merit, 0), state=warp)

    def _locally(self, side: int, mass: np.ndarray) -> np.ndarray:
        """What a node's neighbours add to its prior, where they tend to have partners together."""
        has = np.minimum(mass / self.counts[side], 1)
        usual, near = has.mean(), has[self._neighbours[side][1]].mean(1)
        slope = np.clip((has - usual) @ (near - usual) / (np.sum((near - usual) ** 2) + 1), 0, 1)
        chances = np.append(usual + slope * (near - usual), usual).clip(0.02, 0.98)
        odds = np.log(np.sqrt(chances) / (1 - chances))
        return odds[:-1] - odds[-1]

    def _log_ratios(self, warp: Prediction, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Student's t about the prediction, against the density of the target's own points."""
        d = warp.means.shape[1]
        volume = d / 2 * np.log(_TAILS * np.pi * warp.variances[i])
        peak = gammaln((_TAILS + d) / 2) - gammaln(_TAILS / 2) - volume - self._log_density[j]
        return peak - (_TAILS + d) / 2 * np.log1p(self._errors(warp, i, j) / _TAILS)

    def _errors(self, warp: Prediction, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return ((warp.means[i] - self._tables[1][j]) ** 2).sum(-1) / warp.variances[i]

    def _consensus(self, pairs: np.ndarray) -> np.ndarray:
        """The pairs that agree with the best similarity through a few of them (Rousseeuw, 1984)."""
        pairs = pairs[np.argsort(self.source.sweep[pairs[:, 0]], kind="stable")]
        (X, Y), count = self._tables, self._tables[0].shape[1] + 1
        x, y = X[pairs[:, 0]], Y[pairs[:, 1]]
        draws = (self.rng.choice(len(pairs), count, replace=False) for _ in range(_DRAWS))
        misses = np.array([np.linalg.norm(similarity(x[k], y[k], x) - y, axis=1) for k in draws])
        typical = np.sort(misses)[:, min((len(pairs) + count) // 2, len(pairs) - 1)]
        return pairs[misses[typical.argmin()] <= 3 * typical.min() + 1e-9]

    def _warp(self, pairs: np.ndarray) -> Prediction:
        """With the width and the noise that make the pairs likeliest."""
        pairs = pairs[np.unique(pairs[:, 0], return_index=True)[1]]
        (X, Y), (i, j) = self._tables, pairs[spread(len(pairs), _MOST_FITTED)].T
        moved = similarity(X[i], Y[j], X)
        rest, fits = Y[j] - moved[i], []
        for basis in self._bases:
            U, s, Vt = np.linalg.svd(basis[i], full_matrices=False)
            parts = U.T @ rest
            beyond = ((rest - U @ parts) ** 2).sum()
            for noise in _NOISES:
                scale = ((parts**2).sum(1) @ (1 / (s**2 + noise)) + beyond / noise) / rest.size
                volume = np.log(s**2 + noise).sum() + (len(i) - len(s)) * np.log(noise)
                loss = len(i) * np.log(scale + 1e-300) + volume
                fits.append((loss, noise, scale, basis, s, Vt, parts))
        _, noise, scale, basis, s, Vt, parts = min(fits, key=lambda fit: fit[0])
        along, gains = basis @ Vt.T, s**2 / (s**2 + noise)
        means = moved + along @ (parts * (s / (s**2 + noise))[:, None])
        unknown = ((basis**2).sum(1) - along**2 @ gains).clip(0)
        # A fitted row's own pair is left out in closed form.
        left = (1 - unknown[i] / noise).clip(1e-9)
        means[i] = Y[j] - (Y[j] - means[i]) / left[:, None]
        variances = unknown + noise
        variances[i] = noise / left
        return Prediction(means, scale * variances + 1e-24)

    @cached_property
    def _tables(self) -> list[np.ndarray]:
        width = max(side.axes.shape[1] for side in self.sides)
        return [np.pad(s.positions, ((0, 0), (0, width - s.axes.shape[1]))) for s in self.sides]

    @cached_property
    def _inputs(self) -> np.ndarray:
        """Of the process."""
        return self.sides[0].nodes

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._tables[1])

    @cached_property
    def _neighbours(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The distances to each node's nearest on its own side, and those nodes."""
        ranks = [range(2, min(NEIGHBOURS // 2 + 2, len(Z) + 1)) for Z in self._tables]
        return [KDTree(Z).query(Z, k) for Z, k in zip(self._tables, ranks, strict=True)]

    @cached_property
    def _log_density(self) -> np.ndarray:
        (n, d), distances = self._tables[1].shape, self._neighbours[1][0] + 1e-12
        volumes = d * np.log(np.sqrt(np.pi) * distances[:, -1]) - gammaln(d / 2 + 1)
        return np.log(distances.shape[1] / n) - volumes

    @cached_property
    def _bases(self) -> list[np.ndarray]:
        """For each width, features whose products are an affine kernel plus a Gaussian one."""
        X = self._inputs / np.sqrt(self._inputs.var(0).sum())
        centres, bases = X[np.argsort(self.source.sweep)[spread(len(X), _CENTRES)]], []
        for width in _WIDTHS:
            values, V = np.linalg.eigh(np.exp(-cdist(centres, centres, "sqeuclidean") / width))
            kept = values > 1e-6
            kernel = np.exp(-cdist(X, centres, "sqeuclidean") / width)
            bases.append(np.c_[np.ones(len(X)), X, kernel @ (V[:, kept] / np.sqrt(values[kept]))])
        return bases


def similarity(x: np.ndarray, y: np.ndarray, X: np.ndarray) -> np.ndarray:
    """X under the rotation or reflection, scaling and shift that take x nearest to y."""
    a, b = x - x.mean(0), y - y.mean(0)
    turn, size = orthogonal_procrustes(a, b, check_finite=False)
    return (X - x.mean(0)) @ turn * (size / ((a * a).sum() + 1e-300)) + y.mean(0)


def nearest_pairs(
    places: Sequence[np.ndarray], counts: tuple[int, int], given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each node of both sides with some of its nearest on the other, and the given pairs."""
    m, n = map(len, places)
    forth, back = (
        KDTree(places[1 - s]).query(places[s], range(1, min(counts[s], (n, m)[s]) + 1))[1]
        for s in (0, 1)
    )
    keys = np.arange(m)[:, None] * n + forth, back * n + np.arange(n)[:, None], given @ [n, 1]
    return np.divmod(np.unique(np.concatenate(keys, axis=None)), n)
