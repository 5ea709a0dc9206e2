"""Values keep what they are, and tables go in as people hold them."""

import anndata
import dask.array
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg

N = 30
X, ROWS = np.random.default_rng(0).normal(size=(N, 3)), np.arange(N)
K, NAMES, IDS = [(i, i) for i in range(6)], [f"n{i}" for i in ROWS], (2**60 + 1 + ROWS).tolist()


@pytest.fixture(scope="module")
def found():
    return kpg.match(pd.DataFrame(X, NAMES), pd.DataFrame(X, NAMES), K)


def with_a_gap(numbers):
    some = numbers[:-1]
    return [
        [*some, np.nan],
        [*some, None],
        dict(zip(NAMES, some, strict=False)),
        pd.Series(some, NAMES[:-1]),
        pd.Series([*some, None], NAMES, "UInt64"),
        pd.Series([*some, None], NAMES, object).astype("category"),
        pl.Series([*some, None]),
        np.ma.masked_array(numbers, ROWS == N - 1),
    ]


@pytest.mark.parametrize("first", [2**60 + 1, 2**63 + 1])
def test_large_integers_stay_exact_beside_a_gap(found, first):
    ids, classes = [first + i for i in range(N)], [first + i % 3 for i in range(N)]
    for values in with_a_gap(ids):
        assert found.transfer(values, nearest=True).tolist()[:-1] == ids[:-1]
    for labels in with_a_gap(classes):
        assert found.transfer_labels(labels)[0].tolist()[:-1] == classes[:-1]
        if len(labels) == N:
            assert kpg.KeypointClassifier().fit(X, labels).classes_.tolist() == classes[:3]


def test_large_integers_stay_exact_beside_floats(found):
    columns = {"id": IDS, "x": [np.nan, *X[1:, 0]]}
    frame = pd.DataFrame(columns, NAMES)
    copied = found.transfer(frame, nearest=True)
    assert (
        copied.id.tolist() == IDS and copied.dtypes.equals(frame.dtypes) and copied.x.notna().all()
    )
    assert found.transfer(frame[1:], nearest=True).id.tolist()[1:] == IDS[1:]
    for table in (pl.DataFrame(columns), list(zip(*columns.values(), strict=True))):
        assert found.transfer(table, nearest=True)[:, 0].tolist() == IDS


def test_large_classes_of_two_dtypes_stay_apart():
    y = 2**60 + ROWS % 3
    by_small = kpg.match(X, X, K, labels=(y % 4, y % 4))
    assert_allclose(kpg.match(X, X, K, labels=(y, y.astype("u8"))).confidence, by_small.confidence)
    huge = y.astype("u8") + np.uint64(2**63)
    classes = kpg.OpenSetKeypointClassifier(0.1).fit(X, [*huge[:20], *[None] * 10]).classes_
    assert classes.tolist() == [*huge[:3].tolist(), -1]


def test_masked_entries_are_skipped(found):
    values = np.ma.masked_equal(np.c_[np.where(ROWS < 5, -9, ROWS), np.full(N, -9)], -9)
    copied = found.transfer(values, nearest=True)
    assert copied[:, 0].min() == 5 and not copied.mask[:, 0].any() and copied.mask[:, 1].all()
    assert copied.dtype == values.dtype
    for listed in (list(values), list(values[:, 0])):
        assert np.nanmin(found.transfer(listed)) > 4.99
        assert -9 not in found.transfer(listed, nearest=True).ravel().tolist()


def test_masked_pairs_weights_and_rows():
    pairs = np.ma.masked_equal([*K, (9, 20)], 20)
    with pytest.warns(UserWarning, match="K has masked entries"):
        assert len(kpg.match(X, X, pairs).keypoint_trust) == len(K)
    wrong = np.where(ROWS < 5, ROWS + 1, ROWS) % 2
    weights = np.ma.masked_array(np.ones(N), ROWS < 5)
    assert kpg.KeypointClassifier().fit(X, ROWS % 2).score(X, wrong, weights) == 1
    with pytest.warns(UserWarning, match="masks are ignored"):
        kpg.solve_sample(list(np.ma.masked_greater(X, 2)), X, K)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float64", "uint16"])
def test_tensors_of_any_dtype(found, dtype):
    values = torch.tensor(ROWS % 4).to(getattr(torch, dtype))
    values.requires_grad_(dtype in ("bfloat16", "float64"))
    for given in (values, list(values), dict(zip(NAMES, values, strict=True))):
        assert_array_equal(found.transfer(given, nearest=True), ROWS % 4)
        assert_allclose(found.transfer(given), ROWS % 4, atol=0.05)
        assert_array_equal(found.transfer_labels(given)[0], ROWS % 4)
    if dtype != "bfloat16" and "8" not in dtype:
        assert found.transfer(values, nearest=True).dtype == dtype


