"""Two point clouds, joined by the lines of a plan."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from sklearn.utils.extmath import randomized_svd

from ..base._arrays import read_finite
from ..base._backends import Array
from ..base._names import aligned, row_names
from ..base._pairs import read_pairs
from ..base._scalars import read_count
from ..base._threads import GLOBAL_STATE
from ._canvas import COLOURS, KEYPOINT, add_legend, read_axes
from ._input import UNLABELLED, Drawable, names_of, read_class_codes, read_plan

_SIDES = "source", "target"
_MARKERS = "o", "^"
_OFFSET = 1.3  # between the centres of two unit squares that stand side by side
_GREY = "#888888"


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
    """Draw two sets of points, and a line between those that the plan joins.

    A line is the darker, the more mass it carries, and a point that moves none is hollow. Points
    with more than two features are shown in their first two principal components; for another view,
    pass your own 2-D embedding.

    Parameters
    ----------
    P : array-like, shape (m, n), or OTResult
        The plan.
    Xs, Xt : array-like, shapes (m, d) and (n, e)
        The source's points, drawn as discs, and the target's, drawn as triangles.
    K : array-like, shape (U, 2), optional
        Keypoint pairs, which are ringed and joined in black.
    ys, yt : array-like, shapes (m,) and (n,), optional
        Classes, which colour the points. A line takes its source's colour, and an unlabelled point
        (-1) is grey. Beyond ten classes the colours repeat, and the legend leaves them out.
    side_by_side : bool, optional
        Draw each set in its own scale, with the source on the left. By default this is done where
        the feature counts differ.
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
    fitted = names_of(P)
    Xs, Xt = aligned("Xs", Xs, fitted[0]), aligned("Xt", Xt, fitted[1])
    names = fitted[0] or row_names(Xs), fitted[1] or row_names(Xt)
    plan, Xs, Xt = read_plan(P), read_finite("Xs", Xs), read_finite("Xt", Xt)
    if plan.shape != (len(Xs), len(Xt)):
        raise ValueError(
            f"P must have a row for each point of Xs and a column for each of Xt, which is shape "
            f"{len(Xs), len(Xt)}, got {plan.shape}. Check the order of the arguments."
        )
    i, j = read_pairs([] if K is None else K, plan.shape)
    codes, classes = read_class_codes(ys, yt, plan.shape, names)
    rows, columns, masses = _lines(plan, read_count("max_lines", max_lines))
    apart = Xs.shape[1] != Xt.shape[1] if side_by_side is None else side_by_side
    source, target = _side_by_side(Xs, Xt) if apart else _together(Xs, Xt)
    ax = read_axes(ax, (8, 4.4) if apart else (5, 5))

    ink = _colours(codes[0][rows])
    ink[:, 3] = _opacities(masses)
    segments = np.stack([source[rows], target[columns]], axis=1)
    ax.add_collection(LineCollection(list(segments), colors=ink, linewidths=0.9, zorder=1))
    area = np.clip(8000 / max(plan.shape), 3, 26)
    unmatched = [plan.sum(axis) == 0 for axis in (1, 0)]
    for side, points in enumerate((source, target)):
        colours = _colours(codes[side] if classes else np.full(len(points), side))
        ax.scatter(
            points[:, 0],
            points[:, 1],
            area,
            marker=_MARKERS[side],
            facecolors=np.where(unmatched[side][:, None], 1.0, colours),
            edgecolors=list(colours),
            linewidths=unmatched[side] * np.sqrt(area) / 5,
            zorder=2,
        )
        if apart:  # small discs and triangles look alike
            top = side * _OFFSET, max(source[:, 1].max(), target[:, 1].max()) + 0.04
            ax.text(*top, _SIDES[side], horizontalalignment="center", color="dimgrey")
            ax.update_datalim([np.add(top, (0, 0.08))])
    weight = np.clip(4 / np.sqrt(len(i) or 1), 0.4, 1)  # many rings would hide the points
    style = KEYPOINT | {"markersize": 10 * weight, "markeredgewidth": 1.5 * weight}
    for pair in np.stack([source[i], target[j]], axis=1):
        ax.plot(*pair.T, linewidth=weight**2, zorder=3, **style)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    _explain(ax, classes, len(i) > 0, any(side.any() for side in unmatched))
    return ax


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


def _in_plane(X: np.ndarray) -> np.ndarray:
    """Two coordinates a point. A single feature becomes the height."""
    if X.shape[1] > 2:
        X = X - X.mean(0)
        with GLOBAL_STATE:
            X = X @ randomized_svd(X, 2, random_state=0)[2].T
    return np.pad(X, ((0, 0), (2 - X.shape[1], 0)))


def _together(Xs: np.ndarray, Xt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if Xs.shape[1] != Xt.shape[1]:
        raise ValueError(
            f"side_by_side=False needs the same features, but Xs has {Xs.shape[1]} and Xt has "
            f"{Xt.shape[1]}. Leave side_by_side out."
        )
    points = _in_plane(np.vstack([Xs, Xt]))
    if Xs.shape[1] == 1:  # on one line, the lines would hide each other
        points[len(Xs) :, 0] = np.ptp(points[:, 1]) / 2 or 1
    return points[: len(Xs)], points[len(Xs) :]


def _side_by_side(Xs: np.ndarray, Xt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    def in_unit_square(X: np.ndarray) -> np.ndarray:
        return (X - (X.min(0) + X.max(0)) / 2) / (np.ptp(X, axis=0).max() or 1)

    return in_unit_square(_in_plane(Xs)), in_unit_square(_in_plane(Xt)) + [_OFFSET, 0]


def _colours(codes: np.ndarray) -> np.ndarray:
    palette = to_rgba_array([*COLOURS, _GREY])
    return palette[np.where(codes == UNLABELLED, len(COLOURS), codes % len(COLOURS))]


def _explain(ax: Axes, classes: list[str], has_keypoints: bool, has_unmatched: bool) -> None:
    entries: list[tuple[Line2D | Patch, str]] = [
        (Line2D([], [], marker=marker, color="dimgrey" if classes else colour, linewidth=0), name)
        for marker, colour, name in zip(_MARKERS, COLOURS[:2], _SIDES, strict=True)
    ]
    if has_keypoints:
        entries.append((Line2D([], [], linewidth=0, **KEYPOINT), "keypoint"))
    if has_unmatched:
        hollow = Line2D([], [], marker="o", color="dimgrey", markerfacecolor="white", linewidth=0)
        entries.append((hollow, "unmatched"))
    if len(classes) <= len(COLOURS):
        entries += [(Patch(color=COLOURS[code]), name) for code, name in enumerate(classes)]
    room = ax.bbox.width / ax.figure.dpi * 16  # in letters
    widths = np.cumsum(sorted((len(name) + 4 for _, name in entries), reverse=True))
    n_rows = -(-len(entries) // max(1, int((widths <= room).sum())))
    n_columns = -(-len(entries) // n_rows)
    # A legend is filled column by column, but read row by row.
    entries = [entry for column in range(n_columns) for entry in entries[column::n_columns]]
    add_legend(
        ax,
        *zip(*entries, strict=True),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=n_columns,
        handlelength=0.9,
        handletextpad=0.5,
        columnspacing=1,
    )
