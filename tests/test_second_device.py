"""Every public call gives the CPU's answer, wherever each of its tensors is."""

import functools
import itertools

import jax
import numpy as np
import ot
import pytest
import torch
from cases import two_views
from numpy.testing import assert_allclose, assert_array_equal
from second_device import THERE, second_device

import pot_kpg as kpg
from pot_kpg.base import _devices
from pot_kpg.nn import GOTLoss, KeypointLoss

D = two_views(16, 12)
K, PLAN = D.K, kpg.solve_sample(*D.args, reg=0.1).plan
G, M, C1, C2 = (
    C / C.max()
    for C in (kpg.guiding_matrix(*D.args[:3]), ot.dist(D.Xs, D.Xt), ot.dist(D.Xs), ot.dist(D.Xt))
)
MASK = (np.arange(16)[:, None] + np.arange(12) != 20) | (np.arange(16) < 4)[:, None]
PLACES = {"all": [THERE], "first": [THERE, "cpu", "cpu"], "others": ["cpu", THERE, THERE]}
POINTS, ENTROPIC = (D.Xs, D.Xt), {"reg": 0.5, "stopThr": 1e-6}


def sample(**options):
    return lambda x, y, a=None: kpg.solve_sample(x, y, K, a, reg=0.3, tol=1e-6, **options).value


def result(x, y, **options):
    return kpg.solve_sample(x, y, K, reg=0.1, tol=1e-6, **options)


# Each has a gradient in all its floats.
VALUES = {
    "solve_sample": (sample(), *POINTS, np.full(16, 1 / 16)),
    "kp": (sample(model="kp", metric="euclidean"), *POINTS),
    "kp, cityblock": (sample(model="kp", metric="cityblock", divergence="l1"), *POINTS),
    "gw": (sample(model="gw", metric="precomputed"), C1, C2),
    "partial": (sample(mass=0.8, divergence="kl_st"), *POINTS),
    "guiding_matrix": (lambda x, y: kpg.guiding_matrix(x, y, K), *POINTS),
    "kpg_rl2": (lambda a, M, G: kpg.kpg_rl2(a, D.b, M, G, K, **ENTROPIC), D.a, M, G),
    "exact": (lambda M, G: kpg.kpg_rl_kp2([], [], M, G, K), M, np.where(MASK, G, np.inf)),
    "kpg_rl_gw2": (lambda *C: kpg.kpg_rl_gw2([], [], *C, K, **ENTROPIC), C1, C2, G),
    "graph_ot": (lambda x, y, p: kpg.graph_ot(x, y, K=K, projections=(p, y)).value, *POINTS, D.Xs),
    "push": (lambda v: result(*POINTS).push(v), D.Xs),
    "barycentric_map": (kpg.barycentric_map, PLAN, D.Xt),
    "GOTLoss": (GOTLoss(shared=False), D.Xs[None], D.Xt[None], np.arange(16)[None] < 9),
    "GOTLoss, y_mask": (
        lambda x, y, mask: GOTLoss()(x, y, y_mask=mask),
        *(D.Xs[None], D.Xt[None], np.arange(12)[None] < 9),
    ),
    "KeypointLoss": (lambda *x: KeypointLoss(4)(*x), D.Xs, D.ys, D.Xt, np.eye(4)[D.yt]),
}
OTHERS = {
    "pull": (lambda x, v: result(x, D.Xt).pull(v), *POINTS),
    "lazy pull": (lambda x, y: result(x, y, lazy=True).pull(y), *POINTS),
    "map of a result": (lambda x, y: kpg.barycentric_map(result(x, D.Xt), y), *POINTS),
    "diffusion": (lambda x, y: result(x, y, relation="diffusion").plan, *POINTS),
    "integers": (lambda x, y: result(x, y).plan, *((9 * X).astype(int) for X in POINTS)),
    "integer costs": (
        lambda M, G: kpg.kpg_rl([], [], M, G, K, reg=9),
        *((99 * C).astype(int) for C in (M, G)),
    ),
    "weights alone": (lambda a, b: kpg.kpg_rl(a, b, None, G, K, **ENTROPIC), D.a, D.b),
    "pairs and mask": (
        lambda G, K, mask: kpg.unbalanced_kpg_rl([], [], None, G, K, 1, mask=mask, **ENTROPIC),
        *(G, K, MASK),
    ),
    "lists": (
        lambda G, a, K: kpg.kpg_rl(list(a), D.b, None, G, list(map(tuple, K)), **ENTROPIC),
        *(G, D.a, K),
    ),
    "G0": (lambda G, P: kpg.kpg_rl_gw(D.a, D.b, C1, C2, G, K, G0=P, **ENTROPIC), G, PLAN),
    "ipot": (lambda a, M: kpg.ipot(a, D.b, M, stopThr=1e-6), D.a, M),
    "keypoint_mask": (lambda a, b: kpg.keypoint_mask(a, b, K), D.a, D.b),
    "reference": (lambda a, G: kpg.reference.kpg_rl(a, D.b, None, G, K), D.a, G),
}
IN_NUMPY = {
    "match": (lambda x, y, K: kpg.match(x, y, K).partner, D.Xs, 2 * D.Xs, np.c_[:8, :8]),
    "transport": (lambda x, y: kpg.KeypointTransport().fit(x, Xt=y, K=K).transform(x), *POINTS),
    "score": (
        lambda x, y, w: kpg.KeypointClassifier().fit(x, y).score(x, y, w),
        *(D.Xs, D.ys, D.a),
    ),
    "audit": (kpg.audit_keypoints, *POINTS, np.c_[:8, :8]),
    "suggest": (lambda x, chosen: kpg.suggest_keypoints(x, 3, chosen=chosen), D.Xs, K[:, 0]),
    "accuracy": (lambda P, x, y: kpg.metrics.matching_accuracy(P, x, D.ys, y), PLAN, D.Xt, D.yt),
    "foscttm": (kpg.metrics.foscttm, D.Xs[:12], D.Xt),
}


