"""Mini-batch partial KPG-RL-KP for deep domain adaptation (B.3 of Gu et al., 2022)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..base._backends import Output, not_compiled
from ..base._devices import device_of
from ..base._errors import warn
from ..base._limits import SOLVER_COPIES, require_memory
from ..base._pairs import NO_PAIRS, Pairs
from ..base._scalars import read_count, read_fraction, read_nonnegative, read_number, read_positive
from ..geometry._distances import squared_distances
from ..geometry._points import Points
from ..guide._guide import GuideSettings, dense_guide, read_guide_settings
from ..models._minimise import minimise
from ..models._outcome import report_value
from ..models._partial import Partial
from ..problem._matrices import read_cost
from ..problem._options import Options
from ..problem._problem import state_problem
from ..problem._weights import read_weight_pair
from ._loss import Loss, check_tensor, full_precision, optional, widen
from ._recomputation import fingerprint, recall, remember

# Float64 copies at the peak of a forward and backward pass.
_COST_COPIES, _FEATURE_COPIES, _LOGIT_COPIES = 16, 10, 4


def _read_mass(name: str, value: Any) -> float:
    return read_number(name, value, "a number in (0, 1]", lambda x: 0 < x <= 1)


class KeypointLoss(Loss):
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
    n_features : int, optional
        The width of the features. By default the first call in training mode sets it. Give it
        where the centres need their shape before that: for ``DistributedDataParallel``,
        ``torch.distributed.checkpoint`` or an ``AveragedModel``.

    Attributes
    ----------
    centres : Tensor, shape (2, n_classes, features)
        A buffer with the source's and the target's moving averages. The target's follow the
        pseudo-labels, which are the largest logits. They stay still in ``eval()``. Without
        `n_features`, the last axis is empty until the first call in training mode.
    seen : Tensor of bool, shape (2, n_classes)
        A buffer that says which centres exist.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

    Damodaran, Kellenberger, Flamary, Tuia and Courty (2018). DeepJDOT: Deep Joint Distribution
    Optimal Transport for Unsupervised Domain Adaptation. ECCV.

    Examples
    --------
    >>> features, labels = torch.eye(3), torch.arange(3)
    >>> loss = KeypointLoss(n_classes=3)
    >>> round(float(loss(features, labels, features, 20 * features)), 6)
    0.0
    """

    centres: Tensor
    seen: Tensor
    n_features: int | None = None
    _readers = {
        "n_classes": read_count,
        "mass": _read_mass,
        "alpha": read_fraction,
        "feature_weight": read_nonnegative,
        "label_weight": read_nonnegative,
        "momentum": read_fraction,
        "rho": read_positive,
        "n_features": optional(read_count),
    }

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
        n_features: int | None = None,
    ) -> None:
        super().__init__()
        self.n_classes, self.n_features = n_classes, n_features
        self.mass, self.alpha, self.momentum, self.rho = mass, alpha, momentum, rho
        self.feature_weight, self.label_weight = feature_weight, label_weight
        self.register_buffer("centres", torch.zeros(2, self.n_classes, self.n_features or 0))
        self.register_buffer("seen", torch.zeros(2, self.n_classes, dtype=torch.bool))

    @not_compiled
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

        Returns
        -------
        loss : Tensor, shape ()
            In float32 or wider. It has first derivatives by backpropagation, and no others.

        Raises
        ------
        TooLargeError
            If the batches would not fit in the host's memory.
        """
        check_tensor("xs", xs, rows=None, features=self.centres.shape[2] or None)
        check_tensor("ys", ys, rows=len(xs))
        check_tensor("xt", xt, rows=None, features=xs.shape[1])
        check_tensor("logits", logits, rows=len(xt), n_classes=self.n_classes)
        self._require_room(xs, xt)
        with full_precision(xs):
            xs, xt, logits = widen(xs, xt, logits)
            batch = fingerprint([xs, ys.to(xs), xt, logits])
            self._check_values(xs, ys, xt, logits)
            ys, keypoints = ys.to(xs.device, torch.long), recall(self, batch)
            if keypoints is None:
                if self.training:
                    self._follow([xs, xt], [ys, logits.argmax(1)])
                keypoints = self.centres[:, self.seen.all(0)].to(xs)
                remember(self, batch, keypoints)
            cost = self.feature_weight * squared_distances(xs, xt)
            cost = cost - self.label_weight * logits.log_softmax(1).T[ys]
            cost = self.alpha * cost + (1 - self.alpha) * self._guide(xs, xt, keypoints)
            weights = read_weight_pair(None, None, (len(xs), len(xt)))
            problem = state_problem(weights, NO_PAIRS, [read_cost("The cost", cost)])
            return report_value(minimise(Partial(problem, self.mass), Options()), log=False)

    def _require_room(self, xs: Tensor, xt: Tensor) -> None:
        (m, features), n, classes = xs.shape, len(xt), self.n_classes
        needed = 8.0 * SOLVER_COPIES * m * n
        # Another device raises its own error for what it holds.
        if device_of(xs).for_float64().place.type == "cpu":
            count = min(int(self.seen[0].sum()) + m, int(self.seen[1].sum()) + n, classes)
            entries = _COST_COPIES * (m + count) * (n + count) + _LOGIT_COPIES * (m + n) * classes
            needed = 8.0 * (entries + _FEATURE_COPIES * (m + n + classes) * features)
            if self.alpha < 1:  # the relations, which depend on the sides' lengths alone
                source, target = (
                    Points("", torch.empty(rows + count, 0, requires_grad=True)) for rows in (m, n)
                )
                needed += self._guide_settings().memory(source, target, count, lazy=False)
        require_memory(f"KeypointLoss on {m:,} x {n:,} rows", needed, "Use smaller batches.")

    def _guide_settings(self) -> GuideSettings:
        return read_guide_settings("softmax", self.rho, "js")

    def _check_values(self, xs: Tensor, ys: Tensor, xt: Tensor, logits: Tensor) -> None:
        if ys.is_floating_point() or int(ys.min()) < 0 or int(ys.max()) >= self.n_classes:
            raise ValueError(
                f"ys must hold integer labels from 0 to {self.n_classes - 1}, got {ys.dtype} from "
                f"{ys.min():g} to {ys.max():g}."
            )
        for name, values in (("xs", xs), ("xt", xt), ("logits", logits)):
            if not values.isfinite().all():
                raise ValueError(f"{name} holds NaN or inf. The centres were left as they were.")
            if torch.autograd.forward_ad.unpack_dual(values).tangent is not None:
                raise ValueError(f"{name} asks for forward-mode AD, which KeypointLoss lacks.")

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

    def _guide(self, xs: Tensor, xt: Tensor, keypoints: Tensor) -> Tensor | float:
        """The centres' own pairs are pinned and carry no gradient, so they are left out."""
        count = keypoints.shape[1]
        if count < 2 or self.alpha == 1:
            return 0.0
        bits, output = torch.finfo(xs.dtype).bits, Output.of([xs])
        source, target = (
            Points(name, output.widened().send(torch.cat([centres, rows])), bits=bits)
            for name, centres, rows in zip(("xs", "xt"), keypoints, (xs, xt), strict=True)
        )
        pairs = Pairs(np.arange(count), np.arange(count))
        guide = dense_guide(source, target, pairs, self._guide_settings())
        for doubt in guide.doubts:
            warn(doubt)
        return output.send(guide.G.values[count:, count:])

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        saved = state.get(prefix + "centres")
        if saved is not None and saved.shape[:-1] == self.centres.shape[:-1]:
            # Buffers that were made in inference mode cannot be written to.
            self.centres, self.seen = self.centres.clone(), self.seen.clone()
            if self.n_features is None:
                self.centres = torch.zeros_like(saved, device=self.centres.device)
            elif not saved.numel():  # of a loss that had seen no batch
                state[prefix + "centres"] = torch.zeros_like(self.centres)
        super()._load_from_state_dict(state, prefix, *rest)
