import importlib
import io
import itertools
import sys
import tracemalloc

import matplotlib
import numpy as np
import ot
import pytest
import scipy.sparse
import torch
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import pot_kpg as kpg
from pot_kpg import plot

DATA = kpg.datasets.make_blobs(4, random_state=0)
RESULT = kpg.solve_sample(DATA.Xs, DATA.Xt, DATA.K)
FORMS = {
    "list": np.ndarray.tolist,
    "csr": scipy.sparse.csr_array,
    "coo_matrix": scipy.sparse.coo_matrix,
    "torch": lambda P: torch.tensor(P, requires_grad=True),
    "torch sparse": lambda P: torch.tensor(P).to_sparse(),
    "result": lambda P: RESULT,
}


@pytest.fixture
def ax():
    return Figure().subplots()


def render(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=40)


def segments(ax):
    return np.array(ax.collections[0].get_segments())


def clouds(ax):
    return [np.asarray(cloud.get_offsets()) for cloud in ax.collections[1:]]


def cells(ax):
    return np.asarray(ax.images[0].get_array())


def texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_plan_gives_the_same_picture(form):
    P, (first, second, third) = FORMS[form](RESULT.plan), Figure().subplots(3)
    i, j = np.nonzero(RESULT.plan)
    assert plot.matching(P, DATA.Xs, DATA.Xt, ax=first) is first
    assert_array_equal(segments(first), np.stack([DATA.Xs[i], DATA.Xt[j]], axis=1))
    assert plot.heatmap(P, ax=second) is second
    assert plot.alignment(P, range(12), range(12), ax=third) is third
    assert_array_equal([cells(second), cells(third)], [RESULT.plan] * 2)


def test_points_labels_and_keypoints_of_any_backend(convert, ax):
    P, Xs, Xt, K, ys = map(convert, (RESULT.plan, DATA.Xs, DATA.Xt, DATA.K, DATA.ys))
    plot.matching(P, Xs, Xt, K, ys=ys, ax=ax)
    pairs = np.stack([DATA.Xs[DATA.K[:, 0]], DATA.Xt[DATA.K[:, 1]]], axis=1)
    assert_array_equal([line.get_xydata() for line in ax.lines], pairs)
    assert texts(ax.get_legend().get_texts()) == ["source", "target", "keypoint", "0", "1", "2"]


def test_a_lazy_result_is_drawn_from_its_sparse_plan(ax):
    class Lazy(ot.utils.OTResult):
        plan = property(lambda self: pytest.fail("the dense plan was built"))

    result = Lazy(sparse_plan=scipy.sparse.csr_array(RESULT.plan), lazy_plan=object())
    assert_array_equal(cells(plot.heatmap(result, ax=ax)), RESULT.plan)


def test_without_axes_each_picture_gets_a_new_figure():
    matplotlib.use("agg")
    drawn = [
        plot.matching(RESULT, DATA.Xs, DATA.Xt),
        plot.heatmap(RESULT),
        plot.alignment(kpg.graph_ot(np.eye(2), np.eye(2)), ["a", "b"], ["c", "d"]),
        plot.convergence(RESULT),
    ]
    assert len({ax.figure.number for ax in drawn}) == 4
    for ax in drawn:
        render(ax)
        pyplot.close(ax.figure)


@pytest.mark.parametrize(("d", "e", "apart"), [(5, 3, None), (1, 4, None), (2, 2, True)])
def test_different_spaces_stand_side_by_side_at_one_size(d, e, apart, rng, ax):
    Xs, Xt = 1e6 * rng.normal(size=(12, d)), rng.normal(size=(12, e))
    source, target = clouds(plot.matching(RESULT, Xs, Xt, side_by_side=apart, ax=ax))
    assert source[:, 0].max() < target[:, 0].min() and texts(ax.texts) == ["source", "target"]
    assert_allclose([np.ptp(source, axis=0).max(), np.ptp(target, axis=0).max()], 1)


def test_one_space_is_projected_as_a_whole(rng, ax):
    plane = np.linalg.qr(rng.normal(size=(6, 2)))[0].T
    source, target = clouds(plot.matching(RESULT, DATA.Xs @ plane, DATA.Xt @ plane, ax=ax))
    assert_allclose(ot.dist(source, target), ot.dist(DATA.Xs, DATA.Xt), atol=1e-9)