@pytest.fixture(params=["cuda", "mps"])
def device(request):
    with second_device(request.param) as rules:
        yield rules


@pytest.fixture
def cuda():
    with second_device("cuda") as rules:
        yield rules


def there(array, dtype=torch.float32):
    return torch.tensor(array, dtype=dtype, device=THERE)


def answers(name, places):
    """The result and its gradients, for the arguments in float32 and on these devices."""
    call, *arrays = (VALUES | OTHERS | IN_NUMPY)[name]
    given = [torch.tensor(np.float32(x) if x.dtype == float else x) for x in arrays]
    given = [x.to(place) for x, place in zip(given, places, strict=False)]
    leaves = [x.requires_grad_() for x in given if name in VALUES and x.is_floating_point()]
    found = call(*given)
    if name in IN_NUMPY:
        return [found]
    assert found.device in {x.device for x in given}
    gradients = torch.autograd.grad(found.square().sum(), leaves) if leaves else ()
    return [x.detach().cpu().numpy() for x in (found, *gradients)]


@functools.cache
def on_the_cpu(name):
    return answers(name, itertools.repeat("cpu"))


@pytest.mark.parametrize(
    ("kind", "places"),
    [
        ("cuda", "first"),
        ("cuda", "others"),
        ("mps", "all"),
        pytest.param("cuda", "all", marks=pytest.mark.long),
        pytest.param("mps", "first", marks=pytest.mark.long),
        pytest.param("mps", "others", marks=pytest.mark.long),
    ],
)
@pytest.mark.parametrize("name", VALUES | OTHERS | IN_NUMPY)
def test_tensors_may_be_on_either_device(name, kind, places):
    with second_device(kind):
        found = answers(name, itertools.cycle(PLACES[places]))
    for got, wanted in zip(found, on_the_cpu(name), strict=True):
        assert_allclose(got, wanted, atol=2e-4 * np.abs(wanted).max())


def test_the_second_device_has_the_rules_of_a_real_one():
    with second_device("mps"):
        x = there([1.0, 2.0])
        assert (x * torch.tensor(2.0)).tolist() == [2, 4]
        for wrong in (x.double, x.numpy, lambda: x + torch.ones(2), lambda: x.cpu()[x.long() - 1]):
            with pytest.raises((TypeError, RuntimeError)):
                wrong()


def test_results_go_to_the_first_cost_or_table(device):
    x, y = there(D.Xs), torch.tensor(D.Xt)
    plan = result(x, y).plan
    assert plan.device == THERE and result(x.cpu(), there(D.Xt)).plan.is_cpu
    assert plan.dtype == (torch.float32 if device.kind == "mps" else torch.float64)
    assert kpg.kpg_rl(there(D.a), D.b, None, torch.tensor(G), K).is_cpu
    assert GOTLoss()(x[None], y[None]).dtype == plan.dtype


