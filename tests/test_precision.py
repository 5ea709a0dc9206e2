"""What rounding does to the input, the guide and the plan is avoided or reported."""

import jax
import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import pot_kpg as kpg

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 40, 3))
G, K = RNG.random((40, 40)), [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("dtype", "weight"),
    [("float16", 1e-7), ("float16", 1e7), ("float32", 1e-46), ("float32", 1e41)],
)
def test_a_plan_that_its_dtype_cannot_hold_is_not_converged(convert, dtype, weight):
    a, cost, points = np.full(40, weight), convert(G.astype(dtype)), convert(X.astype(dtype))
    for solve in (
        lambda: kpg.kpg_rl(a, a, None, cost, K, reg=1, log=True)[1],
        lambda: kpg.solve_sample(points, points, K, a, a, reg=1).log,
        lambda: kpg.graph_ot(points, points, a, a, lam=1, reg=1).log,
    ):
        with pytest.warns(kpg.ConvergenceWarning, match=f"plan does not fit in .*{dtype}"):
            assert not solve()["converged"]


def test_a_plan_that_fits_in_half_precision_is_converged():
    result = kpg.solve_sample(np.float16(X), np.float16(Y), K, reg=0.1)
    assert result.converged and result.plan.dtype == "float16"
    assert_allclose(result.marginal_a, 1 / 40, rtol=2e-3)
    assert_allclose(result.push(np.full(40, 1e5)), 1e5 / 40, rtol=2e-3)


def test_a_value_that_overflows_says_so():
    with pytest.warns(kpg.ConvergenceWarning, match="value does not fit"):
        kpg.kpg_rl2(np.full(40, 1e4), np.full(40, 1e4), None, np.float16(G + 9), K)


@pytest.mark.parametrize("model", ["rl", "kp", "gw"])
@pytest.mark.parametrize("tensor", ["weights", "target", "integers"])
def test_jax_in_32_bits_does_not_round_the_points(model, tensor):
    seconds = 1_700_000_000 + RNG.permutation(600)[:40, None]
    other, a = seconds[::-1] + 3, np.full(40, 1 / 40)
    other = np.float32(other - 1.7e9) if tensor == "target" else other
    expected = kpg.solve_sample(seconds, other, K, model=model, reg=0.05).plan
    with jax.enable_x64(False):
        put = jax.numpy.asarray
        arguments = {
            "weights": lambda: (seconds, other, K, put(a)),
            "target": lambda: (seconds, put(other), K),
            "integers": lambda: (put(seconds), put(other), K),
        }[tensor]()
        plan = kpg.solve_sample(*arguments, model=model, reg=0.05).plan
    assert np.abs(plan - expected).sum() < 1e-5


def test_cosines_in_a_narrow_cone_keep_their_gradient_in_32_bits():
    cone = np.float32(5 + RNG.normal(size=(40, 64)))

    def total(points):
        return kpg.guiding_matrix(points, cone[::-1].copy(), K, metric="cosine").sum()

    tensor = torch.tensor(cone, requires_grad=True)
    total(tensor).backward()
    with jax.enable_x64(False):
        gradient = jax.grad(total)(jax.numpy.asarray(cone))
    assert_allclose(gradient, tensor.grad, atol=1e-2 * tensor.grad.abs().max().item())


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("divergence", ["js", "kl_st", "kl_ts"])
@pytest.mark.parametrize("cause", ["one keypoint thrice", "rho"])
def test_a_guide_of_rounding_noise_is_zero(cause, divergence, lazy):
    points = X if cause == "rho" else np.vstack([X[[0, 0, 0]], X[3:]])
    options = {"divergence": divergence, "lazy": lazy, "rho": 1e12 if cause == "rho" else 0.1}
    with pytest.warns(UserWarning, match="Xs and of Xt.*no information"):
        result = kpg.solve_sample(points, points + 1e-3, K, model="kp", **options)
    assert_allclose(result.plan, np.eye(40) / 40, atol=1e-15)
    assert result.value < 1e-6


CONSTANT = {
    "zeros": np.zeros((40, 3)),
    "last digit": 0.3 + 2.0**-54 * (X > 0),
    "last digit of float32": np.float32(0.3 + 2.0**-25 * (X > 0)),
    "last digits": 1 + 3e-16 * Y,
    "last digits of float32": np.float32(1 + 2e-7 * Y),
    "last digits, sparse": scipy.sparse.csr_array((1 + 3e-16 * Y) * [1, 0, 1]),
}


