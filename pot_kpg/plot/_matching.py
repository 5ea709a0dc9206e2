"""Two sets of points or two graphs, joined by the lines of a plan."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ..base._arrays import read_finite
from ..base._backends import Array
from ..base._names import aligned, aligned_features, feature_names, named, row_names, table_of
from ..base._scalars import read_count
from ..geometry._graph import Graph
from ..geometry._mesh import Mesh, has_vertices
from ..matching._matching import Matching
from ._canvas import KEYPOINT, read_axes
from ._graphs import draw_graph, layouts, read_graphs
from ._input import Drawable, names_of, read_class_codes, read_keypoints, read_plan
from ._meshes import draw_meshes
from ._sides import MARKERS, class_colours, explain, in_plane, name_sides, next_to_each_other


def matching(
    P: Array,
    Xs: Array,
    Xt: Array,
    K: Array = None,
    *,
    ys: Array = None,
    yt: Array = None,
    side_by_side: bool | None = None,
    max_lines: int = 300,
    ax: Axes | None = None,
) -> Axes:
    """Draw two sets of points, two graphs or two meshes, and what the plan joins.

    A line is the darker, the more mass it carries, and a point that moves none is hollow. Points
    with more than two features are shown in their first two principal components; for another view,
    pass your own 2-D embedding. Graphs get their edges, and their names up to 60 nodes; a target
    node lies where its partners do. Meshes get no lines: the plan carries colours between them.

    Parameters
    ----------
    P : array-like, shape (m, n), OTResult or Matching
        The plan.
    Xs, Xt : array-like, shapes (m, d) and (n, e), or two graphs or meshes as in `match`
        The source's points, drawn as discs, and the target's, drawn as triangles.
    K : array-like, shape (U, 2), optional
        Keypoint pairs by position, which are ringed and joined in black. By default those that a
        `Matching` was given.
    ys, yt : array-like, shapes (m,) and (n,), optional
        Classes, which colour the points. A line takes its source's colour, and an unlabelled point
        (-1) is grey. Beyond ten classes the colours repeat, and the legend leaves them out.
    side_by_side : bool, optional
        Draw each set in its own scale, with the source on the left. By default this is done where
        the feature counts differ, and for a `Matching`, whose sides share no space.
    max_lines : int
        A plan with more entries than this is shown by a sample of them, drawn in proportion to
        their mass. The sample is the same each time.
    ax : matplotlib.axes.Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from pot_kpg import datasets, solve_sample
    >>> data = datasets.make_blobs(random_state=0)
    >>> result = solve_sample(data.Xs, data.Xt, data.K)
    >>> ax = matching(result, data.Xs, data.Xt, data.K, ys=data.ys, yt=data.yt)
    >>> ax.figure.savefig("matching.png")  # doctest: +SKIP
    """
    fitted, plan, graphs = names_of(P), read_plan(P), None
    Xs, Xt = (Mesh(X) if has_vertices(X) else X for X in (Xs, Xt))
    if isinstance(Xs, Mesh) and isinstance(Xt, Mesh):
        _require_shape(plan, len(Xs._vertices), len(Xt._vertices))
        return draw_meshes(plan, Xs, Xt, read_keypoints(K, P, plan.shape), P, ax)
    if isinstance(P, Matching) and side_by_side is None:
        side_by_side = True
    if all(isinstance(X, Graph) or hasattr(type(X), "is_directed") for X in (Xs, Xt)):
        graphs, names = read_graphs(Xs, Xt, fitted)
        _require_shape(plan, *(A.shape[0] for A in graphs))
        (Xs, Xt), side_by_side = layouts(plan, graphs[0]), True
    else:
        Xs, Xt = aligned("Xs", Xs, fitted[0]), aligned("Xt", Xt, fitted[1])
        names = tuple(
            named(own) or row_names(X) or own for own, X in zip(fitted, (Xs, Xt), strict=True)
        )
        headers = feature_names(Xt), feature_names(Xs)
        Xs, Xt = read_finite("Xs", table_of("Xs", Xs)), read_finite("Xt", table_of("Xt", Xt))
        if Xs.shape[1] == Xt.shape[1] and not side_by_side:
            Xt = aligned_features("Xt", Xt, *headers)
        _require_shape(plan, len(Xs), len(Xt))
    i, j = read_keypoints(K, P, plan.shape)
    codes, classes = read_class_codes(ys, yt, plan.shape, names)
    rows, columns, masses = _lines(plan, read_count("max_lines", max_lines))
    apart = Xs.shape[1] != Xt.shape[1] if side_by_side is None else side_by_side
    source, target = next_to_each_other(Xs, Xt) if apart else _together(Xs, Xt)
    ax = read_axes(ax, (8, 4.4) if apart else (5, 5))

    ink = class_colours(codes[0][rows])
    ink[:, 3] = _opacities(masses) / (4 if graphs else 1)  # or they would hide the edges
    segments = np.stack([source[rows], target[columns]], axis=1)
    ax.add_collection(LineCollection(list(segments), colors=ink, linewidths=0.9, zorder=1))
    area = np.clip(8000 / max(plan.shape), 3, 26)
    unmatched = [plan.sum(axis) == 0 for axis in (1, 0)]
    for side, points in enumerate((source, target)):
        colours = class_colours(codes[side] if classes else np.full(len(points), side))
        ax.scatter(
            points[:, 0],
            points[:, 1],
            area,
            marker=MARKERS[side],
            facecolors=np.where(unmatched[side][:, None], 1.0, colours),
            edgecolors=list(colours),
            linewidths=unmatched[side] * np.sqrt(area) / 5,
            zorder=2,
        )
        if graphs:
            draw_graph(ax, points, graphs[side], named(names[side]))
    if apart:  # small discs and triangles look alike
        name_sides(ax, source, target)
    weight = np.clip(4 / np.sqrt(len(i) or 1), 0.4, 1)  # many rings would hide the points
    style = KEYPOINT | {"markersize": 10 * weight, "markeredgewidth": 1.5 * weight}
    for pair in np.stack([source[i], target[j]], axis=1):
        ax.plot(*pair.T, linewidth=weight**2, zorder=3, **style)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    explain(ax, classes, len(i) > 0, any(side.any() for side in unmatched))
    return ax


def _require_shape(plan: Drawable, m: int, n: int) -> None:
    if plan.shape != (m, n):
        raise ValueError(
            f"P must have a row for each point of Xs and a column for each of Xt, which is shape "
            f"{m, n}, got {plan.shape}. Check the order of the arguments."
        )


def _lines(plan: Drawable, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and weights of at most `limit` entries that stand for the plan."""
    masses = plan.ravel() if isinstance(plan, np.ndarray) else plan.data
    if np.count_nonzero(masses) <= limit:
        chosen = np.flatnonzero(masses)
        weights = masses[chosen]
    else:
        # One draw from each equal share of the mass. The largest entries would be a biased sample.
        totals = np.cumsum(masses, dtype=np.float64)
        shares = (np.arange(limit) + np.random.default_rng(0).random(limit)) / limit
        draws = np.searchsorted(totals, shares * totals[-1])
        chosen, weights = np.unique(draws, return_counts=True)
    if isinstance(plan, np.ndarray):
        rows, columns = np.divmod(chosen, plan.shape[1])
    else:
        rows, columns = plan.row[chosen], plan.col[chosen]
    return rows, columns, weights.astype(np.float64)


def _opacities(masses: np.ndarray) -> np.ndarray:
    """Fainter the more lines there are. A few heavy ones, as of keypoints, do not set the scale."""
    if not len(masses):
        return masses
    masses = masses / masses.max()
    typical = max(np.quantile(masses, 0.9), 0.1)
    return np.clip(5 / np.sqrt(len(masses)), 0.1, 0.7) * np.minimum(masses / typical, 1)


def _together(Xs: np.ndarray, Xt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if Xs.shape[1] != Xt.shape[1]:
        raise ValueError(
            f"side_by_side=False needs the same features, but Xs has {Xs.shape[1]} and Xt has "
            f"{Xt.shape[1]}. Leave side_by_side out."
        )
    points = in_plane(np.vstack([Xs, Xt]))
    if Xs.shape[1] == 1:  # on one line, the lines would hide each other
        points[len(Xs) :, 0] = np.ptp(points[:, 1]) / 2 or 1
    return points[: len(Xs)], points[len(Xs) :]
