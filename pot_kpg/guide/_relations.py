"""The relation of each item to the keypoints of its own domain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax

from ..base._arrays import to_host
from ..base._backends import Array, Output, backend_of
from ..base._errors import name_lines
from ..base._indices import spread
from ..costs._scanner import Passes
from ..geometry._distances import squared_distances
from ..geometry._geometry import Geometry

_FLAT = 8  # roots of the rounding; a divergence is quadratic, so it would be mostly noise
_OUTLYING = 1e-3  # a typical distance over the temperature, below which relations hardly differ


@dataclass(frozen=True)
class Relations:
    """A distribution over the keypoints for each item, in logs, which survive underflow."""

    logs: Array  # (items, keypoints)
    keypoint_distances: Array  # (keypoints, keypoints)
    squared: bool  # whether those are the squares of lengths
    doubts: tuple[str, ...] = ()

    @property
    def scores(self) -> Array:
        return backend_of(self.logs).exp(self.logs)

    @property
    def are_flat(self) -> bool:
        """Whether all items have one relation, but for rounding."""
        logs = to_host("relations", self.logs)
        return bool(np.ptp(logs, axis=0).max() <= _FLAT * np.finfo(logs.dtype).eps ** 0.5)

    def sent(self, output: Output) -> "Relations":
        distances = output.send(self.keypoint_distances)
        return replace(self, logs=output.send(self.logs), keypoint_distances=distances)


def by_distance(
    geometry: Geometry, keypoints: np.ndarray, rho: float, passes: Passes | None
) -> Relations:
    """The paper's ``softmax(-C[:, keypoints] / (rho * C.max()))``."""
    C = geometry.distances_to(keypoints, passes)
    nx = backend_of(C)
    scores = (nx.min(nx.detach(C), axis=1, keepdims=True) - C) / rho
    logs = scores - nx.log(nx.sum(nx.exp(scores), axis=1, keepdims=True))
    doubts = (*_outliers(geometry.name, C, rho), *_unreached(geometry, keypoints))
    return Relations(logs, C[keypoints], geometry.squared, doubts)


def by_diffusion(
    geometry: Geometry, keypoints: np.ndarray, rho: float, passes: Passes | None
) -> Relations:
    """A softmax of how much of each keypoint reaches an item along the neighbour graph."""
    logs = log_softmax(geometry.neighbours.relation_to(keypoints) / (10 * rho), axis=1)
    places = geometry.basis[keypoints]
    return Relations(logs, squared_distances(places, places), squared=True)


def flat_doubt(name: str) -> str:
    return (
        f"All rows of {name} have the same relation to the keypoints, so G carries no information. "
        "Its rows or its keypoints are identical, or rho is far too large."
    )


def _outliers(name: str, C: Array, rho: float) -> Iterator[str]:
    """They set ``C.max()``, which leaves the other points with one relation for all."""
    typical = np.quantile(to_host(name, C[spread(len(C), 256)]), 0.75, method="higher")
    if C.shape[1] > 1 and 0 < typical < _OUTLYING * min(rho, 0.1):
        yield (
            f"The largest distance in {name} is {1 / typical:.0e} times a typical one, so most "
            "points have nearly the same relation, and G hardly tells them apart. Remove the "
            'outliers, or use relation="diffusion".'
        )


def _unreached(geometry: Geometry, keypoints: np.ndarray) -> Iterator[str]:
    if len(items := geometry.unreached(keypoints)) > 1:
        yield (
            f"In {geometry.name}, {name_lines('row', items)} are infinitely far from every "
            "keypoint, so G cannot tell them apart. Give each connected component a keypoint."
        )
