"""Out-of-fold screener scores, the threshold on them, and the recall that each threshold keeps."""

import warnings
from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.parallel import Parallel, delayed

from sksegment.core import Table, class_probabilities, progress, requested_metadata

from ._stages import fit_stage
from ._subsets import make_image_folds

_Folds = list[tuple[np.ndarray, np.ndarray]]
#: The quantiles of each class's scores at which a screening curve is evaluated.
_CURVE_QUANTILES = np.linspace(0, 1, 201)
#: A screener that rejects a smaller fraction of the rows saves less time than it costs.
_MIN_REJECTED_FRACTION = 0.05


def make_folds(cv: Any, X: Table, y: np.ndarray, groups: np.ndarray) -> _Folds:
    """Return the training and held-out row indices for a fold count, a splitter or splits."""
    if isinstance(cv, Integral):
        return make_image_folds(y, groups, int(cv))
    splitter = check_cv(cv)
    uses_groups = requested_metadata(splitter, "split", ["groups"])
    rows = np.arange(len(y))  # Indexing it converts boolean masks.
    splits = splitter.split(X, y, groups if uses_groups else None)
    return [(rows[train], rows[held_out]) for train, held_out in splits]


def sum_foreground(
    probabilities: np.ndarray, classes: np.ndarray, background: Hashable
) -> np.ndarray:
    """Return each row's score: its probability of not being `background`."""
    # A sum keeps the small values that one minus the background's probability would lose.
    return probabilities @ (classes != background).astype(float)


def score_out_of_fold(
    screener: BaseEstimator,
    X: Table,
    y: np.ndarray,
    metadata: Mapping[str, object],
    folds: _Folds,
    background: Hashable,
    n_jobs: int | None,
) -> np.ndarray:
    """Return each row's mean score over the folds that hold it out, or NaN if none scores it."""
    totals = np.zeros(len(y))
    counts = np.zeros(len(y))
    fold_scores = Parallel(n_jobs, return_as="generator")(
        delayed(_score_fold)(screener, X, y, metadata, fold, background) for fold in folds
    )
    for (_, held_out), scores in zip(
        progress(folds, "Screening held-out images"), fold_scores, strict=True
    ):
        totals[held_out] += np.nan_to_num(scores)
        counts[held_out] += ~np.isnan(scores)
    return np.divide(totals, counts, out=np.full(len(y), np.nan), where=counts > 0)


def _score_fold(
    screener: BaseEstimator,
    X: Table,
    y: np.ndarray,
    metadata: Mapping[str, object],
    fold: tuple[np.ndarray, np.ndarray],
    background: Hashable,
) -> np.ndarray:
    """Score a fold's held-out rows; NaN for the classes that its training rows lack."""
    train, held_out = fold
    train_classes = np.unique(y[train])
    if len(train_classes) < 2:
        return np.full(len(held_out), np.nan)
    fitted, _ = fit_stage(screener, X, y, metadata, train)
    classes = np.unique(y)
    probabilities = class_probabilities(fitted, _safe_indexing(X, held_out), classes)
    scores = sum_foreground(probabilities, classes, background)
    return np.where(np.isin(y[held_out], train_classes), scores, np.nan)


def select_threshold(
    scores: np.ndarray, y: np.ndarray, background: Hashable, sensitivity: float
) -> float:
    """Return the threshold that rejects most background while each class has `sensitivity`."""
    has_score = ~np.isnan(scores)
    scores = scores[has_score]
    y = y[has_score]
    class_thresholds = []
    for label in np.unique(y[y != background]):
        sorted_scores = np.sort(scores[y == label])[::-1]
        sensitivities = np.arange(1, len(sorted_scores) + 1) / len(sorted_scores)
        class_thresholds.append(sorted_scores[np.searchsorted(sensitivities, sensitivity)])
    rejected_scores = scores[(y == background) & (scores < min(class_thresholds, default=0))]
    if not len(rejected_scores):
        return 0.0
    # The lowest threshold that rejects the same background lets more foreground pass.
    max_rejected = rejected_scores.max()
    midpoint = (max_rejected + scores[scores > max_rejected].min()) / 2
    return float(max(midpoint, np.nextafter(max_rejected, np.inf)))


def compute_screening_curve(
    scores: np.ndarray, y: np.ndarray, background: Hashable, threshold: float
) -> dict[str, np.ndarray]:
    """Compute the rejected fraction and each foreground class's recall against the threshold.

    The thresholds are quantiles of each class's scores, and `threshold`. A NaN score passes.
    """
    scores = np.nan_to_num(scores, nan=np.inf)
    classes = np.unique(y)
    class_scores = [np.sort(scores[y == label]) for label in classes]
    quantiles = np.concatenate(
        [np.quantile(values, _CURVE_QUANTILES, method="lower") for values in class_scores]
    )
    thresholds = np.union1d(np.nextafter(quantiles[quantiles <= 1], 2), [0, threshold])
    rejected_counts = np.array([values.searchsorted(thresholds) for values in class_scores])
    recall = 1 - rejected_counts / [[len(values)] for values in class_scores]
    return {
        "thresholds": thresholds,
        "rejected_fraction": rejected_counts.sum(axis=0) / len(y),
        "classes": classes[classes != background],
        "recall": recall[classes != background],
    }


def warn_if_ineffective(
    rejected_fraction: float, sensitivity: float, curve: dict[str, np.ndarray]
) -> None:
    """Warn if the screener rejects too few rows, and name a sensitivity that rejects more."""
    if rejected_fraction >= _MIN_REJECTED_FRACTION or not len(curve["classes"]):
        return
    fixes = "another screener, or screener='passthrough'"
    if len(effective := np.flatnonzero(curve["rejected_fraction"] >= 2 * _MIN_REJECTED_FRACTION)):
        recall = np.floor(100 * curve["recall"][:, effective[0]].min()) / 100
        fraction = curve["rejected_fraction"][effective[0]]
        if 0 < recall < sensitivity:
            fixes = f"sensitivity={recall:g}, which rejects {fraction:.0%} or more, {fixes}"
    warnings.warn(
        f"The screener rejects {rejected_fraction:.1%} of the held-out rows at "
        f"sensitivity={sensitivity:g}, so the cascade is slower than final_estimator alone. "
        f"Use {fixes}.",
        stacklevel=3,
    )
