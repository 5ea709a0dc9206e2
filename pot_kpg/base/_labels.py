"""The reader of labels: of any type, with marks for the unlabelled rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from ._arrays import as_float64, refuse_entries, to_host
from ._backends import Array
from ._errors import warn
from ._limits import require_memory
from ._names import Names, aligned, is_anndata, is_whole, table_of
from ._sparse import is_sparse
from ._threads import GLOBAL_STATE
from ._values import MISSING, as_array, narrowed

# How files and people write "no label", in lower case. Each may also be a class, so it only warns.
_BLANKS = ("", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "none", "null")
_WRAPPED = tuple(2**bits - 1 for bits in (8, 16, 32, 64))  # -1 as an unsigned integer
_MOST_CLASSES = 30  # that a column may hold, unless it has `_ROWS_PER_CLASS` rows for each
_ROWS_PER_CLASS = 3


@dataclass(frozen=True)
class Labels:
    """Which rows of an argument are labelled, and their labels."""

    name: str
    labelled: np.ndarray
    values: np.ndarray
    unknown: np.ndarray  # the rows that are marked with -1, and not merely missing

    @property
    def may_hide_a_class(self) -> bool:
        """Whether there is one class beside -1, as with the two classes -1 and 1."""
        return bool(self.unknown.any()) and len(np.unique(self.values)) == 1

    @property
    def hidden_class_message(self) -> str:
        return (
            f"{self.name} has only the class {self.values[0]} besides -1, the mark of no label. "
            "If -1 is a class, rename it; if not, mark those rows with None or NaN."
        )

    def codes(self, classes: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place among the classes, or -1; and the classes, which are its own if None."""
        if not self.labelled.any():
            raise ValueError(
                f"{self.name} has no labelled row: all are -1, None or NaN. Label at least one row "
                "of each class; suggest_keypoints says which."
            )
        classes = np.unique(self.values) if classes is None else classes
        places = {label: place for place, label in enumerate(classes.tolist())}
        if strangers := sorted(set(self.values.tolist()) - set(places)):
            raise ValueError(
                f"{self.name} has the labelled classes {strangers}, which the source lacks: it has "
                f"{classes.tolist()}. Add them to the source, or mark those rows with -1."
            )
        codes = np.full(len(self.labelled), -1)
        codes[self.labelled] = [places[label] for label in self.values.tolist()]
        return codes, classes

    def one_hot(self, classes: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A row for each label, all 0 where there is none; and the classes."""
        codes, classes = self.codes(classes)
        what = f"{self.name}, with {len(classes):,} classes on {len(codes):,} rows,"
        require_memory(what, 32 * len(codes) * len(classes), "Merge classes, or use fewer rows.")
        return np.equal.outer(codes, np.arange(len(classes))) * 1.0, classes


def read_labels(
    name: str, y: Array, size: int | None = None, names: Names = None, unknown: Any = -1
) -> Labels:
    """None, NaN, a masked entry and `unknown` mark no label. `names` are those of the rows."""
    y = _read_column(name, aligned(name, y, names))
    if size is not None and len(y) != size:
        raise ValueError(f"{name} must have one label for each of the {size} rows, got {len(y)}.")
    texts = np.array([_text(label) for label in y], dtype=object)
    marked = np.isin(texts, () if unknown is None else (_text(unknown), f"{unknown}.0"))
    labelled = ~(marked | np.isin(texts, MISSING))
    values = y[labelled]
    if values.dtype == object:
        if len({isinstance(label, str) for label in values}) > 1:
            raise ValueError(f"{name} mixes strings and numbers. Use one type of label.")
        values = _classes(values)
    if values.dtype.kind == "f" and not (np.isfinite(values) & (values == values.round())).all():
        raise ValueError(
            f"Unknown label type: {name} holds continuous values, but classes are expected. Use "
            "whole numbers or strings; transform_labels takes values with continuous=True."
        )
    for mark in _doubtful_marks(set(texts[labelled])):
        warn(
            f"{name} holds {mark!r}, which is read as a class but may mean no label, as a blank or "
            "a -1 that its dtype could not hold. Mark unlabelled rows with None, or with -1 among "
            "signed integers; if it is a class, rename it."
        )
    return Labels(name, labelled, values, marked)


def shared_codes(sides: list[Labels]) -> tuple[list[np.ndarray], np.ndarray]:
    """For each side, each row's place among the classes of all, or -1; and those classes."""
    given = [side.values for side in sides if len(side.values)]
    if len({values.dtype.kind == "U" for values in given}) > 1:
        first, second = (side.name for side in sides)
        raise ValueError(
            f"One of {first} and {second} holds strings and the other numbers. Use one type."
        )
    joined = np.concatenate(given or [np.empty(0)])
    if joined.dtype.kind == "f" and len(joined):  # as of int64 beside floats or uint64
        joined = _classes(np.concatenate([values.astype(object) for values in given]))
    classes = np.unique(joined)
    codes = [np.full(len(side.labelled), -1) for side in sides]
    for code, side in zip(codes, sides, strict=True):
        code[side.labelled] = np.searchsorted(classes, side.values.astype(classes.dtype))
    return codes, classes


def read_classes(
    name: str, y: Array, size: int, names: Names = None
) -> tuple[np.ndarray, np.ndarray]:
    """Labels that say which classes there are: one-hot, and those classes."""
    labels = read_labels(name, y, size, names)
    if labels.may_hide_a_class:
        warn(labels.hidden_class_message)
    return labels.one_hot()


def read_values(name: str, values: Array, size: int, names: Names = None) -> np.ndarray:
    """A vector or a matrix of measurements in float64, with NaN where one is missing."""
    values = aligned(name, values, names)
    values = values if is_anndata(values) else table_of(name, values)
    if not is_sparse(values) and (held := as_array(name, values)).dtype == object:
        values = np.frompyfunc(lambda x: np.nan if _text(x) in MISSING else x, 1, 1)(held)
    values = as_float64(name, to_host(name, values))
    if values.ndim not in (1, 2) or len(values) != size:
        raise ValueError(
            f"{name} must hold values for each of the {size} rows, got shape {values.shape}."
        )
    refuse_entries(name, values, np.isinf(values), "finite values, or NaN where one is missing")
    return values


def is_continuous(name: str, values: Array) -> bool:
    """Whether values are measurements and not classes: a matrix, or a column with fractions."""
    if is_sparse(values):
        return True
    held = as_array(name, values)
    if held.ndim == 2 and held.shape[1] > 1:
        return True
    known = np.array([x for x in held.ravel() if _text(x) not in MISSING])
    if known.dtype.kind not in "iuf" or "categor" in str(getattr(values, "dtype", "")).lower():
        return False
    if known.dtype.kind == "f" and not (np.isfinite(known) & (known == known.round())).all():
        return True
    count = len(np.unique(known))
    if count > max(_MOST_CLASSES, len(known) / _ROWS_PER_CLASS):
        raise ValueError(
            f"{name} has {count} distinct whole numbers on {len(known)} rows, too many to be taken "
            "for classes. Pass continuous=True for measurements, or continuous=False for classes."
        )
    return False


def _classes(labels: np.ndarray) -> np.ndarray:
    """Objects in one dtype. Whole numbers that floats would round stay integers."""
    typed = np.array(labels.tolist())
    if typed.dtype.kind == "f" and narrowed(labels).dtype == object and all(map(is_whole, labels)):
        return narrowed(np.array([int(label) for label in labels], dtype=object))
    return typed


def _read_column(name: str, y: Array) -> np.ndarray:
    if y is None or isinstance(y, str):
        raise ValueError(f"{name} should be a 1d array of labels, got {y!r}.")
    y = as_array(name, y)
    if y.dtype.kind == "c" or y.ndim != 1:
        with GLOBAL_STATE:
            return column_or_1d(y, warn=True, input_name=name)
    return y


def _text(label: Any) -> str:
    if label is None:
        return "nan"
    return label.decode("latin-1") if isinstance(label, bytes) else str(label)


def _doubtful_marks(classes: set[str]) -> list[str]:
    """The classes that look like a blank, or like what is left of -1."""
    marks = {text for text in classes if text.strip().lower() in _BLANKS}
    if "-" in classes and "+" not in classes:
        marks.add("-")
    # By value and not by dtype, since a wrapped -1 outlives its dtype in a list, a cast or a file.
    for wrapped in _WRAPPED:
        if not classes & {f"{wrapped - 1}", f"{wrapped - 1}.0"}:
            marks |= classes & {f"{wrapped}", f"{wrapped}.0"}
    return sorted(marks)
