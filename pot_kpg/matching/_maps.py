"""Fitted maps from one side's features to the other's."""

from typing import Any

import numpy as np
import scipy.sparse

from ..base._arrays import read_points, to_host
from ..base._backends import Array
from ..base._indices import spread
from ..base._limits import require_dense
from ..base._names import Names, aligned_features, feature_names, table_of
from ..base._stored import Stored
from ..costs._candidates import cheapest
from ..costs._factored import FactoredCost
from ..geometry._components import Components
from ..geometry._embedding import draw_in_outliers
from ..geometry._scaling import unit_rows
from ..geometry._table import Table
from ._linear_maps import fit_linear

_NEIGHBOURS = 10  # whose residuals a row shares
_SHARPNESS = 3  # the power by which a fitted row's own residual fades with the distance
_ENDS = 20_000  # pairs, to which a rigid motion is fitted
_KEPT_AXES = 32  # of each node of a large table, for `embed`
_SAMPLE = 500  # rows, that show how far residuals carry


class FeatureMap(Stored):
    """An affine map between the components, plus its residuals on the nearest fitted rows.

    `pairs` are the nodes that are surely partners, and `plan` is soft. `images` may say where all
    source nodes go. Otherwise only the sure ones have residuals of their own.
    """

    _sharpness = 1  # of a map in format 2
    all_nodes: np.ndarray | None = None  # their first components, if it was fitted to a sample

    def __init__(
        self,
        source: Components,
        target: Components,
        columns: Names,
        plan: Any,
        pairs: np.ndarray,
        images: np.ndarray | None = None,
    ) -> None:
        self._source, self._target, self._columns = source, target, columns
        pairs = pairs[np.unique(pairs[:, 0], return_index=True)[1]]
        X, known = source.nodes, np.arange(len(source.nodes))
        self._affine, tests = fit_linear(source, target, plan, pairs)
        self._linear, self._offset = self._affine
        if images is None:
            known, images = pairs[:, 0], target.nodes[pairs[:, 1]]
        residuals = images - X[known] @ self._linear - self._offset
        self._carry, self._sharpness = _carry(X[known], residuals), _SHARPNESS
        held, straight, bent = np.zeros(0, np.intp), *np.zeros((2, 0, images.shape[1]))
        for (i, j), (linear, offset) in ((fold.T, fitted) for fold, fitted in tests):
            others, found = ~np.isin(known, i), X[i] @ linear + offset
            held, straight = np.r_[held, j], np.r_[straight, found]
            if self._carry and others.any():
                rest = images[others] - X[known[others]] @ linear - offset
                found = found + self._carry * (_shepard(X[i], X[known[others]])[0] @ rest)
            bent = np.r_[bent, found]
        if self._carry and len(held):
            # They may bring an image nearer, and still nearer to its neighbours' partners.
            Y = unit_rows(target.nodes)
            with_it, without = (
                cheapest(FactoredCost(-Z, Y), 1)[0][:, 0] == held for Z in (bent, straight)
            )
            self._carry *= bool(
                without.sum() - with_it.sum() <= np.sqrt(np.sum(with_it != without))
            )
        self._residuals = np.zeros((len(X), images.shape[1]), np.float32)
        if len(known) < len(X) and self._carry:
            self._residuals[:] = self._carry * (_shepard(X, X[known])[0] @ residuals)
        self._residuals[known] = residuals
        wanted = to_host("target", target.rows[target.first_rows[held]])
        errors, total = (
            (((guess - wanted) * abs(target.axes).max()) ** 2).sum()
            for guess in (target.restore(bent if self._carry else straight), target.centre)
        )
        self.score = float(1 - errors / total) if total else np.nan

    def images(self, X: Array) -> np.ndarray:
        if len(np.shape(X)) == 1:
            return self.images(X.to_frame().T if hasattr(X, "to_frame") else _as_row(X))[0]
        columns, features = feature_names(X), len(self._source.centre)
        rows = read_points("X", table_of("X", X))
        if rows.shape[1] != features:
            raise ValueError(f"X has {rows.shape[1]} features, but the source has {features}.")
        require_dense("transform", (rows.shape[0], len(self._target.centre)), 3, "Take fewer rows.")
        rows = aligned_features("X", rows, columns, self._columns)
        return self._target.restore(self._images(self._source.project(rows)))

    def node_images(self) -> tuple[np.ndarray, np.ndarray]:
        """The source's nodes, and their images among the target's."""
        if self.all_nodes is None:
            return self._source.nodes, self._images(self._source.nodes)
        Z, width = draw_in_outliers(self.all_nodes.astype(float)), self.all_nodes.shape[1]
        return Z, Z @ self._linear[:width][:, :_KEPT_AXES] + self._offset[:_KEPT_AXES]

    def over(self, table: Table) -> None:
        """Its source is a sample of this table."""
        axes = np.eye(self._source.axes.shape[1])[:, :_KEPT_AXES]
        self.all_nodes = table.projected(self._source, axes).clip(-1e4, 1e4).astype(np.float16)

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        (linear, offset), source, target = self._affine, self._source, self._target
        require_dense("affine_map", (len(source.centre), len(target.centre)), 2, "Use transform.")
        W = source.axes @ target.restore(linear, centred=True)
        return W, target.restore(offset) - source.centre @ W

    def ends(
        self, weights: np.ndarray, partners: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some source nodes' rows, those of their partners or else their images, and weights."""
        if self.all_nodes is not None:
            weights, partners = np.ones(len(self._source.nodes)), None
        source, target, i = self._source, self._target, np.flatnonzero(weights)
        i = i[spread(len(i), _ENDS)]
        width = len(source.centre)
        require_dense("affine_map", (max(len(i), width), width), 6, "Use transform.")
        x = to_host("source", source.rows[source.first_rows[i]])
        if partners is None:
            return x, target.restore(self._images(source.nodes[i])), weights[i]
        return x, to_host("target", target.rows[target.first_rows[partners[i]]]), weights[i]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._source.centre), len(self._target.centre)

    def _images(self, Z: np.ndarray) -> np.ndarray:
        weights, nearness = _shepard(Z, self._source.nodes)
        # A fitted row has its own residual. Elsewhere they count as far as neighbours share them.
        shares = self._carry + (1 - self._carry) * nearness**self._sharpness
        return Z @ self._linear + self._offset + shares[:, None] * (weights @ self._residuals)


