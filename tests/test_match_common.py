"""`common` is read as labels are, and its columns by name."""

import anndata
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_array_equal
from scipy.spatial import Delaunay

import pot_kpg as kpg
from pot_kpg.geometry._reading import read_domain
from pot_kpg.matching._reading import read_evidence

N = 40
X = np.random.default_rng(0).normal(size=(N, 4))
F = pd.DataFrame(X, [f"n{i}" for i in range(N)], list("abcd"))
GAPS = F.mask(np.broadcast_to(np.arange(N)[:, None] % 5 == 0, X.shape))
SOME = GAPS.dropna()[::-1]


def read(Fs, Ft):
    sides = read_domain("source", F), read_domain("target", F)
    return read_evidence(*sides, (), None, (Fs, Ft), (), None)[0].common


@pytest.mark.parametrize(
    "given",
    [
        GAPS,
        SOME,
        SOME.iloc[:, ::-1].to_dict("index"),
        dict(SOME.iterrows()),
        dict(zip(SOME.index, SOME.to_numpy(), strict=True)),
        dict(
            zip(SOME.index, torch.tensor(SOME.to_numpy().copy(), requires_grad=True), strict=True)
        ),
        GAPS.astype("Float64"),
        GAPS.astype(object).where(GAPS.notna(), pd.NA),
        pl.DataFrame(GAPS.to_dict("list")).fill_nan(None).select(list("dcba")),
        np.ma.masked_array(X, GAPS.isna()),
        list(np.ma.masked_array(X, GAPS.isna())),
        scipy.sparse.csr_array(GAPS),
        anndata.AnnData(SOME.iloc[:, ::-1]),
        anndata.AnnData(scipy.sparse.csr_matrix(SOME), SOME[[]], SOME.T[[]]),
    ],
    ids=lambda given: type(given).__name__,
)
def test_every_missing_value_becomes_nan(given):
    for table, expected in zip(read(F, given), (F, GAPS), strict=True):
        assert table.dtype == np.float64
        assert_array_equal(table, expected)


def test_one_feature_in_a_dict_or_a_series():
    for table in read(SOME.a.to_dict(), SOME.a):
        assert_array_equal(table, GAPS[["a"]])


def test_a_complete_sparse_table_stays_sparse():
    assert scipy.sparse.issparse(read(scipy.sparse.csr_array(X), X)[0])


def test_columns_go_by_name_in_any_case_or_else_by_position():
    assert_array_equal(read(F, F[list("dcba")].rename(columns=str.upper))[1], F)
    assert_array_equal(read(F, F.add_prefix("protein "))[1], F)
    assert_array_equal(
        read(F.set_axis(list("aabb"), axis=1), F.set_axis(list("aabb"), axis=1))[1], F
    )


@pytest.mark.parametrize("theirs", [F[list("dcb")], F[list("dcb")].assign(e="text")])
def test_columns_of_one_side_are_left_out_with_a_warning(theirs):
    with pytest.warns(UserWarning, match=r"on the 2 of.*column 'a' of common\[0\].*'d'"):
        for table in read(F[list("abc")], theirs):
            assert_array_equal(table, F[list("bc")])


def test_a_repeated_column_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="columns 'a', 'a' of"):
        assert_array_equal(read(F, F[list("dacba")])[1], F[list("bcd")])


def test_a_column_without_values_is_left_out():
    assert_array_equal(read(F.assign(a=np.nan), F)[1], F[list("bcd")])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (F * np.nan, "no feature with values"),
        ({}, "same features"),
        (GAPS.assign(a=np.inf), r"common\[1\].*infinity"),
        (F.assign(a="text"), r"(?s)common\[1\].*ColumnTransformer"),
        (SOME.rename({"n1": "other"}), "'other', which names no item"),
        (pd.concat([SOME, SOME[-1:]]), "several entries for 'n1'"),
        (None, "must be a table"),
        ([{1}] * N, "must be a table of numbers"),
        (anndata.AnnData(X[:5]), "a row for each"),
    ],
)
def test_what_cannot_be_read_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        read(F, given)


@pytest.mark.parametrize(
    "side",
    [
        F,
        nx.relabel_nodes(nx.powerlaw_cluster_graph(N, 3, 0.2, seed=0), "n{}".format),
        kpg.Mesh(F[["a", "b"]], Delaunay(X[:, :2]).simplices),
    ],
    ids=["points", "graphs", "meshes"],
)
def test_each_kind_of_data_takes_gaps(side):
    found = kpg.match(side, side, [(i, i) for i in range(8)], common=(SOME, F))
    assert np.mean(found.partner == np.arange(N)) > 0.9
