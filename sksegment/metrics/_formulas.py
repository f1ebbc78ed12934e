"""The formula of each metric, for one structure in one pair of masks."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..core import Image
from ._confusion import ConfusionCounts, ConfusionMatrix, compute_ratio


def compute_voxel_volume(image: Image) -> float:
    """Return a voxel's volume in cubic millimetres, or a pixel's area in square ones."""
    axes = image.affine[:3, : image.ndim]
    return math.sqrt(np.linalg.det(axes.T @ axes))


class MaskPair:
    """A true and a predicted label map on one grid, with cached intermediate results."""

    def __init__(
        self, true_mask: Image, predicted_mask: Image, ignore_label: int | None, tolerance: float
    ) -> None:
        self.true_mask = true_mask.with_even_slices()
        self.predicted_mask = predicted_mask.with_even_slices()
        self.ignore_label = ignore_label
        self.tolerance = tolerance
        self.confusion = ConfusionMatrix(
            self.true_mask.array, self.predicted_mask.array, ignore_label
        )
        self._distances: dict[int, tuple[np.ndarray, np.ndarray] | None] = {}
        self._surfaces: dict[int, list[dict[int, np.ndarray]]] = {}

    @cached_property
    def max_distance(self) -> float:
        """The length of the grid's diagonal."""
        return float(np.linalg.norm(np.multiply(self.true_mask.shape, self.true_mask.spacing)))

    def get_distances(self, label: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Return both directed surface distances: inf if one surface is missing, None if both."""
        if label not in self._distances:
            self._distances[label] = self._compute_distances(label)
        return self._distances[label]

    def _compute_distances(self, label: int) -> tuple[np.ndarray, np.ndarray] | None:
        from ._surfaces import (  # Dice needs no scipy.spatial.
            compute_nearest_distances,
            find_surface_voxels,
        )

        sizes = self.confusion.true[label], self.confusion.predicted[label]
        if not all(sizes):
            return (np.array([np.inf]),) * 2 if any(sizes) else None
        # Skipping the most frequent value crops the search, unless it is the requested label.
        modal_label = self.confusion.true.most_common(1)[0][0]
        skipped = modal_label if modal_label != label else label - 1
        if skipped not in self._surfaces:
            is_labeled = (
                None if self.ignore_label is None else self.true_mask.array != self.ignore_label
            )
            self._surfaces[skipped] = [
                find_surface_voxels(mask.array, skipped, is_labeled)
                for mask in (self.true_mask, self.predicted_mask)
            ]
        true_surface, predicted_surface = (
            surfaces.get(label) for surfaces in self._surfaces[skipped]
        )
        if true_surface is None:  # A scribble has no known surface.
            return None
        if predicted_surface is None:
            return (np.array([np.inf]),) * 2
        axes = self.true_mask.affine[:3, : self.true_mask.ndim]
        return compute_nearest_distances(
            true_surface, predicted_surface, axes
        ), compute_nearest_distances(predicted_surface, true_surface, axes)


_Metric = Callable[[MaskPair, int], float]


def _make_count_metric(formula: Callable[[ConfusionCounts], float]) -> _Metric:
    return lambda pair, label: formula(pair.confusion.get_counts(label))


def _make_distance_metric(formula: Callable[[np.ndarray, np.ndarray], float]) -> _Metric:
    def compute_metric(pair: MaskPair, label: int) -> float:
        distances = pair.get_distances(label)
        if distances is None:
            return math.nan
        return pair.max_distance if np.isinf(distances[0][0]) else float(formula(*distances))

    return compute_metric


def _compute_surface_dice(pair: MaskPair, label: int) -> float:
    distances = pair.get_distances(label)
    if distances is None:
        return math.nan
    # On a lattice many distances equal the tolerance; a header's rounding must not decide them.
    return float(np.mean(np.concatenate(distances) <= pair.tolerance * (1 + 1e-5)))


#: Each metric of one structure in one case. NaN means not applicable.
FORMULAS: dict[str, _Metric] = {
    "dice": _make_count_metric(lambda c: compute_ratio(2 * c.tp, 2 * c.tp + c.fp + c.fn)),
    "iou": _make_count_metric(lambda c: compute_ratio(c.tp, c.tp + c.fp + c.fn)),
    "accuracy": _make_count_metric(lambda c: compute_ratio(c.tp + c.tn, sum(c))),
    "sensitivity": _make_count_metric(lambda c: compute_ratio(c.tp, c.tp + c.fn)),
    "specificity": _make_count_metric(lambda c: compute_ratio(c.tn, c.tn + c.fp)),
    "balanced_classification_rate": _make_count_metric(
        lambda c: (compute_ratio(c.tp, c.tp + c.fn) + compute_ratio(c.tn, c.tn + c.fp)) / 2
    ),
    "hd95": _make_distance_metric(lambda a, b: max(np.percentile(a, 95), np.percentile(b, 95))),
    "mean_surface_distance": _make_distance_metric(lambda a, b: np.concatenate([a, b]).mean()),
    "surface_dice": _compute_surface_dice,
    "true_volume": lambda pair, label: (
        pair.confusion.true[label] * compute_voxel_volume(pair.true_mask)
    ),
    "predicted_volume": lambda pair, label: (
        pair.confusion.predicted[label] * compute_voxel_volume(pair.true_mask)
    ),
}

#: The names of the metrics that `evaluate` computes.
METRICS = tuple(FORMULAS)
