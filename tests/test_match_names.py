"""Names go through `match`: from frames and AnnData, by way of K, to the tables that come out."""

import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from views import encoded

import pot_kpg as kpg

D = encoded(np.random.default_rng(0), 120, hidden=6)
SOURCE = pd.DataFrame(D.source, [f"s{i}" for i in range(120)]).add_prefix("x")
TARGET = pd.DataFrame(D.target, [f"s{i}'" for i in D.truth.argsort()]).add_prefix("y")
PAIRS = {f"s{i}": f"s{i}'" for i in D.K[:, 0]}


@pytest.fixture(scope="module")
def found():
    return kpg.match(SOURCE, TARGET, PAIRS)


def test_the_table_has_the_names_in_the_sources_order(found):
    table = found.to_frame()
    assert list(table) == ["source", "target", "confidence", "given"]
    assert list(table.source) == list(SOURCE.index) and (table.target == table.source + "'").all()
    assert list(table.source[table.given]) == list(PAIRS)
    assert_array_equal(table.confidence, found.confidence)
    assert list(found.T.to_frame().source) == list(TARGET.index)


def test_top_lists_each_items_candidates(found):
    table = found.to_frame(top=3)
    assert list(table.source) == list(SOURCE.index.repeat(3)) and table.given.sum() == len(PAIRS)
    assert list(table.target) == list(TARGET.index[found.candidates(3)[0].ravel()])


@pytest.mark.parametrize(
    "K",
    [
        D.K,
        list(PAIRS.items()),
        pd.Series(PAIRS),
        pd.DataFrame(PAIRS.items()),
        pl.DataFrame({"a": list(PAIRS), "b": list(PAIRS.values())}),
        list(zip(PAIRS, D.K[:, 1], strict=True)),
    ],
    ids=["positions", "names", "Series", "pandas", "Polars", "names and positions"],
)
def test_pairs_come_in_any_form(found, K):
    pd.testing.assert_frame_equal(kpg.match(SOURCE, TARGET, K).to_frame(), found.to_frame())


@pytest.mark.parametrize("form", ["dense", "sparse", "backed", "backed sparse", "view"])
def test_anndata_goes_in_as_it_is(found, form, tmp_path):
    source, target = anndata.AnnData(SOURCE), anndata.AnnData(TARGET)
    if "sparse" in form:
        source.X = scipy.sparse.csr_matrix(source.X)
    if "backed" in form:
        source.write_h5ad(tmp_path / "cells.h5ad")
        source = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    again = kpg.match(source[:] if form == "view" else source, target, PAIRS)
    pd.testing.assert_frame_equal(again.to_frame(), found.to_frame(), atol=1e-4)
    assert_allclose(again.transform(source), found.transform(SOURCE), atol=1e-4)


def test_polars_rows_go_by_position(found):
    again = kpg.match(pl.DataFrame(SOURCE.to_dict("list")), D.target, D.K)
    assert_array_equal(again.to_frame().target, found.partner)


def test_integers_that_could_be_names_need_by():
    source = SOURCE.set_axis(np.arange(120)[::-1])
    with pytest.raises(ValueError, match=r'108.*by="name" or by="position"'):
        kpg.match(source, D.target, D.K)
    assert_array_equal(kpg.match(source, D.target, D.K, by="position").partner, D.truth)
    by_name = np.c_[119 - D.K[:, 0], D.K[:, 1]]
    assert_array_equal(kpg.match(source, D.target, by_name, by="name").partner, D.truth)


def test_ids_past_the_end_are_names():
    source = SOURCE.set_axis(1000 + np.arange(120))
    assert_array_equal(kpg.match(source, D.target, D.K + [1000, 0]).partner, D.truth)


