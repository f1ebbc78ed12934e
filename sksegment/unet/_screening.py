"""Locate the structures on a coarse grid, so that the network need only run near them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sksegment.core import UNKNOWN, Image, map_threads, seeded_clone, tiles
from sksegment.preprocessing import ImagePreprocessor
from sksegment.segmenter import BaseSegmenter, TrainingSet, fit_with_held_out

from ._examples import POINT_COUNT, Example
from ._volumes import Block, Volume, VolumeAxes, compress_outliers

#: Limits on the voxels of one coarse image, and on those of all of them.
_MAX_COARSE_VOXELS, _MIN_COARSE_VOXELS, _TOTAL_COARSE_VOXELS = 2**17, 2**14, 2**22
#: Structures are small if they lie in at most this fraction of the crops that tile an image.
_MAX_OCCUPIED_FRACTION = 0.5
#: A class is a candidate within this many coarse voxels of one that passes its threshold.
_DILATION_RADIUS = 3
#: A false positive is more than this many coarse voxels from every structure.
_FALSE_POSITIVE_DISTANCE = 2
#: The mean fraction of a class that its threshold may reject, before the safety factor divides it.
_MAX_REJECTED_FRACTION, _SAFETY_FACTOR, _MAX_THRESHOLD = 0.005, 4, 0.05


class FittedScreener(NamedTuple):
    """A screener, its resampler, the network's output for each of its classes, and thresholds."""

    segmenter: BaseSegmenter | None
    resampler: ImagePreprocessor | None
    output_indices: np.ndarray
    thresholds: np.ndarray

    def predict_context(self, image: Image, axes: VolumeAxes) -> Volume | None:
        """Return the screener's probabilities for a prepared image; None without a screener."""
        if self.segmenter is None or self.resampler is None:
            return None
        coarse_image = _coarsen_image(image, self.resampler)
        return axes.to_volume(self.segmenter.predict_proba([coarse_image], check_input=False)[0])

    def remap_outputs(self, previous_indices: np.ndarray) -> FittedScreener:
        """Follow a warm start's new outputs. A class that the screener lacks may be anywhere."""
        return self._replace(
            output_indices=(previous_indices == self.output_indices[:, None]).argmax(axis=1),
            thresholds=np.array([0, *self.thresholds, 0])[previous_indices[1:]],
        )


class CandidateRegions:
    """The screener's probabilities, and the regions in which each class may still lie.

    Classes are indexed as the network's outputs, and all but the first have a threshold.
    """

    def __init__(self, context: Volume, output_indices: np.ndarray, thresholds: np.ndarray) -> None:
        self.context = context
        # A screener that has missed a class may have failed on this image, so it rejects nothing.
        finds_all = len(np.unique(context.values.argmax(axis=-1))) == len(output_indices)
        rejected_by_class = [
            _compute_local_max_probability(context, output_indices, index) < threshold
            for index, threshold in enumerate(thresholds, start=1)
        ]
        self._rejected = np.stack([np.zeros(context.shape, bool), *rejected_by_class]) & finds_all
        self.mask = ~self._rejected[1:].all(axis=0)

    def get_rejected_mask(self, volume: Volume, block: Sequence[slice]) -> np.ndarray:
        """Return, for each class, the voxels of a volume's block that cannot belong to it."""
        rejected = self._rejected
        for axis, indices in reversed(list(enumerate(_map_voxel_indices(volume, self.context)))):
            rejected = rejected.take(indices[block[axis]], axis=1 + axis)
        return rejected

    def crop_block(self, volume: Volume, block: Sequence[slice]) -> list[Block]:
        """Return the candidates' bounding box within a volume's block, or an empty list."""
        mapping = _map_voxel_indices(volume, self.context)
        block_indices = list(map(np.ndarray.__getitem__, mapping, block))
        coarse_mask = self.mask[tuple(slice(i[0], i[-1] + 1) for i in block_indices)]

        def to_fine_slice(fine: slice, indices: np.ndarray, coarse: slice) -> slice:
            start, stop = (indices - indices[0]).searchsorted([coarse.start, coarse.stop])
            return slice(int(fine.start + start), int(fine.start + stop))

        boxes = ndimage.find_objects(coarse_mask.view(np.uint8))
        return [tuple(map(to_fine_slice, block, block_indices, box)) for box in boxes]

    def make_blocks(self, volume: Volume, max_voxels: int) -> list[Block]:
        """Cover the candidates with blocks of a volume's voxels."""
        boxes = self.crop_block(volume, [slice(0, size) for size in volume.shape])
        box_tiles = (tile for box in boxes for tile in tiles(box, max_voxels))
        return [block for tile in box_tiles for block in self.crop_block(volume, tile)]


