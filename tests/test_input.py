"""What every solver on matrices makes of the input that users hold."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg

RNG = np.random.default_rng(1)
G, M = RNG.integers(0, 1000, (2, 5, 4)).astype(float)
C1, C2 = RNG.integers(0, 9, (5, 5)).astype(float), RNG.integers(0, 9, (4, 4)).astype(float)
COMMON = {
    "a": np.array([1.0, 2, 3, 4, 2]),
    "b": np.array([3.0, 3, 2, 4]),
    "G": G,
    "K": np.array([[0.0, 1], [3, 2]]),
    "mask": (G[1, 0] != G) * 1.0,
}
OWN = {
    "kpg_rl": {"M": M},
    "kpg_rl_kp": {"M": M},
    "partial_kpg_rl": {"M": M, "m": 9},
    "unbalanced_kpg_rl": {"M": M, "reg_m": 500},
    "kpg_rl_gw": {"C1": C1, "C2": C2},
    "partial_kpg_rl_gw": {"C1": C1, "C2": C2, "m": 9},
}
every_solver = pytest.mark.parametrize("name", OWN)


def call(name, form=np.asarray, suffix="", **changes):
    given = {key: form(x) if np.ndim(x) else x for key, x in (COMMON | OWN[name]).items()}
    return getattr(kpg, name + suffix)(**given | changes)


def frozen_and_strided(x):
    view = np.asfortranarray(np.repeat(x, 2, axis=0))[::2]
    view.flags.writeable = False
    return view


FORMS = {
    "list": np.ndarray.tolist,
    "frame": lambda x: pd.DataFrame(x) if x.ndim == 2 else pd.Series(x, index=x),
    "nullable": lambda x: (pd.DataFrame if x.ndim == 2 else pd.Series)(x).convert_dtypes(),
    "unsigned": lambda x: x.astype("uint16"),
    "strided": frozen_and_strided,
}


@every_solver
@pytest.mark.parametrize("reg", [None, 50])
@pytest.mark.parametrize("form", FORMS)
def test_any_container_gives_the_same_plan(name, form, reg):
    P = call(name, FORMS[form], reg=reg)
    assert type(P) is np.ndarray and P.dtype == "float64"
    assert_allclose(P, call(name, reg=reg), atol=1e-9)


@every_solver
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_backend_and_dtype_come_back(name, convert, dtype):
    def form(x):
        return convert(x.astype(dtype))

    expected = convert(np.zeros(1, "float32" if dtype == "float32" else "float64"))
    (P, log), value = call(name, form, reg=50, log=True), call(name, form, "2", reg=50)
    assert type(P) is type(log["u"]) is type(expected)
    assert P.dtype == log["v"].dtype == value.dtype == expected.dtype and value.shape == ()
    assert log["converged"] is True and log["err"] <= 1e-9
    assert_allclose(P, call(name, reg=50), atol=1e-6)
    assert_allclose(value, call(name, suffix="2", reg=50), rtol=1e-6)


def test_the_costs_decide_the_dtype_and_tensors_the_backend():
    narrow = np.float32(G)
    assert call("kpg_rl", G=narrow).dtype == "float64"
    assert call("kpg_rl", G=pd.DataFrame(narrow), M=None).dtype == "float32"
    assert call("kpg_rl", G=torch.tensor(narrow), M=None).dtype == torch.float32
    assert call("kpg_rl", G=torch.tensor(G).bfloat16(), M=None).dtype == torch.bfloat16
    assert call("kpg_rl", a=torch.tensor(COMMON["a"]).float()).dtype == torch.float64
    with pytest.raises(ValueError, match="mix jax and torch"):
        call("kpg_rl", G=torch.tensor(G), M=jax.numpy.asarray(M))


def test_the_keypoint_mask_keeps_the_backend(convert):
    mask = kpg.keypoint_mask(convert(np.ones(2)), convert(np.ones(2)), convert(np.array([[0, 0]])))
    assert mask.dtype == convert(np.array([True])).dtype
    assert_array_equal(mask, np.eye(2))
    with pytest.raises(ValueError, match="a is empty"):
        kpg.keypoint_mask([], [1], [])


def test_sparse_graphs_and_masks():
    sparse = {key: scipy.sparse.csr_array(x) for key, x in [("C1", C1), ("mask", COMMON["mask"])]}
    assert_array_equal(call("kpg_rl_gw", **sparse), call("kpg_rl_gw"))
    assert_array_equal(call("kpg_rl_gw", C1=torch.tensor(C1).to_sparse()), call("kpg_rl_gw"))


@every_solver
@pytest.mark.parametrize("reg", [None, 50])
def test_keypoints_that_hold_all_the_mass(name, reg):
    changes = {"a": [4, 0, 0, 5, 0], "b": [0, 4, 5, 0], "reg": reg}
    P, log = call(name, **changes, log=True)
    assert P[0, 1] == 4 and P[3, 2] == 5 and np.count_nonzero(P) == 2
    assert log["converged"] and call(name, torch.tensor, "2", **changes).isfinite()


def spoiled(matrix, value):
    matrix = matrix.copy()
    matrix[3, 2] = value
    return matrix


@every_solver
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"G": spoiled(G, np.nan)}, r"G\[3, 2\] is NaN"),
        ({"G": spoiled(G, -np.inf)}, r"G\[3, 2\] is -inf"),
        ({"G": spoiled(G, np.inf)}, r"\(3, 2\).*forbidden by \+inf in G"),
        ({"G": spoiled(G, np.finfo(float).max)}, "or \\+inf to forbid a pair"),
        ({"K": {0: 1}}, "K must be a list of"),
        ({"G": G.T}, r"\(4, 5\)"),
        ({"G": G[:0]}, "G must be a non-empty"),
        ({"G": None}, "G must hold real numbers"),
        ({"G": G * 1j}, "G must hold real numbers"),
        ({"G": [[1, 2], [3]]}, "G must be a rectangular"),
        ({"G": np.ma.masked_greater(G, 500)}, "G has masked entries"),
        ({"G": scipy.sparse.csr_array(G)}, "G is sparse"),
        ({"a": [1, -2, 3, 4, 6]}, r"a\[1\] is -2"),
        ({"b": [np.nan, 1, 1, 1]}, r"b\[0\] is NaN"),
        ({"a": np.zeros(5)}, "a has a total mass of 0"),
        ({"a": np.ones((5, 1))}, "a must be a 1-D"),
        ({"a": COMMON["b"], "b": COMMON["a"]}, "transposed"),
        ({"K": [(5, 0)]}, r"\(5, 0\).*0 to 4"),
        ({"K": [(0, -1)]}, r"\(0, -1\)"),
        ({"K": [(0.5, 1)]}, r"\(0.5, 1\)"),
        ({"K": [(np.nan, 1)]}, r"\(nan, 1\)"),
        ({"K": [(0, 1), (2, 2), (3, 1)]}, r"target point 1 twice.*\(0, 1\) and \(3, 1\)"),
        ({"K": [(1, 0)]}, r"\(1, 0\).*forbidden by mask"),
        ({"K": (0, 1)}, "K must be a list of"),
        ({"K": None}, r"Pass \[\]"),
        ({"mask": G}, "mask must hold True"),
        ({"mask": np.ones((4, 5))}, "mask must have shape.*transposed"),
        ({"reg": -1}, "reg must be.*-1"),
        ({"reg": np.nan}, "reg must be"),
        ({"reg": "small"}, "reg must be"),
        ({"alpha": 1.5}, r"alpha must be.*\[0, 1\].*1.5"),
        ({"method": "fast"}, "method must be one of 'auto'.*'fast'"),
        ({"method": "sinkhorn"}, "without reg"),
        ({"method": "emd", "reg": 1}, "with reg"),
        ({"numItermax": 0}, "numItermax"),
        ({"stopThr": -1}, "stopThr"),
        ({"warmstart": (np.zeros(4), np.zeros(5))}, "warmstart"),
        ({"warmstart": (np.zeros(5), np.full(4, np.nan))}, "warmstart"),
    ],
)
def test_bad_input(name, change, message):
    with pytest.raises(ValueError, match=message):
        call(name, **change)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("kpg_rl", {"b": [1, 1, 1, 1]}, "12 and 4.*partial_kpg_rl "),
        ("kpg_rl_gw", {"b": [1, 1, 1, 1]}, "12 and 4.*partial_kpg_rl_gw"),
        ("kpg_rl", {"M": None, "alpha": 0.5}, "M is None"),
        ("kpg_rl", {"M": M.T}, "M must have shape.*transposed"),
        ("kpg_rl_kp", {"M": None}, "M must hold"),
        ("kpg_rl_gw", {"C1": C2}, r"C1 must have shape \(5, 5\)"),
        ("kpg_rl_gw", {"C2": spoiled(C2, np.inf)}, r"C2\[3, 2\] is inf"),
        ("partial_kpg_rl", {"m": 13}, r"m=13.*\[5, 12\]"),
        ("partial_kpg_rl", {"m": np.nan}, "m must be"),
        ("unbalanced_kpg_rl", {"reg_m": (1, -1)}, "reg_m must be above 0"),
        ("unbalanced_kpg_rl", {"reg_m": np.inf, "b": [1, 1, 1, 1]}, "same total mass"),
    ],
)
def test_bad_input_of_one_model(name, change, message):
    with pytest.raises(ValueError, match=message):
        call(name, **change)


@every_solver
def test_an_unknown_keyword_is_not_swallowed(name):
    with pytest.raises(TypeError, match="epsilon"):
        call(name, epsilon=0.1)
