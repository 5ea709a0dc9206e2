"""Two large tables of features: a true pair is near in their canonical variates.

Each round looks up a batch of source rows in the whole target, and refits the variates to the pairs
that it finds. Only the last rounds take all rows, with a short list each. Over many rounds a fit
comes to favour its own pairs, so some rows are never fitted, and they show whether partners exist.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ...base._entries import entries, listed, values_at, with_values
from ...base._indices import slices, spread
from ...costs._scanner import Passes
from ...costs._search import REGRET
from ...costs._sparse import SparseCost
from ...geometry._components import Components
from ...geometry._table import Table
from .._evidence import Evidence
from .._score import Findings, Run, Score, Stage, Start
from .._transport import Fit, RoundPlan
from ._margins import LISTED, Margins, listed_rarities, log_odds

_BATCH = 12_000  # rows of a round: fewer stall sooner, as each round fits their errors
_MOST_FITTED = 40_000  # rows: more add time, and no precision
_ROUNDS, _SWEEPS = 12, 4  # of a stage, at most, and of belief propagation in each
_RARE = -2.0  # the rarity at which a batch's nearest row is as likely the partner as not
_FAINT = 0.02  # of a partner's weight, that the nearest row has in any case
_POWER = 3  # of an axis's correlation: pairs that were chosen for being near flatter the weak ones
_WEAK = 0.02  # of the strongest axis's weight, below which an axis is dropped
_PLAIN = -4.0  # a rarity that chance gives to the nearest of about two rows in a hundred
_HIDDEN = 2  # partners for each that stands out: more would pass the neighbours among cells
_RIVALS = 2000  # random rows, among which a given pair is tested


class Variates(NamedTuple):
    """Each side's components times its `axes`, plus its `shifts`."""

    axes: tuple[np.ndarray, np.ndarray]
    shifts: tuple[np.ndarray, np.ndarray]
    fitted: np.ndarray  # source nodes, in order
    own: np.ndarray  # what leaves each one's pairs out of its prediction
    pairs: scipy.sparse.csr_array  # that it was fitted to


