"""The solvers under the transformations of torch and JAX."""

import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from torch.autograd.functional import jvp, vhp
from torch.utils.checkpoint import checkpoint

import pot_kpg as kpg

X, Y, V = np.random.default_rng(0).normal(size=(3, 9, 9))
K = [(0, 0), (1, 1), (2, 2)]
VALUES = {
    "cost": lambda x: kpg.kpg_rl2([], [], None, x, K, reg=0.5),
    "guide": lambda x: (kpg.guiding_matrix(x, Y, K) ** 2).sum(),
    "roots": lambda x: kpg.guiding_matrix(x, Y, K, metric="euclidean", divergence="kl_st").sum(),
    "sample": lambda x: kpg.solve_sample(x, Y, K, model="gw", reg=0.1).value,
    "graph": lambda x: kpg.graph_ot(x, Y, reg=0.1).value,
}
every_value = pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)


def gradient(function, x, **options):
    x = torch.tensor(x, requires_grad=True)
    return torch.autograd.grad(function(x), x, **options)[0].detach().numpy()


@every_value
def test_checkpointing_and_a_kept_graph_give_the_same_gradient(value):
    expected = gradient(value, X)
    assert_allclose(gradient(lambda x: checkpoint(value, x, use_reentrant=False), X), expected)
    assert_allclose(gradient(value, X, create_graph=True), expected)
    assert_allclose(jvp(value, torch.tensor(X), torch.tensor(V))[1], np.vdot(expected, V))


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo reads it at a graph break
@every_value
def test_compiling_gives_the_same_gradient_at_each_size(value):
    compiled = torch.compile(lambda x: value(2 * x), backend="aot_eager")
    for x in (X, X[:7], X[:8]):
        assert_allclose(gradient(compiled, x), gradient(lambda x: value(2 * x), x))


def test_the_first_call_may_be_compiled(torch_in_children):
    code = """
import torch, pot_kpg
value = torch.compile(lambda G: pot_kpg.kpg_rl2([], [], None, G, []), backend="eager")
assert value(1 - torch.eye(3)) == 0
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@every_value
def test_second_derivatives_are_refused(value):
    with pytest.raises(RuntimeError, match="no second derivatives"):
        vhp(value, torch.tensor(X), torch.tensor(V))
    with pytest.raises(RuntimeError, match="no second derivatives"):
        jax.grad(lambda x: jax.grad(value)(x).sum())(jax.numpy.asarray(X))


@every_value
def test_transformations_without_values_are_refused(value):
    with pytest.raises(ValueError, match="torch.func"):
        torch.func.grad(value)(torch.tensor(X))
    with pytest.raises((ValueError, TypeError), match="jit"):
        jax.jit(value)(jax.numpy.asarray(X))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@every_value
def test_forward_mode_is_right(value):
    with torch.autograd.forward_ad.dual_level():
        found = value(torch.autograd.forward_ad.make_dual(torch.tensor(X), torch.tensor(V)))
        slope = torch.autograd.forward_ad.unpack_dual(found).tangent
    assert_allclose(slope, np.vdot(gradient(value, X), V))


def test_a_setting_is_not_taken_for_a_constant():
    with pytest.raises(ValueError, match="lam asks for a gradient"):
        kpg.graph_ot(X, Y, lam=torch.nn.Parameter(torch.tensor(0.5)))


def test_a_sparse_plan_is_sparse_in_every_backend(convert):
    result = kpg.solve_sample(convert(X), convert(Y), K)
    assert scipy.sparse.issparse(result.sparse_plan) and result.sparse_plan.nnz == 9
    assert_allclose(result.sparse_plan.toarray(), result.plan)
