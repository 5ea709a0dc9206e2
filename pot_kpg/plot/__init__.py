"""Pictures of plans, drawn with matplotlib in colours that colour-blind readers can tell apart.

Each function draws on `ax`, or on a new figure, and returns the axes. A plan may be a dense or
sparse array of any backend, or the result of :func:`~pot_kpg.match`, :func:`~pot_kpg.solve_sample`
or :func:`~pot_kpg.graph_ot`. Labels are drawn as plain text, so a dollar sign starts no formula.
"""

try:
    import matplotlib as _matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "pot_kpg.plot needs matplotlib. Run pip install matplotlib, or install the extra from the "
        'source folder: pip install ".[plot]".'
    ) from error

from ._convergence import convergence
from ._heatmap import alignment, heatmap
from ._matching import matching
from ._report import confidence, embedding

__all__ = ["alignment", "confidence", "convergence", "embedding", "heatmap", "matching"]
