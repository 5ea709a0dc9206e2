"""How a picture shows two sides: their places in the plane, their colours, and the legend."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from sklearn.utils.extmath import randomized_svd

from ..base._threads import GLOBAL_STATE
from ._canvas import COLOURS, KEYPOINT, add_legend
from ._input import UNLABELLED

SIDES = "source", "target"
MARKERS = "o", "^"
OFFSET = 1.3  # between the centres of two unit squares that stand side by side
GREY = "#888888"


def in_plane(X: np.ndarray) -> np.ndarray:
    """Two coordinates a point. A single feature becomes the height."""
    if X.shape[1] > 2:
        X = X - X.mean(0)
        with GLOBAL_STATE:
            X = X @ randomized_svd(X, 2, random_state=0)[2].T
    return np.pad(X, ((0, 0), (2 - X.shape[1], 0)))


def next_to_each_other(Xs: np.ndarray, Xt: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    def in_unit_square(X: np.ndarray) -> np.ndarray:
        return (X - (X.min(0) + X.max(0)) / 2) / (np.ptp(X, axis=0).max() or 1)

    return in_unit_square(in_plane(Xs)), in_unit_square(in_plane(Xt)) + [OFFSET, 0]


def name_sides(ax: Axes, source: np.ndarray, target: np.ndarray) -> None:
    """Above two sets of points that stand side by side."""
    top = max(source[:, 1].max(), target[:, 1].max()) + 0.06
    for name, points in zip(SIDES, (source, target), strict=True):
        middle = (points[:, 0].min() + points[:, 0].max()) / 2
        ax.text(middle, top, name, horizontalalignment="center", color="dimgrey")
        ax.update_datalim([(middle, top + 0.06)])


def class_colours(codes: np.ndarray) -> np.ndarray:
    palette = to_rgba_array([*COLOURS, GREY])
    return palette[np.where(codes == UNLABELLED, len(COLOURS), codes % len(COLOURS))]


def explain(ax: Axes, classes: list[str], has_keypoints: bool, has_unmatched: bool) -> None:
    entries: list[tuple[Line2D | Patch, str]] = [
        (Line2D([], [], marker=marker, color="dimgrey" if classes else colour, linewidth=0), name)
        for marker, colour, name in zip(MARKERS, COLOURS[:2], SIDES, strict=True)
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
