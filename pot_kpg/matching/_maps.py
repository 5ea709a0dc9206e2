"""Fitted maps from one side's features to the other's."""

from functools import cached_property
from typing import Any

import numpy as np

from ..base._arrays import read_points, to_host
from ..base._backends import Array
from ..base._limits import require_dense, require_memory
from ..base._names import Names, aligned_features, feature_names, table_of
from ..base._stored import Stored
from ..costs._candidates import cheapest
from ..costs._factored import FactoredCost
from ..geometry._components import Components
from ._transport import RoundPlan

_PAIR_WEIGHT = 10  # of a given pair in the fit, against 1 for a row that the plan placed
_NEIGHBOURS = 10  # whose residuals a row shares


class FeatureMap(Stored):
    """A scaled rotation, plus its residuals on the nearest fitted rows (Shepard, 1968).

    A rotation keeps the weak axes that tell rows apart, which regression would shrink away.
    """

    def __init__(
        self, source: Components, target: Components, plan: RoundPlan, columns: Names
    ) -> None:
        self._source, self._target, self._columns = source, target, columns
        sent, received = plan.marginals
        images = plan @ target.nodes / np.maximum(sent, 1e-30)[:, None]
        weights = sent * np.where(plan.pinned.sum(1) > 0, _PAIR_WEIGHT, 1)
        weights /= weights.sum()
        centred = source.nodes - weights @ source.nodes
        U, _, Vt = np.linalg.svd((centred.T * weights) @ images, full_matrices=False)
        given, wanted = _variance(centred @ U, sent), _variance(target.nodes @ Vt.T, received)
        self._linear = U @ Vt * np.sqrt(wanted / (given or 1))
        self._offset = weights @ (images - source.nodes @ self._linear)
        residuals = images - source.nodes @ self._linear - self._offset
        # A row that sends next to no mass has no image, and follows the rotation.
        residuals[sent < 0.01 * sent.mean()] = 0
        self._residuals = residuals.astype(np.float32)

    def images(self, X: Array) -> np.ndarray:
        columns, features = feature_names(X), len(self._source.centre)
        rows = read_points("X", table_of("X", X))
        if rows.shape[1] != features:
            raise ValueError(f"X has {rows.shape[1]} features, but the source has {features}.")
        require_dense("transform", (rows.shape[0], len(self._target.centre)), 3, "Take fewer rows.")
        rows = aligned_features("X", rows, columns, self._columns)
        return self._target.restore(self._images(self._source.project(rows)))

    def node_images(self) -> tuple[np.ndarray, np.ndarray]:
        """The source's nodes, and their images among the target's."""
        return self._source.nodes, self._images(self._source.nodes)

    def _images(self, Z: np.ndarray) -> np.ndarray:
        nodes, queries = self._source.nodes, np.c_[Z, np.ones(len(Z))]
        nearest = cheapest(FactoredCost(queries, self._keys), _NEIGHBOURS + 1)[0]
        # The product that found them cannot resolve a distance of 0.
        distances = np.column_stack(
            [np.linalg.norm(Z - nodes[column], axis=1) for column in nearest.T]
        )
        closeness = 1 / (distances + 1e-9)
        least, most = closeness.min(1, keepdims=True), closeness.max(1, keepdims=True)
        weights = (closeness - least) ** 2  # 0 at the last neighbour, so the map is continuous
        # In many dimensions no fitted row is much nearer than the others, and residuals are noise.
        weights *= (1 - least / most) / np.maximum(weights.sum(1, keepdims=True), 1e-300)
        images = Z @ self._linear + self._offset
        for weight, column in zip(weights.T, nearest.T, strict=True):
            images += weight[:, None] * self._residuals[column]
        return images

    def affine(self, partner: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least squares fit to the partners, of the rows that have one."""
        (m, d), e = self._source.rows.shape, len(self._target.centre)
        require_memory("The affine map", 8 * (4 * m * (d + e) + 2 * d * e), "Use fewer features.")
        kept = weights >= min(0.5, np.median(weights[weights >= weights.mean()]))
        X, Y = to_host("X", self._source.rows[kept]), to_host("Y", self._target.rows[partner[kept]])
        W = np.linalg.lstsq(X - X.mean(0), Y - Y.mean(0), rcond=1e-5)[0]
        return W, Y.mean(0) - X.mean(0) @ W

    @cached_property
    def _keys(self) -> np.ndarray:
        """Their product with ``[z, 1]`` is the squared distance from z, up to z's own norm."""
        nodes = self._source.nodes
        return np.c_[-2 * nodes, (nodes**2).sum(1)]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_keys"}


def _variance(Z: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average((Z - np.average(Z, 0, weights)) ** 2, 0, weights).sum())
