"""Labels as users hold them: of any type, with marks for the unlabelled rows."""

from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from ..problem._arrays import Array


def _is_unlabelled(label: Any) -> bool:
    # NumPy turns -1 and NaN among strings into strings, and pandas has an NA of its own.
    return label is None or str(label) in ("-1", "-1.0", "nan", "<NA>")


def read_labels(name: str, y: Array, size: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are labelled, and their labels."""
    if y is None:
        raise ValueError(f"{name} should be a 1d array of labels, got None.")
    y = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    y = column_or_1d(y, warn=True, input_name=name) if y.dtype.kind == "c" or y.ndim != 1 else y
    if size is not None and len(y) != size:
        raise ValueError(f"{name} must have one label for each of the {size} rows, got {len(y)}.")
    labelled = np.array([not _is_unlabelled(label) for label in y], dtype=bool)
    labels = y[labelled]
    if labels.dtype == object:
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError(f"{name} mixes strings and numbers. Use one type of label.")
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ValueError(
            f"Unknown label type: {name} holds continuous values, but classes are expected. Use "
            "whole numbers or strings; transform_labels takes values with continuous=True."
        )
    return labelled, labels


def one_hot(
    name: str, y: Array, size: int, classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A row for each label, all 0 where there is none; and the classes, if not given."""
    labelled, labels = read_labels(name, y, size)
    if not labelled.any():
        raise ValueError(
            f"{name} has no labelled row: all are -1, None or NaN. Label at least one row of each "
            "class; suggest_keypoints says which."
        )
    classes = np.unique(labels) if classes is None else classes
    columns = {label: column for column, label in enumerate(classes.tolist())}
    strangers = sorted(set(labels.tolist()) - set(columns))
    if strangers:
        raise ValueError(
            f"{name} has the labelled classes {strangers}, which the source lacks: it has "
            f"{classes.tolist()}. Add them to the source, or mark those rows with -1."
        )
    Y = np.zeros((size, len(classes)))
    Y[labelled, [columns[label] for label in labels.tolist()]] = 1
    return Y, classes


def is_continuous(values: Array) -> bool:
    """Whether values are measurements and not classes: a matrix, or a vector with fractions."""
    if np.ndim(values) == 2 and np.shape(values)[1] > 1:
        return True
    values = np.asarray(values)
    return values.dtype.kind == "f" and bool((np.nan_to_num(values) % 1).any())
