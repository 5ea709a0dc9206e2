"""A thin upper bound of a factored cost, which rules out most pairs in a fraction of a pass."""

from typing import Any

import numpy as np

from ..base._indices import slices, spread

_RANK = 40  # a higher one rules out more, in a slower pass
_LEARNED = 256  # rows of each factor, from which its main directions are found


def pays_to_bound(matrix: Any) -> bool:
    return matrix.left.shape[1] > 3 * _RANK


def upper_bound(matrix: Any, sign: int = 1) -> Any:
    """Of ``sign * matrix``: the main directions, and for the rest the product of its lengths."""
    factors = matrix.left, matrix.right
    samples = [factor[spread(len(factor), _LEARNED)] for factor in factors]
    centres = [sample.mean(0) for sample in samples]
    # A column that is constant in one factor leaves the centred product. The others are balanced.
    widths = [np.ptp(factor, axis=0) for factor in factors]
    varies = (widths[0] > 0) & (widths[1] > 0)
    ratios = np.sqrt(np.where(varies, widths[1], 1) / np.where(varies, widths[0], 1))
    scales = varies * ratios, varies / ratios
    seen = np.vstack([(samples[side] - centres[side]) * scales[side] for side in (0, 1)])
    axes = np.linalg.qr(seen.T @ (seen @ seen[spread(len(seen), _RANK)].T))[0]
    thin = []
    for side, factor in enumerate(factors):
        parts = []
        for rows in slices(len(factor), _LEARNED):
            centred = factor[rows] - centres[side]
            own = (centred if side == 0 else factor[rows]) @ centres[1 - side]
            centred *= scales[side]
            main, squares = centred @ axes, np.einsum("ij,ij->i", centred, centred)
            rest = np.sqrt((1 + 1e-12) * squares - np.einsum("ij,ij->i", main, main))
            ends = (own, np.ones_like(own)) if side == 0 else (np.ones_like(own), own)
            signed = np.column_stack([main, *ends]) * (sign if side == 0 else 1)
            parts.append(np.column_stack([rest, signed]))
        thin.append(np.vstack(parts))
    return type(matrix)(*thin)
