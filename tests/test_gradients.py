"""Gradients on torch and JAX against finite differences on NumPy."""

import numpy as np
import pytest
from cases import structures
from numpy.testing import assert_allclose

import pot_kpg as kpg

K = [(0, 1), (2, 0), (3, 3)]  # with the weights below: heavier, tied, lighter
MASK = np.ones((6, 5), dtype=bool)
MASK[[1, 4, 5], [2, 3, 4]] = False
VALUES = {
    "rl": lambda a, b, M, G, C1, C2, **kw: kpg.kpg_rl_kp2(a, b, M, G, K, alpha=0.3, **kw),
    "partial": lambda a, b, M, G, C1, C2, **kw: kpg.partial_kpg_rl2(a, b, M, G, K, 1.7, **kw),
    "most": lambda a, b, M, G, C1, C2, **kw: kpg.partial_kpg_rl2(a, b, M, G, K, **kw),
    "unbalanced": lambda a, b, M, G, C1, C2, **kw: kpg.unbalanced_kpg_rl2(
        a, b, M, G, K, (1, 2), **kw
    ),
    "semi": lambda a, b, M, G, C1, C2, **kw: kpg.unbalanced_kpg_rl2(
        a, b, M, G, K, (1, np.inf), **kw
    ),
    "stiff": lambda a, b, M, G, C1, C2, **kw: kpg.unbalanced_kpg_rl2(a, b, M, G, K, np.inf, **kw),
    "gw": lambda a, b, M, G, C1, C2, **kw: kpg.kpg_rl_gw2(a, b, C1, C2, G, K, **kw),
    "partial_gw": lambda a, b, M, G, C1, C2, **kw: kpg.partial_kpg_rl_gw2(
        a, b, C1, C2, G, K, 1.7, **kw
    ),
}


def assert_slopes(function, arrays, found, directions, step=1e-5, tol=2e-5):
    for direction in directions:
        up, down = (
            function(*(x + sign * step * d for x, d in zip(arrays, direction, strict=True)))
            for sign in (1, -1)
        )
        slope = sum(np.sum(g * d) for g, d in zip(found, direction, strict=True))
        assert_allclose(slope, (up - down) / (2 * step), atol=tol, rtol=tol)


def one_at_a_time(rng, arrays):
    for moved in arrays:
        yield [rng.normal(size=x.shape) * (x is moved) for x in arrays]


@pytest.mark.parametrize("mask", [None, MASK], ids=["unmasked", "masked"])
@pytest.mark.parametrize("reg", [None, 0.2])
@pytest.mark.parametrize("model", VALUES)
def test_the_2_variants(rng, gradients, model, reg, mask):
    a = np.array([0.51, 0.33, 0.3, 0.2, 0.37, 0.49])
    b = np.array([0.3, 0.27, 0.62, 0.45, 0.56 if model in ("rl", "gw", "stiff") else 0.74])
    arrays = [a, b, *rng.random((2, 6, 5)), *(C / 3 for C in structures(rng, 6, 5, "directed"))]

    def value(*arrays):
        unused = 0 * sum(x.sum() for x in arrays)
        return VALUES[model](*arrays, reg=reg, mask=mask, stopThr=1e-11) + unused

    directions = list(one_at_a_time(rng, arrays))
    for direction in directions[:2]:
        direction[1][0] = direction[0][2]  # tied weights move together
        if model in ("rl", "gw", "stiff"):
            direction[1][4] += direction[0].sum() - direction[1].sum()
    assert_slopes(value, arrays, gradients(value, *arrays), directions)


@pytest.mark.parametrize("reg", [None, 0.2])
@pytest.mark.parametrize("model", ["rl", "partial", "most", "unbalanced"])
def test_zero_weights_and_infinite_costs(rng, gradients, model, reg):
    a, b = np.array([0.51, 0, 0.3, 0.2, 0.7, 0.49]), np.array([0.3, 0.27, 0.62, 0.45, 0.56])
    M, G = rng.random((6, 5)), np.where(MASK, rng.random((6, 5)), np.inf)

    def value(a, G):
        return VALUES[model](a, b, M, G, None, None, reg=reg, stopThr=1e-12)

    in_a, in_G = gradients(value, a, G)
    assert np.isfinite(in_a).all() and np.isfinite(in_G).all() and not in_G[~MASK].any()
    if not (reg and model in ("partial", "most")):  # there the slope at 0 is that of x log x
        move = np.array([0, 1, 0, 0, -1, 0])
        assert_allclose(in_a @ move, (value(a + 1e-6 * move, G) - value(a, G)) / 1e-6, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        *({"divergence": name} for name in ("js", "kl_st", "kl_ts", "l1", "l2")),
        *({"metric": name} for name in ("euclidean", "cosine", "cityblock")),
        {"rho": 0.002},
        {"divergence": "gw"},
    ],
    ids=str,
)
def test_guiding_matrix_in_the_points(rng, gradients, options):
    points, probe = [rng.normal(size=(6, 3)), rng.normal(size=(5, 2))], rng.normal(size=(6, 5))
    probe[tuple(np.transpose(K))] = 0  # a distance between nearly equal relations has a kink

    def value(Xs, Xt):
        G = kpg.guiding_matrix(Xs, Xt, K, **options)
        return sum(weight * G[index] for index, weight in np.ndenumerate(probe))

    assert_slopes(value, points, gradients(value, *points), one_at_a_time(rng, points), step=1e-6)


@pytest.mark.parametrize("model", ["rl", "kp", "gw"])
def test_solve_sample_in_the_points(rng, gradients, model):
    points = [rng.normal(size=(6, 2)), rng.normal(size=(5, 2))]

    def value(Xs, Xt):
        return kpg.solve_sample(Xs, Xt, K, model=model, reg=0.05).value

    assert_slopes(value, points, gradients(value, *points), one_at_a_time(rng, points))


@pytest.mark.parametrize("reg", [None, 0.1])
@pytest.mark.parametrize("reg_m", [1, (np.inf, 1)])
def test_a_point_whose_only_partner_has_no_weight_pays_its_penalty(gradients, reg_m, reg):
    def value(b):
        args = [1, 0], b, None, np.full((2, 2), 0.1), [], reg_m
        return kpg.unbalanced_kpg_rl2(*args, mask=np.tri(2), reg=reg)

    assert_allclose(gradients(value, np.full(2, 0.5))[0][1], 1 + (reg or 0))


def test_a_steep_slope_leaves_a_float32_value_finite(convert):
    a, G = np.float32([0.5, 0.5, 0]), np.float32([[1, 2], [2, 1], [0, 0]])
    assert_allclose(kpg.unbalanced_kpg_rl2(convert(a), [], None, convert(G), [], 4e-3), 8e-3, 1e-6)