def test_a_dict_or_a_series_of_some_items_is_read_by_name(found):
    some = pd.Series(np.arange(120) % 3, SOURCE.index)[::2]
    whole = np.where(np.arange(120) % 2, np.nan, np.arange(120) % 3)
    for given in (some, some.to_dict()):
        assert_allclose(found.transfer(given), found.transfer(whole))
        assert list(found.transfer_labels(given)[0]) == list(found.transfer_labels(whole)[0])
    by_labels = kpg.match(SOURCE, TARGET, PAIRS, labels=(some, {"s0'": 0, "s2'": 2}))
    assert_array_equal(by_labels.partner, D.truth)
    with pytest.raises(ValueError, match="'s999', which names no item"):
        found.transfer({"s999": 1})


def test_what_is_no_table_of_numbers_is_named(found):
    with pytest.raises(ValueError, match=r"the columns \['id'\]"):
        kpg.match(SOURCE.assign(id=SOURCE.index), TARGET, PAIRS)
    for nearest in (False, True):
        with pytest.raises(ValueError, match=r"values\.X"):
            found.transfer(anndata.AnnData(SOURCE), nearest)


def test_a_class_called_unknown_on_one_side_warns():
    with pytest.warns(UserWarning, match="'Unknown' on one side"):
        kpg.match(SOURCE, TARGET, PAIRS, labels=({"s0": "a"}, {"s0'": "a", "s1'": "Unknown"}))


def test_an_unknown_or_repeated_name_is_shown():
    with pytest.raises(ValueError, match="'s999', a name that no item of the source has"):
        kpg.match(SOURCE, TARGET, {"s999": "s0'"})
    with pytest.raises(ValueError, match="'s119', a name that 2 items of the source have"):
        kpg.match(SOURCE.rename({"s0": "s119"}), TARGET, PAIRS)


def test_a_suspect_pair_is_reported_by_name():
    found = kpg.match(SOURCE, TARGET, PAIRS | {"s0": "s1'"})
    assert """1 of 13: ('s0', "s1'")""" in repr(found)


def test_categorical_labels_are_aligned_and_stay_categorical(found):
    kinds = pd.CategoricalDtype(["low", "unused", "high"], ordered=True)
    ys = pd.Series(np.where(SOURCE.x0 > 0, "high", "low"), SOURCE.index, kinds, name="kind")
    labels, confidence = found.transfer_labels(ys.sample(frac=1, random_state=0))
    expected = ys.rename(lambda name: name + "'")[TARGET.index]
    pd.testing.assert_series_equal(labels, expected)
    assert confidence.index.equals(TARGET.index) and confidence.min() > 0.9


@pytest.mark.parametrize("nearest", [False, True])
def test_a_frame_of_values_is_aligned_and_gets_the_targets_names(found, nearest):
    expected = SOURCE.rename(lambda name: name + "'").loc[TARGET.index]
    pd.testing.assert_frame_equal(found.transfer(SOURCE[::-1], nearest), expected, atol=0.02)
    positional = found.transfer(SOURCE.reset_index(drop=True), nearest)
    pd.testing.assert_frame_equal(positional, expected, atol=0.02)


def test_copied_columns_keep_their_dtypes(found):
    values = pd.DataFrame({"name": SOURCE.index, "number": np.arange(120)}, SOURCE.index)
    copied = found.transfer(values, nearest=True)
    assert (copied.name + "'" == copied.index).all() and copied.dtypes.equals(values.dtypes)


def test_new_rows_are_read_by_their_column_names(found):
    assert_allclose(found.transform(SOURCE.iloc[:, ::-1]), found.transform(D.source))


def test_none_of_those_packages_is_needed():
    script = """
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("pandas", "polars", "anndata", "networkx", "torch", "jax", "matplotlib"):
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent())
import numpy as np, pot_kpg
X = np.random.default_rng(0).random((50, 3))
found = pot_kpg.match(X, X, [(i, i) for i in range(5)])
assert (found.transfer_labels(np.arange(50) % 2)[0] == np.arange(50) % 2).all() and repr(found)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
