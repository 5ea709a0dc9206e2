"""Ways to put scores on a common scale."""

import numpy as np


def standardise(scores: np.ndarray, evenness: float = 1.0) -> np.ndarray:
    """Centred columns with a joint spread of 1. `evenness` 1 gives each column that spread."""
    centred = scores - scores.mean(0)
    spreads = centred.std(0)
    varies = spreads > 1e-9 * np.abs(scores).max(0)
    centred *= varies / np.where(varies, spreads, 1) ** evenness
    return centred / (centred.std() or 1.0)


def unit_rows(X: np.ndarray) -> np.ndarray:
    """A row that is 0 but for rounding is left as it is.

    scikit-learn's ``normalize`` does the same, but its checks took a tenth of a small match.
    """
    lengths = np.sqrt(np.einsum("ij,ij->i", X, X))[:, None]
    return X / np.where(lengths < 10 * np.finfo(lengths.dtype).eps, 1, lengths)


def on_sphere(Z: np.ndarray, dimension: float) -> np.ndarray:
    """The directions of rows about 1 long.

    In few dimensions they would lose the radius, so a coordinate is added first.
    """
    Z = np.c_[Z, np.full(len(Z), 2 / np.sqrt(dimension))]
    return Z / np.linalg.norm(Z, axis=1, keepdims=True)
