"""What a `Matching` says of itself: its joint embedding, and its confidence."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.manifold import TSNE

from ..base._backends import Array
from ..base._indices import spread
from ..base._labels import read_labels, shared_codes
from ..base._names import by_name
from ..base._threads import GLOBAL_STATE
from ..matching._evidence import TRUSTED
from ..matching._many import MultiMatching
from ..matching._matching import Matching
from ._canvas import COLOURS, PLAIN, read_axes
from ._input import names_of, read_class_codes
from ._sides import GREY, MARKERS, class_colours, explain

_SHOWN = 3000  # items of several sets: t-SNE takes long for more
_NAMED = 5  # suspect pairs: more would overlap


def embedding(
    found: Matching | MultiMatching, *, ys: Array = None, yt: Array = None, ax: Axes | None = None
) -> Axes:
    """Draw both sides on the first two axes of :meth:`~pot_kpg.Matching.embed`.

    Several sets get a t-SNE map of their embedding instead, with up to 3000 of their items.

    Parameters
    ----------
    found : Matching or MultiMatching
        The result of :func:`~pot_kpg.match` or :func:`~pot_kpg.match_all`.
    ys, yt : array-like, shapes (m,) and (n,), optional
        Classes, which colour the points. Without them the colour tells the side. For a
        `MultiMatching`, `ys` is a dict with the classes of some sets.
    ax : matplotlib.axes.Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if isinstance(found, MultiMatching):
        return _several(found, ys or {}, read_axes(ax, (5, 5)))
    places = _read_matching(found).embed()
    codes, classes = read_class_codes(ys, yt, tuple(map(len, places)), names_of(found))
    ax, area = read_axes(ax, (5, 5)), np.clip(8000 / max(map(len, places)), 3, 26)
    for side, Z in enumerate(places):
        colours = class_colours(codes[side] if classes else np.full(len(Z), side))
        ax.scatter(Z[:, 0], Z[:, 1], area, colours, marker=MARKERS[side], alpha=0.6, linewidths=0)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    explain(ax, classes, has_keypoints=False, has_unmatched=False)
    return ax


def confidence(found: Matching, *, ax: Axes | None = None) -> Axes:
    """Draw the source items' confidence in falling order, and the trust in each given pair.

    The pairs are spread along the same axis, also in falling order. Those below 0.5 are suspect,
    and the last five of them are named. Between neighbourhoods, where no partner is sure, it adds
    the probability that each item's population is on the other side.

    Parameters
    ----------
    found : Matching
        The result of :func:`~pot_kpg.match`.
    ax : matplotlib.axes.Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib.axes.Axes
    """
    sure, ax = np.sort(_read_matching(found).confidence)[::-1], read_axes(ax, (6, 3.6))
    shares = np.linspace(0, 1, len(sure) + 1)
    ax.stairs(sure, shares, fill=True, color=COLOURS[4], alpha=0.6, label="confidence of an item")
    if found.level == "neighbourhoods":
        for side, name, line in zip(found._sides, ("source", "target"), ("-", "--"), strict=True):
            covered, label = np.sort(side.covered[side.node_of])[::-1], f"coverage of the {name}"
            ax.plot(np.linspace(0, 1, len(covered)), covered, line, color=COLOURS[0], label=label)
    order = np.argsort(-found.keypoint_trust, kind="stable")
    trust, places = found.keypoint_trust[order], (np.arange(len(order)) + 0.5) / max(len(order), 1)
    suspect = trust < TRUSTED
    for chosen, marker, colour, label in (
        (~suspect, "o", "black", "trust in a given pair"),
        (suspect, "X", COLOURS[5], "suspect pair"),
    ):
        if chosen.any():
            ax.scatter(places[chosen], trust[chosen], 25, colour, marker=marker, label=label)
    for k in np.flatnonzero(suspect)[-_NAMED:]:
        name, place = found._named_pair(order[k]), (places[k], trust[k])
        text = name if isinstance(name, str) else "{}, {}".format(*name)
        style: dict[str, Any] = {"size": 7, "rotation": 90, "ha": "center", **PLAIN}
        ax.annotate(text, place, (0, 8), textcoords="offset points", **style)
    ax.axhline(TRUSTED, color=GREY, linewidth=0.6, linestyle=":")
    ax.set(xlim=(0, 1), ylim=(-0.04, 1.04), ylabel="probability of being right")
    ax.set(xlabel="share of the items, or of the pairs")
    ax.set_title("reliable" if found.reliable else "NOT reliable")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, frameon=False, fontsize=8)
    return ax


def _several(found: MultiMatching, ys: dict, ax: Axes) -> Axes:
    places = found.embed()
    if not isinstance(ys, dict) or ys.keys() - places.keys():
        raise ValueError(f"ys must be a dict whose keys are among {list(places)}.")
    labels = [
        read_labels(
            "ys", by_name("ys", ys.get(name, [None] * len(s)), s.names, len(s)), len(s), s.names
        )
        for name, s in zip(places, found._sides, strict=True)
    ]
    (codes, classes), area = (
        shared_codes(labels),
        np.clip(8000 / max(map(len, places.values())), 3, 26),
    )
    shown = [spread(len(Z), _SHOWN // len(places)) for Z in places.values()]
    stacked = np.vstack([Z[rows] for Z, rows in zip(places.values(), shown, strict=True)])
    with GLOBAL_STATE:
        flat = TSNE(perplexity=min(30, len(stacked) / 4), random_state=0).fit_transform(stacked)
    parts = np.split(flat, np.cumsum([len(rows) for rows in shown])[:-1])
    for k, (name, Z, marker) in enumerate(zip(places, parts, cycle("o^sDvP"))):
        colours = class_colours(codes[k][shown[k]] if ys else np.full(len(Z), k))
        ax.scatter(Z[:, 0], Z[:, 1], area, colours, marker=marker, alpha=0.6, linewidths=0)
        ax.scatter([], [], 25, GREY if ys else colours[:1], marker=marker, label=str(name))
    for code, name in enumerate(classes[: len(COLOURS)]):
        ax.scatter([], [], 25, class_colours(np.array([code])), marker="s", label=str(name))
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=4, frameon=False, fontsize=8)
    return ax


def _read_matching(found: Any) -> Matching:
    if not isinstance(found, Matching):
        raise ValueError(f"found must be the result of match, got {type(found).__name__}.")
    return found
