"""Lays a sample of a surface on given positions, as rigidly as possible (Sorkine and Alexa, 2007).

Each node turns and scales its own neighbourhood, as in a deformation graph (Sumner et al., 2007).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu

from ...base._entries import listed
from ...geometry._surface_sample import Sample
from .._linear_maps import nearest_turn

_ROUNDS = 2  # between the images and the turns: the next plan will move the goals anyway
_LOOSE = 1e-4  # the stiffness between separate bodies


@dataclass(frozen=True)
class Deformation:
    """About node k, x goes to ``images[k] + (x - points[k]) @ turns[k] * scales[k]``."""

    sample: Sample
    images: np.ndarray
    turns: np.ndarray  # of determinant -1, if it mirrors
    scales: np.ndarray

    @classmethod
    def at_rest(cls, sample: Sample, mirrors: bool) -> "Deformation":
        turn, count = np.diag([-1.0 if mirrors else 1.0, 1, 1]), len(sample.nodes)
        return cls(sample, sample.points @ turn, np.tile(turn, (count, 1, 1)), np.ones(count))

    @property
    def mirrors(self) -> bool:
        return bool(np.linalg.det(self.turns[0]) < 0)

    def at(self, nodes: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The images of some of the surface's nodes, and the linear map about each."""
        blend, linear = self.sample.blend[nodes], self.turns * self.scales[:, None, None]
        shifts = self.images - np.einsum("ki,kij->kj", self.sample.points, linear)
        linear = (blend @ linear.reshape(-1, 9)).reshape(-1, 3, 3)
        return np.einsum("ki,kij->kj", points, linear) + blend @ shifts, linear

    def on(self, sample: Sample) -> "Deformation":
        """The same, on another sample of the surface."""
        cell, images = self.sample.cell[sample.nodes], self.at(sample.nodes, sample.points)[0]
        return Deformation(sample, images, self.turns[cell], self.scales[cell])

    def drawn_to(self, goals: np.ndarray, pulls: np.ndarray, stiffness: float) -> "Deformation":
        """Lowers ``pulls @ |images - goals|² + stiffness * strain``."""
        (i, j), sides, sums = self.sample.neighbours, self._sides, self._sums
        weights = listed(sums.data, i, j, (len(pulls),) * 2)
        laplacian = scipy.sparse.diags_array(weights.sum(1)) - weights
        pulls, found = pulls + 1e-9, self
        solve = splu((2 * stiffness * laplacian + scipy.sparse.diags_array(pulls)).tocsc()).solve
        for _ in range(_ROUNDS):
            linear = found.turns * found.scales[:, None, None]
            wanted = sums @ np.einsum("ki,kij->kj", sides, linear[i] + linear[j])
            found = found.through(solve(stiffness * wanted + pulls[:, None] * goals), pulls)
        return found

    def through(self, images: np.ndarray, weights: np.ndarray) -> "Deformation":
        """With the turns and scales that fit these images best."""
        (i, j), sides = self.sample.neighbours, self._sides
        # Shared with the neighbours, or a limb could twist freely.
        around = self.sample.links + scipy.sparse.eye_array(len(images))
        squares = around @ (self._sums @ (sides**2).sum(1))
        products = sides[:, :, None] * (images[i] - images[j])[:, None]
        moments = (around @ (self._sums @ products.reshape(-1, 9))).reshape(-1, 3, 3)
        moments += 1e-9 * squares[:, None, None] * self.turns
        turns = nearest_turn(moments, self.mirrors)
        own = (moments * turns).sum((1, 2)) / (squares + 1e-300)
        # Half the neighbourhood's own scale and half the common one, which stops a collapse.
        scales = (own + np.average(own, weights=weights)) / 2
        return replace(self, images=images, turns=turns, scales=scales.clip(1e-3))

    def strains(self) -> np.ndarray:
        """For each node, the mean squared change of its edges beyond a turn, over their length."""
        (i, j), scale = self.sample.neighbours, self.scales.mean()
        wanted = np.einsum("ki,kij->kj", self._sides, self.turns[i])
        squares = (((self.images[i] - self.images[j]) / scale - wanted) ** 2).sum(1)
        return self._sums @ squares / (self._sums @ (self._sides**2).sum(1) + 1e-300)

    def bends(self) -> np.ndarray:
        """For each node, the mean squared difference between its turn and its neighbours'."""
        i, j = self.sample.neighbours
        return self._sums @ ((self.turns[i] - self.turns[j]) ** 2).sum((1, 2)) / self._sums.sum(1)

    @cached_property
    def _sides(self) -> np.ndarray:
        i, j = self.sample.neighbours
        return self.sample.points[i] - self.sample.points[j]

    @cached_property
    def _sums(self) -> scipy.sparse.csr_array:
        """Over each node's edges, weighted so that a squared change counts as a strain."""
        (i, j), sample = self.sample.neighbours, self.sample
        weights = 1 / len(i) / ((self._sides**2).sum(1) + sample.mass.mean())
        weights *= np.where(sample.body[i] == sample.body[j], 1, _LOOSE)
        starts = np.searchsorted(i, np.arange(len(sample.nodes) + 1))
        return scipy.sparse.csr_array((weights, np.arange(len(i)), starts))
