"""Past a size, the estimators go block by block, and give what they would have given."""

import pickle
import tracemalloc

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

    lazy, choose = [], _route.choose_method

    def watch(options, *rest):
        lazy.append(options.lazy)
        return choose(options, *rest)

    def call(function):
        monkeypatch.setattr(_route, "choose_method", watch)
        small = function()
        assert not any(lazy)
        monkeypatch.setattr(_route, "_DENSE_UP_TO", 0)
        large = function()
        assert any(lazy), "both runs took the same route"
        return small, large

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


def test_the_softmax_classifier(both):
    estimator, source = kpg.KeypointClassifier(relation="softmax"), (DATA.Xs, DATA.ys)
    dense, lazy = both(lambda: estimator.fit(DATA.Xt, LABELS, source=source).predict(DATA.Xt))
    assert np.mean(dense == lazy) > 0.98


def test_the_open_set_classifier_holds_no_matrix_of_pairs(rng):
    """It transports rows to classes, so its one route has to serve every size."""
    truth = np.arange(8000) % 4
    X = rng.normal(size=(8000, 4)) + 6 * np.eye(4)[truth]
    truth[truth == 3] = -1
    y, source = np.where(np.arange(8000) < 8, truth, -1), (X[truth >= 0], truth[truth >= 0])
    tracemalloc.start()
    model = kpg.OpenSetKeypointClassifier(0.25).fit(X, y, source=source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000**2 and np.mean(model.transduction_ == truth) > 0.95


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
