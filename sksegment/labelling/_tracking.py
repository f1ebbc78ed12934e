"""Estimate a structure in one slice from its masks in other slices."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.special import softmax

from ._blocks import Block, compute_signed_distance, find_block, find_box
from ._intensity_model import IntensityModel
from ._priors import SAM_LOGIT_SCALE
from ._prompt_segmenter import PromptSegmenter
from ._structure import StructureSlices

#: A grid has this many pixels for each radius of its object, and at most this many on a side.
_GRID_RADIUS_PIXELS = 12
_MAX_GRID_PIXELS = 128
#: The side of a patch, and the largest and the smallest shift between two, in pixels of a grid.
_PATCH_PIXELS = 5
_MAX_SHIFT_PIXELS = 6
_SHIFT_STEP_PIXELS = 2
#: The inverse temperature of the patches' votes, relative to the best patch's squared error.
_VOTE_SHARPNESS = 3
_SQUARED_ERROR_FLOOR = 1e-3
#: SAM adds accuracy only where slices are further apart than this fraction of the object's radius.
MIN_SAM_STEP_FRACTION = 0.3
#: Components below this fraction of the largest one are not segmented on their own.
_MIN_COMPONENT_FRACTION = 0.4

Masks = dict[int, np.ndarray]


def compute_radius(mask: np.ndarray, spacing: np.ndarray) -> float:
    """Return the radius of a disc with the area of `mask`."""
    return math.sqrt(np.count_nonzero(mask) * spacing.prod() / math.pi)


def interpolate_gaps(masks: Masks, spacing: np.ndarray) -> Masks:
    """Return the masks of the slices between those of `masks`."""
    return {
        index: interpolate_masks(
            masks[start], masks[stop], (index - start) / (stop - start), spacing
        )
        for start, stop in pairwise(sorted(masks))
        for index in range(start + 1, stop)
    }


def interpolate_masks(
    first: np.ndarray, second: np.ndarray, fraction: float, spacing: np.ndarray
) -> np.ndarray:
    """Interpolate two masks' signed distances, with their centroids aligned.

    Towards an empty mask, the other one shrinks as the sections of an ellipsoid do.
    """
    if not first.any():
        first, second, fraction = second, first, 1 - fraction
    result = np.zeros_like(first)
    if (block := find_block(first | second, margin=2)) is None:
        return result
    masks = first[block], second[block]
    if not second.any():
        distances = compute_signed_distance(masks[0], spacing)
        result[block] = distances > distances.max() * (1 - np.sqrt(1 - fraction**2))
        return result
    offset = np.subtract(*map(ndimage.center_of_mass, masks))
    interpolated = sum(
        weight * ndimage.shift(compute_signed_distance(mask, spacing), shift, None, 1, "nearest")
        for mask, weight, shift in zip(
            masks,
            (1 - fraction, fraction),
            (-fraction * offset, (1 - fraction) * offset),
            strict=True,
        )
    )
    result[block] = interpolated > 0
    return result


def fit_intensities(slices: StructureSlices, masks: Masks) -> IntensityModel:
    """Fit an intensity model to the structure's masks, of which one must be non-empty."""
    blocks = {i: find_block(mask, 3 + math.isqrt(mask.sum()) // 4) for i, mask in masks.items()}
    return IntensityModel(
        (slices.get_image(index)[block], masks[index][block])
        for index, block in blocks.items()
        if block
    )


class FeatureGrid:
    """Computes per-pixel evidence for a structure in one slice, around a non-empty `region`.

    The crop is resampled so that `radius` has a fixed length, which makes the features
    scale-invariant and bounds their cost.
    """

    def __init__(
        self,
        slices: StructureSlices,
        index: int,
        region: np.ndarray,
        radius: float,
        intensities: IntensityModel,
    ) -> None:
        self._slices, self._index, self._intensities = slices, index, intensities
        spacing = slices.pixel_spacing
        self._radius = max(radius, 2 * spacing.max())
        self.block: Block = find_block(region, int(2 + self._radius / spacing.min())) or ()
        self._crop_shape = region[self.block].shape
        sizes = np.multiply(self._crop_shape, spacing) * _GRID_RADIUS_PIXELS / self._radius
        sizes *= min(1, _MAX_GRID_PIXELS / sizes.max())
        self._shape = tuple(np.maximum(sizes.round(), 1).astype(int))
        self._spacing = spacing * self._crop_shape / self._shape

    def compute_distance(self, mask: np.ndarray) -> np.ndarray:
        """Return the signed distance to the boundary of `mask`, in radii."""
        mask = _resize_array(mask[self.block], self._shape) > 0.5
        return compute_signed_distance(mask, self._spacing) / self._radius

    def encode_mask(self, mask: np.ndarray) -> np.ndarray:
        """Return a soft version of `mask`, from -1 far outside it to 1 deep inside it."""
        return np.tanh(2 * self.compute_distance(mask))

    def compute_log_ratio(self) -> np.ndarray:
        """Return the intensity model's log-likelihood ratios."""
        image = self._slices.get_image(self._index)[self.block]
        return _resize_array(self._intensities.compute_log_ratio(image), self._shape)

    def transfer_mask(self, source_index: int, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Transfer another slice's `mask` by patch-based label fusion.

        Returns the votes, from -1 to 1, and the best patch's root mean squared error.
        """
        source, target = (
            _resize_array(
                self._intensities.scale_image(self._slices.get_image(index)[self.block]),
                self._shape,
            )
            for index in (source_index, self._index)
        )
        errors = ((_shift_array(source) - np.moveaxis(target, -1, 0)) ** 2).mean(axis=2)
        errors = ndimage.uniform_filter(errors, _PATCH_PIXELS, axes=(2, 3))
        min_errors = errors.min(axis=(0, 1)).clip(0)
        weights = softmax(-_VOTE_SHARPNESS * errors / (min_errors + _SQUARED_ERROR_FLOOR), (0, 1))
        labels = _shift_array(2 * _resize_array(mask[self.block], self._shape) - 1)
        return np.einsum("abij,abij->ij", weights, labels), np.sqrt(min_errors)

    def segment_components(
        self, segmenter: PromptSegmenter, estimate: np.ndarray, max_count: int
    ) -> np.ndarray:
        """Return SAM's logits, from -1 to 1, for the boxes of the largest parts of `estimate`."""
        components, count = ndimage.label(estimate)
        sizes = np.bincount(components[estimate], minlength=count + 1)[1:]
        logits = np.full(estimate.shape, np.nan, np.float32)
        for label in np.argsort(-sizes)[:max_count]:
            if sizes[label] >= _MIN_COMPONENT_FRACTION * sizes.max():
                block, component_logits = segmenter.load_weights()._compute_logits(
                    self._slices.get_image(self._index),
                    find_box(components == label + 1),
                    self._slices.pixel_spacing,
                    use_context=False,
                )
                logits[block] = np.fmax(logits[block], component_logits)
        scores = np.nan_to_num(np.tanh(logits[self.block] / SAM_LOGIT_SCALE))
        return _resize_array(scores, self._shape)

    def predict_mask(
        self, features: Mapping[str, np.ndarray | float], weights: Mapping[str, float]
    ) -> np.ndarray:
        """Return the mask of `block` from a logistic regression on `features`."""
        log_odds = sum(weights[name] * feature for name, feature in features.items())
        return _resize_array(ndimage.gaussian_filter(log_odds, 1), self._crop_shape) > 0


def _resize_array(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    factors = [*np.divide(shape, array.shape[:2]), *[1] * (array.ndim - 2)]
    return ndimage.zoom(array.astype(np.float32), factors, order=1, mode="nearest", grid_mode=True)


def _shift_array(array: np.ndarray) -> np.ndarray:
    """Return shifted copies, of shape (row shifts, column shifts, [channels,] rows, columns)."""
    widths = [(_MAX_SHIFT_PIXELS,) * 2] * 2 + [(0, 0)] * (array.ndim - 2)
    windows = sliding_window_view(np.pad(array, widths, "edge"), array.shape[:2], (0, 1))
    return windows[::_SHIFT_STEP_PIXELS, ::_SHIFT_STEP_PIXELS]
