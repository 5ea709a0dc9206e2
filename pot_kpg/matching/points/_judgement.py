"""What a cost between points says about its own partners."""

import numpy as np

from ...costs._candidates import cheapest
from ...costs._factored import FactoredCost

_RIVALS = 10  # the next cheapest pairs, against which the cheapest is judged
_WIDE = 3  # a first gap this many times the others' mean stands out; by chance 1 in 14 does


def leads(cost: FactoredCost) -> tuple[np.ndarray, np.ndarray]:
    """How far each row's cheapest pair stands out, and whether no row wants that column more.

    Among mere neighbours, the j-th gap between the logarithms of the lowest costs is exponential
    with a mean proportional to 1 / j, in any dimension. A true partner makes the first gap wider.
    """
    columns, values = cheapest(cost, _RIVALS + 1)
    lowest = np.full(cost.shape[1], np.inf)
    np.minimum.at(lowest, columns[:, 0], values[:, 0])
    mutual = values[:, 0] <= lowest[columns[:, 0]]
    if values.shape[1] < 3:
        return np.zeros(len(values)), mutual
    gaps = np.diff(np.log(np.maximum(values, 10 * np.finfo(values.dtype).eps)))
    gaps *= np.arange(1, values.shape[1])
    return gaps[:, 0] / np.maximum(gaps[:, 1:].mean(1), 1e-12), mutual


def distinct_share(cost: FactoredCost) -> float:
    """The share of the smaller side whose cheapest pair is mutual and stands out."""
    lead, mutual = leads(cost.T if cost.shape[0] > cost.shape[1] else cost)
    return float(np.mean((lead > _WIDE) & mutual))


def pair_ranks(cost: FactoredCost, pairs: np.ndarray) -> np.ndarray:
    """The share of the columns that each given row prefers to its given partner."""
    rows = map(cost.rows, pairs[:, 0])
    return np.array([np.mean(row < row[j]) for row, j in zip(rows, pairs[:, 1], strict=True)])


def partner_probabilities(cost: FactoredCost) -> tuple[np.ndarray, float]:
    """That each row's cheapest pair is its counterpart, and the share of rows that have one.

    It is one minus the local false discovery rate of the leads, whose law among mere neighbours is
    known (Efron, 2004).
    """
    lead, mutual = leads(cost)
    chance = np.where(mutual, (1 + lead / (_RIVALS - 1)) ** (1 - _RIVALS), 1.0)
    share = 1 - np.mean(chance > 0.2)
    order = np.argsort(chance)
    rate = np.empty(len(chance))
    rate[order] = 3 * (1 - share) * chance[order] * len(chance) / np.arange(1, len(chance) + 1)
    return np.clip(1 - rate, 0.02, 1), float(share)
