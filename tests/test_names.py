"""Names of any type are aligned where that is clear, and a doubt is spoken."""

import datetime

import anndata
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg

N = 30
X = np.random.default_rng(0).normal(size=(N, 3))
ROWS, ORDER = np.arange(N), np.random.default_rng(1).permutation(N)
K, DAYS = np.c_[ROWS[:6], ROWS[:6]], pd.date_range("2020", periods=N, unit="ns")
TEXT = [str(i) for i in ROWS]


def readers(index):
    """Calls that read a value for each row of a source with this index."""
    source = pd.DataFrame(X, index)
    found, result = kpg.match(source, X, K, by="position"), kpg.solve_sample(source, X, K)
    model = kpg.KeypointTransport().fit(source, Xt=X, K=K)
    return [
        found.transfer,
        lambda y: found.transfer(y, nearest=True),
        lambda y: found.transfer_labels(y % 3)[0],
        result.push,
        lambda y: model.transform_labels(y % 3),
        lambda y: kpg.solve_sample(source, X, K, (y + 1) / (y + 1).sum(), reg=0.1).plan,
        lambda y: kpg.metrics.matching_accuracy(result, X, y % 3, ROWS % 3),
    ]


@pytest.mark.parametrize(
    ("data", "given"),
    [
        ((ROWS + 100).astype(str), ROWS + 100),
        (ROWS + 100, (ROWS + 100).astype(str)),
        ([f"{i + 1:03}" for i in ROWS], ROWS + 1.0),
        ([f"Id{i}" for i in ROWS], [f"ID{i}".encode() for i in ROWS]),
        (DAYS, DAYS.astype(str)),
        (DAYS, DAYS.date),
        (pd.RangeIndex(N, name="id"), ROWS),
        (pd.array([None, *ROWS[1:]], "Int64"), [np.nan, *ROWS[1:]]),
    ],
)
def test_the_same_names_in_another_form_are_aligned(data, given):
    for read in readers(data):
        assert_allclose(read(pd.Series(ROWS, given).iloc[ORDER]), read(ROWS))


def test_a_range_with_a_name_is_names():
    for read in readers(ORDER):
        assert_allclose(read(pd.Series(ROWS).rename_axis("id")), read(ORDER))


@pytest.mark.parametrize(
    ("data", "given"), [(ORDER, None), (None, ORDER), (TEXT, ORDER), (ORDER.astype(str), None)]
)
def test_a_default_index_that_could_be_names_goes_by_position_and_warns(data, given):
    calls = readers(data)
    for read in calls:
        with pytest.warns(UserWarning, match="by position.*to_numpy.*rename_axis"):
            assert_allclose(read(pd.Series(ROWS, given)), read(ROWS))
    calls[0](pd.Series(1.0, range(N) if given is None else given))  # the same either way


def test_what_can_only_be_positions_is_not_doubted():
    for data in (ROWS + 1, TEXT, None):
        read = readers(data)[0]
        assert_allclose(read(pd.Series(ROWS)), read(ROWS))


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.tz_localize("Asia/Tokyo"),
        DAYS - DAYS[0],
        DAYS.to_period("D"),
        pd.MultiIndex.from_arrays([ROWS % 2, DAYS]),
        pd.interval_range(0, N),
        pd.Index([frozenset([i]) for i in ROWS]),
        pd.Index([0.5, *(2**60 + ROWS[1:]).tolist()], dtype=object),
    ],
    ids=lambda index: str(index.dtype),
)
def test_any_hashable_is_a_name(index):
    frame = pd.DataFrame(X, index)
    for ends in (index[:6], index.values[:6]):
        for pairs in (list(zip(ends, ends, strict=True)), np.stack([ends, ends], axis=1)):
            found = kpg.match(frame, frame.iloc[ORDER], pairs, by="name")
            table = found.to_frame()
            assert list(table.source) == list(table.target) == list(index)
            assert_array_equal(table.given, ROWS < 6)
    copied = found.transfer(dict(zip(index.values, ROWS, strict=True)), nearest=True)
    assert_array_equal(copied, ORDER)


def test_a_graphs_dates_are_found_by_numpys():
    days = [datetime.datetime(2020, 1, 1 + i) for i in range(12)]
    graph = nx.relabel_nodes(nx.frucht_graph(), dict(enumerate(days)))
    assert kpg.match(graph, graph, [(DAYS.values[3],) * 2]).to_frame().given[3]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_of_pairs_keeps_large_ids_beside_floats(frame):
    pairs = frame({"a": 2**60 + ROWS[:6], "b": ROWS[:6] * 1.0})
    assert_array_equal(kpg.match(pd.DataFrame(X, 2**60 + ROWS), X, pairs).partner, ROWS)


def test_integer_pairs_beside_anndatas_strings():
    def cells(ids):
        return anndata.AnnData(X, obs=pd.DataFrame(index=ids.astype(str)))

    assert_array_equal(kpg.match(cells(ROWS + 100), X, K + [100, 0]).partner, ROWS)
    by_name = np.c_[ORDER[:6], ROWS[:6]]
    assert_array_equal(kpg.match(cells(ORDER), X, by_name, by="name").partner, ROWS)
    with pytest.warns(UserWarning, match='by="name".*read as a position'):
        assert_array_equal(kpg.match(cells(ORDER), X, K).partner, ROWS)


def test_features_that_differ_in_case_are_aligned_and_equal_ones_come_first():
    source = pd.DataFrame(X, columns=["a", "A", "b"])
    target = pd.DataFrame(X[:, ::-1], columns=["B", "A", "a"])
    assert kpg.metrics.foscttm(source, target) == 0
    assert_allclose(kpg.solve_sample(source, target, [], model="kp").plan, np.eye(N) / N)


def test_a_polars_cost_is_aligned_by_its_header():
    G = pd.DataFrame(np.abs(X[:3]), columns=list("abc"))
    M = pl.DataFrame({name: G[name].to_numpy() for name in "cab"})
    assert kpg.kpg_rl2([], [], M, G, [], alpha=0.5) == kpg.kpg_rl2([], [], G, G, [], alpha=0.5)


def test_a_plot_reads_features_and_labels_by_name():
    source = pd.DataFrame(X, ROWS + 100, list("abc"))
    found = kpg.match(source, source, K)

    def drawn(target, ys):
        ax = kpg.plot.matching(found, source, target, ys=ys, ax=Figure().subplots())
        return [np.c_[dots.get_offsets(), dots.get_facecolors()] for dots in ax.collections[1:]]

    by_name = drawn(source[list("cab")], {str(100 + i): i % 3 for i in range(9)})
    assert_allclose(by_name, drawn(source, np.where(ROWS < 9, ROWS % 3, -1)))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_solvers_read_a_frame_of_pairs_by_its_header_as_match_does(frame):
    swapped = frame({"target": [4, 5, 6], "source": [0, 1, 2]})
    assert_array_equal(kpg.solve_sample(X, X, swapped).plan[:3].argmax(1), [4, 5, 6])
