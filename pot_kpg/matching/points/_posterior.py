"""The probability that a pair of points are counterparts, and not merely neighbours.

Around any point, the others lie as a Poisson process of some local density and dimension, which
its cheapest pairs show. A pair's `rarity` is the log of how many neighbours would be as cheap by
chance. Counterparts are a second, rarer group, and belief propagation keeps them one to one.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import digamma
from scipy.stats import norm

from ...base._entries import entries, with_values
from ...costs._candidates import cheapest
from ...costs._factored import FactoredCost

NEIGHBOURS = 16  # that show a point's surroundings: more are steadier, and fewer more local
_FIRST_NEIGHBOUR = 2  # the ranks before it may be the counterpart and a near copy
_RARITIES = -20, 9  # beyond these, a pair is certain or impossible anyway
_CHANCE_SLOPE = 1.2  # 1 for a Poisson process, but the two ends' estimates are averaged
_LEAST_SPREAD = 1.3  # of the counterparts' rarities, which keeps them from fitting mere noise
_MOST_PRESENT = 0.97  # the share of the points that may be assumed to have a counterpart
_CERTAIN = 1e9  # odds
_STEPS, _MESSAGES = 40, 2  # of expectation-maximisation, and of belief propagation in each


class _Surroundings(NamedTuple):
    columns: np.ndarray
    logs: np.ndarray  # of the costs
    origin: np.ndarray  # the log cost within which chance puts one neighbour
    slope: np.ndarray  # of the log cost in the log of that number: 2 over the dimension


def rarities(cost: FactoredCost, count: int = NEIGHBOURS) -> scipy.sparse.csr_array:
    """Of the `count` cheapest pairs of each row and column. No cost may be below 0."""
    (m, n), rows, columns = cost.shape, _surroundings(cost, count), _surroundings(cost.T, count)
    keys = np.append(
        np.arange(m)[:, None] * n + rows.columns, columns.columns * n + np.arange(n)[:, None]
    )
    keys, first = np.unique(keys, return_index=True)
    logs, (i, j) = np.append(rows.logs, columns.logs)[first], np.divmod(keys, n)
    values = (2 * logs - rows.origin[i] - columns.origin[j]) / (rows.slope[i] + columns.slope[j])
    places = i.astype(np.int32), j.astype(np.int32)
    return scipy.sparse.csr_array((values.clip(*_RARITIES), places), (m, n))


def _surroundings(cost: FactoredCost, count: int) -> _Surroundings:
    columns, values = cheapest(cost, count)
    logs = np.log(np.maximum(values, 10 * np.finfo(values.dtype).eps), dtype=np.float64)
    used = slice(min(_FIRST_NEIGHBOUR, logs.shape[1] - 1), NEIGHBOURS)
    # The expected log count at each rank, if half of the points have a counterpart before them.
    counts = digamma(np.arange(logs.shape[1]) + 0.5)[used]
    centred, slope = counts - counts.mean(), np.ones(len(logs))
    if len(counts) > 1:
        slope = np.maximum(logs[:, used] @ centred / (centred @ centred), 1e-6)
        slope = np.sqrt(slope * np.median(slope))  # one row's estimate is noisy
    return _Surroundings(columns, logs, logs[:, used].mean(1) - slope * counts.mean(), slope)


def counterparts(
    rarity: scipy.sparse.csr_array, counts: tuple[np.ndarray, np.ndarray], bias: np.ndarray
) -> scipy.sparse.csr_array:
    """The expected number of counterparts in each listed pair of nodes.

    A node stands for `counts` identical points. `bias` is 1 for each listed pair that is known to
    be right, -1 for one that is known to be wrong, and else 0.
    """
    (values, i, j), (m, n) = entries(rarity), rarity.shape
    log_chance = np.where(values < 0, _CHANCE_SLOPE * values, values)
    matched, centre, spread, free = min(m, n) / 2, -3.0, 3.0, np.ones(len(values))
    for _ in range(_STEPS):
        prior = matched * np.sqrt(m * n) / (m - _MOST_PRESENT * matched)
        prior /= n - _MOST_PRESENT * matched
        # A rarer pair is never less likely, although the normal density says so far out.
        cut = np.maximum(values, centre - _CHANCE_SLOPE * spread**2)
        log_ratio = norm.logpdf(cut, centre, spread) - log_chance + _CHANCE_SLOPE * (values - cut)
        odds = np.minimum(prior * np.exp(log_ratio), _CERTAIN)
        odds = np.select([bias > 0, bias < 0], [_CERTAIN**1.5, 0], odds)
        for _ in range(_MESSAGES):
            claims = odds / (1 + _rivals(odds * free, i, counts[0]))
            free = 1 / (1 + _rivals(claims, j, counts[1]))
        chances = odds * free / (1 + odds * free + _rivals(odds * free, i, counts[0]))
        matched, weights = min(chances.sum(), m, n), chances * (bias == 0) + 1e-300
        centre = np.average(values, weights=weights)
        spread = max(np.sqrt(np.average((values - centre) ** 2, weights=weights)), _LEAST_SPREAD)
    expected = chances * np.minimum(counts[0][i], counts[1][j])
    for nodes, count in zip((j, i), counts[::-1], strict=True):
        expected /= np.maximum(np.bincount(nodes, expected, len(count)) / count, 1)[nodes]
    return with_values(rarity, expected)


def _rivals(odds: np.ndarray, nodes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The odds of a node's other pairs. Those of a node of several points do not compete."""
    others = np.maximum(np.bincount(nodes, odds, len(counts))[nodes] - odds, 0)
    return others * (counts == 1)[nodes]
