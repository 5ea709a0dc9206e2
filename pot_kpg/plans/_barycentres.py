"""The means of values under a plan."""

from typing import Any

import numpy as np

from ..base._backends import Array, backend_of


def barycentres(plan: Any, values: Array, mixtures: Any = None) -> Array:
    """For each row of the plan, the weighted mean of the values on its columns.

    NaN is skipped, and a row that reaches no value gets NaN. `mixtures` writes other rows as sums
    of the plan's. The plan may be a `Plan` or a matrix in the backend of the values.
    """
    nx = backend_of(values)
    missing = nx.isnan(values)
    if nx.any(missing):
        known = nx.where(missing, 0.0, nx.ones(values.shape, type_as=values))
        totals, masses = plan @ nx.where(missing, 0.0, values), plan @ known
    else:
        totals, masses = plan @ values, plan.sum(1).reshape((-1,) + (1,) * (values.ndim - 1))
    if mixtures is not None:
        totals, masses = mixtures @ totals, mixtures @ masses
    return nx.where(masses > 0, totals / nx.where(masses > 0, masses, 1.0), np.nan)
