"""Which items to ask about next."""

import numpy as np

from ._side import Side

_NO_PARTNER = 0.05  # what that answer teaches, against a pair
_NEAR = 0.3  # what is left of a node's doubt once a neighbour is known


def suggestions(
    side: Side, confidence: np.ndarray, present: np.ndarray, known: np.ndarray, count: int
) -> np.ndarray:
    """An item's doubt times that of its neighbours, with each choice easing the doubt around it."""
    nodes, first = np.unique(side.node_of, return_index=True)
    free = side.counts > 0
    free[side.node_of[known]] = False
    if count > free.sum():
        raise ValueError(f"n={count} is more than the {free.sum()} distinct items without a pair.")
    doubt = np.zeros(len(free))
    doubt[nodes] = (1 - confidence[first]) * side.covered[nodes] + 1e-9
    # An answer teaches most if it is a pair.
    worth = _NO_PARTNER + present / (present[free].max(initial=0) + 1e-9)
    doubt[~free], links, chosen = 0, side.links.sign(), []
    for _ in range(count):
        chosen.append(int(np.where(free, worth * doubt * (links @ doubt), -1).argmax()))
        free[chosen[-1]], doubt[chosen[-1]] = False, 0
        doubt[links[[chosen[-1]]].indices] *= _NEAR
    return first[np.searchsorted(nodes, chosen)]
