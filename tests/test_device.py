"""On CPU tensors, the device route gives what NumPy gives, and keeps its matrices off the host."""

import pickle

import numpy as np
import ot
import pytest
import torch
from cases import assert_coupling, draw, seeds, two_views
from devices import tensors, watched
from numpy.testing import assert_allclose
from views import encoded, on_lists, populations

import pot_kpg as kpg
from pot_kpg.base import _limits
from pot_kpg.base._devices import Device
from pot_kpg.solvers.entropic import _stored

M, N = 150, 130
D = two_views(M, N)
G, C1, C2, COST = (
    C / C.max()
    for C in (kpg.guiding_matrix(*D.args[:3]), ot.dist(D.Xs), ot.dist(D.Xt), ot.dist(D.Xs, D.Xt))
)
MASK = (np.random.default_rng(0).random((M, N)) < 0.7) | (np.arange(M) < 4)[:, None]
ON_POINTS = {
    "balanced": {},
    "partial": {"mass": 0.7},
    "unbalanced": {"unbalanced": 0.1},
    "semi-relaxed": {"unbalanced": (np.inf, 0.1)},
    "kp": {"model": "kp", "alpha": 0.3},
    "kl_ts": {"divergence": "kl_ts"},
    "diffusion": {"relation": "diffusion"},
    "gw": {"model": "gw"},
}
ONLY_DENSE = {
    "partial gw": {"model": "gw", "mass": 0.7},
    "euclidean gw": {"model": "gw", "metric": "euclidean"},
    "cityblock kp": {"model": "kp", "metric": "cityblock"},
    "l2": {"divergence": "l2"},
    "callable": {"divergence": lambda p, q: 1 - p @ q.T},
    "masked": {"mask": MASK},
    "masked gw": {"mask": MASK, "model": "gw"},
    "small reg": {"reg": 2e-4},
    "small reg, partial": {"reg": 2e-4, "mass": 0.5},
}


def on_device(solve, *args, **options):
    with watched() as seen:
        result = solve(*args, method="device", **options)
    assert seen.largest < (M - 4) * (N - 4)
    return result


@pytest.mark.parametrize("variant", ON_POINTS | ONLY_DENSE)
def test_plans_from_points_are_those_of_numpy(variant):
    options = {"reg": 0.01} | (ON_POINTS | ONLY_DENSE)[variant]
    got = on_device(kpg.solve_sample, *tensors(D.Xs, D.Xt), *D.args[2:], **options)
    expected = kpg.solve_sample(*D.args, **options)
    assert got.converged and np.abs(got.plan.numpy() - expected.plan).sum() < 1e-7
    assert_allclose(got.value, expected.value, atol=1e-8)
    assert_allclose(got.value_linear, expected.value_linear, atol=1e-8)


@pytest.mark.parametrize("variant", ON_POINTS)
def test_lazy_plans_are_those_of_numpy(variant):
    options = {"reg": 0.01, **ON_POINTS[variant]}
    got = on_device(kpg.solve_sample, *tensors(D.Xs, D.Xt), *D.args[2:], lazy=True, **options)
    expected = kpg.solve_sample(*D.args, **options)
    assert got.converged and np.abs(got.lazy_plan[:] - expected.plan).sum() < 1e-6
    assert_allclose(got.value, expected.value, atol=1e-8)
    with watched():
        pushed = got.push(*tensors(D.Xs))
    for moved in (pushed, pickle.loads(pickle.dumps(got)).push(D.Xs)):
        assert_allclose(moved, expected.push(D.Xs), atol=1e-7)


def test_matrices_of_distances_stay_on_the_device():
    options = {"K": D.K, "metric": "precomputed", "model": "gw", "reg": 0.02}
    got = on_device(kpg.solve_sample, *tensors(C1, C2), **options)
    assert_allclose(got.plan, kpg.solve_sample(C1, C2, **options).plan, atol=1e-10)