def should_screen(examples: Sequence[Example], crop: Sequence[int], min_crops: float) -> bool:
    """Return whether the images are large and their structures small, both counted in crops."""
    tiling = np.where(np.greater(crop, 1), crop, np.inf)
    crop_counts, occupied_fractions = [], []
    for example in examples:
        counts = np.maximum(example.volume.shape / tiling, 1)
        occupied = np.unique(np.concatenate(example.structures) // tiling, axis=0)
        crop_counts.append(counts.prod())
        occupied_fractions.append(len(occupied) / np.ceil(counts).prod())
    is_large = np.median(crop_counts) >= min_crops
    return bool(is_large and np.median(occupied_fractions) <= _MAX_OCCUPIED_FRACTION)


def fit_screener(
    segmenter: BaseSegmenter,
    training: TrainingSet,
    examples: list[Example],
    axes: VolumeAxes,
    rng: np.random.RandomState,
) -> tuple[FittedScreener, list[Example]] | None:
    """Fit a copy of `segmenter`, and add its out-of-fold probabilities to the examples.

    Return None if the coarse grid loses the classes, or if the scans are too few for folds.
    """
    resampler = _fit_coarse_resampler(training.images)
    images = map_threads(partial(_coarsen_image, resampler=resampler), training.images)
    masks = map(Image.with_array, training.images, (layers[0] for layers in training.labels))
    labels = map_threads(partial(resampler.prepare_labels, ignore_label=UNKNOWN), masks)
    coarse_classes = set().union(*map(np.unique, labels)) - {UNKNOWN}
    if len(coarse_classes) < 2 or training.classes[0] not in coarse_classes:
        return None
    segmenter = seeded_clone(segmenter, rng)
    probabilities = fit_with_held_out(segmenter, images, labels, training.groups, rng)
    if probabilities is None:
        return None
    seeds = rng.randint(2**31 - 1, size=len(examples))
    examples = list(map(add_context, examples, map(axes.to_volume, probabilities), seeds))
    output_indices = np.searchsorted(training.classes, segmenter.classes_)
    select = partial(select_threshold, examples, output_indices)
    thresholds = np.array(map_threads(select, range(1, len(training.classes))))
    return FittedScreener(segmenter, resampler, output_indices, thresholds), examples


def _fit_coarse_resampler(images: Sequence[Image]) -> ImagePreprocessor:
    shape = np.median([image.shape for image in images], axis=0)
    spacing, coarsening = np.array(images[0].spacing), 2.0
    max_voxels = np.clip(_TOTAL_COARSE_VOXELS / len(images), _MIN_COARSE_VOXELS, _MAX_COARSE_VOXELS)
    while math.prod(shape * np.minimum(1, spacing / (spacing.min() * coarsening))) > max_voxels:
        coarsening *= 1.05
    resampler = ImagePreprocessor(normalization=None, coarsening=coarsening, crop_border=False)
    return resampler.fit(images)


def _coarsen_image(image: Image, resampler: ImagePreprocessor) -> Image:
    coarse_image = resampler.prepare(image)
    return coarse_image.with_array(compress_outliers(coarse_image.array))


def select_threshold(
    examples: Sequence[Example], output_indices: np.ndarray, class_index: int
) -> float:
    """Select a threshold well below the out-of-fold probability of nearly all of a class."""
    samples = []
    for example in examples:
        assert example.context is not None
        if len(points := example.structures[class_index - 1]):
            indices = map(np.take, _map_voxel_indices(example.volume, example.context), points.T)
            maxima = _compute_local_max_probability(example.context, output_indices, class_index)
            samples.append(maxima[*indices])
    if not samples:
        return 0.0
    weights = np.concatenate([np.full(len(sample), 1 / len(sample)) for sample in samples])
    quantile = np.quantile(
        np.concatenate(samples), _MAX_REJECTED_FRACTION, method="inverted_cdf", weights=weights
    )
    return min(float(quantile) / _SAFETY_FACTOR, _MAX_THRESHOLD)


def add_context(example: Example, context: Volume, seed: int) -> Example:
    """Attach the screener's probabilities, and sample its false positives as hard negatives."""
    nearest = _map_voxel_indices(context, example.volume)
    labels = example.layers[0][*np.ix_(*nearest), 0]
    is_distant = ndimage.maximum_filter(labels, 2 * _FALSE_POSITIVE_DISTANCE + 1) == 0
    weights = (context.values[..., 1:].sum(-1, dtype=float) * ((labels == 0) & is_distant)).ravel()
    if not weights.any():
        return example._replace(context=context)
    rng = np.random.default_rng(seed)
    indices = np.unravel_index(
        rng.choice(len(weights), POINT_COUNT, p=weights / weights.sum()), context.shape
    )
    points = np.column_stack([*map(np.take, nearest, indices)])
    return example._replace(context=context, false_positives=points)


def _compute_local_max_probability(
    context: Volume, output_indices: np.ndarray, class_index: int
) -> np.ndarray:
    """Dilate a class's probability; a class too small for the grid uses that of any structure."""
    channels = (
        output_indices == class_index if class_index in output_indices else output_indices > 0
    )
    return ndimage.maximum_filter(context.values[..., channels].sum(-1), 2 * _DILATION_RADIUS + 1)


def _map_voxel_indices(volume: Volume, other: Volume) -> list[np.ndarray]:
    """Return, for each axis, the index in `other` that is nearest to each index of `volume`."""
    axes = zip(volume.shape, other.shape, volume.spacing / other.spacing, strict=True)
    return [
        np.round((np.arange(size) - (size - 1) / 2) * scale + (limit - 1) / 2)
        .astype(int)
        .clip(0, limit - 1)
        for size, limit, scale in axes
    ]
