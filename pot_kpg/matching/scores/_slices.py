"""Two samples of one region that share no item, such as the spots of two tissue slices.

A warp through the given pairs is drawn on by the common features, as in image registration (Lucas
and Kanade, 1981). Partners are many to one, and the overlap is the shared area.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree
from scipy.special import softmax

from ...base._entries import entries, listed, minima
from ...base._indices import spread
from ...costs._sparse import SparseCost
from .. import _loop
from .._evidence import SURE
from .._score import Findings, Refine, Run, Stage, Start
from .._side import Side
from .._transport import Fit, RoundPlan
from ._attributes import standardised
from ._odds import NEIGHBOURS
from ._points import LINKS
from ._positions import PositionScore, Prediction, nearest_pairs, similarity

_ROUNDS = 12  # of Gauss and Newton, after which the warp hardly moves
_SMOOTHINGS = 0, 1, 2, 4, 8, 16  # steps along the target's links, that are tried on its features
_SHARED = 3  # times the variance of independent errors: near nodes share the target's noise
_FEATURES = 20  # principal components of the features, that are compared
_MOST_FITTED = 5000  # source nodes
_CANDIDATES = 16  # of each node
_BENDS = np.geomspace(1e-5, 0.1, 13)  # prior variances of the warp, over the target's
_COMPLETE = 0.85  # of the shared area: no lattice that has slipped finds so many partners
_EXACT = 0.05  # spacings: the error of partners that need not be many
_SHIFT = 3.5  # spacings, by which a control misses every true partner


class WarpScore(PositionScore):
    """`PositionScore`, which takes the sides for slices if their partners do not stand out."""

    def go_on(self, plan: scipy.sparse.csr_array, refine: Refine) -> Run | None:
        mass, i, j = entries(plan)
        pairs = np.r_[self.evidence.pairs, np.c_[i, j][mass > SURE]]
        if len(pairs) <= self._tables[0].shape[1]:
            return None
        return self.finish(refine(self, self.from_pairs(pairs)._replace(stages=())), refine)

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        """Without sure partners its warp has followed chance ones, so that of slices is judged."""
        count = len(self.evidence.pairs)
        if count <= self._tables[0].shape[1] + 1 or run.sure_partners() > count:
            return super().predict(run, side, nodes)
        return self._as_slices.score.predict(self._as_slices, side, nodes)

    @cached_property
    def _as_slices(self) -> Run:
        agreeing = replace(self.evidence, pairs=self._consensus(self.evidence.pairs))
        slices = _SliceScore(self.source, self.target, agreeing, self.rng)
        return _loop.refine(slices, next(slices.starts()), lambda line: None)

    def finish(self, run: Run, refine: Refine) -> Run:
        run = super().finish(run, refine)
        slices = _SliceScore(self.source, self.target, self.evidence, self.rng)
        warp = run.fit.state
        shared = min(part.sum() for part in slices.shared(warp.means))
        if len(self.evidence.pairs) < 3 or run.fit.merit > _COMPLETE * shared:
            return run
        # Partners that are as plain under a warp that is surely wrong come from even spacing.
        blind = replace(self.evidence, pairs=self.evidence.pairs[:0])
        control = PositionScore(self.source, self.target, blind, self.rng)
        shift = _SHIFT * np.median(slices.spacing) / np.sqrt(warp.means.shape[1])
        shifted = run._replace(fit=replace(run.fit, state=warp._replace(means=warp.means + shift)))
        chance = refine(control, control.resume(shifted)).fit.merit
        # A warp can pick a few near pairs out of any two samples, but not very near ones.
        is_exact = np.sqrt(np.median(warp.variances)) < _EXACT * np.median(slices.spacing)
        enough = run.sure_partners() if is_exact else run.fit.merit > shared / 5
        if enough and run.fit.merit > 2 * chance:
            return run
        return refine(slices, next(slices.starts()))


class _SliceScore(PositionScore):
    def starts(self) -> Iterator[Start]:
        rounds = [Stage(self._drawn, _ROUNDS)] if self.evidence.common else []
        yield Start(self._fit(self._regress(None), None), rounds)

    def predict(self, run: Run, side: int, nodes: np.ndarray) -> np.ndarray:
        """A given pair is left out in closed form."""
        means, variances = run.fit.state.means.copy(), run.fit.state.variances.copy()
        i, j = self.evidence.pairs.T
        left = (1 - variances[i] / self._noise[j]).clip(1e-6)
        means[i] = self._tables[1][j] - (self._tables[1][j] - means[i]) / left[:, None]
        variances[i] /= left
        warp = Prediction(means, variances + np.median(self._noise))
        return super().predict(run._replace(fit=replace(run.fit, state=warp)), side, nodes)

    def findings(self, run: Run) -> Findings:
        warp, (costs, i, j) = run.fit.state, entries(run.fit.cost.matrix)
        kernel = np.exp(self.attributes.class_odds(i, j) - costs.astype(float))
        kernel *= self.counts[0][i] * self.counts[1][j]
        plan, sides = listed(kernel / kernel.sum(), i, j, run.fit.cost.shape), []
        for s, (directed, part) in enumerate(
            zip((plan, plan.T), self.shared(warp.means), strict=True)
        ):
            best = -minima(-scipy.sparse.csr_array(directed), axis=1) / directed.sum(1)
            # At most even odds, since nothing shows that the nearest is the item itself.
            known = self.sides[s].neighbours.links(LINKS), part * best / 2, part, part
            sides.append(Side(self.sides[s].node_of, self.counts[s], *known))
        images = warp.means[:, : self.sides[1].axes.shape[1]]
        back = plan.T @ self.sides[0].nodes / plan.sum(0)[:, None]
        maps = self.maps(plan, self.evidence.pairs, (images, back))
        return Findings(plan, (sides[0], sides[1]), maps)

    def shared(self, images: np.ndarray) -> list[np.ndarray]:
        """1 for the nodes that are as near to the other side's as those are to each other."""
        places, found = (images, self._tables[1]), []
        for own, other in (places, places[::-1]):
            tree = KDTree(other)
            gaps, nearest = tree.query(own)
            reach = tree.query(other, [min(LINKS // 2, len(other))])[0][:, 0]
            found.append(1.0 * (gaps <= np.minimum(reach[nearest], 3 * np.median(reach))))
        return found

    @cached_property
    def spacing(self) -> np.ndarray:
        """Around each target node, the side of a cube that holds one."""
        Y = self._tables[1]
        return (np.exp(-self._log_density) / len(Y)) ** (1 / Y.shape[1])

    @cached_property
    def _noise(self) -> np.ndarray:
        """Of a coordinate of a given pair, whose target is only the nearest, but for an anchor."""
        is_anchor = self.sides[1].first_rows >= len(self.target) - self.target.anchors
        return self.spacing**2 / np.where(is_anchor, 60, 6)

    def _drawn(self, fit: Fit, plan: RoundPlan, step: int) -> Fit:
        return self._fit(self._regress(fit.state.means), None)

    def _fit(self, warp: Prediction, plan: RoundPlan | None) -> Fit:
        """The same variance serves all, so that the nearest node leads in both directions."""
        Y, variance = self._tables[1], np.median(warp.variances) + np.median(self._noise)
        i, j = nearest_pairs((warp.means, Y), (_CANDIDATES,) * 2, self.evidence.pairs)
        errors = ((warp.means[i] - Y[j]) ** 2).sum(1) / variance / 2
        costs = np.minimum(errors, 20 + np.log1p(errors))  # a node far from all still has a nearest
        return Fit(SparseCost.listing(i, j, costs, (len(warp.means), len(Y))), state=warp)

    def _regress(self, images: np.ndarray | None) -> Prediction:
        """The posterior of the warp, given the pairs and the features about the last `images`."""
        (X, Y), (i, j), basis = self._tables, self.evidence.pairs.T, self._basis
        moved, d = similarity(X[i], Y[j], X), Y.shape[1]
        precisions, pulls = np.zeros((len(X), d, d)), np.zeros((len(X), d))
        if images is not None:
            precisions, pulls = self._by_features(images)
            pulls += np.einsum("nij,nj->ni", precisions, images - moved)
        np.add.at(precisions, i, np.eye(d) / self._noise[j, None, None])
        np.add.at(pulls, i, (Y[j] - moved[i]) / self._noise[j, None])
        used = np.flatnonzero(precisions.any((1, 2)))
        B, weights = basis[used], precisions[used]
        values, V = np.linalg.eigh(
            np.block([[(B.T * weights[:, p, q]) @ B for q in range(d)] for p in range(d)])
        )
        parts, priors = V.T @ (pulls[used].T @ B).ravel(), _BENDS[:, None] * Y.var(0).sum()
        # Averaged over how much it bends, since a few pairs cannot tell.
        gains = 1 / (values.clip(0) + 1 / priors)
        gains = softmax((gains @ parts**2 + np.log(gains / priors).sum(1)) / 2) @ gains
        along = [basis @ part for part in np.split(V, d)]
        means = moved + np.column_stack([axes @ (gains * parts) for axes in along])
        return Prediction(means, np.mean([axes**2 @ gains for axes in along], 0))

    def _by_features(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The curvature and the slope of each source node's log likelihood, in its image."""
        known = ~np.isnan(self.evidence.common[0]).all(1)  # type: ignore[index]
        i = np.flatnonzero(self.shared(images)[0] * known)
        i = i[np.argsort(self.source.sweep[i], kind="stable")[spread(len(i), _MOST_FITTED)]]
        precisions, pulls = np.zeros((*images.shape, images.shape[1])), np.zeros(images.shape)
        if len(i) < 2 * NEIGHBOURS:
            return precisions, pulls
        (features, fields), j, fits = self._fields, self._tree.query(images[i])[1], []
        ours, offsets = features[i] - features[i].mean(0), images[i] - self._tables[1][j]
        for field in fields:
            found = field[j, 0] + np.einsum("ni,nik->nk", offsets, field[j, 1:])
            found -= found.mean(0)
            gain = (ours * found).sum(0).clip(0) / ((found**2).sum(0) + 1e-12)
            rest = ours - gain * found
            fits.append((np.log((rest**2).mean(0) + 1e-12).sum(), gain, rest, field))
        # The best smoothing is wide while the warp is far off, and narrows as it comes near.
        _, gain, rest, field = min(fits, key=lambda fit: fit[0])
        noise = (rest**2).mean(0) + 1e-12
        # A feature counts as far as the sides agree in it by more than three standard errors.
        weight = (1 - 9 * noise / ((ours - rest) ** 2 + 1e-300).sum(0)).clip(0) / noise / _SHARED
        slopes = field[j, 1:] * gain
        precisions[i] = (slopes * weight) @ slopes.transpose(0, 2, 1)
        pulls[i] = np.einsum("nik,nk->ni", slopes, rest * weight)
        return precisions, pulls

    @cached_property
    def _fields(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The source's features, and the target's values and slopes under ever wider smoothing."""
        (ours, theirs), Y = standardised(self.evidence.common), self._tables[1]  # type: ignore[arg-type]
        near = np.c_[np.arange(len(Y)), self._neighbours[1][1]]
        walk = listed(
            1 / near.shape[1], np.arange(near.size) // near.shape[1], near.ravel(), (len(Y),) * 2
        )
        smooth = (walk @ (walk @ (theirs - theirs.mean(0))))[spread(len(Y), _MOST_FITTED)]
        axes = np.linalg.svd(smooth, full_matrices=False)[2][:_FEATURES].T
        design = np.concatenate([np.ones((*near.shape, 1)), Y[near] - Y[:, None]], axis=2)
        regression, values, fields = np.linalg.pinv(design, 1e-6), theirs @ axes, []
        for step in range(_SMOOTHINGS[-1] + 1):
            if step in _SMOOTHINGS:
                fields.append(regression @ values[near])
            values = walk @ values
        return ours @ axes, fields

    @cached_property
    def _basis(self) -> np.ndarray:
        """All widths at once, with the finer ones weaker, as in a thin-plate spline."""
        basis = np.hstack([B * 2.0**k for k, B in enumerate(self._bases, -1)])
        values, V = np.linalg.eigh(basis.T @ basis)
        return basis @ V[:, values > 1e-6 * values[-1]]
