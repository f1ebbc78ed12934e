"""Predict each training image with a model that has not seen its patient."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from sklearn.base import clone

from sksegment._cases import MemmapStore
from sksegment.core import UNKNOWN, Image, complete_folds, count_values, map_threads

from ._base import BaseSegmenter


def cross_predict(
    segmenter: BaseSegmenter,
    images: Sequence[Image],
    labels: Sequence[np.ndarray],
    groups: np.ndarray,
    folds: Sequence[tuple[np.ndarray, np.ndarray]],
) -> list[Image]:
    """Compute out-of-fold probabilities for the training images.

    Parameters
    ----------
    segmenter : BaseSegmenter
        The stage to fit to each fold. Its preprocessor only resamples.
    images : sequence of Image
        Prepared images.
    labels : sequence of ndarray
        Their label maps, -1 where unknown.
    groups : ndarray of shape (n_images,)
        Each image's patient, as a number.
    folds : sequence of (ndarray, ndarray)
        As `TrainingSet.folds` returns them.

    Returns
    -------
    list of Image
        One channel for each class in `labels`; 0 for a class that a fold could not learn.
    """
    classes = sorted(set().union(*map(count_values, labels)) - {UNKNOWN})
    probabilities: dict[int, Image] = {}

    def predict_fold(fold: tuple[np.ndarray, np.ndarray]) -> None:
        train, held_out = fold
        fitted = clone(segmenter)._fit_stage(
            [images[index] for index in train], [labels[index] for index in train], groups[train]
        )
        for index in held_out.tolist():
            scores = cast(Image, fitted.predict_image(images[index], True, quality=False)[1])
            all_scores = np.zeros((*scores.shape, len(classes)), np.float32)
            all_scores[..., np.searchsorted(classes, fitted.classes_)] = scores.array
            probabilities[index] = scores.with_array(store.store_array(all_scores))

    with MemmapStore() as store:
        map_threads(predict_fold, folds)
    return [probabilities[index] for index in range(len(images))]


def fit_with_held_out(
    stage: BaseSegmenter,
    images: Sequence[Image],
    labels: Sequence[np.ndarray],
    groups: np.ndarray,
    rng: np.random.RandomState,
) -> list[Image] | None:
    """Fit a stage of another segmenter, and compute its out-of-fold probabilities.

    Parameters
    ----------
    stage : BaseSegmenter
        The segmenter to fit, in place. Its preprocessor only resamples.
    images : sequence of Image
        Prepared images.
    labels : sequence of ndarray
        Their label maps, -1 where unknown.
    groups : ndarray of shape (n_images,)
        Each image's patient, as a number.
    rng : RandomState
        Shuffles the two folds, unless the stage uses `TrainingSet.on_cross_prediction`.

    Returns
    -------
    list of Image or None
        One channel for each of the stage's classes. None if no image can be held out.
    """
    reported: list[list[Image]] = []
    stage._fit_stage(images, labels, groups, on_cross_prediction=reported.append)
    if reported:
        return reported[0] or None
    present = np.array([np.isin(stage.classes_, [*count_values(mask)]) for mask in labels])
    folds = complete_folds(present, groups, 2, rng)
    return cross_predict(stage, images, labels, groups, folds) if folds else None
