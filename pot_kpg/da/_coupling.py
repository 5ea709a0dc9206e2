"""The plan between two domains that the estimators rest on, from pairs or from labels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from ..blocks._plan import LazyPlan
from ..guide._domain import Domain
from ..guide._factored import FACTORED
from ..guide._relations import RELATIONS
from ..guide._scaling import unit_rows
from ..models._guiding import guide
from ..models._sample import solve_guided
from ..problem._arrays import Array, Output
from ..problem._checks import read_choice
from ..problem._errors import warn
from ..problem._factors import Factors
from ..problem._memory import has_room
from ..problem._options import read_sample_options
from ._propagation import classify

_OUTPUT = Output.of([np.zeros(0)])
_AUTO_REG = {"diffusion": 0.025, "softmax": 0.005}
_ROUNDS = 8
_DENSE_UP_TO = 2**25  # pairs; more go block by block
_DENSE_BYTES = 80  # of a pair, with the last round's plan
_LAZY_TOL = 1e-4
_LEARNED, _LEARNED_WITH_LABELS = 0.8, 0.5  # the learned cost's weight beside the first guide

Plan = np.ndarray | LazyPlan


def domain(name: str, X: Array) -> Domain:
    return Domain(name, X, "sqeuclidean", _OUTPUT)


@dataclass(frozen=True)
class Recipe:
    """The estimators' parameters that decide a plan."""

    relation: str
    reg: float | str | None
    rho: Any
    divergence: Any
    model: str = "rl"
    alpha: float = 0.5
    mass: float | None = None
    unbalanced: Any = None

    def from_pairs(
        self, source: Domain, target: Domain, K: np.ndarray, a: np.ndarray, b: np.ndarray
    ) -> Plan:
        if self._diffuses and len(K):
            first, second = (
                unit_rows(side.graph.relation_to(points))
                for side, points in zip((source, target), K.T, strict=True)
            )
            embeddings = source.graph.points, target.graph.points
            return self._refine(source, target, embeddings, _unlikeness(first, second), K, a, b)
        return self._solve(source, target, None, K, a, b)

    def from_labels(
        self,
        source: Domain,
        target: Domain,
        Ys: np.ndarray,
        Yt: np.ndarray,
        a: np.ndarray,
        b: np.ndarray,
    ) -> tuple[Plan, scipy.sparse.csr_array]:
        """Pair each labelled target row with its class's source centre (B.2).

        A centre takes its mass from its class. The plan has the source's rows and then the
        centres; the second result holds the rows' shares in each centre.
        """
        labelled = np.flatnonzero(Yt.any(1))
        found = classify(source.graph, Ys) if self._diffuses else Ys
        members = np.where(Ys.any(1, keepdims=True), Ys, found)
        members *= np.where(a @ members > 0, a[:, None], 1)
        shares = (members / members.sum(0))[:, Yt[labelled].argmax(1)].T  # of each centre
        a = _weights_with_centres(a, shares, b[labelled])
        K = np.column_stack([len(source) + np.arange(len(labelled)), labelled])
        stack = scipy.sparse.vstack if scipy.sparse.issparse(source.given) else np.vstack
        extended = domain(
            source.name, stack([source.given, scipy.sparse.csr_array(shares) @ source.given])
        )
        if self._diffuses:
            found, Zs = (np.vstack([A, shares @ A]) for A in (found, source.graph.points))
            G = _unlikeness(found, classify(target.graph, Yt, (source.graph, Ys)))
            plan = self._refine(
                extended, target, (Zs, target.graph.points), G, K, a, b, _LEARNED_WITH_LABELS
            )
        else:
            plan = self._solve(extended, target, None, K, a, b)
        return plan, scipy.sparse.csr_array(shares)

    @property
    def _diffuses(self) -> bool:
        return read_choice("relation", self.relation, RELATIONS) == "diffusion"

    def _refine(
        self,
        source: Domain,
        target: Domain,
        embeddings: tuple[np.ndarray, np.ndarray],
        G: Factors,
        K: np.ndarray,
        a: np.ndarray,
        b: np.ndarray,
        learned: float = _LEARNED,
    ) -> Plan:
        """Turn the embeddings to agree under the plan, add their distance to the guide, repeat."""
        Zs, Zt = (Z - w @ Z / w.sum() for Z, w in zip(embeddings, (a, b), strict=True))
        cost = G
        for step in range(_ROUNDS):
            smooth = replace(self, model="rl", reg=_AUTO_REG["diffusion"] * (1 if step else 2))
            plan = smooth._solve(source, target, cost, K, a, b, rough=True)
            U, strengths, Vt = np.linalg.svd(Zs.T @ (plan @ Zt) / a.sum(), full_matrices=False)
            weights = np.where(strengths > 1e-12, strengths, 0) ** 0.3
            turned = unit_rows(Zs @ U * weights), unit_rows(Zt @ Vt.T * weights)
            cost = learned * _unlikeness(*turned) + (1 - learned) * G
        return self._solve(source, target, cost, K, a, b)

    def _solve(
        self,
        source: Domain,
        target: Domain,
        G: Factors | None,
        K: np.ndarray,
        a: np.ndarray,
        b: np.ndarray,
        rough: bool = False,
    ) -> Plan:
        """With the guide G, or with that of the paper. Large data go block by block if they can."""
        reg = self.reg
        if isinstance(reg, str):
            read_choice("reg", reg, ["auto"], ", a number or None")
            reg = _AUTO_REG[self.relation.lower()]
        options = read_sample_options(reg, None, 1e-7 if rough else None)
        pairs = len(a) * len(b)
        large = pairs > _DENSE_UP_TO or not has_room(_DENSE_BYTES * pairs)
        if large and self._has_lazy_form(G, options.reg):
            options = replace(options, tol=_LAZY_TOL, method="landmarks" if rough else "auto")
            source, target = replace(source, lazy=options), replace(target, lazy=options)

        def guide_for(K: np.ndarray) -> Array:
            if G is None:
                return guide(source, target, K, "softmax", self.rho, self.divergence)
            return 1.0 * G if source.lazy else G[:]  # a copy, as it is scaled in place

        return solve_guided(
            source,
            target,
            guide_for,
            K,
            a,
            b,
            _OUTPUT,
            options,
            model=self.model,
            alpha=self.alpha,
            mass=self.mass,
            unbalanced=self.unbalanced,
        ).found.plan

    def _has_lazy_form(self, G: Factors | None, reg: float) -> bool:
        factored = G is not None or str(self.divergence).lower() in FACTORED
        return factored and str(self.model).lower() != "gw" and (reg > 0 or self.unbalanced is None)


def without_centres(plan: Plan, shares: scipy.sparse.csr_array) -> Plan:
    """Hand what the centres send back to the rows that they are the means of."""
    merge = scipy.sparse.hstack([scipy.sparse.eye_array(shares.shape[1]), shares.T], format="csr")
    return plan.shared_out(merge) if isinstance(plan, LazyPlan) else merge @ plan


def _unlikeness(first: np.ndarray, second: np.ndarray) -> Factors:
    """``1 - first @ second.T``."""
    return Factors(-first, second) - (-1)


def _weights_with_centres(a: np.ndarray, shares: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """What the source's rows keep after giving the centres their weights, then those weights."""
    left = a - centres @ shares
    if left.min() < -1e-9 * a.max():
        warn(
            "The labelled target rows of a class weigh more than it does in the source, so the "
            "plan departs from the source's weights. To keep them, give that class more weight."
        )
    left, room = np.maximum(left, 0), a.sum() - centres.sum()
    # Rounding must not leave mass to one side when the other has none.
    return np.append(left * (room / left.sum() if room > 1e-12 * a.sum() else 0), centres)