def test_a_class_has_one_colour_on_both_sides(ax):
    X = [[0], [1], [2]]
    plot.matching(np.eye(3), X, X, ys=["b", "c", None], yt=["a", "b", "c"], ax=ax)
    source, target = (cloud.get_facecolors() for cloud in ax.collections[1:])
    assert_array_equal(source[:2], target[1:])
    assert len(np.unique(target, axis=0)) == 3 and np.ptp(source[2, :3]) == 0


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_point_that_moves_no_mass_is_hollow(form, ax):
    plot.matching(form([[1.0, 0], [0, 0], [0, 1]]), np.eye(3), np.eye(3)[:2], ax=ax)
    hollow = [(cloud.get_facecolors() == 1).all(1).tolist() for cloud in ax.collections[1:]]
    assert hollow == [[False, True, False], [False, False]]
    assert "unmatched" in texts(ax.get_legend().get_texts())


def test_a_legend_of_several_rows_reads_across():
    ax = Figure(figsize=(3, 3)).subplots()
    render(plot.matching(np.eye(8), np.eye(8), np.eye(8), ys=range(8), ax=ax))
    places = {t.get_text(): t.get_window_extent().p0 for t in ax.get_legend().get_texts()}
    assert np.ptp([y for _, y in places.values()]) > 0
    order = sorted(places, key=lambda name: (-round(places[name][1]), places[name][0]))
    assert order == ["source", "target", *"01234567"]


@pytest.mark.parametrize("inches", [3, 10])
def test_tokens_are_thinned_to_the_room_on_the_axes(inches):
    ax = Figure(figsize=(inches, inches)).subplots()
    plot.alignment(np.eye(40), range(40), range(40), ax=ax)
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert (len(boxes) == 40) == (inches == 10)
    assert not any(box.overlaps(below) for box, below in itertools.pairwise(boxes))


def test_a_heavier_line_is_darker(ax):
    plot.matching(np.diag([1, 2, 4]), np.eye(3), np.eye(3), ax=ax)
    assert (np.diff(ax.collections[0].get_colors()[:, 3]) > 0).all()


def test_sampled_lines_follow_the_mass_and_not_the_largest_entries(ax):
    P = np.zeros((400, 400))
    P[:200, :200], P[200:, 200:] = 3 / 200, np.eye(200)
    X = np.column_stack([np.arange(400), np.zeros(400)])
    starts = segments(plot.matching(P, X, X, max_lines=100, ax=ax))[:, 0, 0]
    assert len(starts) <= 100 and np.mean(starts < 200) == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("P", [np.zeros((3, 2)), scipy.sparse.csr_array((3, 2)), np.ones((1, 1))])
def test_degenerate_input_is_drawn_without_a_warning(P):
    first, second = Figure().subplots(2)
    plot.matching(P, np.ones((P.shape[0], 4)), np.ones((P.shape[1], 3)), ax=first)
    plot.heatmap(P, ys=[-1] * P.shape[0], ax=second)
    render(first)
    assert len(segments(first)) == cells(second).sum() == P.sum()


def test_classes_sort_the_heat_map_and_its_keypoints(ax):
    P = np.arange(12.0).reshape(4, 3)
    plot.heatmap(P, [(0, 0)], ys=[-1, 7, 2, 7], yt=[7, 2, 2], ax=ax)
    assert_array_equal(cells(ax), P[[2, 1, 3, 0]][:, [1, 2, 0]])
    assert_array_equal(ax.lines[0].get_xydata(), [[2, 3]])
    assert texts(ax.get_yticklabels()) == ["2", "7", "?"]
    assert_array_equal(ax.get_yticks(), [0, 1.5, 3])


def test_a_large_heat_map_shows_the_means_of_blocks(rng, ax):
    P = rng.random((299, 450))
    padded = np.vstack([P, P[-1]])  # the last block has one row
    assert_allclose(cells(plot.heatmap(P, ax=ax)), padded.reshape(150, 2, 150, 3).mean((1, 3)))


def test_pinned_keypoints_do_not_blank_a_smooth_plan(ax):
    P = kpg.kpg_rl([], [], None, np.zeros((100, 100)), [(0, 0)], reg=1)
    assert plot.heatmap(P, ax=ax).images[0].norm(P[1, 1]) > 0.9


@pytest.mark.parametrize("size", [20, 2000])
def test_a_forbidden_row_of_a_mask_is_dark_at_any_size(size, ax):
    mask = kpg.keypoint_mask(ot.unif(size), ot.unif(size), [(0, 0)])
    shades = plot.heatmap(mask, ax=ax).images[0].norm(cells(ax))
    assert shades[0, 1:].min() > 0.9 and shades[1:, 1:].max() == 0


