"""Graph OT and keypoint-guided transport as training losses in PyTorch."""

try:
    import torch as _torch  # noqa: F401
except ImportError as error:
    raise ImportError(
        'pot_kpg.nn needs PyTorch. Install the extra: pip install "pot_kpg[torch]".'
    ) from error

from ._got import GOTLoss
from ._keypoint import KeypointLoss

__all__ = ["GOTLoss", "KeypointLoss"]
