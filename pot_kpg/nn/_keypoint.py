"""Mini-batch partial KPG-RL-KP for deep domain adaptation (B.3 of Gu et al., 2022)."""

from typing import Any

import torch
from torch import Tensor

from ..base._scalars import read_count, read_fraction, read_nonnegative, read_number, read_positive
from ..geometry._distances import squared_distances
from ..models._guiding import guiding_matrix
from ..models._kpg_rl_relaxed import partial_kpg_rl2
from ._tensors import check_tensor, full_precision, settings, widen


class KeypointLoss(torch.nn.Module):
    r"""Aligns a labelled source batch with an unlabelled target batch, guided by class centres.

    .. math::
        \min_P \ \langle P, \alpha C + (1 - \alpha) G \rangle, \qquad
        C_{ij} = w_f \|z^s_i - z^t_j\|^2 + w_l \, \mathrm{CE}(y^s_i, \mathrm{logits}_j)

    P moves `mass` between the rows of the two batches, each of which weighs 1 in all. C is the cost
    of DeepJDOT, and G the :func:`~pot_kpg.guiding_matrix` whose keypoints are each class's source
    and target centre. A class counts once both domains have shown it; until two have, G is 0. The
    plan is exact and is found on the host. Gradients reach the features and the logits.

    Parameters
    ----------
    n_classes : int
        Labels run from 0 to ``n_classes - 1``.
    mass : float in (0, 1]
        The share of each batch that is matched. 1 is balanced transport.
    alpha : float in [0, 1]
        The weight of C against G. 1 is DeepJDOT.
    feature_weight, label_weight : float
        The weights :math:`w_f` and :math:`w_l`. The first depends on the features' units: choose
        it so that the first term of C is of the order of 1.
    momentum : float in [0, 1]
        The share of a centre that a batch with its class leaves as it is.
    rho : float
        As in :func:`~pot_kpg.guiding_matrix`.

    Attributes
    ----------
    centres : Tensor, shape (2, n_classes, features)
        A buffer with the source's and the target's moving averages. The target's follow the
        pseudo-labels, which are the largest logits. They stay still in ``eval()``. The last axis
        is empty until the first call in training mode, so make an ``AveragedModel`` after that.
    seen : Tensor of bool, shape (2, n_classes)
        A buffer that says which centres exist.

    Examples
    --------
    >>> features, labels = torch.eye(3), torch.arange(3)
    >>> loss = KeypointLoss(n_classes=3)
    >>> round(float(loss(features, labels, features, 20 * features)), 6)
    0.0
    """

    centres: Tensor
    seen: Tensor

    def __init__(
        self,
        n_classes: int,
        *,
        mass: float = 0.6,
        alpha: float = 0.5,
        feature_weight: float = 0.01,
        label_weight: float = 0.5,
        momentum: float = 0.7,
        rho: float = 0.1,
    ) -> None:
        super().__init__()
        self.n_classes = read_count("n_classes", n_classes)
        self.mass = read_number("mass", mass, "a number in (0, 1]", lambda x: 0 < x <= 1)
        self.alpha = read_fraction("alpha", alpha)
        self.feature_weight = read_nonnegative("feature_weight", feature_weight)
        self.label_weight = read_nonnegative("label_weight", label_weight)
        self.momentum = read_fraction("momentum", momentum)
        self.rho = read_positive("rho", rho)
        self.register_buffer("centres", torch.zeros(2, self.n_classes, 0))  # widened on first use
        self.register_buffer("seen", torch.zeros(2, self.n_classes, dtype=torch.bool))

    def extra_repr(self) -> str:
        """The settings, for ``print(loss)``."""
        names = "n_classes", "mass", "alpha", "feature_weight", "label_weight", "momentum", "rho"
        return settings(self, *names)

    def forward(self, xs: Tensor, ys: Tensor, xt: Tensor, logits: Tensor) -> Tensor:
        """The loss of one pair of batches.

        Parameters
        ----------
        xs : Tensor, shape (m, features)
            The source's features.
        ys : Tensor of int, shape (m,)
            The source's labels.
        xt : Tensor, shape (n, features)
            The target's features.
        logits : Tensor, shape (n, n_classes)
            The classifier's output on the target, before the softmax.
        """
        self._check(xs, ys, xt, logits)
        with full_precision(xs):
            (xs, xt, logits), ys = widen(xs, xt, logits), ys.long()
            if self.training:
                self._follow([xs, xt], [ys, logits.argmax(1)])
            cost = self.feature_weight * squared_distances(xs, xt)
            cost = cost - self.label_weight * logits.log_softmax(1).T[ys]
            cost = self.alpha * cost + (1 - self.alpha) * self._guide(xs, xt)
            return partial_kpg_rl2(None, None, None, cost, [], self.mass)

    def _check(self, xs: Tensor, ys: Tensor, xt: Tensor, logits: Tensor) -> None:
        check_tensor("xs", xs, rows=None, features=self.centres.shape[2] or None)
        check_tensor("ys", ys, rows=len(xs))
        check_tensor("xt", xt, rows=None, features=xs.shape[1])
        check_tensor("logits", logits, rows=len(xt), n_classes=self.n_classes)
        if ys.is_floating_point() or int(ys.min()) < 0 or int(ys.max()) >= self.n_classes:
            raise ValueError(
                f"ys must hold integer labels from 0 to {self.n_classes - 1}, got {ys.dtype} from "
                f"{ys.min():g} to {ys.max():g}."
            )
        for name, values in (("xs", xs), ("xt", xt), ("logits", logits)):
            if not values.isfinite().all():
                raise ValueError(f"{name} holds NaN or inf. The centres were left as they were.")

    @torch.no_grad()
    def _follow(self, features: list[Tensor], labels: list[Tensor]) -> None:
        like = features[0]
        members = [torch.nn.functional.one_hot(y, self.n_classes).to(like) for y in labels]
        counts = torch.stack([Y.sum(0) for Y in members])[..., None]
        sums = torch.stack([Y.T @ X for Y, X in zip(members, features, strict=True)])
        seen = self.seen.to(like.device)
        old = self.centres.to(like) if self.centres.numel() else torch.zeros_like(sums)
        step = (counts > 0) * (1 - self.momentum * seen[..., None].to(like))
        self.centres = old.lerp(sums / counts.clamp(min=1), step)
        self.seen = seen | (counts[..., 0] > 0)

    def _guide(self, xs: Tensor, xt: Tensor) -> Tensor | float:
        """The centres' own pairs are pinned and carry no gradient, so they are left out."""
        centres = self.centres[:, self.seen.all(0)].to(xs)
        count = centres.shape[1]
        if count < 2 or self.alpha == 1:
            return 0.0
        source, target = torch.cat([centres[0], xs]), torch.cat([centres[1], xt])
        pairs = [(u, u) for u in range(count)]
        return guiding_matrix(source, target, pairs, rho=self.rho)[count:, count:]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        saved = state.get(prefix + "centres")
        if saved is not None and saved.shape[:-1] == self.centres.shape[:-1]:
            self.centres = torch.zeros_like(saved, device=self.centres.device)
            self.seen = self.seen.clone()  # one made in inference mode cannot be written to
        super()._load_from_state_dict(state, prefix, *rest)
