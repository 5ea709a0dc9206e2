import gc
import os

import jax
import numpy as np
import ot  # noqa: F401  (before `_light_child_processes` sets its switches)
import pytest
import torch

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)  # compiling is most of their time
if jax.__version__.startswith(
    "0.10."
):  # a third less again, but XLA aborts on a flag that it lacks
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1",
    )


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all of torch, JAX and cvxpy


@pytest.fixture(scope="session", autouse=True)
def _light_child_processes():
    """POT would import torch and JAX in each of them, which is most of the time that they take."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POT_BACKEND_DISABLE_PYTORCH", "1")
        patch.setenv("POT_BACKEND_DISABLE_JAX", "1")
        yield


@pytest.fixture
def torch_in_children(monkeypatch):
    monkeypatch.delenv("POT_BACKEND_DISABLE_PYTORCH")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[np.asarray, torch.tensor, jax.numpy.asarray], ids=["numpy", "torch", "jax"])
def convert(request):
    """Turns a NumPy array into one of each backend."""
    return request.param


def torch_gradients(function, *arrays):
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    return [gradient.numpy() for gradient in torch.autograd.grad(function(*tensors), tensors)]


def jax_gradients(function, *arrays):
    gradients = jax.grad(function, tuple(range(len(arrays))))(*map(jax.numpy.asarray, arrays))
    return [np.asarray(gradient) for gradient in gradients]


@pytest.fixture(params=[torch_gradients, jax_gradients], ids=["torch", "jax"])
def gradients(request):
    return request.param
