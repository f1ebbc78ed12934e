"""Tune the decision thresholds between classes for Dice."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

#: Keeps a probability of 0, as a forest or a kNN gives, from ever winning.
_MIN_PROBABILITY = 1e-12
_OFFSETS = np.linspace(-10, 10, 401)
_SWEEP_COUNT = 2
#: The Dice that each unit of a weight's logarithm must gain.
_L1_PENALTY, _SINGLE_IMAGE_L1_PENALTY = 1e-4, 0.02


def tune_class_weights(
    probabilities: np.ndarray, volumes: np.ndarray, n_held_out: int = 0
) -> np.ndarray:
    """Return the class weights whose weighted argmax maximises the mean foreground Dice.

    `volumes` has the number of voxels of each class that each row represents. With two classes the
    weights are a threshold at ``1 / (1 + weights[1])``. One or two held-out images predict the next
    image poorly, so the penalty is larger for a small `n_held_out`.
    """
    penalty = _L1_PENALTY + (_SINGLE_IMAGE_L1_PENALTY / n_held_out**2 if n_held_out else 0)
    scores = np.log(np.maximum(probabilities, _MIN_PROBABILITY))
    sizes, true_volumes = volumes.sum(axis=1), volumes.sum(axis=0)
    present = 1 + np.flatnonzero(true_volumes[1:] > 0)
    n_rows, n_classes = scores.shape
    offsets, rows = np.zeros(n_classes), np.arange(n_rows)
    top_class = scores.argmax(axis=1)
    for label in np.tile(present, _SWEEP_COUNT if n_classes > 2 else 1):
        offsets[label] = -np.inf
        runner_up, is_top = top_class.copy(), top_class == label
        runner_up[is_top] = (scores[is_top] + offsets).argmax(axis=1)
        deficit = scores[rows, runner_up] + offsets[runner_up] - scores[:, label]
        # Each row switches to this class at one offset, so cumulative sums cover all offsets.
        bins = np.searchsorted(_OFFSETS, deficit) * n_classes + runner_up
        shape = (len(_OFFSETS) + 1, n_classes)
        reassigned, gained, lost = (
            np.bincount(bins, weights, np.prod(shape)).reshape(shape).cumsum(axis=0)
            for weights in (sizes, volumes[:, label], volumes[rows, runner_up])
        )
        predicted, overlap = reassigned[-1] - reassigned[:-1], lost[-1] - lost[:-1]
        predicted[:, label], overlap[:, label] = (
            reassigned[:-1].sum(axis=1),
            gained[:-1].sum(axis=1),
        )
        dice = (2 * overlap[:, present] / (predicted[:, present] + true_volumes[present])).sum(
            axis=1
        )
        # Smoothed against noise, and shrunk towards zero where the curve is flat.
        objective = gaussian_filter1d(dice, 2, mode="nearest") - penalty * np.abs(_OFFSETS)
        offsets[label] = _OFFSETS[objective.argmax()]
        top_class = np.where(deficit <= offsets[label], label, runner_up)
    if len(present):
        offsets[1:][true_volumes[1:] == 0] = np.median(offsets[present])
    return np.exp(offsets)
