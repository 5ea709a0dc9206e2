"""Every public entry counts what it will allocate: under a cap below its peak, it is refused."""

import tracemalloc

import numpy as np
import ot
import pytest
import scipy.sparse
import torch
from cases import two_views

import pot_kpg as kpg
from pot_kpg.base import _limits

D, THIN = two_views(400, 400), two_views(40, 3000, classes=30)
G, C1, C2 = (C / C.max() for C in (kpg.guiding_matrix(*D.args[:3]), ot.dist(D.Xs), ot.dist(D.Xt)))
Y = np.where(np.isin(np.arange(400), D.K[:, 1]), D.yt, -1)
WIDE = scipy.sparse.random_array((400, 3000), density=0.01, format="csr", random_state=0)
ON_G, ON_C = ([], [], None, G, D.K), ([], [], C1, C2, G, D.K)
FITTED = kpg.KeypointTransport(relation="softmax").fit(D.Xs, Xt=WIDE, K=D.K)
CALLS = {
    "kpg_rl": lambda: kpg.kpg_rl(*ON_G, reg=0.1, method="sinkhorn_log"),
    "kpg_rl_kp": lambda: kpg.kpg_rl_kp2([], [], C1, G, D.K),
    "partial": lambda: kpg.partial_kpg_rl(*ON_G, 0.7, reg=1e-3),
    "unbalanced": lambda: kpg.unbalanced_kpg_rl(*ON_G, 0.1, stopThr=1e-3),
    "gw": lambda: kpg.kpg_rl_gw(*ON_C, reg=0.1, stopThr=1e-3),
    "gw by POT": lambda: kpg.kpg_rl_gw(*ON_C, method="pot"),
    "partial gw": lambda: kpg.partial_kpg_rl_gw2(*ON_C, 0.7, stopThr=1e-2),
    "ipot": lambda: kpg.ipot([], [], G, stopThr=1e-3),
    "mask": lambda: kpg.keypoint_mask(THIN.b, THIN.b, D.K),
    "guide": lambda: kpg.guiding_matrix(*THIN.args[:3], rho=0.01),
    "guide, any metric": lambda: kpg.guiding_matrix(
        D.Xs[:9], D.Xt, D.K[:, [0, 0]], metric="cityblock"
    ),
    "sample": lambda: kpg.solve_sample(*D.args, model="kp"),
    "sample gw": lambda: kpg.solve_sample(*D.args, model="gw", reg=0.1, tol=1e-3),
    "sparse, lazy": lambda: kpg.solve_sample(WIDE, D.Xt, D.K, reg=0.1, lazy=True),
    "landmarks": lambda: kpg.solve_sample(*D.args, reg=0.1, method="landmarks"),
    "graph_ot": lambda: kpg.graph_ot(D.Xs, D.Xt, K=D.K, reg=0.1, tol=1e-3),
    "barycentres": lambda: kpg.barycentric_map(G, WIDE),
    "transport": lambda: kpg.KeypointTransport().fit(D.Xs, Xt=D.Xt, K=D.K),
    "transport, all labelled": lambda: kpg.KeypointTransport().fit(D.Xs, D.ys, D.Xt, D.yt),
    "transform": lambda: FITTED.transform(D.Xs),
    "transform_labels": lambda: FITTED.transform_labels(np.arange(400), continuous=False),
    "match": lambda: kpg.match(D.Xs, D.Xt, labels=(D.ys, D.yt)),
    "classifier": lambda: kpg.KeypointClassifier().fit(D.Xt, Y, (D.Xs, D.ys)),
    "open set": lambda: kpg.OpenSetKeypointClassifier().fit(D.Xt, Y),
    "suggest": lambda: kpg.suggest_keypoints(D.Xs, 4),
    "audit": lambda: kpg.audit_keypoints(D.Xs, D.Xt, np.c_[:100, :100]),
}
ADAPTS = {"transport"}  # under a mild cap, it tests the proportions on a smaller sample


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def cap(monkeypatch):
    monkeypatch.setattr(_limits, "_TRIVIAL", 0)
    return lambda size: monkeypatch.setenv("POT_KPG_MAX_MEMORY", str(size / 2**30))


@pytest.mark.parametrize("name", CALLS)
def test_a_call_that_would_not_fit_is_refused_within_the_cap(name, cap):
    size = 0.95 * peak_of(CALLS[name])
    if name in ADAPTS:
        cap(size)
        assert peak_of(CALLS[name]) < size
        size /= 2
    cap(size)
    assert peak_of(lambda: pytest.raises(kpg.TooLargeError, CALLS[name])) < size


@pytest.mark.parametrize(
    ("copies", "call"),
    [
        (7, lambda x: kpg.kpg_rl2([], [], None, x, D.K, reg=0.1)),
        (3.5, lambda x: kpg.guiding_matrix(x[:, :3], x[:, :3], D.K, divergence="kl_st")),
        (7, lambda x: kpg.solve_sample(x[:, :3], x[:, :3], D.K, divergence="kl_st", reg=0.1)),
    ],
)
def test_autograds_copies_are_counted(copies, call, cap):
    cap(copies * G.nbytes)
    call(torch.tensor(G))
    with pytest.raises(kpg.TooLargeError):
        call(torch.tensor(G, requires_grad=True))


def test_gromov_wasserstein_is_refused_before_the_refinement(cap, monkeypatch):
    monkeypatch.setattr("pot_kpg.geometry._points.NeighbourGraph", None)
    cap(12 * G.nbytes)
    for known in ({"K": D.K}, {"ys": D.ys, "yt": Y}):
        with pytest.raises(kpg.TooLargeError, match="Gromov-Wasserstein"):
            kpg.KeypointTransport(model="gw").fit(D.Xs, Xt=D.Xt, **known)
