"""The package's own error, and how errors and warnings are worded."""

import inspect
import warnings
from collections.abc import Sized

import numpy as np

from ._threads import GLOBAL_STATE

_INSIDE = ("pot_kpg.", "torch._dynamo.")  # the second stands between a caller and `not_compiled`


class InfeasibleError(ValueError):
    """No plan meets the weights, the keypoints and the mask together.

    The message names the rows or columns that cannot send or receive their mass, or the masses
    that can be moved.
    """

    __module__ = "pot_kpg"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into the package, however deep the cause lies."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_INSIDE):
        frame, level = frame.f_back, level + 1
    with GLOBAL_STATE:  # or scikit-learn, in another thread, may just have emptied the filters
        warnings.warn(message, category, stacklevel=level)


def name_lines(noun: str, indices: Sized) -> str:
    """Write ``"row 3"`` or ``"rows 3, 4"``, with at most ten indices."""
    shown = ", ".join(map(str, np.asarray(indices)[:10]))
    more = f" and {len(indices) - 10} more" if len(indices) > 10 else ""
    return f"{noun}{'s' if len(indices) > 1 else ''} {shown}{more}"
