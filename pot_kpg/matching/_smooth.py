"""The coarse cost between two sets of points, which `KeypointTransport` and `match` share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..costs._factored import FactoredCost
from ..geometry._scaling import unit_rows

_AXIS_POWER = 0.3  # of an aligned axis's strength: trusting strong axes against learning weak ones


def diffusion_guide(source: np.ndarray, target: np.ndarray) -> FactoredCost:
    """One minus the cosine between two sides' diffused relations."""
    return FactoredCost.one_minus_product(unit_rows(source), unit_rows(target))


def turned_cost(
    bases: Sequence[np.ndarray], weights: Sequence[np.ndarray], plan: Any
) -> FactoredCost:
    """One minus the cosine between two bases, once they are turned to agree under the plan."""
    Zs, Zt = (Z - w @ Z / w.sum() for Z, w in zip(bases, weights, strict=True))
    U, strengths, Vt = np.linalg.svd(Zs.T @ (plan @ Zt) / weights[0].sum(), full_matrices=False)
    scales = np.where(strengths > 1e-12, strengths, 0) ** _AXIS_POWER
    turned = unit_rows(Zs @ U * scales), unit_rows(Zt @ Vt.T * scales)
    return FactoredCost.one_minus_product(*turned)
