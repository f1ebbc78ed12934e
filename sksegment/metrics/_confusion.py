"""Count the voxels of each pair of true and predicted values."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

_SLAB_VOXELS = 2**20


def compute_ratio(numerator: float, denominator: float) -> float:
    """Divide, returning NaN (not applicable) if `denominator` is 0."""
    return numerator / denominator if denominator else math.nan


def get_memory_order(array: np.ndarray) -> np.ndarray:
    """Return the axis permutation under which a C-order pass reads memory sequentially."""
    return np.argsort(-np.abs(array.strides), kind="stable")


class ConfusionCounts(NamedTuple):
    """One structure's true and false positives and negatives."""

    tp: int
    fp: int
    fn: int
    tn: int


class ConfusionMatrix:
    """The confusion matrix of two masks, excluding voxels whose true value is `ignore_label`."""

    def __init__(self, y_true: np.ndarray, y_pred: np.ndarray, ignore_label: int | None) -> None:
        self.true: Counter[int] = Counter()
        self.predicted: Counter[int] = Counter()
        self.correct: Counter[int] = Counter()
        axes = get_memory_order(y_true)
        y_true, y_pred = y_true.transpose(axes), y_pred.transpose(axes)
        step = max(1, _SLAB_VOXELS // y_true[0].size)
        for start in range(0, len(y_true), step):
            slab = slice(start, start + step)
            self._accumulate_slab(y_true[slab].ravel(), y_pred[slab].ravel(), ignore_label)
        self.total = self.true.total()
        self.values = (set(self.true) | set(self.predicted)) - {ignore_label}

    def _accumulate_slab(
        self, y_true: np.ndarray, y_pred: np.ndarray, ignore_label: int | None
    ) -> None:
        # Masks are long runs of one value, so counting runs is far cheaper than counting voxels.
        changes = (y_true[1:] != y_true[:-1]) | (y_pred[1:] != y_pred[:-1])
        starts = np.concatenate([[0], np.flatnonzero(changes) + 1])
        lengths = np.diff(starts, append=len(y_true))
        y_true, y_pred = y_true[starts], y_pred[starts]
        is_labeled = np.ones(len(starts), bool) if ignore_label is None else y_true != ignore_label
        for counter, values, runs in (
            (self.true, y_true, is_labeled),
            (self.predicted, y_pred, is_labeled),
            (self.correct, y_true, is_labeled & (y_true == y_pred)),
        ):
            unique_values, codes = np.unique(values[runs], return_inverse=True)
            sums = np.bincount(codes, lengths[runs])
            counter.update({int(v): int(n) for v, n in zip(unique_values, sums, strict=True)})

    def get_counts(self, label: int) -> ConfusionCounts:
        """Return the one-vs-rest counts of one label value."""
        tp = self.correct[label]
        fp, fn = self.predicted[label] - tp, self.true[label] - tp
        return ConfusionCounts(tp, fp, fn, self.total - tp - fp - fn)