@pytest.mark.parametrize("seed", seeds(12, 30))
def test_small_problems_with_ties_masks_and_zero_weights(seed):
    case = draw(seed)
    options = {"reg": [0.3, 0.01, 1e-4][seed % 3], "mask": case.mask}
    for solve, more in ((kpg.kpg_rl, ()), (kpg.unbalanced_kpg_rl, (1.0,))):
        with watched():
            got = solve(*case.args[:3], *tensors(case.G), case.K, *more, method="device", **options)
        expected = solve(*case.args, *more, **options)
        assert np.abs(got.numpy() - expected).sum() <= 1e-6 * expected.sum()


@pytest.mark.parametrize(
    ("solve", "matrices", "more"),
    [
        (kpg.kpg_rl2, (COST, G), ()),
        (kpg.partial_kpg_rl2, (COST, G), (0.6,)),
        (kpg.unbalanced_kpg_rl2, (COST, G), (0.2,)),
        (kpg.kpg_rl_gw2, (C1, C2, G), ()),
        (kpg.partial_kpg_rl_gw2, (C1, C2, G), (0.6,)),
    ],
)
def test_gradients_are_those_of_the_host(solve, matrices, more):
    given = [tensor.requires_grad_() for tensor in tensors(D.a, D.b, *matrices)]
    values = on_device(solve, *given, D.K, *more, reg=0.05), solve(*given, D.K, *more, reg=0.05)
    for got, expected in zip(*(torch.autograd.grad(v, given) for v in values), strict=True):
        assert_allclose(got, expected, atol=1e-7)


def test_infinite_costs_warm_starts_and_first_plans():
    (cost,) = tensors(np.where(MASK, G, np.inf))
    P, log = kpg.kpg_rl(D.a, D.b, None, cost, D.K, reg=0.01, method="device", log=True)
    assert_coupling(P.numpy(), D.a, D.b, D.K, MASK)
    options = {"reg": 0.01, "method": "device", "warmstart": (log["u"], log["v"]), "log": True}
    assert kpg.kpg_rl(D.a, D.b, None, cost, D.K, **options)[1]["niter"] == 1
    got = on_device(kpg.kpg_rl_gw, D.a, D.b, *tensors(C1, C2, G), D.K, reg=0.05, G0=P)
    assert_allclose(
        got, kpg.kpg_rl_gw(D.a, D.b, C1, C2, G, D.K, reg=0.05, G0=P.numpy()), atol=1e-10
    )


@pytest.mark.parametrize("solve", [kpg.kpg_rl, kpg.partial_kpg_rl])
def test_the_host_waits_only_every_few_iterations(solve, monkeypatch):
    monkeypatch.setattr("pot_kpg.solvers.entropic._sinkhorn._NEWTON_STEPS", np.inf)

    def waits(limit):
        given = D.a, D.b, None, *tensors(G), D.K, *([0.9] if solve is kpg.partial_kpg_rl else [])
        with watched() as seen, pytest.warns(kpg.ConvergenceWarning):
            solve(*given, reg=0.004, numItermax=limit, method="device")
        return seen.waits

    assert waits(26) - waits(6) <= 20 / 4


@pytest.mark.parametrize(("tol", "widths"), [(1e-4, {4}), (1e-9, {4, 8})])
def test_the_iterations_run_in_float32_where_the_tolerance_allows(tol, widths, monkeypatch):
    seen, sums = set(), _stored.DenseKernel._sums

    def recorded(kernel, *args):
        seen.add((kernel._matrix if kernel._single is None else kernel._single).itemsize)
        return sums(kernel, *args)

    monkeypatch.setattr(_stored.DenseKernel, "_sums", recorded)
    with torch.autocast("cpu", torch.bfloat16):
        P = kpg.kpg_rl(D.a, D.b, None, *tensors(G), D.K, reg=0.05, stopThr=tol, method="device")
    assert seen == widths
    assert abs(P.sum(1).numpy() - D.a).sum() + abs(P.sum(0).numpy() - D.b).sum() <= tol


