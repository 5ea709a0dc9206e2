"""GOT's plans for a whole batch, by a fixed number of proximal steps and without gradients.

Nothing here reads a value on the host, and no example has a say in another's result.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_FLOOR = 1e-15  # of a kernel, which keeps its sums above 0 and clear of subnormal floats
_FIRST_STEP, _GROWTH, _LONGEST_STEP = 3.2, 1.6, 9.5  # over about the root of the gradient's spread
_SWEEPS, _MOST_SWEEPS, _OVER_RELAXATION = 6, 24, 0.7


def proximal_plans(
    a: Tensor, b: Tensor, gradient: Callable[[Tensor], Tensor], start: Tensor, n_iter: int
) -> tuple[Tensor, Tensor]:
    """Repeat ``T <- argmin <P, gradient(T)> + KL(P | T) / step`` from the log-plan `start`.

    The weights have the shapes (batch, m, 1) and (batch, 1, n), and are 0 on padding. Beside the
    plans comes the share of each one's mass that the last step moved.
    """
    logs = start.masked_fill(b == 0, -torch.inf)
    plan, scaling = _project(logs, a, b, _SWEEPS)
    drift, length, step = torch.zeros_like(b), _FIRST_STEP, torch.ones_like(b[:, :, :1])
    for t in range(n_iter):
        previous, slope = plan, gradient(plan)
        spread = _spread(slope, a, b)
        before, step = step, length / (1e-3 + spread + 2 * spread**2).sqrt()
        # As in Algorithm 1, a step starts from the column scaling that the last one needed.
        drift *= step / before
        logs.addcmul_(slope, step, value=-1).add_(scaling + drift)
        # A long run gets more sweeps a step, or it could oscillate for ever.
        plan, scaling = _project(logs, a, b, min(max(_SWEEPS, t // 2), _MOST_SWEEPS))
        drift += scaling
        settling = t >= n_iter - 1 - n_iter // 5  # short steps let the marginals come to rest
        length = _FIRST_STEP if settling else min(length * _GROWTH, _LONGEST_STEP)
    plan = _round(plan, a, b)
    return plan, previous.sub_(plan).abs_().sum((1, 2)) / 2


def rank_affinity(xx: Tensor, yy: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A log-plan that leans to tokens of like centrality, from the cosines inside each domain.

    Gromov-Wasserstein alone needs it: where graphs have symmetries, the even plan is a saddle.
    """

    def quantiles(cosines: Tensor, weights: Tensor) -> Tensor:
        order = (cosines @ weights).argsort(dim=1, stable=True)
        ordered = weights.gather(1, order)
        # Real tokens weigh the same, and CUDA has a deterministic `cumsum` only for integers.
        sums = (ordered > 0).cumsum(1) * weights.amax(1, keepdim=True)
        return torch.empty_like(weights).scatter_(1, order, sums - ordered / 2)

    return -2 * (quantiles(xx, a) - quantiles(yy, b.mT).mT).abs()


def _project(logs: Tensor, a: Tensor, b: Tensor, sweeps: int) -> tuple[Tensor, Tensor]:
    """A few Sinkhorn sweeps: the plan, whose columns hold, and their log-scaling."""
    kernel, v = logs.softmax(2).add_(_FLOOR), b.sign()
    a, padding = a.mT, 1 - v
    for sweep in range(1, sweeps + 1):
        u = a / v.bmm(kernel.mT)
        before, v = v, b / u.bmm(kernel)
        if sweep < sweeps:
            v *= (v / (before + padding)).clamp_(0.5, 2).log_().mul_(_OVER_RELAXATION).exp_()
    return kernel.mul_(u.mT).mul_(v), (v + padding).log()


def _spread(matrix: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The standard deviation of what a matrix has beyond row and column terms."""
    matrix = matrix - a.mT.bmm(matrix)
    matrix -= b.bmm(matrix.mT).mT
    return (a.mT.bmm(matrix.square_()) * b).sum(2, keepdim=True).sqrt()


def _round(plan: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Meet both marginals exactly (Altschuler, Weed and Rigollet, 2017). The columns hold."""
    tiny = torch.finfo(plan.dtype).tiny
    plan *= (a / plan.sum(2, keepdim=True).clamp(min=tiny)).clamp(max=1)
    rows = (a - plan.sum(2, keepdim=True)).clamp(min=0)
    columns = (b - plan.sum(1, keepdim=True)).clamp(min=0)
    return plan.addcmul_(rows / rows.sum(1, keepdim=True).clamp(min=tiny), columns)
