"""What the nodes' own classes and features say about a pair, in nats."""

from typing import Any

import numpy as np
import scipy.sparse

from ...base._arrays import to_host
from ...base._backends import Array
from ...base._entries import entries, listed
from ...costs._candidates import cheapest
from ...costs._factored import FactoredCost
from ...geometry._scaling import standardise, unit_rows

_LABEL_ERROR = 1e-3  # the probability that two counterparts carry different labels
_PROJECTED = 64  # features, to which more are reduced where the graphs are large
_RANDOM_PAIRS = 10**6  # from which the distances of chance are known there
_NEAREST = 10  # target nodes by features, that are always among a node's candidates


def class_evidence(
    classes: tuple[np.ndarray, np.ndarray], i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    ys, yt = classes
    rarity = -np.log(np.bincount(yt + 1)[yt + 1] / max((yt >= 0).sum(), 1)).astype(np.float32)
    agreement = np.where(ys[i] == yt[j], rarity[j], np.float32(np.log(_LABEL_ERROR)))
    return agreement * ((ys[i] >= 0) & (yt[j] >= 0))


class CommonFeatures:
    """The log likelihood ratio of a pair's distance, which is estimated from the plan."""

    def __init__(self, common: tuple[Array, Array], dense: bool, rng: np.random.Generator) -> None:
        Z = np.vstack([to_host("common", F) for F in common])
        Z = standardise(Z / np.maximum(np.abs(Z).max(0), 1e-300))
        # With a constant feature, a cosine tells distances in one or two dimensions too.
        Z = np.c_[Z / (Z.std(0).max() or 1), np.ones(len(Z))]
        if not dense and Z.shape[1] > _PROJECTED:
            Z = Z @ rng.standard_normal((Z.shape[1], _PROJECTED))
        source, target = np.split(unit_rows(Z), [common[0].shape[0]])
        self._cost, m, n = FactoredCost.one_minus_product(source, target), len(source), len(target)
        if dense:
            sample = self._cost.toarray().round(10)
        else:
            i, j = rng.integers([[m], [n]], size=(2, _RANDOM_PAIRS))
            sample = self._cost.entries(i, j).round(10)
        # Each bin holds half as many random pairs as the next, down to about one for each node.
        halves = 0.5 ** np.arange(1, np.log2(max(m, n)) + 1)
        self._edges = np.unique(np.quantile(sample, halves, method="lower"))
        bins = np.searchsorted(self._edges, sample).astype(np.uint8)
        self._chance = (np.bincount(bins.ravel(), minlength=len(self._edges) + 1) + 1) / bins.size
        self._all_bins = bins if dense else None

    def evidence(self, i: np.ndarray, j: np.ndarray, plan: Any) -> np.ndarray:
        """Without a plan, every bin is as likely to hold a true pair."""
        counts = np.ones(len(self._chance))
        if plan is not None:
            mass, rows, columns = entries(plan)
            counts += np.bincount(self._bins(rows, columns).ravel(), mass.ravel(), len(counts))
        return np.log(counts / counts.sum() / self._chance).astype(np.float32)[self._bins(i, j)]

    def nearest(self) -> scipy.sparse.csr_array:
        single = FactoredCost(
            self._cost.left.astype(np.float32), self._cost.right.astype(np.float32)
        )
        columns = cheapest(single, _NEAREST)[0]
        return listed(
            1, np.repeat(np.arange(len(columns)), columns.shape[1]), columns.ravel(), single.shape
        )

    def _bins(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        if self._all_bins is not None:
            return self._all_bins
        return np.searchsorted(self._edges, self._cost.entries(i, j).round(10))
