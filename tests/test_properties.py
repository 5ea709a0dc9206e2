"""Container, dtype, backend, route and units vary together.

Each draw gives the answer of clean input, or an error or a warning that names the cause.
"""

import re
import warnings

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from cases import seeds

import pot_kpg as kpg

CONTAINERS = {
    "array": np.asfortranarray,
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "torch": torch.tensor,
    "jax": jax.numpy.asarray,
    "sparse": lambda X: scipy.sparse.coo_array(X.astype(np.result_type(X, np.float32))),
    "sparse torch": lambda X: torch.tensor(X).to_sparse(),
}
# Powers of two keep whole numbers exact in each dtype, so the clean answer is the right one.
UNITS = {
    "int16": [1, 64],
    "float16": [1, 1 / 64],
    "float32": [2.0**-60, 2.0**60],
    "float64": [2.0**-600, 2.0**600],
}
ROUTES = [
    {},
    {"lazy": True},
    {"method": "sinkhorn_log"},
    {"model": "kp"},
    {"model": "kp", "lazy": True, "mass": 0.7},
    {"model": "gw"},
    {"unbalanced": 0.5, "metric": "cosine"},
    {"metric": "euclidean", "divergence": "kl_ts"},
    {"relation": "diffusion"},
]
K = [(0, 0), (1, 1), (2, 2), (3, 3), (4, 4)]
LABELS = [0, 1, 2] + [-1] * 17


def sample(Xs, Xt, route):
    result = kpg.solve_sample(Xs, Xt, K, reg=0.05, **route)
    return result.lazy_plan[:] if result.plan is None else result.plan


ON_POINTS = {
    "solve_sample": sample,
    "guiding_matrix": lambda Xs, Xt, _: kpg.guiding_matrix(Xs, Xt, K),
    "graph_ot": lambda Xs, Xt, _: kpg.graph_ot(Xs, Xt, K=K, reg=0.1).plan,
    "transport": lambda Xs, Xt, _: kpg.KeypointTransport().fit(Xs, Xt=Xt, K=K).coupling_,
    "classifier": lambda Xs, Xt, _: kpg.KeypointClassifier().fit(Xt, LABELS).predict_proba(Xt),
    "audit": lambda Xs, Xt, _: kpg.audit_keypoints(Xs, Xt, K),
}
ON_COSTS = {
    "kpg_rl": lambda M, G, unit: kpg.kpg_rl([], [], M, G, K, reg=20 * unit),
    "partial": lambda M, G, unit: kpg.partial_kpg_rl([], [], M, G, K, 0.7, reg=20 * unit),
    "unbalanced": lambda M, G, unit: kpg.unbalanced_kpg_rl(
        [], [], M, G, K, 90 * unit, reg=20 * unit
    ),
    "ipot": lambda M, G, unit: kpg.ipot([], [], G, beta=unit, stopThr=1e-6),
}


def draw(rng):
    """Ways to hold two matrices, their common unit, and the error that their dtypes allow."""
    dtype, names = rng.choice(list(UNITS)), rng.choice(list(CONTAINERS), 2)
    unit = UNITS[dtype][rng.integers(2)]
    forms = [lambda X, name=name: CONTAINERS[name]((X * unit).astype(dtype)) for name in names]
    causes = ["mix jax and torch"] * ("jax" in names and "torch" in " ".join(names))
    return forms, unit, 2e-3 if dtype == "float16" else 1e-5, causes, names


def assert_right_or_explained(call, expected, tolerance, causes):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            found = np.asarray(call(), np.float64)
    except (ValueError, Warning) as said:
        assert any(re.search(cause, str(said)) for cause in causes), said
    else:
        assert np.abs(found - expected).sum() <= tolerance * np.abs(expected).sum()


@pytest.mark.parametrize("seed", seeds(40, 150))
def test_points(seed):
    rng = np.random.default_rng(seed)
    entry = ON_POINTS["solve_sample" if seed % 2 else rng.choice(list(ON_POINTS))]
    Xs, Xt, route = (
        rng.integers(-99, 99, (24, 4)),
        rng.integers(-99, 99, (20, 4)),
        rng.choice(ROUTES),
    )
    (first, second), _, tolerance, causes, _ = draw(rng)
    expected = entry(Xs * 1.0, Xt * 1.0, route)
    assert_right_or_explained(
        lambda: entry(first(Xs), second(Xt), route), expected, tolerance, causes
    )


@pytest.mark.parametrize("seed", seeds(20, 80))
def test_costs(seed):
    rng = np.random.default_rng(seed)
    entry, (M, G) = ON_COSTS[rng.choice(list(ON_COSTS))], rng.integers(0, 300, (2, 9, 8))
    (first, second), unit, tolerance, causes, names = draw(rng)
    causes += ["[MG] is sparse"] * ("sparse" in " ".join(names))
    expected = entry(M * 1.0, G * 1.0, 1)
    assert_right_or_explained(lambda: entry(first(M), second(G), unit), expected, tolerance, causes)