def _as_row(x: Array) -> Array:
    return x.reshape(1, -1) if hasattr(x, "reshape") else [x]


def _carry(X: np.ndarray, residuals: np.ndarray) -> float:
    """The regression of a row's residual on the mean of its neighbours'."""
    if len(X) <= _NEIGHBOURS:
        return 0.0
    rows = np.argsort(X[:, 0], kind="stable")[spread(len(X), _SAMPLE)]
    around = _shepard(X[rows], X, skipped=1)[0] @ residuals
    return float(np.clip(np.vdot(around, residuals[rows]) / (np.vdot(around, around) or 1), 0, 1))


def _shepard(
    Z: np.ndarray, nodes: np.ndarray, skipped: int = 0
) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """Each row's weights on its nearest nodes (Shepard, 1968), and how much the nearest stands out.

    The weights fall to 0 at the last neighbour, so they are continuous in the row.
    """
    cost = FactoredCost(np.c_[Z, np.ones(len(Z))], np.c_[-2 * nodes, (nodes**2).sum(1)])
    nearest = cheapest(cost, _NEIGHBOURS + 1 + skipped)[0][:, skipped:]
    # The product that found them cannot resolve a distance of 0.
    distances = np.column_stack([np.linalg.norm(Z - nodes[column], axis=1) for column in nearest.T])
    closeness = 1 / (distances + 1e-9)
    least, most = closeness.min(1, keepdims=True), closeness.max(1, keepdims=True)
    weights = (closeness - least) ** 2
    weights /= np.maximum(weights.sum(1, keepdims=True), 1e-300)
    places = np.repeat(np.arange(len(Z)), nearest.shape[1]), nearest.ravel()
    matrix = scipy.sparse.csr_array((weights.ravel(), places), (len(Z), len(nodes)))
    return matrix, (1 - least / most)[:, 0]
