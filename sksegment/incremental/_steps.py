"""Train and apply the classifier of one step."""

from functools import cache

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from threadpoolctl import ThreadpoolController

from sksegment.core import class_probabilities, fit_with_metadata, map_threads, seeded_clone

#: The number of adjacency steps over which a rare class's sampling priority spreads.
_PRIORITY_RADIUS = 4
_ROWS_PER_TASK = 8192


@cache
def _get_openmp_controller() -> ThreadpoolController:
    """Return the controller that limits each classifier to one OpenMP thread.

    Folds and blocks of rows run in parallel instead. OpenMP threads synchronise at every tree node,
    which makes boosting several times slower as soon as a core is busy.
    """
    return ThreadpoolController().select(user_api="openmp")


def fit_clone(
    estimator: BaseEstimator,
    features: np.ndarray,
    target: np.ndarray,
    groups: np.ndarray,
    seed: int,
) -> BaseEstimator:
    """Fit a seeded copy of a classifier, or a constant one if the rows are all of one class."""
    if np.all(target == target[0]):
        return DummyClassifier().fit(features, target)
    with _get_openmp_controller().limit(limits=1):
        model = seeded_clone(estimator, np.random.RandomState(seed))
        return fit_with_metadata(model, features, target, groups=groups)


def predict_probabilities(
    model: BaseEstimator, features: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Return a classifier's probabilities of `classes`."""

    def predict_block(block: np.ndarray) -> np.ndarray:
        with _get_openmp_controller().limit(limits=1):
            return class_probabilities(model, block, classes)

    blocks = np.array_split(features, -(-len(features) // _ROWS_PER_TASK))
    return np.concatenate(map_threads(predict_block, blocks))


def predict_membership(model: BaseEstimator, features: np.ndarray) -> np.ndarray:
    """Return a binary classifier's probability of the positive class for each row."""
    return predict_probabilities(model, features, np.array([0, 1]))[:, 1]


def select_members(scores: np.ndarray, threshold: float, required: bool) -> np.ndarray:
    """Threshold one image's scores; if `required`, the highest one is always a member."""
    members = scores > threshold
    members[scores.argmax()] |= required
    return members


def find_best_threshold(scores: np.ndarray, y_true: np.ndarray, sizes: np.ndarray) -> float:
    """Return the threshold with the highest Dice, with the rows weighted by `sizes`."""
    levels, ranks = np.unique(-scores, return_inverse=True)
    if len(levels) == 1:
        return 0.5
    true_positives = np.bincount(ranks, sizes * y_true).cumsum()
    predicted_positives = np.bincount(ranks, sizes).cumsum()
    best_index = np.argmax((true_positives / (predicted_positives + true_positives[-1]))[:-1])
    return -float(levels[best_index : best_index + 2].mean(dtype=float))


def sample_rows(
    target: np.ndarray, adjacency: sparse.csr_array, max_rows: int | None, seed: int
) -> np.ndarray:
    """Sample at most `max_rows` rows, prioritising rare classes and the rows near them."""
    if max_rows is None or len(target) <= max_rows:
        return np.arange(len(target))
    priority = 1 / np.bincount(target)[target]
    degrees = np.maximum(np.diff(adjacency.indptr), 1)
    for _ in range(_PRIORITY_RADIUS):
        priority = np.maximum(priority, adjacency @ priority / degrees)
    keys = np.random.default_rng(seed).exponential(size=len(target)) / priority
    return np.sort(np.argpartition(keys, max_rows)[:max_rows])