def test_a_plan_that_float32_got_wrong_is_finished_in_float64(monkeypatch):
    monkeypatch.setattr(_stored, "_LOG_ENTRY_32", -8.0)
    P = kpg.kpg_rl(D.a, D.b, None, *tensors(G), D.K, reg=0.02, stopThr=1e-5, method="device")
    assert abs(P.sum(1).numpy() - D.a).sum() + abs(P.sum(0).numpy() - D.b).sum() <= 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_narrow_input_keeps_its_dtype(dtype):
    given = D.a, D.b, None, *tensors(G, dtype=dtype), D.K
    got = on_device(kpg.kpg_rl, *given, reg=0.02)
    torch.testing.assert_close(got, kpg.kpg_rl(*given, reg=0.02))


def test_a_plan_that_does_not_fit_its_dtype_gets_the_same_warning():
    with pytest.warns(kpg.ConvergenceWarning, match="does not fit in torch.float16"):
        weights = 1e-4 * D.a, 1e-4 * D.b
        on_device(kpg.kpg_rl, *weights, None, *tensors(G, dtype=torch.float16), D.K, reg=0.1)


@pytest.mark.parametrize(
    ("cost", "reg", "cause"),
    [
        (G, 0.1, "torch tensors"),
        (torch.tensor(G), None, "exact transport runs on the host"),
        (torch.tensor(np.where(MASK, G, np.nan)), 0.1, r"G\[4, \d+\] is NaN"),
    ],
)
def test_what_it_cannot_solve_is_refused_by_name(cost, reg, cause):
    with pytest.raises(ValueError, match=cause):
        kpg.kpg_rl([], [], None, cost, D.K, reg=reg, method="device")


@pytest.fixture
def gpu(monkeypatch):
    """CPU tensors pass for a GPU's, with this many free bytes and as many in torch's cache."""
    free = [2**40]
    monkeypatch.setattr(Device, "is_gpu", property(lambda device: device.place is not None))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda place: (free[0], 2**41))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda place: free[0] + 7)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda place: 7)
    monkeypatch.setattr(_limits, "_TRIVIAL", 0)
    return free


def test_auto_takes_a_gpu_with_reg_and_the_host_without(gpu):
    points = *tensors(D.Xs, D.Xt), D.K
    for options, stays in (({"reg": 0.1}, True), ({"reg": 0.1, "lazy": True}, True), ({}, False)):
        with watched() as seen:
            assert kpg.solve_sample(*points, **options).converged
        assert (seen.largest < M * N) == stays


@pytest.mark.parametrize("kind", ["partners", "populations", "candidate lists"])
def test_match_works_on_a_gpu(gpu, rng, kind, monkeypatch):
    smooth = kind == "populations"
    views = populations(rng, [80] * 4, [150, 15, 150, 15])[0] if smooth else encoded(rng)
    if kind == "candidate lists":
        on_lists(monkeypatch)
    wrong = [(20, max(views.truth[20], 0))]
    expected = kpg.match(views.source, views.target, views.K, exclude=wrong)
    with watched() as seen, torch.autocast("cpu"):
        found = kpg.match(*tensors(views.source, views.target), views.K, exclude=wrong)
    assert seen.waits > 50 and seen.largest < len(views.source) * len(views.target) / 2
    assert abs(found.plan - expected.plan).sum() < 0.01
    assert_allclose(found.confidence, expected.confidence, atol=0.02)


def test_the_memory_check_asks_the_device(gpu):
    given = [], [], None, *tensors(G), D.K
    gpu[0] = 4 * G.nbytes
    kpg.kpg_rl(*given, reg=0.1)
    gpu[0] = G.nbytes
    kpg.kpg_rl(*given, reg=0.1, method="accelerated")
    with pytest.raises(kpg.TooLargeError, match="memory on cpu"):
        kpg.kpg_rl(*given, reg=0.1)
    for lazy in (False, True):
        with pytest.raises(kpg.TooLargeError, match="memory on cpu"):
            kpg.solve_sample(*tensors(D.Xs, D.Xt), D.K, reg=0.1, lazy=lazy)
