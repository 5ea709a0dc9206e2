"""A solver's progress, from its log."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from ot.utils import OTResult

from ._canvas import COLOURS, add_legend, read_axes

_KEYS = ("converged", "err", "niter")
_QUANTITIES = ("objective", "error")
_DASHES = ("-", "--", "-.", ":")
_RUN = "pot_kpg run"  # marks our curves among the lines of the axes


def convergence(
    log: Mapping[str, Any] | OTResult, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a solver's progress. Call it again with the same `ax` to compare runs.

    A Gromov-Wasserstein run shows its objective after each step, and an entropic run its marginal
    error after each iteration. A run that keeps no history, such as an exact one, is the single
    point (``niter``, ``err``). A run ends in a disc if it converged, and in a cross if not. Errors
    below 1e-16 are drawn at 1e-16.

    Parameters
    ----------
    log : dict or OTResult
        What a solver returns with ``log=True``, or a result.
    label : str, optional
        The run's name in the legend.
    ax : matplotlib.axes.Axes, optional
        Where to draw; a new figure by default.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from pot_kpg import datasets, solve_sample
    >>> data = datasets.make_blobs(random_state=0)
    >>> convergence(solve_sample(data.Xs, data.Xt, data.K, model="gw")).get_ylabel()
    'objective'
    """
    entries = log.log if isinstance(log, OTResult) else log
    if not isinstance(entries, Mapping) or not all(key in entries for key in _KEYS):
        raise ValueError(
            f"log must be a result of pot_kpg or a solver's log, with the keys {_KEYS}; this "
            f"{type(log).__name__} is neither. Get one with P, log = kpg_rl(..., log=True)."
        )
    quantity, steps, values = _history(entries)
    ax = read_axes(ax, (5.4, 3.6))
    if ax.get_ylabel() in set(_QUANTITIES) - {quantity}:
        raise ValueError(
            f"ax shows the {ax.get_ylabel()} of a run, but this log holds the {quantity}. Draw "
            "Gromov-Wasserstein runs on axes of their own."
        )
    runs = [line for line in ax.lines if line.get_gid() == _RUN]
    runs += ax.plot(
        steps,
        values,
        color=COLOURS[len(runs) % len(COLOURS)],
        linestyle=_DASHES[len(runs) % len(_DASHES)],
        marker="o" if entries["converged"] else "X",
        markevery=[len(values) - 1],
        label=label,
        gid=_RUN,
    )
    ax.set(xlabel="iteration", ylabel=quantity, yscale="log" if quantity == "error" else "linear")
    # A history of one point would otherwise get a scale of its last digits.
    ax.update_datalim([(0, 1 if quantity == "error" else values[-1]), (1, values[-1])])
    ax.autoscale_view()
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    named = [line for line in runs if not str(line.get_label()).startswith("_child")]
    if named:
        labels = [str(line.get_label()) for line in named]
        add_legend(ax, named, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _history(log: Mapping[str, Any]) -> tuple[str, np.ndarray, np.ndarray]:
    """What the log tracks, the iterations, and its values there."""
    if len(log.get("loss", ())):
        return "objective", np.arange(len(log["loss"])), np.asarray(log["loss"])
    errors = getattr(log, "errors", ())
    steps = np.arange(len(errors)) + 1 if len(errors) else np.array([log["niter"]])
    return "error", steps, np.maximum(errors if len(errors) else [log["err"]], 1e-16)