@pytest.mark.parametrize("wrap", [list, lambda y: pd.Series(list(y), dtype=object)])
def test_minus_one_is_no_class_among_0d_tensors(found, wrap):
    y = wrap(torch.tensor(np.where(ROWS < 12, ROWS % 2, -1)))
    assert kpg.KeypointClassifier().fit(X, y).classes_.tolist() == [0, 1]
    assert kpg.KeypointTransport().fit(X, Xt=X, K=K).transform_labels(y).shape == (N, 2)
    assert set(found.transfer_labels(y)[0]) == {0, 1}
    assert kpg.metrics.open_set_scores(y, y).hos == 1


def test_pairs_of_0d_tensors():
    for pairs in (list(torch.tensor(K)), [tuple(pair) for pair in torch.tensor(K)]):
        assert_array_equal(kpg.match(X, X, pairs).partner, ROWS)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("dtype", ["uint8", "int8", "bfloat16"])
def test_repeated_entries_add_up_without_wrapping(found, dtype):
    ones, places = torch.ones(512, dtype=getattr(torch, dtype)), np.zeros((2, 512), int)
    forms = [torch.sparse_coo_tensor(places, ones, (N, N))]
    if dtype != "bfloat16":
        forms += [
            scipy.sparse.coo_array((ones.numpy(), places), (N, N)),
            scipy.sparse.csr_array((ones.numpy(), places[0], [0] + [512] * N), (N, N)),
        ]
    for matrix in forms:
        assert kpg.Graph(matrix)._adjacency[0, 0] == 512
        assert found.transfer(matrix, nearest=True)[0, 0] == 512
        assert float(kpg.barycentric_map(np.eye(N), matrix)[0, 0]) == 512
    assert all(matrix.nnz == 512 and matrix.dtype == dtype for matrix in forms[1:])


@pytest.mark.parametrize("far", [1e30, -1e200, np.finfo(float).max])
def test_an_unused_vertex_may_lie_anywhere(far):
    V, F = np.diag([1e-3, 2e-3, 3e-3, 0])[:, :3], [[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]
    found = kpg.match(kpg.Mesh([*V, [far, 0, far]], F), kpg.Mesh(V, F), K[:4])
    assert_array_equal(found.partner[:4], ROWS[:4])
    assert found.confidence[4] == 0


def test_anndata_as_people_hold_it(found, tmp_path):
    cells = anndata.AnnData(scipy.sparse.csr_matrix(X), pd.DataFrame(index=NAMES))
    cells.raw = cells
    cells.write_h5ad(tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    chunks = dask.array.from_array(X, (10, 3)).map_blocks(scipy.sparse.csr_matrix)
    for table in (cells.raw, backed.raw, backed.X, chunks, anndata.AnnData(chunks)):
        assert_array_equal(kpg.match(table, X, K, common=(table, X)).partner, ROWS)
        assert_allclose(found.transform(table), found.transform(X))
    for table in (backed, backed.raw):
        again = kpg.match(pd.DataFrame(X, NAMES)[::-1], X[::-1], K, common=(table, X[::-1]))
        assert_array_equal(again.partner, ROWS)
    for table, remedy in ((cells.raw, "X"), (backed.X, "to_memory"), (chunks, "compute")):
        with pytest.raises(ValueError, match=rf"Xs\.{remedy}"):
            kpg.solve_sample(table, X, K)
        with pytest.raises(ValueError, match=rf"Xs\.{remedy}"):
            kpg.KeypointTransport().fit(table, Xt=X, K=K)
    backed.file.close()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "column", [NAMES, [None, *X[1:, 0]], pd.date_range("2020", periods=N).values]
)
def test_a_frame_that_is_not_all_numbers_points_to_the_recipe(frame, column):
    table = frame({"x": X[:, 0], "y": X[:, 1], "other": column})
    if frame is pl.DataFrame and table.dtypes[2].is_temporal():
        table = table.with_columns(text=pl.lit("a"))  # or Polars hands out the dates as numbers
    for call in (
        lambda: kpg.match(table, X, K),
        lambda: kpg.solve_sample(table, X, K),
        lambda: kpg.graph_ot(table, X),
        lambda: kpg.KeypointClassifier().fit(table, ROWS % 2),
    ):
        with pytest.raises(ValueError, match="ColumnTransformer.*docs/errors.md"):
            call()
