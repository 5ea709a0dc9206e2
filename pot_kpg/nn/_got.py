"""Graph Optimal Transport as a batched loss."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ..base._derivatives import first_order
from ..base._errors import name_lines, warn
from ..base._limits import require_memory
from ..base._scalars import read_choice, read_count, read_fraction, read_positive, read_threshold
from ._cosines import cosines
from ._loss import Loss, check_tensor, full_precision, optional, widen
from ._plans import proximal_plans, rank_affinity

_REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": torch.mean,
    "sum": torch.sum,
    "none": torch.clone,
}
_DEFAULT_STEPS = 10  # whoever takes fewer is told what that does to the gradient
_FIXED_PLAN = "The gradient holds the plan fixed, so it is not the derivative of this loss."
# Copies at the peak of a forward and backward pass.
_PLAN_COPIES, _GRAPH_COPIES, _TOKEN_COPIES = 12, 10, 4


def _read_shared(name: str, value: Any) -> bool:
    if value not in (True, False) or getattr(value, "requires_grad", False):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


class GOTLoss(Loss):
    r"""Graph Optimal Transport between two batches of token sets.

    .. math::
        \lambda \langle T, C \rangle
        + (1 - \lambda) \sum_{i,j,k,l} (A^x_{ik} - A^y_{jl})^2 T_{ij} T_{kl}

    This is the objective of :func:`~pot_kpg.graph_ot`, with equal weights on an example's real
    tokens. T comes from `n_iter` proximal steps on the input's device. It always meets both
    marginals, so the loss is an upper bound on the minimum. The gradient holds T fixed: it is that
    of the objective at T, and the loss's own derivative only once T has converged, which often
    takes more than the default number of steps. `tol` checks that.

    Parameters
    ----------
    lam : float in [0, 1]
        1 gives the Wasserstein distance, and 0 Gromov-Wasserstein.
    shared : bool
        One plan for both terms. Otherwise each term is minimised by itself.
    reduction : {"mean", "sum", "none"}
        Over the examples.
    threshold : float in [-1, 1]
        The cosine below which two tokens have no edge.
    g1, g2 : torch.nn.Module, optional
        Projections of x and y into a common space, for C alone. They are submodules, so give
        ``loss.parameters()`` to the optimiser. They should treat each token by itself.
    n_iter : int
        The number of proximal steps. More bring the loss closer to a stationary value. With
        fewer than 10 and no `tol`, the backward pass gives a ``ConvergenceWarning``.
    tol : float, optional
        Give a ``ConvergenceWarning`` if the last step moved more than this share of a plan's mass.
        It does not change the result, and makes each call wait for the device.

    References
    ----------
    Chen, Gan, Cheng, Li, Carin and Liu (2020). Graph Optimal Transport for Cross-Domain Alignment.
    ICML.

    Examples
    --------
    >>> x, y = torch.randn(8, 36, 64, requires_grad=True), torch.randn(8, 20, 64)
    >>> real = torch.arange(20) < torch.randint(5, 21, (8, 1))
    >>> loss, plans = GOTLoss()(x, y, y_mask=real, return_plan=True)
    >>> loss.backward()
    >>> plans.shape
    torch.Size([8, 36, 20])
    """

    tol: float | None = None
    _readers = {
        "lam": read_fraction,
        "shared": _read_shared,
        "reduction": lambda name, value: read_choice(name, value, _REDUCTIONS),
        "threshold": lambda name, value: read_threshold(value),
        "n_iter": read_count,
        "tol": optional(read_positive),
    }

    def __init__(
        self,
        lam: float = 0.5,
        shared: bool = True,
        reduction: str = "mean",
        *,
        threshold: float = 0.1,
        g1: torch.nn.Module | None = None,
        g2: torch.nn.Module | None = None,
        n_iter: int = _DEFAULT_STEPS,
        tol: float | None = None,
    ) -> None:
        super().__init__()
        for name, g in (("g1", g1), ("g2", g2)):
            if isinstance(g, type) or not (g is None or callable(g)):
                raise ValueError(f"{name} must be a module such as Linear(d, k), got {g!r}.")
        self.lam, self.shared, self.reduction = lam, shared, reduction
        self.threshold, self.n_iter, self.tol = threshold, n_iter, tol
        self.g1, self.g2 = g1, g2

    def forward(
        self,
        x: Tensor,
        y: Tensor,
        x_mask: Tensor | None = None,
        y_mask: Tensor | None = None,
        *,
        return_plan: bool = False,
    ) -> Any:
        """The loss of a batch of pairs of token sets.

        Parameters
        ----------
        x, y : Tensor, shapes (batch, m, d) and (batch, n, e)
            The tokens. Their feature counts may differ at ``lam=0``, or with projections.
        x_mask, y_mask : Tensor, shapes (batch, m) and (batch, n), optional
            True or 1 on real tokens. What the others hold makes no difference.
        return_plan : bool
            Also return the plan.

        Returns
        -------
        loss : Tensor, shape () or (batch,)
            In float32 or wider. It has first derivatives by backpropagation, and no others.
        plan : Tensor, shape (batch, m, n)
            Only with `return_plan`. With ``shared=False`` it is a pair: the plans of the first and
            the second term, or None for one of weight 0.

        Raises
        ------
        TooLargeError
            If a batch on the CPU would not fit in memory.
        """
        check_tensor("x", x, batch=None, tokens=None, features=None)
        check_tensor("y", y, batch=len(x), tokens=None, features=None)
        # The check of memory and the guards on derivatives would break a compiled graph.
        compiling = torch.compiler.is_compiling()
        if not compiling and x.device.type == "cpu":
            _require_room(x, y)
        x_mask, y_mask = _read_mask("x_mask", x_mask, x), _read_mask("y_mask", y_mask, y)
        x, y = _blank(x, x_mask), _blank(y, y_mask)
        projected: Sequence[Tensor] = ()
        if self.lam > 0 and not (self.g1 is None and self.g2 is None):
            projected = _project("g1(x)", self.g1, x, x_mask), _project("g2(y)", self.g2, y, y_mask)
        with full_precision(x):
            x, y, *projected = widen(x, y, *projected)
            a, b = _weights(x, x_mask)[:, :, None], _weights(y, y_mask)[:, None]
            matrices: Sequence[Any] = self._cosines(x, y, projected)
            if not compiling:
                matrices = [first_order(matrix) for matrix in matrices]
            losses, plan = self._losses(a, b, *matrices)
        if not compiling and self.tol is None and losses.requires_grad:
            self._warn_of_few_steps(losses)
        loss = _REDUCTIONS[self.reduction](losses)
        return (loss, plan) if return_plan else loss

    def _warn_of_few_steps(self, losses: Tensor) -> None:
        """In the backward pass, since the value is an upper bound after any number of steps."""
        if self.n_iter < _DEFAULT_STEPS:
            message = (
                f"A plan has seldom converged after n_iter={self.n_iter} steps. {_FIXED_PLAN} "
                "Raise n_iter, and give tol to have the plans checked."
            )
            losses.register_hook(lambda _: warn(message, ConvergenceWarning))

    def _cosines(
        self, x: Tensor, y: Tensor, projected: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor, Any]:
        first, second = (z.shape[-1] for z in projected or (x, y))
        if self.lam > 0 and first != second:
            raise ValueError(
                f"The cosine distance needs the same features, but x and y have {first} and "
                f"{second}{' after g1 and g2' if projected else ''}. Give projections g1 and g2 "
                "into one space, or lam=0 to match the graphs alone."
            )
        if not projected:
            return cosines(x, y, cross=self.lam > 0)
        return *cosines(x, y, cross=False)[:2], cosines(projected[0], projected[1], cross=True)[2]

    def _losses(self, a: Tensor, b: Tensor, xx: Tensor, yy: Tensor, xy: Any) -> tuple[Tensor, Any]:
        lam = self.lam
        cost: Any = None if xy is None else 1 - xy
        graphs = (xx - self.threshold).relu(), (yy - self.threshold).relu()

        @torch.no_grad()
        def solve(lam: float) -> Tensor:
            def gradient(plan: Tensor) -> Tensor:  # up to row and column terms
                if lam == 1:
                    return cost
                if lam == 0:
                    return -4 * graphs[0].bmm(plan.bmm(graphs[1]))
                return cost.baddbmm(graphs[0], plan.bmm(graphs[1]), beta=lam, alpha=4 * (lam - 1))

            start = torch.zeros_like(cost) if lam else rank_affinity(xx, yy, a, b)
            plans, moved = proximal_plans(a, b, gradient, start, self.n_iter)
            if self.tol is not None and (moved > self.tol).any():
                warn(
                    f"A plan has not converged to tol={self.tol:g} in n_iter={self.n_iter} steps. "
                    f"{_FIXED_PLAN} Raise n_iter.",
                    ConvergenceWarning,
                )
            return plans

        nodes: Any = solve(lam) if self.shared else solve(1) if lam > 0 else None
        links: Any = nodes if self.shared else solve(0) if lam < 1 else None
        losses: Any = lam * (nodes * cost).sum((1, 2)) if lam > 0 else 0
        if lam < 1:
            losses = losses + (1 - lam) * _distortion(*graphs, links, a, b)
        return losses, nodes if self.shared else (nodes, links)


def _require_room(x: Tensor, y: Tensor) -> None:
    (batch, m, _), n = x.shape, y.shape[1]
    entries = batch * (_PLAN_COPIES * m * n + _GRAPH_COPIES * (m * m + n * n))
    entries += _TOKEN_COPIES * (x.numel() + y.numel())
    require_memory(
        f"GOTLoss on {m:,} x {n:,} tokens, in a batch of {batch:,},",
        entries * max(x.element_size(), y.element_size(), 4),
        "Use a smaller batch, or fewer tokens.",
    )


def _distortion(X: Tensor, Y: Tensor, plan: Tensor, a: Tensor, b: Tensor) -> Tensor:
    squares = a.mT @ X.square() @ a + b @ Y.square() @ b.mT
    return (squares.flatten() - 2 * (X @ plan * (plan @ Y)).sum((1, 2))).clamp(min=0)


def _read_mask(name: str, mask: Any, tokens: Tensor) -> Tensor | None:
    if mask is None:
        return None
    mask = torch.as_tensor(mask, device=tokens.device)
    check_tensor(name, mask, batch=len(tokens), tokens=tokens.shape[1])
    real = mask == 1
    if ((mask != real).any() | ~real.any(1).all()).item():  # the one wait for the device
        if (mask != real).any():
            raise ValueError(f"{name} must be True or 1 on real tokens, and False or 0 on padding.")
        empty = (~real.any(1)).nonzero().flatten().tolist()
        raise ValueError(
            f"{name} leaves {name_lines('example', empty)} with no real token. It must be True on "
            "real tokens, not on padding; drop examples that are empty."
        )
    return real


def _blank(tokens: Tensor, mask: Tensor | None) -> Tensor:
    return tokens if mask is None else torch.where(mask[:, :, None], tokens, 0)


def _project(name: str, g: torch.nn.Module | None, tokens: Tensor, mask: Tensor | None) -> Tensor:
    if g is None:
        return tokens
    if mask is not None:
        # Padding repeats a real token. On zeros, a g that normalises would get a gradient of NaN.
        first = mask.byte().argmax(1)[:, None, None]
        tokens = torch.where(mask[:, :, None], tokens, tokens.detach().take_along_dim(first, 1))
    projected = g(tokens)
    check_tensor(name, projected, batch=len(tokens), tokens=tokens.shape[1], features=None)
    return _blank(projected, mask)


def _weights(tokens: Tensor, mask: Tensor | None) -> Tensor:
    real = tokens.new_ones(tokens.shape[:2]) if mask is None else mask.to(tokens)
    return real / real.sum(1, keepdim=True)
