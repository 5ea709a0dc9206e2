"""From two geometries and their keypoints to G."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..base._backends import Array, Output
from ..base._pairs import Pairs
from ..base._scalars import read_choice, read_positive, read_sides
from ..costs._dense import DenseCost
from ..costs._factored import FactoredCost
from ..costs._scanner import Passes
from ..geometry._geometry import Geometry
from ..problem._options import Options
from ._registry import DIVERGENCES, RELATIONS, Divergence, Relation, callable_divergence
from ._relations import Relations, flat_doubt

_RELATION_COPIES = 5  # of an (items, keypoints) array, on the way to the logs
SINGLE_KEYPOINT = "With a single keypoint all relations are equal, so G carries no information."


@dataclass(frozen=True)
class Guide:
    G: Any  # a `Cost`
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True)
class GuideSettings:
    relation: Relation
    rho: tuple[float, float]
    divergence: Divergence
    divergence_name: str

    def memory(self, source: Geometry, target: Geometry, count: int, lazy: bool) -> float:
        """The bytes that a guide with `count` keypoints allocates beside G or its factors."""
        traced = source.traced or target.traced
        columns: float = _RELATION_COPIES * (1 + traced) * count
        columns += 0 if lazy else self.divergence.features(count, traced)
        sides = sum(self.relation.memory(side, lazy) for side in (source, target))
        return sides + 8 * columns * (len(source) + len(target))


def read_guide_settings(relation: str, rho: Any, divergence: str | Callable) -> GuideSettings:
    source, target = (read_positive("rho", side) for side in read_sides("rho", rho))
    relate = RELATIONS[read_choice("relation", relation, RELATIONS)]
    if callable(divergence):
        return GuideSettings(relate, (source, target), callable_divergence(divergence), "callable")
    name = read_choice("divergence", divergence, DIVERGENCES, " or a callable")
    return GuideSettings(relate, (source, target), DIVERGENCES[name], name)


def dense_guide(source: Geometry, target: Geometry, pairs: Pairs, settings: GuideSettings) -> Guide:
    """G is in float64, in the backend of the tensors among the two sides."""
    if len(source) * len(target) > (limit := settings.divergence.max_entries):
        raise ValueError(
            f'divergence="{settings.divergence_name}" takes one solve for each entry of G, so it '
            f"is limited to {limit:,} entries, and {len(source)} x {len(target)} are too many. "
            'Use "js".'
        )
    Rs, Rt, flat, doubts = _relations(source, target, pairs, settings, None)
    output = Output.of([Rs.logs, Rt.logs])
    Rs, Rt = Rs.sent(output), Rt.sent(output)
    if flat and settings.divergence_name != "callable":
        return Guide(DenseCost(_zeros_between(Rs, Rt)), doubts)
    return Guide(DenseCost(settings.divergence.dense(Rs, Rt), "G"), doubts)


def factored_guide(
    source: Geometry, target: Geometry, pairs: Pairs, settings: GuideSettings, options: Options
) -> Guide:
    Rs, Rt, flat, doubts = _relations(source, target, pairs, settings, options.passes)
    assert settings.divergence.factored, "the route refuses a divergence without factors"
    if flat:
        return Guide(FactoredCost.zeros((len(source), len(target))), doubts)
    return Guide(settings.divergence.factored(Rs, Rt, options), doubts)


def _zeros_between(source: Relations, target: Relations) -> Array:
    """An m x n matrix of zeros in the relations' backend, through which a gradient of 0 flows."""
    signed_zeros = 0 * (source.logs[:, :1] + target.logs[:, 0])
    return signed_zeros + 0  # turns -0.0 into 0.0


def _relations(
    source: Geometry, target: Geometry, pairs: Pairs, settings: GuideSettings, passes: Passes | None
) -> tuple[Relations, Relations, bool, tuple[str, ...]]:
    """Both sides' relations, whether both are flat, and the doubts. Then G is 0, and not noise."""
    if not len(pairs.i):
        raise ValueError("K is empty, but G compares relations to keypoints. Give at least two.")
    Rs = settings.relation.relate(source, pairs.i, settings.rho[0], passes)
    Rt = settings.relation.relate(target, pairs.j, settings.rho[1], passes)
    flat = [side.name for side, R in ((source, Rs), (target, Rt)) if R.are_flat]
    doubts = [flat_doubt(" and of ".join(flat))] if flat else []
    if len(pairs.i) == 1:
        doubts = [SINGLE_KEYPOINT]
    return Rs, Rt, len(flat) == 2, (*doubts, *Rs.doubts, *Rt.doubts)
