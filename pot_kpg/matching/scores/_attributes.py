"""What the items' own classes and common features say about a pair, in nats.

These odds add to those of any other score. They are estimated from the plan, so weak features add
little.
"""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from ...base._devices import device_of, fetch
from ...base._entries import entries, listed
from ...base._indices import spread, submatrix
from ...costs._factored import FactoredCost
from ...costs._search import nearest
from ...geometry._scaling import unit_rows
from .._evidence import Evidence
from .._transport import Fit, RoundPlan

_LABEL_ERROR = 1e-3  # the probability that two partners carry different labels
_ALL_PAIRS = 2**25  # up to which the features' distances are kept, at a byte each
_PROJECTED = 64  # features, to which more are reduced past that size
_SAMPLE = 1000  # rows, from which the distances of true pairs and of chance are counted


class Attributes:
    def __init__(self, evidence: Evidence, rng: np.random.Generator) -> None:
        self._classes = evidence.classes
        self.common = evidence.common and CommonFeatures(evidence.common, rng)

    def __bool__(self) -> bool:
        return bool(self._classes or self.common)

    def log_odds(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Of a list of pairs, or of a column of rows against a vector of columns."""
        total = np.zeros(np.broadcast_shapes(i.shape, j.shape), np.float32)
        total += self.class_odds(i, j)
        if self.common:
            total += self.common.log_odds(i, j)
        return total

    def class_odds(self, i: np.ndarray, j: np.ndarray) -> Any:
        return class_odds(self._classes, i, j) if self._classes else 0

    def add_to(
        self, cost: Any, rows: np.ndarray, columns: np.ndarray, fit: Fit, last: RoundPlan | None
    ) -> None:
        """Lower a dense or listed cost between some rows and columns by these odds."""
        if not self:
            return
        if self.common and last:
            self.common.refit(last, fit.smooth)
        values, i, j = entries(cost)
        i, j = rows[i], columns[j]
        odds = self.log_odds(i, j)
        if last and fit.marginals is None and scipy.sparse.issparse(last.block.matrix):
            # A partner's rivals are alike in their attributes too, which must not count twice.
            chances = np.ravel(last.matrix()[i, j]).clip(0, 1)
            others = np.exp(-values.clip(0)) * (1 - chances)
            shared = np.log(max((others @ np.exp(odds) + 1) / (others.sum() + 1), 1))
            usual = max(chances @ odds / (chances.sum() + 1), shared + 1e-9)
            odds -= shared
            odds[odds > 0] *= 1 - shared / usual
        values -= device_of(values).put(np.float32(fit.reg) * odds)


def class_odds(classes: tuple[np.ndarray, np.ndarray], i: np.ndarray, j: np.ndarray) -> np.ndarray:
    ys, yt = classes
    rarity = -np.log(np.bincount(yt + 1)[yt + 1] / max((yt >= 0).sum(), 1)).astype(np.float32)
    agreement = np.where(ys[i] == yt[j], rarity[j], np.float32(np.log(_LABEL_ERROR)))
    return agreement * ((ys[i] >= 0) & (yt[j] >= 0))


class CommonFeatures:
    """The log likelihood ratio of a pair's distance, from its histogram under the plan.

    Each bin holds half as many random pairs as the next, down to about one for each node. Before
    there is a plan, a true pair is as likely in one bin as in another.
    """

    def __init__(self, common: tuple[np.ndarray, np.ndarray], rng: np.random.Generator) -> None:
        m, n = map(len, common)
        self._known = [~np.isnan(F).all(1) for F in common]
        Z = np.vstack(standardised(common))
        # With a constant feature, a cosine tells distances in one or two dimensions too.
        Z = np.c_[Z, np.ones(len(Z))]
        if m * n > _ALL_PAIRS and Z.shape[1] > _PROJECTED:
            Z = Z @ rng.standard_normal((Z.shape[1], _PROJECTED))
        self._directions = np.split(unit_rows(Z), [m])
        self._cost = FactoredCost.one_minus_product(*self._directions)
        known = (np.flatnonzero(side) for side in self._known)
        some = self._cost.take(*(rows[spread(len(rows), _SAMPLE)] for rows in known))
        sample = np.append(some.toarray().round(10), 2)
        halves = 0.5 ** np.arange(1, np.log2(max(m, n)) + 1)
        self._edges = np.unique(np.quantile(sample, halves, method="lower"))
        self._chance = self._histogram(np.searchsorted(self._edges, sample), None)
        self._odds = -np.log(len(self._chance) * self._chance).astype(np.float32)

    def log_odds(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return self._odds[self._bins(i, j)] * (self._known[0][i] & self._known[1][j])

    def refit(self, plan: RoundPlan, smooth: bool) -> None:
        """A `smooth` plan would only echo these odds, so they are taken out of it first."""
        some = spread(len(plan.rows), _SAMPLE)
        block = plan.block.matrix[device_of(plan.block.matrix).put(some)]
        mass, i, j = entries(block if scipy.sparse.issparse(block) else fetch(block))
        i, j = plan.rows[some][i], plan.columns[j]
        if smooth:
            mass = mass * np.exp(-self.log_odds(i, j))
            rows = np.broadcast_to(i, mass.shape).ravel()
            mass = mass / (np.bincount(rows, mass.ravel(), len(self._known[0]))[i] + 1e-30)
        mass = mass * (self._known[0][i] & self._known[1][j])
        mass *= len(some) / max(mass.sum(), 1e-30)
        found = self._histogram(self._bins(i, j).ravel(), mass.ravel())
        self._odds = np.log(found / self._chance).astype(np.float32)

    def nearest(self, count: int) -> scipy.sparse.csr_array:
        """1 for each source node's most alike target nodes."""
        rows, columns = map(np.flatnonzero, self._known)
        if not len(rows) or not len(columns):  # a fold may hide all that is known
            return scipy.sparse.csr_array(self._cost.shape, dtype=np.float32)
        ours, theirs = (Z.astype("f4") for Z in self._directions)
        found = nearest(ours[rows], theirs[columns], count)[0]
        return listed(1, np.repeat(rows, found.shape[1]), columns[found.ravel()], self._cost.shape)

    def _histogram(self, bins: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        counts = np.bincount(bins, weights, len(self._edges) + 1) + 1
        return counts / counts.sum()

    def _bins(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        if np.prod(self._cost.shape) <= _ALL_PAIRS:
            return submatrix(self._all_bins, i[:, 0], j) if i.ndim == 2 else self._all_bins[i, j]
        costs = self._cost.take(i[:, 0], j).toarray() if i.ndim == 2 else self._cost.entries(i, j)
        return np.searchsorted(self._edges, costs.round(10))

    @cached_property
    def _all_bins(self) -> np.ndarray:
        return np.searchsorted(self._edges, self._cost.toarray().round(10)).astype(np.uint8)


def standardised(common: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
    """Both sides' features on one scale, with a missing value at the mean."""
    Z = np.ma.masked_invalid(np.vstack(common))
    Z = Z / np.maximum(np.abs(Z).max(0), 1e-300)
    Z = ((Z - Z.mean(0)) / np.ma.masked_less(Z.std(0), 1e-9)).filled(0)
    return np.split(Z, [len(common[0])])
