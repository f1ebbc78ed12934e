"""Resolve the ``postprocess`` parameter, and select the steps for ``postprocess="auto"``."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from sksegment import plugins
from sksegment.core import UNKNOWN, Image
from sksegment.postprocessing import (
    ConnectedParts,
    DropStrayParts,
    FillHoles,
    MaskPostProcessor,
    ProbabilityPostProcessor,
)

from ._validation import ValidationPrediction

#: The fraction of a class that may lie in outlying components, such as noise in the labels.
_OUTLIER_FRACTION = 0.02
#: A component is small below this fraction of the reference size.
_MIN_SIZE_FRACTION = 0.25
#: A component is uncertain above both this multiple of the reference uncertainty and the minimum.
_UNCERTAINTY_FACTOR = 3.0
_MIN_UNCERTAINTY = 0.05
#: With more components than this, as with nuclei, some true ones are always uncertain.
_MAX_COMPONENT_COUNT = 4
#: The loss in held-out Dice from removing whole components that is treated as noise.
_DICE_TOLERANCE = 0.001
#: Filling holes must leave every training mask with at least this Dice against its original.
_MIN_FILLED_DICE = 0.95


def resolve_postprocessors(postprocess: Any) -> list[Any]:
    """Return unfitted steps for the ``postprocess`` parameter; "auto" starts with none."""
    if postprocess is None or postprocess == "auto":
        return []
    items = postprocess if isinstance(postprocess, list | tuple) else [postprocess]
    steps = [plugins.load("postprocessors", s)() if isinstance(s, str) else clone(s) for s in items]
    if not all(isinstance(s, MaskPostProcessor | ProbabilityPostProcessor) for s in steps):
        raise ValueError(f"postprocess must be 'auto' or post-processors; got {postprocess!r}.")
    return steps


def select_postprocessors(
    predictions: Sequence[ValidationPrediction], masks: Sequence[Image], classes: np.ndarray
) -> list[MaskPostProcessor]:
    """Select steps for one layer, from its held-out predictions and all its training masks.

    Components of the merged classes are filtered unless that lowers a class's held-out Dice.
    Per-class component filtering and hole filling are added only where they raise it.
    """
    labels = classes[1:].tolist()
    steps: list[MaskPostProcessor] = []
    for together in (True, False) if len(labels) > 1 else (True,):
        sizes, confidences = _estimate_component_thresholds(predictions, masks, labels, together)
        filtered = _apply_step(predictions, DropStrayParts(sizes, confidences, together))
        min_gain = -_DICE_TOLERANCE * len(predictions) if together else 0
        accepted = [
            v
            for v in sorted(sizes)
            if _sum_dice(filtered, v) - _sum_dice(predictions, v) > min_gain
        ]
        if together and accepted:
            # The other classes still connect components, and are never removed.
            sizes = {v: sizes[v] if v in accepted else 0.0 for v in labels}
        else:
            sizes = {v: sizes[v] for v in accepted}
        if accepted:
            confidences = {v: confidences[v] for v in accepted if v in confidences}
            steps.append(DropStrayParts(sizes, confidences, together))
            predictions = filtered if accepted == labels else _apply_step(predictions, steps[-1])
    filled = _apply_step(predictions, FillHoles(labels))
    improved = [v for v in labels if _sum_dice(filled, v) > _sum_dice(predictions, v)]
    solid = [v for v in improved if not any(_is_hollow(mask, v, classes[0]) for mask in masks)]
    return steps + ([FillHoles(solid)] if solid else [])


def _apply_step(
    predictions: Sequence[ValidationPrediction], step: MaskPostProcessor
) -> list[ValidationPrediction]:
    return [prediction.apply_postprocessors([step]) for prediction in predictions]


def _sum_dice(predictions: Sequence[ValidationPrediction], label: int) -> float:
    """Sum a class's Dice; a scan in which it is correctly absent counts as 1."""
    return sum(prediction.dice.get(label, 1) for prediction in predictions)


def _is_hollow(mask: Image, label: int, background: int) -> bool:
    size = np.count_nonzero(mask.array == label)
    filled = np.count_nonzero(FillHoles([label]).clean(mask, background).array == label)
    return bool(2 * size < _MIN_FILLED_DICE * (size + filled))


def _estimate_component_thresholds(
    predictions: Sequence[ValidationPrediction],
    masks: Sequence[Image],
    labels: list[int],
    together: bool,
) -> tuple[dict[int, float], dict[int, float]]:
    """Return each class's minimum component size and confidence, from its true components.

    Sizes come from the training masks and from the held-out predictions. Scribbles have no
    meaningful size, so only the predictions count then. A class that is predicted in many true
    components, such as a vessel tree, fragments further in a harder scan, so those components set
    its threshold.
    """
    sizes, uncertainties, true_component_sizes = (
        defaultdict(list),
        defaultdict(list),
        defaultdict(list),
    )
    for mask in masks:
        if np.count_nonzero(mask.array == UNKNOWN) < mask.array.size / 2:
            for components in ConnectedParts.find(mask, labels, together):
                volumes = components.volumes().sum(axis=1)
                for label, fractions in _iter_class_fractions(components, mask.array):
                    sizes[label].append((volumes, fractions))
    for prediction in predictions:
        for components in ConnectedParts.find(prediction.layer.mask, labels, together):
            volumes = components.volumes().sum(axis=1)
            uncertainty = 1 - components.confidences(prediction.layer.foreground)
            for label, fractions in _iter_class_fractions(components, prediction.reference.array):
                sizes[label].append((volumes, fractions))
                uncertainties[label].append((uncertainty, fractions))
                true_component_sizes[label].append(volumes[fractions > 0])
    min_sizes = {
        v: _MIN_SIZE_FRACTION * _compute_weighted_quantile(samples, _OUTLIER_FRACTION)
        for v, samples in sizes.items()
    }
    min_confidences = {}
    for label, samples in uncertainties.items():
        counts = [
            np.count_nonzero(fractions > _OUTLIER_FRACTION / 10) for _, fractions in sizes[label]
        ]
        if np.median(list(map(len, true_component_sizes[label]))) > _MAX_COMPONENT_COUNT:
            median_size = np.median(np.hstack(true_component_sizes[label]))
            min_sizes[label] = min(min_sizes[label], _MIN_SIZE_FRACTION * median_size)
        elif np.median(counts) <= _MAX_COMPONENT_COUNT:
            reference_uncertainty = np.median(
                [_compute_weighted_quantile([scan], 1 - _OUTLIER_FRACTION) for scan in samples]
            )
            min_confidences[label] = 1 - float(
                np.clip(_UNCERTAINTY_FACTOR * reference_uncertainty, _MIN_UNCERTAINTY, 1)
            )
    return _round_thresholds(min_sizes), _round_thresholds(min_confidences)


def _round_thresholds(thresholds: dict[int, float]) -> dict[int, float]:
    return {label: float(f"{threshold:.3g}") for label, threshold in sorted(thresholds.items())}


def _iter_class_fractions(
    components: ConnectedParts, y_true: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each class with the fraction of its true positives in each component."""
    y_pred = components.mask.array[components.box]
    correct_volumes = components.volumes(y_pred * (y_pred == y_true[components.box]))
    for label, volumes in zip(components.labels, correct_volumes.T, strict=True):
        if volumes.any():
            yield label, volumes / volumes.sum()


def _compute_weighted_quantile(samples: list[tuple[np.ndarray, np.ndarray]], level: float) -> float:
    values, weights = np.hstack(samples)
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))
