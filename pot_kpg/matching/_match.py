"""`match`: from a few known pairs to every item's partner."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.utils import check_random_state

from ..base._backends import Array
from ..base._compiling import not_compiled
from ..base._errors import warn
from ..geometry._graph import Network
from ..geometry._mesh import Surface
from ..geometry._points import Points
from ..geometry._reading import read_domain
from ..problem._options import Options
from ._anchors import with_anchors
from ._evidence import TRUSTED
from ._judge import RELIABLE, SIGNIFICANT
from ._loop import Matcher
from ._matching import Matching
from ._reading import read_evidence, require_evidence
from ._score import Score
from ._side import Side
from .scores._features import FeatureScore
from .scores._graphs import GraphScore
from .scores._modes import ModeScore
from .scores._populations import PopulationScore
from .scores._slices import WarpScore
from .scores._surfaces import SurfaceScore

# The scores for each kind of data, the simplest first.
_SCORES: dict[type, tuple[str, list[type[Score]]]] = {
    Points: ("a table of points", [PopulationScore, WarpScore, FeatureScore]),
    Network: ("a graph", [GraphScore]),
    Surface: ("a mesh", [ModeScore, SurfaceScore]),
}
_FAILURE = (
    "Evidence that was held out is predicted no better than shuffled evidence. Check the pairs, "
    "and give more: about ten, spread over the data, or a few labels for each class."
)
_MIRRORED = (
    "The source is matched to its mirror image. Unless the target is mirrored, the given pairs "
    "have left and right swapped: check them."
)


@not_compiled
def match(
    source: Any,
    target: Any,
    K: Any = (),
    *,
    labels: tuple[Array, Array] | None = None,
    common: tuple[Array, Array] | None = None,
    exclude: Any = (),
    by: str | None = None,
    anchors: tuple[Array, Array] | None = None,
    random_state: Any = 0,
    verbose: bool = False,
) -> Matching:
    """Give every source item its partner in the target, from a few known pairs.

    The pairs guide a first plan. A model of a true pair is fitted to that plan, its odds give the
    next plan, and so on. Evidence that was held out chooses the model, and gives the verdict.
    There is nothing to tune.

    Parameters
    ----------
    source, target : two tables of points, two graphs or two surfaces
        Points are arrays, sparse matrices, data frames or AnnData objects, and the two sides need
        no feature in common. A graph is a :class:`Graph` or a networkx graph, and a surface is
        a :class:`Mesh`, with or without faces, or a trimesh object.
        A bare matrix is always points. Between CUDA tensors, the work on all pairs
        runs on their device.
    K : (source, target) pairs, or a dict of them
        Integers are positions. Where a side has names (a frame's index, ``obs_names``, node keys),
        they may be names. An item may stand in several pairs.
    labels : (array-like, array-like), optional
        The classes of the two sides' items, with -1 for none, in place of K or beside it.
    common : (array-like, array-like), optional
        Features that both sides share, however weak, such as node attributes. Like `labels`, they
        may be dicts or cover some items, and have missing values. Named columns go by name.
    exclude : pairs, or a dict of them
        Pairs that are known to be wrong.
    by : {"name", "position"}, optional
        How to read integers in K and `exclude` that are also the names of other items.
    anchors : (array-like, array-like), optional
        Paired rows that are not in the two tables, such as a few texts that both models have
        embedded. On surfaces they are positions on or near them. They are evidence like K, and are
        never returned as partners.
    random_state : int, Generator, RandomState or None
        The same seed gives the same result.
    verbose : bool
        Print each round.

    Returns
    -------
    Matching

    Warns
    -----
    UserWarning
        If the result is not ``reliable``, or takes a surface to its mirror image.

    References
    ----------
    Gu, Yang, Zeng, Sun and Xu (2022). Keypoint-Guided Optimal Transport with Applications in
    Heterogeneous Domain Adaptation. NeurIPS.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> source, truth = rng.normal(size=(300, 8)), rng.permutation(300)
    >>> target = np.tanh(source @ rng.normal(size=(8, 20)) / 4)[truth.argsort()]
    >>> found = match(source, target, K=[(i, truth[i]) for i in range(10)])
    >>> bool((found.partner == truth).all()), found.reliable
    (True, True)
    """
    sides = read_domain("source", source), read_domain("target", target)
    (first, kinds), (second, _) = (_SCORES[type(side)] for side in sides)
    if first != second:
        raise ValueError(
            f"source is {first} and target is {second}, but match takes two of a kind. A bare "
            "matrix is always points: wrap an adjacency in Graph, and a scan's points in Mesh."
        )
    given = read_evidence(*sides, K, labels, common, exclude, by)
    sizes, names = [len(side) for side in sides], [side.names for side in sides]
    sides, evidence = with_anchors(sides, given, anchors)
    require_evidence(evidence)
    if not isinstance(random_state, np.random.Generator):
        random_state = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    report = Options(verbose=verbose).report
    for kind in kinds:
        kind.require_room(*sides, evidence)
    # The order of the pairs, and their repetition, change nothing.
    on_nodes = evidence.on_nodes(sides[0].node_of, sides[1].node_of)
    kinds = [kind for kind in kinds if kind.applies(*sides, on_nodes)]
    pairs, numbers = np.unique(on_nodes.pairs, axis=0, return_inverse=True)
    with sides[0].gpu.without_autocast(), sides[1].gpu.without_autocast():
        matcher = Matcher(kinds, sides, replace(on_nodes, pairs=pairs), random_state, report)
        findings, trust, nats = matcher.findings()
    # All that was found holds only if the evidence is more than chance.
    belief, failure = float(expit(nats - SIGNIFICANT)), "" if nats > RELIABLE else _FAILURE
    if failure:
        warn(f"The match is not reliable. {failure}")
        trust = belief * trust
    elif findings.mirrors:
        warn(_MIRRORED)
    ours, theirs = (
        replace(side, node_of=side.node_of[:size], names=own, confidence=belief * side.confidence)
        for side, size, own in zip(findings.sides, sizes, names, strict=True)
    )
    return Matching(
        findings.plan,
        ours,
        theirs,
        given.pairs,
        trust[numbers.ravel()],
        evidence.excluded,
        failure,
        any(map(_tells_items_apart, findings.sides, pairs.T)),
        findings.maps,
    )


def _tells_items_apart(side: Side, given: np.ndarray) -> bool:
    """Whether a third of the partners that were not given are likely, and more than a few."""
    confidence, present = (np.delete(x, given) for x in (side.confidence, side.present))
    likely = confidence[confidence > TRUSTED].sum()
    return bool(likely >= min(max(present.sum() / 3, 3), len(present) / 2))
