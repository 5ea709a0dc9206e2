"""The package works where POT has not loaded a backend, and uses no private name of its results."""

import pickle

import jax
import numpy as np
import ot
import pytest
import torch
from cases import two_views
from numpy.testing import assert_allclose
from ot.utils import OTResult

import pot_kpg as kpg
from pot_kpg.nn import KeypointLoss

D = two_views(5, 5, classes=3)
M, G = np.random.default_rng(0).random((2, 5, 5))
PLAN = kpg.kpg_rl([], [], None, G, D.K, reg=0.1)
VALUES = {
    "kpg_rl2": (lambda a, G: kpg.kpg_rl2(a, D.b, M, G, D.K, reg=0.1), D.a, G),
    "solve_sample": (lambda x, y: kpg.solve_sample(x, y, D.K, model="kp").value, D.Xs, D.Xt),
    "graph_ot": (lambda x, y: kpg.graph_ot(x, y).value, D.Xs, D.Xt),
    "barycentric_map": (lambda P, y: kpg.barycentric_map(P, y).sum(), PLAN, D.Xt),
}


@pytest.fixture
def unload(monkeypatch):
    """Leaves POT with NumPy alone, as its switches do, and as an old JAX does for that backend."""
    return lambda: monkeypatch.setattr(
        ot.backend, "_BACKEND_IMPLEMENTATIONS", [ot.backend.NumpyBackend]
    )


@pytest.mark.parametrize("name", VALUES)
def test_gradients_need_no_backend_of_pot(name, gradients, unload):
    expected = gradients(*VALUES[name])
    unload()
    for got, wanted in zip(gradients(*VALUES[name]), expected, strict=True):
        assert_allclose(got, wanted, atol=1e-9)


@pytest.mark.parametrize("convert", [torch.tensor, jax.numpy.asarray], ids=["torch", "jax"])
def test_results_come_back_in_a_backend_that_pot_lacks(convert, unload):
    def results(x, y, G):
        dense, lazy = (kpg.solve_sample(x, y, D.K, reg=0.1, lazy=flag) for flag in (False, True))
        return (
            pickle.loads(pickle.dumps(dense)).plan,
            dense.marginal_a,
            lazy.pull(y),
            kpg.guiding_matrix(x, y, D.K, metric="chebyshev", divergence="l1"),
            kpg.guiding_matrix(x, y, D.K, metric=lambda p, q: np.abs(p - q).max()),
            kpg.partial_kpg_rl([], [], None, G, D.K, 0.8),
            kpg.keypoint_mask(G[:, 0], G[0], D.K),
        )

    unload()
    given = [np.float32(X) for X in (D.Xs, D.Xt, G)]
    for got, wanted in zip(results(*map(convert, given)), results(*given), strict=True):
        assert type(got) is type(convert(G)) and np.asarray(got).dtype == wanted.dtype
        assert_allclose(got, wanted, atol=1e-6)


def test_the_keypoint_loss_needs_no_backend_of_pot(unload):
    def slope():
        xs, *others = map(torch.tensor, (D.Xs, D.ys, D.Xt, np.eye(3)[D.yt]))
        return torch.autograd.grad(KeypointLoss(3)(xs.requires_grad_(), *others), xs)[0]

    expected = slope()
    unload()
    assert_allclose(slope(), expected, atol=1e-12)


def test_a_gradient_that_needs_pots_backend_is_refused_by_name(gradients, unload):
    unload()
    with pytest.raises(ValueError, match="POT's (torch|jax) backend.*POT_BACKEND_DISABLE"):
        gradients(lambda x: kpg.guiding_matrix(x, D.Xt, D.K, metric="cityblock").sum(), D.Xs)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_result_and_its_pickle_outlast_the_private_names_of_pot(lazy, monkeypatch):
    before = kpg.solve_sample(*D.args, reg=0.1, lazy=lazy)
    stored, value, pulled = pickle.dumps(before), before.value, before.pull(D.Xt)
    monkeypatch.setattr(OTResult, "__init__", lambda self, **given: setattr(self, "held", given))
    for name in [
        "potentials",
        "value",
        "value_linear",
        "value_quad",
        "plan",
        "lazy_plan",
        "log",
        "status",
    ]:
        monkeypatch.setattr(OTResult, name, property(lambda self, name=name: self.held[name]))
    monkeypatch.setattr(OTResult, "potential_a", property(lambda self: self.potentials[0]))
    for result in (pickle.loads(stored), kpg.solve_sample(*D.args, reg=0.1, lazy=lazy)):
        again = pickle.loads(pickle.dumps(result))
        assert again.converged and again.value == value and (again.plan is None) == lazy
        assert_allclose(again.pull(D.Xt), pulled)
