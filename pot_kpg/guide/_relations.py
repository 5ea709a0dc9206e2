"""The relation of each point to the keypoints of its own domain."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from ..problem._arrays import Array, backend_of, to_host
from ..problem._errors import warn
from ..problem._factors import spread
from ._distances import squared_distances
from ._domain import Domain


@dataclass(frozen=True)
class Relations:
    """A distribution over the keypoints for each point, in logs, which survive underflow."""

    logs: Array  # (points, keypoints)
    keypoint_distances: Array  # (keypoints, keypoints)

    @classmethod
    def by_distance(cls, domain: Domain, keypoints: np.ndarray, rho: float) -> "Relations":
        """The paper's ``softmax(-C[:, keypoints] / (rho * C.max()))``."""
        nx, C = backend_of(domain.points), domain.distances_to(keypoints)
        _warn_of_outliers(domain.name, C, rho)
        scores = (nx.min(nx.detach(C), axis=1, keepdims=True) - C) / rho
        logs = scores - nx.log(nx.sum(nx.exp(scores), axis=1, keepdims=True))
        return cls(logs, C[keypoints])

    @classmethod
    def by_diffusion(cls, domain: Domain, keypoints: np.ndarray, rho: float) -> "Relations":
        """A softmax of how much of each keypoint reaches a point along the neighbour graph."""
        graph, send = domain.graph, domain.output.send
        logs = log_softmax(graph.relation_to(keypoints) / (10 * rho), axis=1)
        return cls(send(logs), send(squared_distances(*[graph.points[keypoints]] * 2)))

    @property
    def scores(self) -> Array:
        return backend_of(self.logs).exp(self.logs)


def _warn_of_outliers(name: str, C: Array, rho: float) -> None:
    """They set ``C.max()``, which leaves the other points with one relation for all."""
    seen = to_host(name, C[spread(len(C), 256)])
    typical = np.quantile(seen, 0.75, method="higher")
    if C.shape[1] > 1 and 0 < typical < 1e-3 * min(rho, 0.1):
        warn(
            f"The largest distance in {name} is {1 / typical:.0e} times a typical one, so most "
            "points have nearly the same relation, and G hardly tells them apart. Remove the "
            'outliers, or use relation="diffusion".'
        )


RELATIONS = {"softmax": Relations.by_distance, "diffusion": Relations.by_diffusion}
