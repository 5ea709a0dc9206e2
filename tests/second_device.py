"""A second device for machines that have none.

Its tensors tell torch that they are on "meta", and keep their values in a CPU tensor. The rules are
applied to torch's operators, so that they also hold in the backward pass.
"""

import contextlib
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from pot_kpg.base._devices import Device

THERE = torch.device("meta")
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        new = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=THERE, **layout)
        new.held = held
        return new

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("a tensor has outlived its device")

    def __repr__(self):
        return f"Remote({self.held.dtype}, {tuple(self.held.shape)})"


class Rules(TorchDispatchMode):
    """Those of "cuda" or "mps". It counts the copies to the device, and the host's waits."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.uploads, self.waits, self.most_pairs = kind, 0, 0, 2**31

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name, kwargs = operator.overloadpacket.__name__, dict(kwargs or {})
        given = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        remote = {id(x.held): x for x in given if isinstance(x, Remote)}
        stays = kwargs["device"] == THERE if kwargs.get("device") else bool(remote)
        if not (remote or stays):
            return operator(*args, **kwargs)
        if name in ("_to_copy", "copy_"):
            stays = isinstance(args[0], Remote) if name == "copy_" else stays
            upload = stays and not isinstance(given[-1], Remote)
            self.uploads += upload
            self.waits += not stays or (upload and not kwargs.get("non_blocking"))
        else:
            self.check(name, args, [args[0], *args[2:3]] if name in INDEXING else given)
        if kwargs.get("device"):
            kwargs["device"] = torch.device("cpu")
        args, kwargs = tree_map_only(Remote, lambda x: x.held, (args, kwargs))
        result = operator(*args, **kwargs)
        if not stays:
            return result
        return tree_map_only(
            torch.Tensor, lambda x: remote[id(x)] if id(x) in remote else self.place(x), result
        )

    def check(self, name, args, operands):
        self.waits += name in ("_local_scalar_dense", "nonzero", "_linalg_check_errors")
        written = args[0] if name.endswith("_") or name in INDEXING else None
        for x in operands:
            if type(x) is not Remote and torch.is_tensor(x) and (x.ndim or x is written):
                raise RuntimeError(f"{name} got tensors on two devices")
        strict = torch.are_deterministic_algorithms_enabled()
        if name == "cumsum" and strict and args[0].is_floating_point():
            raise RuntimeError("cumsum of floats is not deterministic")
        if name == "_cdist_forward" and len(args[0]) * len(args[1]) >= self.most_pairs:
            raise RuntimeError("cdist has too many pairs for one launch")

    def place(self, tensor):
        if self.kind == "mps" and tensor.dtype == torch.float64:
            raise TypeError("this device has no float64")
        return Remote(tensor)


class Values(TorchFunctionMode):
    """Torch would drop Python's and NumPy's values on their way to "meta", before any operator."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name in ("tensor", "as_tensor") and kwargs.get("device") == THERE:
            if torch.is_tensor(args[0]):
                return args[0].to(THERE, kwargs.get("dtype"))
            return function(*args, **kwargs | {"device": "cpu"}).to(THERE)
        if args and isinstance(args[0], Remote):
            if name in ("tolist", "__format__"):
                return function(args[0].cpu(), *args[1:])
            if name in ("__getitem__", "__setitem__"):
                parts = args[1] if isinstance(args[1], tuple) else (args[1],)
                key = [torch.tensor(x) if isinstance(x, np.ndarray | list) else x for x in parts]
                value = [x if torch.is_tensor(x) else args[0].new_full((), x) for x in args[2:]]
                args = args[0], tuple(key), *value
        return function(*args, **kwargs)


@contextlib.contextmanager
def second_device(kind):
    """Tensors can be made on `THERE`, under the `Rules` that this yields."""
    is_gpu = property(lambda device: kind == "cuda" and device.place == THERE)
    with (
        mock.patch.object(Device, "is_gpu", is_gpu),
        mock.patch.object(Device, "without_autocast", contextlib.nullcontext),
        Values(),
        Rules(kind) as rules,
    ):
        yield rules
