"""The real tasks of the adaptation benchmark. docs/data.md names the sources of the files."""

import numpy as np
from sklearn.preprocessing import normalize, scale

EIGHT = [
    ("decaf6 webcam", "googlenet amazon"),
    ("decaf6 dslr", "googlenet webcam"),
    ("googlenet amazon", "decaf6 webcam"),
    ("surf caltech", "googlenet dslr"),
    ("googlenet amazon", "surf webcam"),
    ("mfeat fac", "mfeat pix"),
    ("mfeat pix", "mfeat fou"),
    ("mfeat kar", "mfeat zer"),
]
HARDER = [
    ("googlenet webcam", "surf amazon"),
    ("googlenet amazon", "surf caltech"),
    ("decaf6 webcam", "surf dslr"),
    ("mfeat fou", "mfeat kar"),
    ("mfeat zer", "mfeat fac"),
    ("mfeat pix", "mfeat mor"),
]


def load(folder, name, half=None):
    """Points and classes from 0 up. Of mfeat, one of two disjoint random halves."""
    features, part = name.split()
    if features == "mfeat":
        data = np.load(folder / "mfeat.npz")
        rows = np.random.default_rng(1).permutation(2000).reshape(2, -1)[half].ravel()
        return scale(data["X_" + part].astype(float))[rows], data["y"][rows]
    data = np.load(folder / f"office_caltech_{features}.npz")
    X, y = data["X_" + part].astype(float), np.unique(data["y_" + part], return_inverse=True)[1]
    order = np.random.default_rng(1).permutation(len(y))
    return (scale(normalize(X, "l1")) if features == "surf" else X)[order], y[order]


def adaptation(folder, names):
    return [(*load(folder, source, 0), *load(folder, target, 1)) for source, target in names]


def thinned(task, shares):
    """The task with each target class cut to a share of its rows."""
    Xs, ys, Xt, yt = task
    counts = np.round(shares * np.bincount(yt)).astype(int)
    rows = np.sort(np.concatenate([np.flatnonzero(yt == c)[:n] for c, n in enumerate(counts)]))
    return Xs, ys, Xt[rows], yt[rows]


def digit_pairs(folder, related=True):
    """100 classes of 8 rows, each two digits side by side. An unrelated source has them renamed."""
    rng, task = np.random.default_rng(1), []
    for half, view in enumerate(("mfeat kar", "mfeat fac")):
        X, y = load(folder, view, half)
        classes = rng.permutation(800) % 100
        left, right = (
            [rng.choice(np.flatnonzero(y == d)) for d in ds] for ds in divmod(classes, 10)
        )
        task += [np.hstack([X[left], X[right]]), classes]
    task[1] = task[1] if related else rng.permutation(100)[task[1]]
    return tuple(task)


def paired_views(folder):
    """Two views of the same rows, with unit length, and the target shuffled."""
    snare, cite, mfeat = (np.load(folder / f"{n}.npz") for n in ("snareseq", "citeseq", "mfeat"))
    views = {
        "SNARE-seq": (snare["X_atac"], snare["X_rna"]),
        "mfeat": [scale(mfeat[view].astype(float))[::2] for view in ("X_fac", "X_pix")],
        "CITE-seq": (cite["X_adt"], cite["X_rna"]),
    }
    for name, pair in views.items():
        Xs, Xt = (normalize(X.astype(float)) for X in pair)
        order = np.random.default_rng(1).permutation(len(Xs))
        yield name, Xs, Xt[order], np.argsort(order)


def draw_labels(yt, draw, per_class=1):
    """The target's labels with all but a few a class hidden."""
    rng, y = np.random.default_rng(draw), np.full(len(yt), -1)
    for c in np.unique(yt):
        y[rng.permutation(np.flatnonzero(yt == c))[:per_class]] = c
    return y
