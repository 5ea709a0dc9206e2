"""The methods that `match` is compared with. Each takes a `Task`, and uses no code of the package.

All but `ridge` return each source item's partner.
"""

import numpy as np
import ot
import scipy.optimize
import scipy.sparse
from scipy.sparse.csgraph import shortest_path
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeCV
from sklearn.metrics import pairwise_distances, pairwise_distances_argmin
from sklearn.preprocessing import normalize

FEW_MATCHED = 2500  # below this many pairs, percolation also spreads from pairs with one mark
GW_SHARE = 0.5  # of the fused objective; the pairs have the rest


def relative(task):
    """The nearest neighbour by centred cosines to the keypoints (Moschella et al., 2023)."""
    sides = []
    for X, keypoints in zip((task.source, task.target), task.K.T, strict=True):
        directions = normalize(X - X.mean(0))
        sides.append(directions @ directions[keypoints].T)
    return pairwise_distances_argmin(*sides, metric="cosine")


def self_learning(task, rounds=30):
    """Procrustes and a new dictionary in turn, after VecMap (Artetxe et al., 2017 and 2018).

    The rows are normalised, centred and reduced to 256 components. The dictionary has each row's
    best partner by CSLS in both directions, of which a growing random share is kept. The last
    round whitens, and weighs the axes by their correlations.
    """
    X, Y = (
        normalize(PCA(256, random_state=0).fit_transform(normalize(Z)))
        for Z in (task.source, task.target)
    )
    (i, j), rng = task.K.T, np.random.default_rng(0)
    for step in range(rounds + 1):
        P = Q = np.eye(256, dtype=X.dtype)
        if step == rounds:
            P, Q = (np.linalg.inv(np.linalg.cholesky(Z.T @ Z)).T for Z in (X[i], Y[j]))
        U, s, Vt = np.linalg.svd((X[i] @ P).T @ (Y[j] @ Q))
        weights = s if step == rounds else np.arange(256) < len(i)
        S = normalize(X @ (P @ U * weights)) @ normalize(Y @ (Q @ Vt.T * weights)).T
        rows, columns = (np.partition(Z, -10)[:, -10:].mean(1) for Z in (S, S.T))
        S -= (rows[:, None] + columns) / 2
        partner = S.argmax(1)
        S[rng.random(S.shape, np.float32) > 0.1 * 2 ** (step // 5)] = -np.inf
        i = np.r_[task.K[:, 0], np.arange(len(X)), S.argmax(0)]
        j = np.r_[task.K[:, 1], S.argmax(1), np.arange(len(Y))]
    return partner


def ridge(task):
    """A function from source rows to target features, fitted on the pairs alone.

    The penalty is chosen by leaving out one pair at a time.
    """
    X, Y = task.source[task.K[:, 0]], task.target[task.K[:, 1]]
    penalties = X.var(0).sum() * np.logspace(-3, 1, 9)
    return RidgeCV(penalties).fit(X, Y).predict


def quadratic_assignment(task):
    """SciPy's FAQ with the pairs as seeds (Fishkind et al., 2019).

    Isolated nodes pad the smaller graph, and a node that gets one of them has the partner -1.
    """
    m, n = task.source.shape[0], task.target.shape[0]
    A, B = (np.pad(G.toarray(), (0, max(m, n) - G.shape[0])) for G in (task.source, task.target))
    options = {"maximize": True, "partial_match": task.K, "rng": np.random.default_rng(0)}
    partner = scipy.optimize.quadratic_assignment(A, B, options=options).col_ind[:m]
    return np.where(partner < n, partner, -1)


def percolation(task):
    """Percolation graph matching, after Kazemi et al. (2015), with -1 for an unmatched node.

    A matched pair gives a mark to each pair of its neighbours. A pair is matched if it has two
    marks or more, and more than any other pair of either of its nodes.
    """
    A, B = (scipy.sparse.csr_array(G, dtype=np.float32) for G in (task.source, task.target))
    matched, (m, n) = task.K, (A.shape[0], B.shape[0])
    while True:
        ones = np.ones(len(matched), np.float32)
        seeds = scipy.sparse.csr_array((ones, tuple(matched.T)), (m, n))
        marks = A @ seeds @ B
        if len(matched) < FEW_MATCHED:
            marks = _without(marks, matched)
            marks = _without(marks + A @ marks @ B, matched) + 2 * seeds
        marks.data[marks.data < 2] = 0
        marks.eliminate_zeros()
        grown = np.vstack([task.K, _clear_winners(_without(marks, task.K))])
        if len(grown) <= len(matched):
            break
        matched = grown
    partner = np.full(m, -1)
    partner[matched[:, 0]] = matched[:, 1]
    return partner


def _without(marks, pairs):
    """The marks, but for those of the pairs' nodes."""
    rows, columns = (
        scipy.sparse.diags_array(np.bincount(nodes, minlength=size) == 0, dtype=np.float32)
        for nodes, size in zip(pairs.T, marks.shape, strict=True)
    )
    return rows @ marks @ columns


def _clear_winners(marks):
    marks = marks.tocoo()
    wins = np.ones(marks.nnz, bool)
    for nodes, axis in ((marks.row, 1), (marks.col, 0)):
        is_best = marks.data == marks.max(axis).toarray().ravel()[nodes]
        wins &= is_best & (np.bincount(nodes, is_best)[nodes] == 1)
    return np.column_stack([marks.row[wins], marks.col[wins]])


def gromov(task):
    """POT's Gromov-Wasserstein, run to convergence on distances or hop counts over their largest.

    Plain GW has no place for pairs, so this is fused GW, whose linear cost charges a keypoint for
    any partner but its own (the semi-supervised GW of Yan et al., 2018).
    """
    Cs, Ct = (_distances(side, task.kind) for side in (task.source, task.target))
    (i, j), cost = task.K.T, np.zeros((len(Cs), len(Ct)))
    cost[i], cost[:, j] = 1, 1
    cost[i, j] = 0
    plan = ot.gromov.fused_gromov_wasserstein(cost, Cs, Ct, alpha=GW_SHARE, numItermaxEmd=10**7)
    return plan.argmax(1)


def _distances(side, kind):
    if kind == "points":
        distances = pairwise_distances(side.astype(float))
    else:
        distances = shortest_path(side, directed=False, unweighted=True)
        unreachable = np.isinf(distances)
        distances[unreachable] = distances[~unreachable].max() + 1
    return distances / distances.max()