class TableScore(Score):
    """`bases` are the components of a sample of each side. The source is the smaller side."""

    def __init__(
        self,
        sides: tuple[Table, Table],
        evidence: Evidence,
        rng: np.random.Generator,
        bases: tuple[Components, Components],
        passes: Passes,
    ) -> None:
        super().__init__(*sides, evidence, rng)
        self._sides, self._bases, self._passes = sides, bases, replace(passes, device=self.device)
        self._shape = len(self.counts[0]), len(self.counts[1])

    @staticmethod
    def require_room(source: Any, target: Any, evidence: Evidence) -> None:
        """`Sampled` has checked."""

    def starts(self) -> Iterator[Start]:
        """Enough pairs fix a map by themselves."""
        if len(self.evidence.pairs) > min(basis.axes.shape[1] for basis in self._bases):
            yield self.from_plan(0 * self._given)

    def from_plan(self, plan: scipy.sparse.csr_array) -> Start:
        first = self._on_batch(self._variates(plan + self._given, rough=True))
        return Start(first, [Stage(self._refit, _ROUNDS, patience=1, gain=0.02)])

    def resume(self, run: Run) -> Start:
        variates = self._variates(self._weights(run.fit, run.plan))
        always = self._given
        if self.attributes.common:
            always = always + self.attributes.common.nearest(LISTED)
        left, right = (self.directions(variates, side) for side in (0, 1))
        ends = [self._margins(*two, REGRET) for two in ((left, right), (right, left))]
        rarities = listed_rarities(left, right, ends, always)
        first = Fit(SparseCost(with_values(rarities, rarities.data - _RARE)), sweeps=_SWEEPS)
        excess = ends[0].excess(np.flatnonzero(self._unfitted))
        share = 1 if self.attributes.common else _HIDDEN * max(excess, 0.01)
        most = share * self.counts[0].sum()
        stage = Stage(partial(self._odds, rarities, most), 2 * _ROUNDS, still=0.005)
        return Start(replace(first, state=(variates,)), [stage])

    def findings(self, run: Run) -> Findings:
        """`Sampled` makes them, with the links of its samples."""
        raise NotImplementedError

    def finds_partners(self, run: Run) -> bool:
        """Whether three times as many of a batch's nearest rows are plainly so as by chance."""
        rarities = run.fit.state[1]
        return bool(np.sum(rarities < _PLAIN) > 3 * np.exp(_PLAIN) * len(rarities) + 2)

    def directions(self, variates: Variates, side: int, nodes: Any = slice(None)) -> np.ndarray:
        """Rows of length 1, in which the source's are predictions that leave their own pair out."""
        axes, shifts = np.pad(variates.axes[side], ((0, 0), (0, 1))), variates.shifts[side]
        Z = self._sides[side].projected(self._bases[side], axes, nodes)
        Z += shifts
        if not side:
            all_nodes = np.arange(self._shape[0])[nodes]
            rows = np.flatnonzero(np.isin(all_nodes, variates.fitted))
            Z[rows, :-1] += variates.own[np.searchsorted(variates.fitted, all_nodes[rows])]
        for part in slices(len(Z), 2**14):
            Z[part] /= np.linalg.norm(Z[part], axis=1, keepdims=True)
        return Z

    def among_rivals(self, variates: Variates, pairs: np.ndarray) -> tuple[Run, np.ndarray]:
        """A run on the nodes of some pairs and on random ones, and the pairs' places in it."""
        places, directions = [], []
        for side, nodes in enumerate(pairs.T):
            some = np.union1d(nodes, self.rng.permutation(self._shape[side])[:_RIVALS])
            places.append(np.searchsorted(some, nodes))
            directions.append(self.directions(variates, side, some))
        return Run(_Rivals(directions), Fit(None), None), np.column_stack(places)  # type: ignore[arg-type]

    def _refit(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        return self._on_batch(self._variates(self._weights(fit, plan)))

    def _weights(self, fit: Fit, plan: RoundPlan) -> scipy.sparse.csr_array:
        """The likely pairs, and each row's nearest, which is still a neighbour if no partner."""
        costs, i, j = entries(fit.cost.matrix)
        rows = np.unique(i)
        first = np.lexsort((costs, i))[np.searchsorted(i, rows)]
        faint = listed(_FAINT / np.bincount(j[first])[j[first]], rows, j[first], self._shape)
        likely = scipy.sparse.csr_array(plan.matrix())
        return likely * (likely > _FAINT) + faint + self._given

    def _on_batch(self, variates: Variates) -> Fit:
        """The merit is how far a typical row's nearest stands out."""
        rows = np.sort(self.rng.permutation(self._shape[0])[:_BATCH])
        left, right = self.directions(variates, 0, rows), self.directions(variates, 1)
        margins, places = self._margins(left, right, 4 * REGRET), np.arange(len(rows))[:, None]
        rarities, found = margins.rarities(places, margins.squares), margins.found
        costs = (rarities - _RARE).ravel()
        cost = SparseCost.listing(rows.repeat(LISTED), found.ravel(), costs, self._shape)
        merit = float(-margins.of(places, margins.squares)[:, 0].mean())
        rarities = rarities[self._unfitted[rows]]
        return Fit(cost, sweeps=_SWEEPS, merit=merit, state=(variates, rarities[:, 0]))

    def _margins(self, queries: np.ndarray, rows: np.ndarray, regret: float) -> Margins:
        return Margins(queries, rows, self._passes, regret, self.rng)

    def _odds(
        self, rarities: scipy.sparse.csr_array, most: float, fit: Fit, plan: RoundPlan, step: int
    ) -> Fit:
        """The merit is the number of partners."""
        expected = values_at(plan.matrix(), *entries(rarities)[1:])
        odds = log_odds(rarities.data, expected, self.counts[0].sum(), self.counts[1].sum(), most)
        return replace(fit, cost=SparseCost(with_values(rarities, -odds)), merit=expected.sum())

    def _variates(self, plan: scipy.sparse.csr_array, rough: bool = False) -> Variates:
        """Canonical correlation analysis. A `rough` plan says little of the weak components."""
        rows = np.flatnonzero(plan.sum(1) * ~self._unfitted)
        rows = rows[spread(len(rows), _MOST_FITTED)]
        columns = np.unique(plan[rows].indices)
        P = plan[rows][:, columns] / plan[rows].sum()
        tables, whitened, means = [], [], []
        for side, (nodes, mass) in enumerate(((rows, P.sum(1)), (columns, P.sum(0)))):
            basis = self._bases[side]
            Z = self._sides[side].projected(basis, np.eye(basis.axes.shape[1]), nodes)
            lengths = np.linalg.norm(Z, axis=1, keepdims=True)
            Z *= np.minimum(4 * np.median(lengths) / (lengths + 1e-30), 1)  # far rows are drawn in
            means.append(mass @ Z)
            Z -= means[-1]
            variances, V = np.linalg.eigh(((Z.T * mass) @ Z).astype(float))
            ridge = np.median(variances) * (1 if rough else Z.shape[1] / len(Z)) + 1e-9
            tables.append(Z)
            whitened.append(V / np.sqrt(variances.clip(0) + ridge))
        (A, B), (x, y) = tables, whitened
        images = P @ B
        U, rho, Vt = np.linalg.svd(x.T @ (A.T @ images) @ y, full_matrices=False)
        weights = (rho / (rho[0] + 1e-30)) ** (1 if rough else _POWER)
        kept = weights >= _WEAK * weights[0]
        weights = weights[kept] / (np.linalg.norm(weights[kept]) + 1e-30)
        axes = x @ U[:, kept] * weights, y @ Vt[kept].T * weights
        # The source's variates are a regression on the target's, so the closed form holds.
        mass, squares = P.sum(1)[:, None], ((A @ x.astype("f4")) ** 2).sum(1, keepdims=True)
        leverage, own = (
            (mass * squares).clip(0, 0.9),
            images / mass @ (axes[1] / (rho[kept] + 1e-9)),
        )
        lift = 2 * np.sqrt(np.sum(weights**4))  # over the root of the effective dimension
        shifts = [
            np.append(-mean @ W, lift).astype("f4") for mean, W in zip(means, axes, strict=True)
        ]
        left_out = leverage / (1 - leverage) * (A @ axes[0] - own)
        return Variates(axes, (shifts[0], shifts[1]), rows, left_out.astype("f4"), plan)

    @cached_property
    def _unfitted(self) -> np.ndarray:
        """A mask of a fifth of the source's nodes, the same for all runs."""
        drawn = np.random.default_rng(0).permutation(self._shape[0]) % 5 == 0
        return drawn & (self._given.sum(1) == 0)

    @cached_property
    def _given(self) -> scipy.sparse.csr_array:
        return listed(1, self.evidence.pairs[:, 0], self.evidence.pairs[:, 1], self._shape)


class _Rivals:
    """What the judge asks of a score, between some rows of each side."""

    attributes = None

    def __init__(self, directions: list[np.ndarray]) -> None:
        self._directions, self.counts = directions, [np.ones(len(Z)) for Z in directions]

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        cosines = self._directions[side][nodes] @ self._directions[1 - side].T
        return -64 * np.log((1 - cosines).clip(1e-6))  # sharp, since the judge tempers it

    def peers(self, run: Run, side: int) -> None:
        return None
