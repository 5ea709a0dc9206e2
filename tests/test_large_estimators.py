"""Past a size, the estimators go block by block, and give what they would have given."""

import pickle

import numpy as np
import pytest
from cases import two_views
from numpy.testing import assert_allclose

import pot_kpg as kpg
from pot_kpg.models import _route

DATA = two_views(700, 600)
LABELS = np.where(np.isin(np.arange(600), DATA.K[:, 1]), DATA.yt, -1)


@pytest.fixture
def both(monkeypatch):
    """Calls a function as on small data, and as on large."""

    def call(function):
        dense = function()
        monkeypatch.setattr(_route, "_DENSE_UP_TO", 0)
        return dense, function()

    return call


@pytest.mark.parametrize("known", [{"K": DATA.K}, {"ys": DATA.ys, "yt": LABELS}], ids=["K", "y"])
@pytest.mark.parametrize(
    "options", [{}, {"relation": "softmax"}, {"mass": 0.8}, {"unbalanced": 0.5}], ids=str
)
def test_transport(both, known, options):
    dense, lazy = both(lambda: kpg.KeypointTransport(**options).fit(DATA.Xs, Xt=DATA.Xt, **known))
    lazy = pickle.loads(pickle.dumps(lazy))
    assert not isinstance(lazy.coupling_, np.ndarray)
    assert np.abs(lazy.coupling_[:] - dense.coupling_).sum() < 0.01
    assert_allclose(lazy.transform(DATA.Xs + 0.01), dense.transform(DATA.Xs + 0.01), atol=0.05)
    assert_allclose(lazy.transform_labels(DATA.ys), dense.transform_labels(DATA.ys), atol=0.02)


@pytest.mark.parametrize(
    "estimator",
    [
        kpg.KeypointClassifier(relation="softmax"),
        kpg.OpenSetKeypointClassifier(unknown_fraction=0.2),
    ],
    ids=repr,
)
def test_classifiers(both, estimator):
    source = DATA.Xs, DATA.ys
    dense, lazy = both(lambda: estimator.fit(DATA.Xt, LABELS, source=source).predict(DATA.Xt))
    assert np.mean(dense == lazy) > 0.98


def test_little_memory_also_leads_to_the_lazy_route(monkeypatch):
    data = two_views(1200, 1200)
    monkeypatch.setenv("POT_KPG_MAX_MEMORY", "0.04")
    model = kpg.KeypointTransport(relation="softmax").fit(data.Xs, Xt=data.Xt, K=data.K)
    assert_allclose(model.coupling_.sum(1), 1 / 1200, rtol=1e-2)


@pytest.mark.parametrize("known", [2, 4])
def test_the_unknown_fraction_does_not_grow_with_the_rows(known, rng):
    truth = np.arange(6000) % 4
    X = rng.normal(size=(6000, 4)) + 4 * np.eye(4)[truth]
    y = np.where((np.arange(6000) < 8) & (truth < known), truth, -1)
    few, many = (kpg.OpenSetKeypointClassifier().fit(X[:n], y[:n]) for n in (1000, 6000))
    assert abs(many.unknown_fraction_ - few.unknown_fraction_) < 0.05
