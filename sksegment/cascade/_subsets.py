"""Row subsets: cross-validation folds, and subsamples that bound the cost of a fit."""

from collections.abc import Hashable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, check_random_state, column_or_1d, indexable
from sklearn.utils.multiclass import check_classification_targets

from sksegment.core import Rows, Seed, Table, held_out_folds, row_patients


def check_rows(X: Table, y: ArrayLike) -> tuple[Table, np.ndarray]:
    """Validate that `y` has one class label per row, without converting `X`."""
    y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
    check_classification_targets(y)
    return tuple(indexable(X, y))


def get_row_groups(X: Table, y: np.ndarray, groups: ArrayLike | None) -> np.ndarray:
    """Return `groups`, or else each row's patient in a lazy table, or else zeros."""
    if groups is None:
        return row_patients(X) if isinstance(X, Rows) else np.zeros(len(y), dtype=np.intp)
    groups = np.asarray(groups)
    if len(groups) != len(y):
        held_out_folds(y, groups, 2)  # Raises the error that explains the mismatch.
    return groups


def make_image_folds(
    y: np.ndarray, groups: np.ndarray, n_splits: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Hold out whole images or, if there is only one, a contiguous range of each class."""
    if np.all(groups == groups[0]):
        # Ranges of all the rows would hold out whole classes once a sampler has sorted by class.
        groups = np.empty(len(y), dtype=np.intp)
        for label in np.unique(y):
            rows = np.flatnonzero(y == label)
            groups[rows] = np.arange(len(rows)) * n_splits // len(rows)
    return held_out_folds(y, groups, n_splits)


def sample_rows(y: np.ndarray, max_rows: int | None, random_state: Seed) -> np.ndarray:
    """Return at most `max_rows` sorted indices, stratified with a minimum for rare classes."""
    if max_rows is None or len(y) <= max_rows:
        return np.arange(len(y))
    rng = check_random_state(random_state)
    labels, counts = np.unique(y, return_counts=True)
    reserved = np.minimum(counts, max(1, max_rows // (10 * len(labels))))
    unreserved = counts - reserved
    remaining_budget = max(0, max_rows - reserved.sum())
    cumulative_quotas = np.cumsum(unreserved) * remaining_budget // max(1, unreserved.sum())
    quotas = reserved + np.diff(cumulative_quotas, prepend=0)
    class_samples = [
        rng.choice(np.flatnonzero(y == label), quota, replace=False)
        for label, quota in zip(labels, quotas, strict=True)
    ]
    return np.sort(np.concatenate(class_samples))


def select_background(X: Table, y: np.ndarray, background: Hashable) -> Hashable:
    """Validate `background`, or select the most frequent class if it is None.

    The smallest of numeric labels is the background by convention, unless it is rare in an array.
    """
    classes, counts = np.unique(y, return_counts=True)
    labels = classes.tolist()
    if background is None:
        is_conventional = isinstance(labels[0], Real) and (
            isinstance(X, Rows) or 2 * counts[0] >= counts.max()
        )
        return labels[0 if is_conventional else counts.argmax()]
    if background not in labels:
        raise ValueError(
            f"background must be None or one of the classes {labels}; got {background!r}."
        )
    return background
