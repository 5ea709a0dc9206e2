"""What the pictures share: the axes, the colours, and text that is never read as a formula."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes

# Okabe and Ito's colours for colour-blind readers, then four of Paul Tol's.
COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"),
    *("#332288", "#999933", "#882255", "#DDCC77"),
)
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
KEYPOINT: dict[str, Any] = {
    "marker": "o",
    "markersize": 10,
    "markerfacecolor": "none",
    "markeredgewidth": 1.5,
    "color": "black",
}


def read_axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """The caller's axes, or those of a new figure of `size` inches."""
    if ax is None:
        from matplotlib import pyplot  # a server that passes its own axes needs no GUI backend

        return pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise ValueError(
            f"ax must be one matplotlib Axes or None, got {type(ax).__name__}. From a grid of "
            "subplots, pass one element."
        )
    return ax


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **style: Any) -> None:
    # The labels are set afterwards, because matplotlib drops those that begin with an underscore.
    legend = ax.legend(handles, [" "] * len(handles), frameon=False, fontsize="small", **style)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **PLAIN)
