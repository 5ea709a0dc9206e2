import inspect
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cvxpy
import numpy as np
import ot
import pytest
from cases import draw, structures
from numpy.testing import assert_allclose

import pot_kpg as kpg
from pot_kpg import reference
from pot_kpg.models import _linear
from pot_kpg.plans._matrix import DensePlan

P = draw(4)
C1, C2 = structures(P.rng, *P.G.shape, "directed")
MASS = 0.9 * P.a.sum()


def test_the_reference_is_pot_without_keypoints(rng):
    a, b, G = ot.unif(6), ot.unif(5), rng.random((6, 5))
    assert_allclose(reference.kpg_rl(a, b, None, G, []), ot.emd(a, b, G), atol=1e-10)
    assert_allclose(
        reference.kpg_rl_kp(a, b, G, G, [], reg=0.1), ot.sinkhorn(a, b, G, 0.1), atol=1e-6
    )


@pytest.mark.parametrize("name", sorted(set(reference.__all__) - {"cross_check"}))
def test_same_arguments(name):
    ours, theirs = (inspect.signature(getattr(module, name)) for module in (kpg, reference))
    assert set(ours.parameters) == set(theirs.parameters)


def test_float32_weights_and_an_iteration_limit(rng):
    G, a = rng.random((7, 7)), ot.unif(7)
    value = reference.kpg_rl2(np.float32(a), a, None, G, [(0, 1)])
    assert_allclose(value, kpg.kpg_rl2(a, a, None, G, [(0, 1)]), rtol=1e-6)
    with pytest.warns(kpg.ConvergenceWarning):
        reference.kpg_rl(a, a, None, G, [], reg=0.1, numItermax=1)


@pytest.mark.parametrize("reg", [None, 0.5])
@pytest.mark.parametrize(
    "model",
    [{}, {"m": MASS}, {"reg_m": 1}, {"C1": C1, "C2": C2}, {"C1": C1, "C2": C2, "m": MASS}],
    ids=lambda model: "-".join(model),
)
def test_cross_check(model, reg):
    comparison = reference.cross_check(*P.args, reg=reg, **model)
    for row in comparison.rows:
        assert row.converged and row.closed_mass == 0 and row.seconds > 0
        assert abs(row.gap) < 1e-6 and row.marginal_error < 1e-7
        assert (
            row.method in str(comparison) and f"<td>{row.method}</td>" in comparison._repr_html_()
        )
    methods = 6 if reg and not model else 1
    assert len(comparison.rows) == methods + ("C1" not in model)


def test_cross_check_shows_a_wrong_plan(monkeypatch):
    solve = _linear.solve_pinned

    def wrong(constraints, cost, *rest):
        found = solve(constraints, cost.affine(-1), *rest)
        return replace(found, plan=DensePlan(found.plan.toarray() + 1e-3))

    monkeypatch.setattr(_linear, "solve_pinned", wrong)
    row = reference.cross_check(*P.args).rows[0]
    allowed = kpg.keypoint_mask(P.a, P.b, P.K)
    assert row.gap > 1e-2 and row.closed_mass == pytest.approx(1e-3 * np.sum(~allowed))
    assert row.marginal_error == pytest.approx(2e-3 * allowed.sum() / P.a.sum())


def test_a_large_problem_is_refused():
    with pytest.raises(ValueError, match="limited to 250,000"):
        reference.cross_check([], [], None, np.zeros((600, 600)), [])


def test_wide_scales_are_solved_or_reported(rng):
    G = rng.random((15, 15))
    walled = reference.kpg_rl2([], [], None, np.where(G > 0.5, 1e10, G), [])
    assert_allclose(walled, ot.emd2([], [], G))
    with pytest.warns(kpg.ConvergenceWarning):
        reference.unbalanced_kpg_rl2([], [], None, G, [], 1e6)


def test_degenerate_problems(rng):
    w, G, nothing = np.full(25, 0.04, "float32"), rng.random((25, 25)), np.zeros((25, 25))
    assert_allclose(reference.partial_kpg_rl(w, w, None, G, [], 1).sum(), 1, rtol=1e-6)
    assert reference.partial_kpg_rl(w, w, None, G, [], 0, reg=0.1).sum() < 1e-6
    assert_allclose(reference.unbalanced_kpg_rl2([], [], None, G, [], 1, mask=nothing), 2, 1e-6)
    with pytest.raises(kpg.InfeasibleError):
        reference.kpg_rl(w, w, None, G, [], mask=nothing)


@pytest.mark.parametrize(("method", "limit"), [("auto", 8), ("auto", 10), ("scs", 5), ("scs", 30)])
def test_an_inaccurate_answer_is_not_converged(method, limit, rng):
    problem = [], [], None, rng.random((12, 12)), [], 0.5
    with pytest.warns(kpg.ConvergenceWarning, match="trusted optimum"):
        _, log = reference.unbalanced_kpg_rl2(*problem, method=method, numItermax=limit, log=True)
    assert not log["converged"]


@pytest.mark.parametrize(("name", "mass"), [("kpg_rl", 1e-8), ("kpg_rl", 1e6), ("kpg_rl2", 1e6)])
def test_what_the_cast_destroys_is_not_converged(name, mass):
    a, G = np.full(3, mass), np.float16(1 + np.eye(3))
    with pytest.warns(kpg.ConvergenceWarning, match="does not fit in float16"):
        assert not getattr(reference, name)(a, a, None, G, [], log=True)[1]["converged"]


def test_another_threads_warning_is_not_hidden(monkeypatch):
    solve = cvxpy.Problem.solve

    def solve_while_another_warns(*args, **options):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(warnings.warn, "from another thread").result()
        return solve(*args, **options)

    monkeypatch.setattr(cvxpy.Problem, "solve", solve_while_another_warns)
    with pytest.warns(UserWarning, match="from another thread"):
        filters = list(warnings.filters)
        reference.kpg_rl(*P.args)
        assert warnings.filters == filters
