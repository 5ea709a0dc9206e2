"""Batched cosines that make no copy of the tokens.

Tokens are long and their products are small, so the lengths are divided out of the products.
"""

from typing import Any

import torch
from torch import Tensor

from ._loss import full_precision


class _Products(torch.autograd.Function):
    """``x xᵀ``, ``y yᵀ`` and ``x yᵀ``. Autograd would take six products and four sums backwards."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, y: Tensor, cross: bool) -> tuple[Tensor, Tensor, Tensor | None]:
        return x @ x.mT, y @ y.mT, x @ y.mT if cross else None

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        ctx.save_for_backward(*inputs[:2])

    @staticmethod
    def backward(ctx: Any, xx: Tensor, yy: Tensor, xy: Tensor | None) -> Any:
        x, y = ctx.saved_tensors

        def gradient(own: Tensor, other: Tensor, inner: Tensor, outer: Tensor | None) -> Tensor:
            total = (inner + inner.mT) @ own
            return total if outer is None else total.baddbmm_(outer, other)

        with full_precision(x):
            return (
                gradient(x, y, xx, xy) if ctx.needs_input_grad[0] else None,
                gradient(y, x, yy, None if xy is None else xy.mT)
                if ctx.needs_input_grad[1]
                else None,
                None,
            )


def cosines(x: Tensor, y: Tensor, cross: bool) -> tuple[Tensor, Tensor, Any]:
    """Inside x, inside y, and between them if `cross`. A zero token has cosines of 0."""
    xx, yy, xy = _Products.apply(x, y, cross)
    p, q = (_lengths(products.diagonal(dim1=1, dim2=2)) for products in (xx, yy))
    return _divide(xx, p, p), _divide(yy, q, q), _divide(xy, p, q) if cross else None


def _lengths(squares: Tensor) -> Tensor:
    """Infinite for a zero token, which gives it cosines and a gradient of 0."""
    zero = squares < torch.finfo(squares.dtype).tiny
    return squares.masked_fill(zero, 1).sqrt().masked_fill(zero, torch.inf)


def _divide(products: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return products / rows[:, :, None] / columns[:, None]
