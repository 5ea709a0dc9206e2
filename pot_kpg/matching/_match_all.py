"""`match_all`: each two data sets are matched, by their own evidence or through a third."""

from collections.abc import Hashable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from ..base._backends import not_compiled
from ..base._errors import warn
from ..base._indices import spread
from ._columns import are_keys, read_side
from ._evidence import SURE
from ._large import is_large
from ._many import MultiMatching, apart, joined
from ._matching import Matching
from ._request import Request, read_generator

_INDUCED = 200, 30  # pairs that a way through a third set gives: of sure partners, of near ones
_GAIN = 1.2  # times a match's own sure partners, from which such a way is worth a new search


@not_compiled
def match_all(
    datasets: Mapping[Hashable, Any],
    K: Mapping[tuple[Hashable, Hashable], Any] | None = None,
    *,
    labels: Any = None,
    use_rep: Any = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> MultiMatching:
    """Match three or more data sets, so that their partners agree around every cycle.

    Each two sets with evidence between them go through :func:`match`. Two that have none, or whose
    match is weak, take their pairs from the best way through a third.

    Parameters
    ----------
    datasets : dict
        Names, and data of one kind as in :func:`match`.
    K : dict, optional
        For some ``(a, b)``, the known pairs between the sets of those names.
    labels : dict or str, optional
        For some names, the classes of that set's items. With AnnData or networkx, an entry may name
        a column or a node attribute, and one string serves all sets.
    use_rep : str or dict, optional
        An AnnData's key in ``obsm`` or ``layers``, for all sets or by name.
    random_state : int, Generator, RandomState or None
        The same seed gives the same result.
    verbose : bool
        Print each round.

    Returns
    -------
    MultiMatching

    Raises
    ------
    ValueError
        If the evidence does not connect all sets.

    Warns
    -----
    UserWarning
        If the result is not ``reliable``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> meaning = rng.normal(size=(100, 6))
    >>> views = {name: meaning @ rng.normal(size=(6, 12)) for name in "abc"}
    >>> pairs = [(i, i) for i in range(10)]
    >>> every = match_all(views, {("a", "b"): pairs, ("a", "c"): pairs})
    >>> every["c", "b"].partner[50:53]
    array([50, 51, 52])
    """
    if not isinstance(datasets, Mapping) or len(datasets) < 2 or "confidence" in datasets:
        raise ValueError('datasets must be a dict of two or more sets, none named "confidence".')
    names, rng = list(datasets), read_generator(random_state)
    labels, use_rep = _by_name("labels", labels, names), _by_name("use_rep", use_rep, names)
    pairs = _read_pairs(K, names)
    sides = {
        name: read_side(f"datasets[{name!r}]", datasets[name], use_rep.get(name)) for name in names
    }
    requests = {}
    for a, b in combinations(names, 2):
        first, second = (b, a) if (b, a) in pairs else (a, b)
        classes = (labels[first], labels[second]) if a in labels and b in labels else None
        requests[first, second] = Request.read(
            (sides[first], sides[second]),
            (datasets[first], datasets[second]),
            pairs.get((first, second), ()),
            classes,
        )
    tied = [pair for pair, request in requests.items() if request.evidence.pieces]
    if lone := apart(names, tied):
        raise ValueError(
            f"No evidence ties {', '.join(map(repr, lone))} to the other sets. Give pairs in K "
            "between it and one of them, or classes that they share in labels."
        )
    found = {pair: requests[pair].answer(rng, verbose) for pair in tied}
    for _ in names[2:]:  # a round makes the ways at least one set longer
        for pair, request in requests.items():
            own = found.get(pair)
            if better := _through_a_third(request, own, _ways(found, pair, names), rng, verbose):
                found[pair] = better
    for pair in requests.keys() - found.keys():
        found[pair] = requests[pair].failed(rng)
    every = joined(names, {pair: _directed(found, *pair) for pair in combinations(names, 2)})
    if not every.reliable:
        warn(f"The match is not reliable. {every!r}\nCheck the evidence for it, and give more.")
    return every


def _by_name(name: str, given: Any, names: list) -> dict:
    if given is None or are_keys(given):
        return {} if given is None else dict.fromkeys(names, given)
    if not isinstance(given, Mapping) or any(key not in names for key in given):
        raise ValueError(f"{name} must be a string, or a dict whose keys are among {names}.")
    return {key: value for key, value in given.items() if value is not None}


def _read_pairs(K: Any, names: list) -> Mapping:
    K = {} if K is None else K
    for key in K if isinstance(K, Mapping) else [None]:
        if not (isinstance(key, tuple) and len(set(key) & set(names)) == len(key) == 2):
            raise ValueError(f"K must be a dict whose keys are two names of {names}, got {key!r}.")
        if key[::-1] in K:
            raise ValueError(f"K has both {key!r} and {key[::-1]!r}. Join their pairs under one.")
    return K


def _directed(found: dict, a: Hashable, b: Hashable) -> Any:
    return found[b, a].T if (b, a) in found else found.get((a, b))


def _ways(found: dict, pair: tuple, names: list) -> list[tuple[Matching, Matching]]:
    ways = ((_directed(found, pair[0], c), _directed(found, c, pair[1])) for c in names)
    return [way for way in ways if all(step and step.reliable for step in way)]


def _through_a_third(
    request: Request, own: Matching | None, ways: list, rng: np.random.Generator, verbose: bool
) -> Matching | None:
    """A new match from the pairs that the best way induces, if it promises more than the `own`."""
    if not ways:
        return None

    def followed(way: tuple[Matching, Matching]) -> tuple[np.ndarray, ...]:
        middle, (first, second) = way[0].partner, way
        covered = (step._source.covered[step._source.node_of] for step in way)
        reached = (middle >= 0) & (second.partner[middle] >= 0)
        sure = first.confidence * second.confidence[middle] * reached
        return sure, second.partner[middle], next(covered) * next(covered)[middle] * reached

    sure, partner, covered = max(map(followed, ways), key=lambda way: way[0].sum())
    rows, count = np.flatnonzero(sure > SURE**2), _INDUCED[0]
    if own and own.reliable and len(rows) <= _GAIN * np.sum(own.confidence > SURE**2) + _INDUCED[1]:
        return None
    if len(rows) < _INDUCED[1]:
        rows, count = np.flatnonzero(covered >= min(0.5, covered.max())), _INDUCED[1]
    if not is_large(request.sides, request.with_pairs(np.c_[rows, partner[rows]]).evidence):
        side = request.sides[0]
        rows = rows[np.argsort(side.sweep[side.node_of[rows]], kind="stable")]
    rows = rows[spread(len(rows), count)]
    found = request.with_pairs(np.c_[rows, partner[rows]]).answer(rng, verbose)
    if (
        own
        and own.reliable
        and (not found.reliable or found.confidence.sum() < own.confidence.sum())
    ):
        return None
    return found
