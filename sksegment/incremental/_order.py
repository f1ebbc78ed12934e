"""Select the order in which the classes are detected."""

from collections.abc import Callable, Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state, check_scalar, check_X_y

from sksegment.core import Seed

from ._extrinsic import join_features
from ._training import SuperpixelTrainingSet


def neighbor_overlap(
    X: ArrayLike, y: ArrayLike, n_neighbors: int = 10, *, random_state: Seed = None
) -> np.ndarray:
    """Measure how well each feature alone separates each class.

    The score is the fraction of a class's rows' nearest neighbours along that feature that are of
    the same class: 1 if the class overlaps with no other. A row is not its own neighbour.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
        The features.
    y : array-like of shape (n_rows,)
        The classes.
    n_neighbors : int, default=10
        The number of neighbours, or all the other rows if there are fewer.
    random_state : int, RandomState or None, default=None
        The seed for breaking ties between rows of equal value.

    Returns
    -------
    ndarray of shape (n_features, n_classes)
        The scores, for the sorted classes.

    Raises
    ------
    ValueError
        If `n_neighbors` is less than 1, or `X` has fewer than 2 rows.

    Examples
    --------
    >>> neighbor_overlap([[0], [1], [10], [12], [15]], [0, 0, 1, 0, 1], 1).round(2).tolist()
    [[0.67, 0.0]]
    """
    check_scalar(n_neighbors, "n_neighbors", Integral, min_val=1)
    features, labels = check_X_y(X, y, ensure_min_samples=2)
    # Adjacent rows tend to have the same class, which would inflate a binary feature's score.
    shuffled = check_random_state(random_state).permutation(len(labels))
    _, codes, counts = np.unique(labels[shuffled], return_inverse=True, return_counts=True)
    k = min(n_neighbors, len(codes) - 1)
    ranks = np.arange(len(codes))
    scores = []
    for column in features.T:
        order = np.argsort(column[shuffled], kind="stable")
        values = column[shuffled[order]].astype(float)
        classes = codes[order]
        # A row and its neighbours are a window of k + 1 sorted rows. The window advances while the
        # row that it gains is nearer than the one that it drops.
        starts = np.searchsorted(values[: -k - 1] + values[k + 1 :], 2 * values)
        starts = np.clip(starts, ranks - k, ranks)
        same_class_counts = sum(classes[starts + step] == classes for step in range(k + 1)) - 1
        scores.append(np.bincount(classes, same_class_counts) / (k * counts))
    return np.array(scores)


def select_class_order(
    order: str | Sequence[int],
    classes: np.ndarray,
    data: SuperpixelTrainingSet,
    intrinsic: np.ndarray,
    estimator: BaseEstimator,
    n_neighbors: int,
    cv: int,
    extrinsic_weight: float | None,
) -> list[int]:
    """Convert the `order` parameter to indices into `classes`."""
    codes = range(len(classes))
    order_value = np.asarray(order).tolist()
    if order_value == "random":
        return np.random.default_rng(data.seed).permutation(codes).tolist()
    if order_value in ("overlap", "cv", "error_rate"):
        extrinsic = [
            StandardScaler().fit_transform(data.compute_extrinsic(data.codes == c)) for c in codes
        ]
        if order_value == "overlap":
            return order_by_overlap(data, intrinsic, extrinsic, n_neighbors)
        by_error_rate = order_value == "error_rate"
        return order_by_cross_validation(
            data, intrinsic, extrinsic, estimator, cv, by_error_rate, extrinsic_weight
        )
    # Labels absent from the training set are skipped, so that one order serves every fold.
    labels = classes.tolist()
    listed_labels = order_value if isinstance(order_value, list) else []
    class_indices = [labels.index(label) for label in listed_labels if label in labels]
    if sorted(class_indices) != list(codes):
        raise ValueError(
            "order must be 'overlap', 'cv', 'error_rate', 'random' or a list with each of "
            f"{labels} once; got {order!r}."
        )
    return class_indices


def order_by_overlap(
    data: SuperpixelTrainingSet,
    intrinsic: np.ndarray,
    extrinsic: Sequence[np.ndarray],
    n_neighbors: int,
) -> list[int]:
    """Order the classes by the best `neighbor_overlap` among the features known at each step."""
    rows = data.sample_labeled_rows(data.codes)
    best = np.zeros((1 + len(extrinsic), len(extrinsic)))
    for index, block in enumerate([*extrinsic, intrinsic]):
        scores = neighbor_overlap(
            block[rows], data.codes[rows], n_neighbors, random_state=data.seed
        )
        best[index, np.unique(data.codes[rows])] = scores.max(axis=0)
    return _order_greedily(
        len(extrinsic), lambda previous_codes, code: best[[*previous_codes, -1], code].max()
    )


def order_by_cross_validation(
    data: SuperpixelTrainingSet,
    intrinsic: np.ndarray,
    extrinsic: Sequence[np.ndarray],
    estimator: BaseEstimator,
    cv: int,
    by_error_rate: bool,
    extrinsic_weight: float | None,
) -> list[int]:
    """Order the classes by their binary classifiers' held-out Dice, or their error rates."""

    def score_candidate(previous_codes: list[int], code: int) -> float:
        features = join_features(
            [intrinsic, *(extrinsic[previous] for previous in previous_codes)], extrinsic_weight
        )
        target = (data.codes == code).astype(int)
        scores = data.predict_out_of_fold(
            estimator, features, target, data.sample_labeled_rows(target), cv
        )
        y_pred = scores[data.labeled_rows] > 0.5
        y_true = target[data.labeled_rows] == 1
        if by_error_rate:
            return np.mean(y_pred == y_true)
        sizes = data.sizes[data.labeled_rows]
        return 2 * sizes[y_pred & y_true].sum() / (sizes[y_pred].sum() + sizes[y_true].sum())

    return _order_greedily(len(extrinsic), score_candidate)


def _order_greedily(
    n_classes: int, score_candidate: Callable[[list[int], int], float]
) -> list[int]:
    """Repeatedly select the class with the highest score, given the previous ones.

    `score_candidate` takes the classes selected so far and a candidate, and returns at most 1.
    """
    order: list[int] = []
    remaining = list(range(n_classes))
    while len(remaining) > 1:
        scores = []
        for candidate in remaining:
            scores.append(score_candidate(order, candidate))
            if scores[-1] >= 1:  # This is the maximum, and a score may cost several fits.
                break
        order.append(remaining.pop(int(np.argmax(scores))))
    return order + remaining
