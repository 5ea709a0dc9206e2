"""Keypoint-guided optimal transport for POT. After ``import pot_kpg`` it is also ``ot.kpg``.

The public interface is `__all__`, with the modules `datasets`, `metrics`, `nn`, `plot` and
`reference`.
"""

import importlib as _importlib
from types import ModuleType as _ModuleType

from sklearn.exceptions import ConvergenceWarning

from . import _alias
from .da._classifiers import KeypointClassifier, OpenSetKeypointClassifier
from .da._keypoints import audit_keypoints, suggest_keypoints
from .da._transport import KeypointTransport
from .graph._got import graph_ot
from .graph._ipot import ipot
from .models._balanced import kpg_rl, kpg_rl2, kpg_rl_kp, kpg_rl_kp2
from .models._gromov import kpg_rl_gw, kpg_rl_gw2, partial_kpg_rl_gw, partial_kpg_rl_gw2
from .models._guiding import guiding_matrix
from .models._partial import partial_kpg_rl, partial_kpg_rl2
from .models._result import barycentric_map
from .models._sample import solve_sample
from .models._unbalanced import unbalanced_kpg_rl, unbalanced_kpg_rl2
from .problem._errors import InfeasibleError
from .problem._keypoints import keypoint_mask
from .problem._memory import TooLargeError

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "InfeasibleError",
    "KeypointClassifier",
    "KeypointTransport",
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
