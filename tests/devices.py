"""Makes CPU tensors as strict as a GPU's, and watches what crosses to the host."""

import contextlib
import traceback
from types import SimpleNamespace

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

TAKE_NUMPY = {"__getitem__", "__setitem__", "tensor", "as_tensor"}
WAITS = {"_local_scalar_dense", "nonzero", "_linalg_check_errors", "masked_select"}


@contextlib.contextmanager
def watched():
    """Yields the size of the `largest` array that went to the host, and the number of `waits`."""
    seen = SimpleNamespace(largest=0, waits=0)

    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            name, kwargs = function.__name__, kwargs or {}
            assert name != "__array__", "NumPy cannot read a tensor on a GPU"
            given = args[2:] if name == "__setitem__" else () if name in TAKE_NUMPY else args
            assert not any(isinstance(x, np.ndarray) for x in given), f"{name} mixes devices"
            if name in ("zeros", "ones", "empty", "full", "eye", "arange"):
                ours = "pot_kpg" in traceback.extract_stack(limit=2)[0].filename
                assert "device" in kwargs or not ours, f"{name} names no device"
            if name in ("numpy", "tolist"):
                seen.largest, seen.waits = max(seen.largest, args[0].numel()), seen.waits + 1
            return function(*args, **kwargs)

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.waits += operator.overloadpacket.__name__ in WAITS
            return operator(*args, **(kwargs or {}))

    with Functions(), Operators():
        yield seen


def tensors(*arrays, dtype=torch.float64):
    return [torch.tensor(array, dtype=dtype) for array in arrays]
