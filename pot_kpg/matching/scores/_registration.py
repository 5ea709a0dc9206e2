"""Bends one surface onto another: a pair is near in position, in normal and to the landmarks.

What is near nothing has no partner, so either side may be cut. Lengths are in units at which the
smaller side has an area of 1.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...costs._factored import FactoredCost
from ...geometry._distances import distance_factors
from ...geometry._scaling import unit_rows
from ...geometry._surface_sample import Sample
from ...solvers._marginals import AtMost
from .._transport import Fit, RoundPlan
from ._deformation import Deformation
from ._landmarks import COARSE, Landmarks

_MOST_AREA = 4  # of a side, beyond which its sample grows no more
# From the first round to the last, as the positions take over from the landmarks:
_POSITION, _GUIDE = (0.12, 0.03), (0.07, 0.2)  # a true pair's errors in position and in distances
_NORMAL, _HANDEDNESS = (3.0, 8.0), (100.0, 12.0)  # and its precisions in these
_HOLD = 0.5, 0.1  # the pull of all landmarks, against 1 for all the surface
_STIFFNESS = 6  # over the variance of a position: more keeps a limb's length, and its pose too
_UNMATCHED = 8  # nats, that a node pays for having no partner
_RIM = 0.02  # of its pull, that a node keeps there, since a small scan may be all boundary
_SLACK = 1.4  # times its area, that a node may receive
_EXACT = 0.005  # the misfit that two samples of one surface leave
_FACING = 0.02  # the distance that a unit between two normals is worth, once all has settled


@dataclass(frozen=True)
class Registration:
    """The source's sample, laid on the target's."""

    landmarks: Landmarks
    deformation: Deformation
    target: Sample
    sign: int  # -1 if the target's normals point inward
    progress: float = 0.0  # through the rounds; at 0 the source has no place yet

    @classmethod
    def start(cls, landmarks: Landmarks, mirrors: bool = False, sign: int = 1) -> "Registration":
        source, target = _samples(landmarks, COARSE)
        return cls(landmarks, Deformation.at_rest(source, mirrors), target, sign)

    def on_samples(self, density: int, progress: float) -> "Registration":
        source, target = _samples(self.landmarks, density)
        deformation = self.deformation.on(source)
        return replace(self, deformation=deformation, target=target, progress=progress)

    @property
    def unit(self) -> float:
        """In the target's lengths."""
        return min(self.landmarks.scale, 1.0)

    @property
    def reverses(self) -> bool:
        """Whether it takes the source's left for the target's right."""
        return self.deformation.mirrors != (self.sign < 0)

    def fit(self) -> Fit:
        """Partial transport between the samples, with their areas as the reference measure."""
        nodes, masses = (self.deformation.sample.nodes, self.target.nodes), self._masses
        x, y = self.features(*nodes)
        cost = distance_factors(x, y)
        cost.left[:, -2] -= np.log(masses[0]) + _UNMATCHED
        cost.right[:, -1] -= np.log(masses[1])
        a, b = (np.zeros(len(side.mass)) for side in self.landmarks.sides)
        left, right = (np.zeros((len(w), cost.left.shape[1]), np.float32) for w in (a, b))
        (a[nodes[0]], b[nodes[1]]), left[nodes[0]], right[nodes[1]] = masses, cost.left, cost.right
        marginals = AtMost, lambda weights: AtMost(_SLACK * weights)
        fit = Fit(FactoredCost(left, right), marginals, (a, b), sweeps=8, pinned=False)
        return replace(fit, smooth=True, state=self, potentials=0 * b)

    def drawn_by(self, plan: RoundPlan, progress: float) -> "Registration":
        """Each node is pulled to the mean of its partners, by the mass that it sends."""
        moved, deformation = replace(self, progress=progress), self.deformation
        sent, nodes, T = self._sent(plan), deformation.sample.nodes, self.landmarks.sides[1]
        goals = (plan @ T.points)[nodes] / sent[:, None]
        # What lands on a boundary may lie beyond it, and must not drag the rest in.
        on_rim = (plan @ self.target.near(T.boundary))[nodes] / sent
        pulls = sent / self._masses[0].sum() * (1 - 2 * on_rim).clip(_RIM)
        if not self.progress:
            turned = deformation.through(goals, pulls)
            deformation = replace(turned, scales=0 * turned.scales + self.landmarks.scale)
        goals, pulls = moved._held(deformation, goals, pulls)
        stiffness = _STIFFNESS * (moved._now(_POSITION) * self.unit / self.landmarks.scale) ** 2
        return replace(moved, deformation=deformation.drawn_to(goals, pulls, stiffness))

    def misfit(self, plan: RoundPlan) -> float:
        """Where there are partners, the strain and a little of the disagreement in the normals."""
        nodes = self.deformation.sample.nodes
        facing = unit_rows((plan @ self.landmarks.sides[1].facing)[nodes])
        tilts = ((self.placed(nodes)[1] - facing) ** 2).sum(1)
        return float(np.average(self.deformation.strains() + tilts / 10, weights=self._sent(plan)))

    def merit(self, plan: RoundPlan) -> float:
        """It rises with the shared area, and falls with the misfit and any signs of a twist."""
        sent, nodes = self._sent(plan), self.deformation.sample.nodes
        ours, theirs = self.landmarks.handedness
        hands = ours[nodes] * (-1 if self.reverses else 1) - (plan @ theirs)[nodes] / sent[:, None]
        twists = self.deformation.bends(), (hands**2).sum(1) / max(hands.shape[1], 1)
        bend, hand = (np.average(twist, weights=sent) + _EXACT for twist in twists)
        return float(np.sqrt(sent.sum() / bend / np.sqrt(hand)) / (self.misfit(plan) + _EXACT))

    def placed(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The images of some of the source's nodes, and their normals."""
        S = self.landmarks.sides[0]
        images, linear = self.deformation.at(nodes, S.points[nodes])
        return images, self.sign * unit_rows(np.einsum("ki,kij->kj", S.facing[nodes], linear))

    def settled(self, images: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """All nodes' places on the target, or other `images`. A partner is the nearest."""
        S, T = self.landmarks.sides
        own, normals = self.placed(np.arange(len(S.mass)))
        images = own if images is None else images
        return np.c_[images / self.unit, _FACING * normals], np.c_[
            T.points / self.unit, _FACING * T.facing
        ]

    def features(self, rows: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
        """Of some nodes of each side. Their squared distance is a pair's cost in nats."""
        marks, T, found = self.landmarks, self.landmarks.sides[1], []
        # An error cannot be much below the samples' spacing.
        error = max(self._now(_POSITION), np.sqrt(max(map(np.mean, self._masses))) / 2)
        places = self.placed(rows), (T.points[columns], T.facing[columns])
        for side, (nodes, (points, normals)) in enumerate(
            zip((rows, columns), places, strict=True)
        ):
            distances = marks.distances[side][nodes] * (1 if side else marks.scale) / self.unit
            hand = marks.handedness[side][nodes] * (-1 if side and self.reverses else 1)
            terms = [
                # The error of a distance grows as its root.
                2 * np.sqrt((distances + 0.05) / len(marks)) / self._now(_GUIDE),
                hand * np.sqrt(self._now(_HANDEDNESS) / max(hand.shape[1], 1)),
            ]
            if self.progress:
                terms += [points / self.unit / error, normals * np.sqrt(self._now(_NORMAL))]
            found.append(np.hstack(terms) / np.sqrt(2))
        return found

    @property
    def _masses(self) -> tuple[np.ndarray, np.ndarray]:
        areas = self.deformation.sample.mass * self.landmarks.scale**2, self.target.mass
        return areas[0] / self.unit**2, areas[1] / self.unit**2

    def _now(self, ends: tuple[float, float]) -> float:
        return ends[0] * (ends[1] / ends[0]) ** self.progress

    def _sent(self, plan: RoundPlan) -> np.ndarray:
        return plan.marginals[0][self.deformation.sample.nodes] + 1e-30

    def _held(
        self, deformation: Deformation, goals: np.ndarray, pulls: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """With the landmarks' own pulls on the sample's nearest nodes."""
        marks, cell = self.landmarks, deformation.sample.cell
        (S, T), total = marks.sides, goals * pulls[:, None]
        for (nodes, _), goal in zip(marks.sets, marks.means(1, T.points), strict=True):
            shares = S.mass[nodes] / S.mass[nodes].sum()
            miss = goal - shares @ deformation.at(nodes, S.points[nodes])[0]
            own = np.bincount(cell[nodes], shares, len(pulls)) * self._now(_HOLD) / len(marks)
            total, pulls = total + own[:, None] * (deformation.images + miss), pulls + own
        return total / pulls[:, None], pulls


def _samples(landmarks: Landmarks, density: int) -> list[Sample]:
    ratios = landmarks.scale**2, landmarks.scale**-2
    counts = (density * np.clip(round(2 * ratio) / 2, 1, _MOST_AREA) for ratio in ratios)
    return [side.sample(int(count)) for side, count in zip(landmarks.sides, counts, strict=True)]
