"""Keypoint-guided optimal transport for POT. After ``import pot_kpg`` it is also ``ot.kpg``.

The public interface is `__all__`, with the modules `datasets`, `metrics`, `nn`, `plot` and
`reference`.
"""

import importlib as _importlib
from types import ModuleType as _ModuleType

from sklearn.exceptions import ConvergenceWarning

from . import _alias
from .base import _stored
from .base._errors import InfeasibleError
from .base._limits import TooLargeError
from .base._stored import _restore  # noqa: F401  (pickles call it)
from .estimators._classifiers import KeypointClassifier
from .estimators._keypoints import audit_keypoints, suggest_keypoints
from .estimators._open_set import OpenSetKeypointClassifier
from .estimators._transport import KeypointTransport
from .geometry._graph import Graph
from .geometry._mesh import Mesh
from .got._got import graph_ot
from .got._ipot import ipot
from .matching._many import MultiMatching
from .matching._match import match
from .matching._match_all import match_all
from .matching._matching import Matching
from .matching._migration import matching_from_format_2 as _matching_from_format_2
from .models._barycentric import barycentric_map
from .models._guiding import guiding_matrix, keypoint_mask
from .models._kpg_rl import kpg_rl, kpg_rl2, kpg_rl_kp, kpg_rl_kp2
from .models._kpg_rl_gw import kpg_rl_gw, kpg_rl_gw2, partial_kpg_rl_gw, partial_kpg_rl_gw2
from .models._kpg_rl_relaxed import (
    partial_kpg_rl,
    partial_kpg_rl2,
    unbalanced_kpg_rl,
    unbalanced_kpg_rl2,
)
from .models._sample import solve_sample

__version__ = "0.3.0"

__all__ = [
    "ConvergenceWarning",
    "Graph",
    "InfeasibleError",
    "KeypointClassifier",
    "KeypointTransport",
    "Matching",
    "Mesh",
    "MultiMatching",
    "OpenSetKeypointClassifier",
    "TooLargeError",
    "audit_keypoints",
    "barycentric_map",
    "graph_ot",
    "guiding_matrix",
    "ipot",
    "keypoint_mask",
    "kpg_rl",
    "kpg_rl2",
    "kpg_rl_gw",
    "kpg_rl_gw2",
    "kpg_rl_kp",
    "kpg_rl_kp2",
    "match",
    "match_all",
    "partial_kpg_rl",
    "partial_kpg_rl2",
    "partial_kpg_rl_gw",
    "partial_kpg_rl_gw2",
    "solve_sample",
    "suggest_keypoints",
    "unbalanced_kpg_rl",
    "unbalanced_kpg_rl2",
]


def __getattr__(name: str) -> _ModuleType:
    """Load the modules with heavy imports on first use."""
    if name in ("datasets", "metrics", "nn", "plot", "reference"):
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_alias.register()
_stored.register_format_1(_stored.CLASSES)
_stored.FROM_FORMAT_2["Matching"] = _matching_from_format_2
