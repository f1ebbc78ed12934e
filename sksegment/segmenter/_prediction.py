"""Turn probabilities on the working grid into masks on the scan's original grid."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sksegment.core import Image, Segmentation
from sksegment.postprocessing import MaskPostProcessor
from sksegment.preprocessing import ImagePreprocessor
from sksegment.preprocessing._grid import WorkingGrid
from sksegment.quality import Confidence, QualityEstimator, StructureQuality

from ._relations import Pairs, apply_relations
from ._training_set import Blocks

#: Reformatting follows the anatomy that the header states, so it wins within this expected Dice.
_REFORMAT_DICE_MARGIN = 0.05


class Prediction[Mask = Segmentation, Probabilities = Image](NamedTuple):
    """The result of `BaseSegmenter.segment` for one scan.

    Attributes
    ----------
    mask : Segmentation or TimeSeries
        The structures, on the scan's original grid.
    probabilities : Image, TimeSeries or None
        One channel for each class, on the same grid, if requested.
    quality : list of StructureQuality
        Each structure's size, expected Dice and quality flags in each frame, if requested.
    """

    mask: Mask
    probabilities: Probabilities | None
    quality: list[StructureQuality]


class LayerPrediction(NamedTuple):
    """One layer's mask and probabilities, and its foreground probability on the working grid."""

    classes: np.ndarray
    mask: Image
    probabilities: Image | None
    foreground: Image
    confidence: Confidence

    def apply_postprocessors(self, steps: Sequence[object]) -> LayerPrediction:
        """Return a copy with the mask post-processors in `steps` applied."""
        mask = self.mask
        for step in steps:
            if isinstance(step, MaskPostProcessor):
                mask = step.apply_to_prediction(mask, self.classes, self.foreground)
        return self._replace(mask=mask)


def predict_layer_masks(
    blocks: Blocks,
    scan: Image,
    preprocessor: ImagePreprocessor,
    grid: WorkingGrid,
    layers: Sequence[np.ndarray],
    *,
    probabilities: bool = False,
    quality: bool = False,
) -> list[LayerPrediction]:
    """Take each layer's argmax on the scan's grid, from blocks that concatenate all the layers.

    The blocks lie on `grid`. If the scan has no geometry, the masks have the one that the
    preprocessor assumes.
    """
    conformed = preprocessor.conform(scan)
    restorers = [preprocessor.restorer(conformed, layer, probabilities, grid) for layer in layers]
    foregrounds = [Image(np.zeros(grid.shape, np.uint8), affine=grid.affine) for _ in layers]
    confidences = list(map(Confidence, layers, foregrounds))
    starts = np.cumsum([len(layer) for layer in layers])[:-1]
    for block, scores in blocks:
        for index, layer_scores in enumerate(np.split(scores, starts, axis=-1)):
            background = layer_scores[..., 0].astype(np.float32)
            if not np.isfinite(background).all():
                raise ValueError(
                    f"The model predicted NaN probabilities for {scan.title}; check its components."
                )
            restorers[index].add(block, layer_scores)
            if quality:
                confidences[index].add(layer_scores, block)
            foregrounds[index].array[tuple(block)] = (255.5 - 255 * background).clip(0, 255)
    return [
        LayerPrediction(layer, *restorers[index].result(), foregrounds[index], confidences[index])
        for index, layer in enumerate(layers)
    ]


def merge_masks(
    layers: Sequence[LayerPrediction],
    scan: Image,
    structures: Mapping[int, Any],
    overlapping: Pairs,
    nested: Pairs,
) -> Segmentation:
    """Merge the layers' masks, after editing them in place to satisfy the training relations."""
    masks = [layer.mask for layer in layers]
    if len(layers) > 1:
        foregrounds = [layer.foreground for layer in layers]
        classes = [layer.classes for layer in layers]
        apply_relations(masks, foregrounds, classes, overlapping, nested)
    if overlapping:
        return Segmentation.from_layers(scan, [mask.array for mask in masks], structures)
    # The background is the smallest value, and no two layers now label the same voxel.
    return Segmentation(scan, reduce(np.maximum, [mask.array for mask in masks]), structures)


def merge_probabilities(layers: Sequence[LayerPrediction], classes: np.ndarray) -> np.ndarray:
    """Return each class's probability; the background's is its minimum over the layers."""
    arrays = [layer.probabilities.array for layer in layers if layer.probabilities]
    if len(arrays) == 1:
        return arrays[0]
    merged = np.ones((*arrays[0].shape[:-1], len(classes)), np.float32)
    for layer, scores in zip(layers, arrays, strict=True):
        merged[..., np.searchsorted(classes, layer.classes[1:])] = scores[..., 1:]
        np.minimum(merged[..., 0], scores[..., 0], out=merged[..., 0])
    return merged


def estimate_quality(
    layers: Sequence[LayerPrediction],
    scan: Image,
    estimator: QualityEstimator,
    label_names: dict[int, str],
) -> list[StructureQuality]:
    """Return every structure's quality estimate, in order of label value."""
    rows = []
    for layer in layers:
        mask = scan.with_array(layer.mask.array, label_names)
        rows += estimator.assess(scan, mask, layer.confidence.near(layer.mask))
    return sorted(rows, key=lambda row: row.label)


def select_prediction(rotated: Prediction, reformatted: Prediction) -> Prediction:
    """Select between a scan's own slices and its multiplanar reformation, by expected Dice."""
    expected_dice = [[row.quality for row in p.quality] for p in (rotated, reformatted)]
    rotated_dice, reformatted_dice = np.nan_to_num(expected_dice).mean(axis=1)
    return rotated if rotated_dice > reformatted_dice + _REFORMAT_DICE_MARGIN else reformatted
