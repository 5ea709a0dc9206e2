"""The divergences of Table A-5 that have a closed form, from relations to G."""

from collections.abc import Callable

from ..problem._arrays import Array, backend_of
from ._distances import distances
from ._jensen_shannon import jensen_shannon
from ._relations import Relations


def _kullback_leibler(first: Relations, second: Relations) -> Array:
    nx, scores = backend_of(first.logs), first.scores
    return nx.clip(nx.sum(scores * first.logs, axis=1, keepdims=True) - scores @ second.logs.T, 0)


DIVERGENCES: dict[str, Callable[[Relations, Relations], Array]] = {
    "js": lambda source, target: jensen_shannon(source.logs, target.logs),
    "kl_st": _kullback_leibler,
    "kl_ts": lambda source, target: _kullback_leibler(target, source).T,
    "l1": lambda source, target: distances(source.scores, target.scores, "cityblock"),
    "l2": lambda source, target: distances(source.scores, target.scores, "euclidean"),
}
