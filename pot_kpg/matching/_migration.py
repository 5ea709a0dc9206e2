"""Brings a `Matching` of format 2 (release 0.2.0) up to date. Nothing else knows that format."""

from typing import Any

import numpy as np

from ..base._entries import entries
from ._linear_maps import fit_linear

_FOUND = 0.05  # the overlap beyond the given pairs from which partners count as told apart


def matching_from_format_2(state: dict[str, Any]) -> None:
    source, target, plan = state["_source"], state["_target"], state["_plan"]
    present = np.delete(source.present, source.node_of[state["_pairs"][:, 0]])
    state["_of_items"] = bool(present.sum() >= _FOUND * len(present))
    if not state["_maps"]:
        return
    mass, i, j = entries(plan)
    pairs = np.c_[i, j][(mass > plan.sum(1)[i] / 2) & (source.present[i] * target.present[j] > 0.5)]
    for fitted, P, K in zip(state["_maps"], (plan, plan.T), (pairs, pairs[:, ::-1]), strict=True):
        # `transform` stays as it was. The affine map was fitted on request, and is now stored.
        if not hasattr(fitted, "score"):  # a map may be shared with the transposed matching
            fitted._affine = fit_linear(fitted._source, fitted._target, P, K)[0]
            fitted._carry, fitted.score = 0.0, np.nan
