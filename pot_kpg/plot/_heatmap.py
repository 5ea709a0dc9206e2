"""A plan as a matrix of coloured cells, whose axes show classes or tokens."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from ..base._backends import Array
from ..base._pairs import read_pairs
from ._canvas import COLOURS, KEYPOINT, PLAIN, read_axes
from ._input import UNLABELLED, Drawable, names_of, read_class_codes, read_keypoints, read_plan

_MAX_CELLS = 150  # a side, so that each is wider than a pixel
_MAX_CLASS_BORDERS = 20


def heatmap(
    P: Array, K: Array = None, *, ys: Array = None, yt: Array = None, ax: Axes | None = None
) -> Axes:
    """Draw a plan or a mask as a heat map, with a row for each source point.

    Beyond 150 points a side, a cell is the mean of a block of entries. The colours follow the
    square root of the mass, and the largest hundredth of the visible cells share the darkest.

    Parameters
    ----------
    P : array-like, shape (m, n), OTResult or Matching
        A plan, or a boolean mask. Of a mask, the forbidden pairs are dark.
    K : array-like, shape (U, 2), optional
        Keypoint pairs, which are ringed.
    ys, yt : array-like, shapes (m,) and (n,), optional
        Classes by which to sort the rows and the columns. Unlabelled points (-1) come last, under
        a question mark.
    ax : matplotlib.axes.Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = heatmap([[0, 0.5], [0.5, 0]], ys=["dog", "cat"], yt=["cat", "dog"])
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['cat', 'dog']
    """
    plan = read_plan(P)
    pairs = read_keypoints(K, P, plan.shape)
    codes, classes = read_class_codes(ys, yt, plan.shape, names_of(P))
    codes = [np.where(code == UNLABELLED, len(classes), code) for code in codes]
    places = [code.argsort(kind="stable").argsort() for code in codes]
    ax = read_axes(ax, (5.4, 4.4))
    _draw_cells(ax, plan, places, pairs)
    ax.set(ylabel="source", xlabel="target")
    for axis, rule, y, code in (
        (ax.yaxis, ax.axhline, ys, codes[0]),
        (ax.xaxis, ax.axvline, yt, codes[1]),
    ):
        if y is None:
            axis.set_major_locator(MaxNLocator("auto", integer=True))
            continue
        present, counts = np.unique(code, return_counts=True)
        ends, names = np.cumsum(counts) - 0.5, [*classes, "?"]
        _name_ticks(axis, ends - counts / 2, [names[c] for c in present])
        for end in ends[:-1] if len(present) <= _MAX_CLASS_BORDERS else ():
            rule(end, color="grey", linewidth=0.4)
    return ax


def alignment(
    P: Array,
    source_tokens: Iterable[Any],
    target_tokens: Iterable[Any],
    K: Array = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw the alignment of two sequences as a :func:`heatmap`, with their tokens on the axes.

    Parameters
    ----------
    P : array-like, shape (m, n), or OTResult
        The plan. From a batch, pass one plan without its padding.
    source_tokens, target_tokens : sequence
        A label for each row and for each column. If not all fit, evenly spaced ones are shown.
    K : array-like, shape (U, 2), optional
        Known token pairs, which are ringed.
    ax : matplotlib.axes.Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = alignment([[0, 0.5], [0.5, 0]], ["red", "wine"], ["vin", "rouge"])
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['vin', 'rouge']
    """
    plan = read_plan(P)
    pairs = read_pairs([] if K is None else K, plan.shape)
    rows = _read_tokens("source_tokens", source_tokens, plan.shape[0], "rows")
    columns = _read_tokens("target_tokens", target_tokens, plan.shape[1], "columns")
    height, width = np.clip(1.5 + 0.3 * np.array(plan.shape), 3, 10)
    ax = read_axes(ax, (width + 1, height))
    places = [np.arange(size) for size in plan.shape]
    _draw_cells(ax, plan, places, pairs)
    _name_ticks(ax.yaxis, places[0], rows)
    _name_ticks(ax.xaxis, places[1], columns)
    return ax


def _read_tokens(name: str, tokens: Any, size: int, lines: str) -> list[str]:
    if isinstance(tokens, str) or not np.iterable(tokens):
        raise ValueError(
            f"{name} must be a sequence of tokens, got {type(tokens).__name__}. Split a sentence "
            "first, as with text.split()."
        )
    labels = [str(token) for token in (tokens.tolist() if hasattr(tokens, "tolist") else tokens)]
    if len(labels) != size:
        raise ValueError(
            f"{name} must have a token for each of P's {size} {lines}, got {len(labels)}. Check "
            "the order of the arguments, and cut any padding off P."
        )
    return labels


def _draw_cells(
    ax: Axes, plan: Drawable, places: list[np.ndarray], pairs: tuple[np.ndarray, np.ndarray]
) -> None:
    """Draw entry (i, j) at ``places[0][i]``, ``places[1][j]``."""
    steps = [-(-size // _MAX_CELLS) for size in plan.shape]
    rows, columns = (
        scipy.sparse.csr_array((np.ones(len(place)), (place // step, np.arange(len(place)))))
        for place, step in zip(places, steps, strict=True)
    )
    sums, counts = rows @ plan @ columns.T, np.outer(rows.sum(1), columns.sum(1))
    sums = sums.toarray() if scipy.sparse.issparse(sums) else sums
    is_mask = plan.dtype == bool
    cells = (counts - sums if is_mask else sums) / counts
    # Pinned keypoints outweigh the entries of a smooth plan so far that those would look blank.
    visible = cells[cells > cells.max() / 1000]
    top = np.quantile(visible, 0.99, method="higher") if len(visible) else 1.0
    height, width = np.multiply(cells.shape, steps) - 0.5
    image = ax.imshow(
        cells,
        cmap="Blues",
        norm=PowerNorm(0.5, 0, top),
        extent=(-0.5, width, height, -0.5),
        aspect="auto",
        interpolation="nearest",
    )
    ax.figure.colorbar(
        image,
        ax=ax,
        label="share of forbidden pairs" if is_mask else "mass of a pair",
        extend="max" if cells.max() > 1.001 * top else "neither",
        ticks=MaxNLocator(4),
        format="%.2g",
    )
    if len(pairs[0]):
        ring: dict[str, Any] = KEYPOINT | {"color": COLOURS[1]}
        ax.plot(
            places[1][pairs[1]], places[0][pairs[0]], linewidth=0, clip_on=False, zorder=3, **ring
        )
    ax.set(xlim=(-0.5, plan.shape[1] - 0.5), ylim=(plan.shape[0] - 0.5, -0.5))


def _name_ticks(axis: Axis, positions: np.ndarray, names: Sequence[str]) -> None:
    """Show every name, or as many evenly spaced ones as the axis has room for."""
    horizontal = axis is axis.axes.xaxis
    length = axis.axes.bbox.size[0 if horizontal else 1] * 72 / axis.axes.figure.dpi
    line = 1.2 * float(axis.get_major_ticks(1)[0].label1.get_fontsize())
    step = int(np.ceil(len(names) * line / length))
    style = dict(PLAIN)
    if horizontal and max(map(len, names)) > 1:
        style |= {"rotation": 60, "horizontalalignment": "right", "rotation_mode": "anchor"}
    axis.set_ticks(positions[::step], names[::step], **style)
