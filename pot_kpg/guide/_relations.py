"""The relation of each point to the keypoints of its own domain."""

from dataclasses import dataclass

import numpy as np

from ..problem._arrays import Array, backend_of
from ._distances import Domain


@dataclass(frozen=True)
class Relations:
    """``softmax(-C[:, keypoints] / (rho * C.max()))``, in logs, which survive underflow."""

    logs: Array  # (points, keypoints)
    keypoint_distances: Array  # (keypoints, keypoints)

    @classmethod
    def of(cls, domain: Domain, keypoints: np.ndarray, rho: float) -> "Relations":
        nx, C = backend_of(domain.points), domain.distances_to(keypoints)
        scores = (nx.min(nx.detach(C), axis=1, keepdims=True) - C) / rho
        logs = scores - nx.log(nx.sum(nx.exp(scores), axis=1, keepdims=True))
        return cls(logs, C[keypoints])

    @property
    def scores(self) -> Array:
        return backend_of(self.logs).exp(self.logs)