@pytest.mark.parametrize("backend", ["scipy", "torch"])
def test_a_huge_sparse_plan_stays_sparse_and_legible(backend, rng):
    size, (first, second, third) = 50_000, Figure().subplots(3)
    P = scipy.sparse.coo_array((np.ones(size), (np.arange(size), rng.permutation(size))))
    if backend == "torch":
        with torch.sparse.check_sparse_tensor_invariants():
            P = torch.sparse_coo_tensor(np.array([P.row, P.col]), P.data)
    X = rng.normal(size=(size, 2))
    tracemalloc.start()
    plot.matching(P, X, X, ax=first)
    plot.heatmap(P, ys=np.arange(size) % 500, ax=second)
    plot.alignment(P, range(size), range(size), ax=third)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e8 and len(segments(first)) == 300 and cells(second).shape == (150, 150)
    assert len(second.get_yticks()) <= 20 and len(third.get_xticks()) <= 50


def test_labels_are_plain_text():
    words, axes = [r"$\nonsense{$", "_x"], Figure(figsize=(6, 9)).subplots(4)
    plot.matching(np.eye(2), np.eye(2), np.eye(2), ys=words, ax=axes[0])
    plot.heatmap(np.eye(2), ys=words, yt=words, ax=axes[1])
    plot.alignment(np.eye(2), words, words, ax=axes[2])
    for word in words:
        plot.convergence(RESULT, label=word, ax=axes[3])
    render(axes[0])  # as a formula, the first word would raise
    assert texts(axes[0].get_legend().get_texts())[2:] == words
    assert texts(axes[1].get_xticklabels()) == texts(axes[2].get_yticklabels()) == words
    assert texts(axes[3].get_legend().get_texts()) == words


def test_convergence_of_gromov_wasserstein_is_its_objective(ax):
    result = kpg.solve_sample(DATA.Xs, DATA.Xt, DATA.K, model="gw")
    assert_array_equal(plot.convergence(result, ax=ax).lines[0].get_ydata(), result.log["loss"])
    with pytest.raises(ValueError, match="ax shows the objective.*axes of their own"):
        plot.convergence(RESULT, ax=ax)


def test_convergence_compares_errors_with_or_without_a_history(ax):
    with pytest.warns(kpg.ConvergenceWarning):
        stopped = kpg.solve_sample(DATA.Xs, DATA.Xt, DATA.K, reg=0.01, max_iter=3)
    plot.convergence(stopped, ax=ax)
    plot.convergence({"converged": True, "niter": 7, "err": 0.0}, ax=ax)
    plot.convergence({"converged": True, "niter": 3, "err": 1e-9}, ax=ax)
    history, *points = (line.get_xydata().tolist() for line in ax.lines)
    assert len(history) == 3 and history[-1] == [3, pytest.approx(stopped.log["err"])]
    assert points == [[[7, 1e-16]], [[3, 1e-9]]]
    assert [line.get_marker() for line in ax.lines] == ["X", "o", "o"]
    assert len({line.get_color() for line in ax.lines}) == 3
    assert ax.get_yscale() == "log" and ax.get_legend() is None


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.heatmap([1, 2]), "P must be a non-empty 2-D array"),
        (lambda: plot.heatmap(ot.utils.OTResult(lazy_plan=object())), "stores no plan.*its rows"),
        (lambda: plot.heatmap([[1, np.nan]]), r"P\[0, 1\] is NaN"),
        (lambda: plot.heatmap(scipy.sparse.csr_array([[-1.0]])), "non-negative masses"),
        (lambda: plot.heatmap(np.eye(2), [(0, 2)]), "K has the keypoint pair"),
        (lambda: plot.heatmap(np.eye(2), yt=[0]), "yt must have one label for each"),
        (lambda: plot.heatmap(np.eye(2), ys=[0, 1], yt=["a", "b"]), "Use one type"),
        (lambda: plot.heatmap(np.eye(2), ax=Figure().subplots(2)), "ax must be one"),
        (lambda: plot.matching(np.eye(2), np.eye(2), np.eye(3)), r"shape \(2, 3\), got \(2, 2\)"),
        (lambda: plot.matching([[1]], [[0]], [[0]], max_lines=0), "max_lines"),
        (lambda: plot.matching([[1]], [[0]], [[0, 1]], side_by_side=False), "same features"),
        (lambda: plot.alignment(np.eye(2), "ab", ["a", "b"]), "source_tokens.*split"),
        (lambda: plot.alignment(np.eye(2), ["a", "b"], ["a"]), "target_tokens.*2 columns"),
        (lambda: plot.convergence(RESULT.plan), "log=True"),
    ],
)
def test_bad_input_is_named_and_opens_no_figure(draw, message):
    before = pyplot.get_fignums()
    with pytest.raises(ValueError, match=message):
        draw()
    assert pyplot.get_fignums() == before


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "pot_kpg.plot")
    with pytest.raises(ImportError, match=r"needs matplotlib.*\[plot\]"):
        importlib.import_module("pot_kpg.plot")