@pytest.mark.parametrize("points", CONSTANT.values(), ids=CONSTANT)
@pytest.mark.parametrize(
    "call",
    [
        lambda Xt: kpg.guiding_matrix(X, Xt, K, metric="cityblock"),
        lambda Xt: kpg.solve_sample(X, Xt, K, lazy=True),
        lambda Xt: kpg.solve_sample(X, Xt, K, relation="diffusion"),
        lambda Xt: kpg.KeypointTransport().fit(X, Xt=Xt, K=K),
        lambda Xt: kpg.KeypointTransport().fit(X, np.arange(40) % 2, Xt, [0, 1] + [-1] * 38),
        lambda Xt: kpg.KeypointClassifier().fit(Xt, [0, 1] + [-1] * 38),
        lambda Xt: kpg.audit_keypoints(X, Xt, np.c_[:5, :5]),
    ],
)
def test_a_constant_side_is_reported(call, points):
    with pytest.warns(UserWarning, match="All rows of Xt? "):
        call(points)


@pytest.mark.parametrize("name", [name for name in CONSTANT if "digits" in name])
def test_a_few_roundings_are_one_point(name):
    with pytest.warns(UserWarning, match="All rows of Xs"):
        G = kpg.guiding_matrix(CONSTANT[name], X, K)
        assert_allclose(G, kpg.guiding_matrix(CONSTANT["zeros"], X, K), atol=1e-7)
    with pytest.warns(UserWarning, match="All rows of Xs") as said:
        kpg.KeypointTransport().fit(CONSTANT[name], Xt=X, K=K)
    assert any("are identical" in str(warning.message) for warning in said)
    with pytest.warns(UserWarning, match="All rows of Xs.*count as one point"):
        kpg.solve_sample(CONSTANT[name], X, [], model="kp")
    with pytest.warns(UserWarning, match="All rows of Xs") as said:
        kpg.graph_ot(CONSTANT[name], X, K=K, lam=1)
    assert any("no information" in str(warning.message) for warning in said)


@pytest.mark.parametrize(("dtype", "offset"), [("float64", 1e14), ("float32", 1e6)])
def test_differences_that_may_be_rounding_are_kept_with_a_warning(dtype, offset):
    steps = (np.c_[:40] % 8).astype(dtype)
    with pytest.warns(UserWarning, match="All rows of Xs.*kept apart.*subtract"):
        G = kpg.guiding_matrix(offset + steps, X, K)
    assert_allclose(G, kpg.guiding_matrix(steps, X, K), atol=1e-7)
    assert_allclose(G, kpg.guiding_matrix(offset / 100 + steps, X, K), atol=1e-7)


def test_the_correlation_does_not_scale_up_rounding():
    with pytest.raises(ValueError, match="Row 39 of Xs is constant"):
        kpg.guiding_matrix(np.vstack([X[1:], [0.3, 0.1 + 0.2, 0.3]]), Y, K, metric="correlation")
    with pytest.warns(UserWarning, match="All rows of Xs"):  # the middle entry is centred to noise
        kpg.guiding_matrix(abs(X[:, :1]) * [0.1, 0.2, 0.3], Y, K, metric="correlation")


def test_rows_of_one_direction_are_constant_under_the_cosine():
    with pytest.warns(UserWarning, match="All rows of Xs"):
        kpg.guiding_matrix(abs(X[:, :1]) * [1, 2, 7], Y, K, metric="cosine")


@pytest.mark.parametrize("far", [1e2, 1e6, 1e11])
@pytest.mark.parametrize("share", [1 / 540, 1 / 2], ids=["one row", "half"])
def test_far_rows_leave_an_exact_plan_optimal_or_it_says_so(far, share):
    Xs, Xt = np.random.default_rng(1).normal(size=(2, 540, 3)) + far * (np.c_[:540] < 540 * share)
    C = cdist(Xs, Xt, "sqeuclidean")
    best, options = C[linear_sum_assignment(C)].mean(), {"model": "kp", "alpha": 1}
    assert_allclose(np.vdot(kpg.solve_sample(Xs, Xt, [], **options).plan, C), best, rtol=1e-6)
    if far < 1e3:
        lazy = kpg.solve_sample(Xs, Xt, [], lazy=True, **options)
        assert_allclose(np.vdot(lazy.plan, C), best, rtol=1e-6)
    else:
        with pytest.warns(kpg.ConvergenceWarning, match="may not be optimal.*lazy=False"):
            assert not kpg.solve_sample(Xs, Xt, [], lazy=True, **options).converged


def test_an_exact_copy_with_repeated_rows_is_resolved():
    points = np.tile(RNG.normal(size=(200, 3)), (3, 1))
    result = kpg.solve_sample(points, points, K, model="kp", lazy=True)
    assert result.converged and abs(result.value) < 1e-10
