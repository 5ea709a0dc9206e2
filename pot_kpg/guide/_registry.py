"""The relations and the divergences, by the names that users give."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..base._arrays import extremes, read_finite
from ..base._backends import Array, backend_of, is_tensor
from ..base._devices import is_torch
from ..costs._factored import FactoredCost
from ..costs._scanner import Passes
from ..geometry._distances import distances
from ..geometry._geometry import Geometry
from ..geometry._metrics import pairwise
from ..problem._options import Options
from ._factored import factored_jensen_shannon, factored_kullback_leibler
from ._jensen_shannon import features_held, jensen_shannon
from ._relations import Relations, by_diffusion, by_distance


@dataclass(frozen=True)
class Relation:
    relate: Callable[[Geometry, np.ndarray, float, Passes | None], Relations]
    memory: Callable[[Geometry, bool], float]  # bytes, given whether it must go in blocks


@dataclass(frozen=True)
class Divergence:
    dense: Callable[[Relations, Relations], Array]
    factored: Callable[[Relations, Relations, Options], FactoredCost] | None = None
    features: Callable[[int, bool], float] = lambda count, traced: count  # that it holds of a row
    max_entries: float = math.inf


def _kullback_leibler(first: Relations, second: Relations) -> Array:
    nx, scores = backend_of(first.logs), first.scores
    return nx.clip(nx.sum(scores * first.logs, axis=1, keepdims=True) - scores @ second.logs.T, 0)


RELATIONS = {
    "softmax": Relation(by_distance, lambda side, in_blocks: side.bytes_for_distances(in_blocks)),
    "diffusion": Relation(by_diffusion, lambda side, in_blocks: side.bytes_for_neighbours()),
}
DIVERGENCES = {
    "js": Divergence(
        lambda source, target: jensen_shannon(source.logs, target.logs),
        factored_jensen_shannon,
        features_held,
    ),
    "kl_st": Divergence(
        _kullback_leibler, lambda source, target, _: factored_kullback_leibler(source, target)
    ),
    "kl_ts": Divergence(
        lambda source, target: _kullback_leibler(target, source).T,
        lambda source, target, _: factored_kullback_leibler(target, source).T,
    ),
    "l1": Divergence(
        lambda source, target: distances(source.scores, target.scores, "cityblock"),
    ),
    "l2": Divergence(lambda source, target: distances(source.scores, target.scores, "euclidean")),
}


def callable_divergence(function: Callable) -> Divergence:
    def dense(source: Relations, target: Relations) -> Array:
        G = pairwise("divergence", function, source.scores, target.scores)
        name, shape = "divergence(Rs, Rt)", (len(source.logs), len(target.logs))
        if is_torch(G) and G.shape == shape and np.isfinite(extremes(name, G)).all():
            return G
        host = read_finite(name, G, shape)
        return G if is_tensor(G) else host

    return Divergence(dense)
