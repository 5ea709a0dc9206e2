"""Each kind of cost and of plan gives the answers of the array that it stands for."""

import numpy as np
import ot
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from scipy.special import xlogy

import pot_kpg as kpg
from pot_kpg.base._pairs import read_pairs
from pot_kpg.costs._dense import DenseCost
from pot_kpg.costs._factored import FactoredCost
from pot_kpg.costs._sparse import SparseCost
from pot_kpg.geometry._geometry import Geometry
from pot_kpg.guide._guide import dense_guide, read_guide_settings
from pot_kpg.plans._lazy import LazyPlan
from pot_kpg.plans._matrix import DensePlan, SparsePlan
from pot_kpg.problem._options import Options
from pot_kpg.solvers._marginals import Fixed
from pot_kpg.solvers.entropic._sinkhorn import solve_entropic

RNG = np.random.default_rng(0)
LEFT, RIGHT = RNG.random((7, 3)), RNG.random((9, 3))
LEFT[0] = 0  # a listed cost of 0 stays listed
C, LISTED = LEFT @ RIGHT.T, RNG.random((7, 9)) < 0.8
COSTS = {
    "dense": (DenseCost(C), C),
    "tensor": (DenseCost(torch.tensor(C)), C),
    "factored": (FactoredCost(LEFT, RIGHT), C),
    "sparse": (
        SparseCost.listing(*LISTED.nonzero(), C[LISTED], C.shape),
        np.where(LISTED, C, np.inf),
    ),
}
every_cost = pytest.mark.parametrize(("cost", "array"), COSTS.values(), ids=COSTS)


@every_cost
def test_costs(cost, array):
    i, j, finite = np.array([5, 0, 2]), np.array([8, 1, 1]), array[array < np.inf]
    assert_allclose(cost.T.rows(j), array.T[j])
    assert_allclose(cost.entries(*np.indices(C.shape).reshape(2, -1)), array.ravel())
    assert_allclose(cost.take(i, j).toarray(), array[np.ix_(i, j)])
    assert_allclose((cost.affine(2, -1) + cost).toarray(), 3 * array - 1)
    assert_allclose(cost.over_maximum().toarray(), array / finite.max())
    assert_allclose(cost.finite_range(), [finite.min(), finite.max()])
    assert cost.forbids_pairs() == (finite.size < array.size)


@every_cost
@pytest.mark.parametrize("reg", [0.1, 0.003])
def test_one_iteration_serves_every_kernel(cost, array, reg):
    a, b = ot.unif(7), ot.unif(9)
    found = solve_entropic(cost, Fixed(a), Fixed(b), Options(reg=reg))
    expected = ot.sinkhorn(a, b, array, reg, method="sinkhorn_log", numItermax=10**5)
    assert found.converged
    assert_allclose(found.plan.toarray(), expected, atol=1e-7)


@pytest.mark.parametrize(
    "hold",
    [
        DensePlan,
        lambda P: SparsePlan(scipy.sparse.csr_array(P)),
        lambda P: LazyPlan.of(DensePlan(P)),
    ],
)
def test_plans(hold):
    P, whole = C * LISTED, np.zeros((8, 10))
    whole[1:, :9], whole[0, 9] = 2 * P, 0.5
    plan = hold(P.copy()).scaled(2).embedded(np.arange(1, 8), np.arange(9), (8, 10))
    plan = plan.pinned_to(np.array([0]), np.array([9]), np.array([0.5]))
    merge = scipy.sparse.csr_array(np.ones((1, 8)))
    assert_allclose(plan.toarray(), whole)
    assert_allclose(plan.T @ np.arange(8), whole.T @ np.arange(8))
    assert_allclose(plan.shared_out(merge).toarray()[0], plan.sum(0))
    assert_allclose(plan.negentropy(), xlogy(whole, whole).sum())


def test_a_new_geometry_needs_only_its_distances():
    class Ring(Geometry):
        structure = np.minimum(steps := abs(np.c_[:10] - np.r_[:10]), 10 - steps) / 5

        def __len__(self):
            return 10

    K, settings = [(0, 3), (2, 5), (3, 6)], read_guide_settings("softmax", 0.1, "js")
    G = dense_guide(Ring("Xs"), Ring("Xt"), read_pairs(K, (10, 10)), settings).G.toarray()
    assert_allclose(G, kpg.guiding_matrix(Ring.structure, Ring.structure, K, metric="precomputed"))
