"""Values whose first derivatives are known in closed form, and whose second are refused."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ._backends import Array, Output, backend_of, float_bits, is_traced
from ._sparse import dense_tensor


def attach_gradients(
    output: Output, value: float, gradients: Iterable[tuple[Array, Array]]
) -> Array:
    """`value` as a scalar with the given gradient in each tensor.

    POT's ``set_gradients`` is not used, because on JAX it halves the gradients.
    """
    nx, result = output.nx, output.send(value)
    largest = float(np.finfo(f"float{float_bits(output.like)}").max)  # 0 * inf would be NaN
    for tensor, gradient in gradients:
        if is_traced(tensor) and math.prod(np.shape(gradient)) == math.prod(tensor.shape):
            tensor = dense_tensor(tensor)
            finite = nx.where(nx.isfinite(tensor), tensor, 0.0)
            slopes = output.send(gradient.clip(-largest, largest))
            result = result + nx.sum(output.send(increment(finite)) * slopes)
    return result


def increment(tensor: Array) -> Array:
    """0, with a derivative of 1: the variable of a Taylor expansion that ends at first order."""
    return first_order(tensor) - backend_of(tensor).detach(tensor)


def first_order(tensor: Array) -> Array:
    """The tensor itself. Differentiating twice through it raises an error."""
    if not is_traced(tensor):
        return tensor
    guard = _torch_guard() if backend_of(tensor).__name__ == "torch" else _jax_guard()
    return guard(tensor)


def _refuse(ctx: Any, *derivatives: Any) -> Any:
    raise RuntimeError(
        "pot_kpg has no second derivatives: its gradients hold the plan fixed and come from a "
        "first-order expansion. Take finite differences of the gradient instead."
    )


@functools.cache
def _torch_guard() -> Callable[[Array], Array]:
    import torch

    class Undifferentiable(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: torch.zeros_like(x))
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward: Any = staticmethod(_refuse)
        jvp: Any = staticmethod(_refuse)

    class FirstOrder(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x.view_as(x))
        jvp = staticmethod(lambda ctx, tangent: tangent.view_as(tangent))

        @staticmethod
        def setup_context(ctx: Any, inputs: tuple, output: Array) -> None:
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx: Any, gradient: Array) -> Array:
            if not torch.is_grad_enabled():
                return gradient
            return gradient + Undifferentiable.apply(*ctx.saved_tensors)

    return FirstOrder.apply


@functools.cache
def _jax_guard() -> Callable[[Array], Array]:
    import jax

    undifferentiable, guard = jax.custom_jvp(jax.numpy.ones_like), jax.custom_jvp(lambda x: x)
    undifferentiable.defjvp(_refuse)  # type: ignore[arg-type]
    guard.defjvp(lambda x, tangent: (x[0], tangent[0] * undifferentiable(x[0])))
    return guard
