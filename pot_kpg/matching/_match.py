"""`match`: from a few known pairs to every item's partner."""

from typing import Any

from ..base._backends import Array, not_compiled
from ..base._errors import warn
from ..costs._scanner import read_client
from ._columns import for_each_side, read_side
from ._matching import Matching
from ._request import Request, read_generator
from ._restart import require_same_items


@not_compiled
def match(
    source: Any,
    target: Any,
    K: Any = (),
    *,
    labels: Any = None,
    common: Any = None,
    exclude: Any = (),
    by: str | None = None,
    anchors: tuple[Array, Array] | None = None,
    start: Matching | None = None,
    use_rep: Any = None,
    client: Any = None,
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
        they may be names. An item may stand in several pairs. ``(i, None)`` and ``(None, j)`` say
        that an item has no partner. A frame may have the columns ``source`` and ``target``, as
        :meth:`Matching.to_frame` gives them. With no evidence at all, the structures must suffice.
    labels : (array-like, array-like), optional
        The classes of the two sides' items, with -1 for none, in place of K or beside it. With
        AnnData or networkx, the name of a column or a node attribute, or a tuple of two names.
    common : (array-like, array-like), optional
        Features that both sides share, however weak, such as node attributes. Like `labels`, they
        may be dicts or cover some items, and have missing values. Named columns go by name.
        With AnnData or networkx, a name or a list of names, or a tuple with those of each side.
    exclude : pairs, or a dict of them
        Pairs that are known to be wrong.
    by : {"name", "position"}, optional
        How to read integers in K and `exclude` that are also the names of other items.
    anchors : (array-like, array-like), optional
        Paired rows that are not in the two tables, such as a few texts that both models have
        embedded. On surfaces they are positions on or near them. They are evidence like K, and are
        never returned as partners.
    start : Matching, optional
        An earlier match of the same items, to go on from. Pass all the evidence again. If that
        contradicts it, the search starts anew.
    use_rep : str or (str, str), optional
        An AnnData's key in ``obsm`` or ``layers``, or one for each side with None for ``X``.
    client : distributed.Client, optional
        Its workers share the searches between large tables.
    random_state : int, Generator, RandomState or None
        The same seed gives the same result.
    verbose : bool
        Print each round, and show the progress of a long search.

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
    keys, client = for_each_side("use_rep", use_rep), read_client(client)
    sides = read_side("source", source, keys[0]), read_side("target", target, keys[1])
    request = Request.read(sides, (source, target), K, labels, common, exclude, by, anchors)
    if labels is not None and not request.evidence.pieces:
        raise ValueError(
            "match needs evidence in labels, but no class is on both sides. Name the classes "
            "alike, give pairs in K, or leave labels out to match by structure alone."
        )
    if start is not None:
        require_same_items(start, sides)
    found = request.answer(read_generator(random_state), verbose, start, client)
    if not found.reliable:
        warn(f"The match is not reliable. {found._failure}")
    return found
