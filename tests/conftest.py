import jax
import numpy as np
import pytest
import torch

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)  # compiling is most of their time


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