def test_a_device_without_float64_keeps_small_masses_and_says_what_it_cannot_do():
    with second_device("mps"):
        images = kpg.barycentric_map(1e-60 * PLAN, there(D.Xt))
        assert_allclose(images.cpu(), kpg.barycentric_map(PLAN, D.Xt), atol=1e-5)
        half = kpg.guiding_matrix(*(there(X, torch.float16) for X in POINTS), K)
        assert_allclose(half.cpu(), kpg.guiding_matrix(*POINTS, K), atol=5e-3)
        with pytest.warns(kpg.ConvergenceWarning, match="does not fit in torch.float32"):
            kpg.kpg_rl2(there(D.a), D.b, None, 1e60 * G, K)
        with pytest.raises(ValueError, match='method="device" needs float64.*method="auto"'):
            result(there(D.Xs), D.Xt, method="device")


@pytest.mark.parametrize("options", [{"reg": 0.1}, {}], ids=str)
def test_a_lazy_plan_takes_device_tensors(options, device):
    lazy = kpg.solve_sample(there(D.Xs), there(D.Xt), K, lazy=True, **options).lazy_plan
    P, rows = lazy[:], there([3, 1], torch.long)
    assert_allclose(lazy @ there(D.Xt), P @ D.Xt, atol=1e-6)
    assert_allclose(there(D.Xs.T) @ lazy, D.Xs.T @ P, atol=1e-6)
    assert_allclose((lazy * there(2.0))[:], 2 * P)
    for key, wanted in (
        (rows, P[[3, 1]]),
        (rows[:1], P[[3]]),
        (list(rows), P[[3, 1]]),
        ((rows[0], rows), P[3, [3, 1]]),
        ((..., there(D.yt == 1, torch.bool)), P[:, D.yt == 1]),
    ):
        assert lazy[key].shape == wanted.shape
        assert_allclose(lazy[key], wanted)
    learnt = there(D.Xt).requires_grad_()
    with pytest.raises(ValueError, match="lazy_plan asks for a gradient.*Detach"):
        lazy @ learnt
    with torch.no_grad():
        assert_allclose(lazy @ learnt, P @ D.Xt, atol=1e-6)


@pytest.mark.parametrize("more", [(), (0.9,)], ids=["balanced", "partial"])
def test_an_iteration_seldom_copies_or_waits(more, cuda, monkeypatch):
    monkeypatch.setattr("pot_kpg.solvers.entropic._sinkhorn._NEWTON_STEPS", np.inf)
    solve = kpg.partial_kpg_rl if more else kpg.kpg_rl
    data = two_views(150, 130)
    guide = kpg.guiding_matrix(*data.args[:3])

    def count(limit):
        cuda.uploads = cuda.waits = 0
        with pytest.warns(kpg.ConvergenceWarning):
            cost = there(guide / guide.max())
            solve(data.a, data.b, None, cost, data.K, *more, reg=0.004, numItermax=limit)
        return np.array([cuda.uploads, cuda.waits])

    uploads, waits = count(26) - count(6)
    assert uploads <= 15 and waits <= 20 / 4


@pytest.mark.parametrize("name", ["GOTLoss", "KeypointLoss", "partial", "lazy pull"])
def test_deterministic_algorithms_change_nothing(name, cuda, request):
    expected = on_the_cpu(name)
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    for got, wanted in zip(answers(name, [THERE] * 4), expected, strict=True):
        assert_allclose(got, wanted, atol=2e-4 * np.abs(wanted).max())


def test_euclidean_distances_come_in_blocks(cuda, monkeypatch):
    monkeypatch.setattr(_devices, "_GPU_BLOCK", 64)
    cuda.most_pairs = 65
    got = sample(model="kp", metric="euclidean")(*map(there, POINTS))
    assert_allclose(got.cpu(), sample(model="kp", metric="euclidean")(*POINTS), rtol=1e-5)


@pytest.mark.parametrize(
    "name", ["kpg_rl2", "barycentric_map", pytest.param("kp", marks=pytest.mark.long)]
)
def test_jax_arrays_may_be_on_two_devices(name):
    call, *arrays = VALUES[name]
    given = list(map(jax.device_put, arrays, itertools.cycle(jax.devices("cpu"))))
    assert given[0].devices() != given[1].devices()
    assert_allclose(call(*given), call(*arrays), atol=1e-9)
    slopes = jax.grad(lambda *x: call(*x).sum(), 1)
    assert_array_equal(slopes(*given), slopes(*map(jax.numpy.asarray, arrays)))
