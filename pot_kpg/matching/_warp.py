"""The fitted map from the space of one surface to that of another."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from ..base._arrays import read_finite
from ..base._backends import Array
from ..base._indices import slices
from ..base._stored import Stored
from ._linear_maps import fit_motion

_SMOOTHINGS = np.geomspace(1e-4, 1, 9)  # at unit spread
_ROWS = 4096  # that are mapped at a time


class Warp(Stored):
    """A spline through pairs of positions (Duchon, 1977), as smooth as left-out pairs like it.

    Its kernel is the distance, so far from the pairs it goes on as their similarity does.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        self._x, self._y, self._weights, self.score = x, y, weights, np.nan
        motions = [fit_motion(x, y, weights, "similarity", mirrors) for mirrors in (False, True)]
        turned, mirrored = (weights @ abs(y - x @ W - b).sum(1) for W, b in motions)
        self._motion = motions[int(2 * mirrored < turned)]
        self._unit = float(abs(x - x.mean(0)).max()) or 1.0
        rest = y - x @ self._motion[0] - self._motion[1]
        values, V = np.linalg.eigh(self._kernel(x))
        size = abs(rest).max() or 1

        def fitted(smoothing: float) -> tuple[float, np.ndarray]:
            gains = 1 / (values.clip(0) + smoothing)
            coefficients = V @ (gains[:, None] * (V.T @ rest))
            left_out = coefficients / size / (V**2 @ gains)[:, None]
            return float(np.linalg.norm(left_out, axis=1).sum()), coefficients

        self._coefficients = min(map(fitted, _SMOOTHINGS), key=lambda fit: fit[0])[1]

    def tested(self, x: np.ndarray, y: np.ndarray) -> "Warp":
        """With its R² on other pairs."""
        centre = np.average(self._y, 0, self._weights)
        if size := abs(y - centre).max(initial=0):
            errors, total = (np.sum(((y - z) / size) ** 2) for z in (self._images(x), centre))
            self.score = float(1 - errors / total)
        return self

    def images(self, X: Array) -> np.ndarray:
        if len(np.shape(X)) == 1:
            return self.images([np.asarray(X)])[0]
        rows = read_finite("X", X)
        if rows.shape[1] != self._x.shape[1]:
            raise ValueError(
                f"X has {rows.shape[1]} columns, but the source's vertices have {self._x.shape[1]}."
            )
        return self._images(rows)

    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Across a flat source, where the pairs say nothing, it is their similarity."""
        W, (x, y) = self._motion[0], (np.average(z, 0, self._weights) for z in (self._x, self._y))
        roots = np.sqrt(self._weights)[:, None] / self._unit
        rest = self._y - y - (self._x - x) @ W
        W = W + np.linalg.lstsq(roots * (self._x - x), roots * rest, rcond=1e-4)[0]
        return W, y - x @ W

    @property
    def shape(self) -> tuple[int, int]:
        return self._x.shape[1], self._y.shape[1]

    def ends(self, *_: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Positions that correspond, and their weights."""
        return self._x, self._y, self._weights

    def _images(self, X: np.ndarray) -> np.ndarray:
        rest = [self._kernel(X[part]) @ self._coefficients for part in slices(len(X), _ROWS)]
        return X @ self._motion[0] + self._motion[1] + np.vstack(rest)

    def _kernel(self, X: np.ndarray) -> np.ndarray:
        """A constant, and Lévy's Brownian motion about the centre."""
        x, y = ((Z - self._x.mean(0)) / self._unit for Z in (X, self._x))
        return 1 + np.linalg.norm(x, axis=1)[:, None] + np.linalg.norm(y, axis=1) - cdist(x, y)
