"""Combine SAM's logits with what a box or a click implies about an object."""

import numpy as np
from scipy import ndimage

from ._blocks import find_box, select_components
from ._intensity_model import IntensityModel

#: A mask may exceed its box by this fraction of the box's sides.
_BOX_TOLERANCE = 0.05
#: The weights, in logits, of the ellipse inscribed in the box and of the intensity model.
_ELLIPSE_WEIGHT = 2
_INTENSITY_WEIGHT = 0.8
#: The logits are smoothed by this fraction of the object's greatest depth.
_SMOOTHING_FRACTION = 0.08
#: The mask's bounding box is stretched by this fraction of its difference from the drawn box.
_STRETCH_FRACTION = 0.3

#: SAM's logits are divided by this before a tanh bounds them.
SAM_LOGIT_SCALE = 4
# The logistic regression of whether a pixel belongs to a clicked error. It was fitted to simulated
# clicks on the validation splits of the sets in benchmarks/bench_prompts.py.
_CLICK_INTERCEPT = 2.1
_CLICK_SAM_WEIGHT = 2.8
_CLICK_PEAK_WEIGHT = 2.7
_CLICK_DISTANCE_WEIGHT = 0.4
_CLICK_DEPTH_WEIGHT = 1.2
_CLICK_DIFFERENCE_WEIGHT = 1.8
_CLICK_INTENSITY_WEIGHT = 0.5
#: The depth at which its penalty saturates, in multiples of the click's depth.
_MAX_CLICK_DEPTH = 4
#: A click that removes from deeper than this fraction of the mask's size cuts a hole, whose radius
#: is penalised with the second value.
_MAX_REMOVAL_DEPTH_FRACTION = 0.13
_HOLE_WEIGHT = 4


def apply_box_priors(image: np.ndarray, logits: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the mask of an object that is smooth, homogeneous, and fills its box."""
    rows, columns = (
        (indices + 0.5 - (start + stop) / 2) / ((stop - start) / 2)
        for indices, start, stop in zip(np.indices(logits.shape, sparse=True), *box, strict=True)
    )
    logits = logits + _ELLIPSE_WEIGHT * np.clip(0.9 - np.hypot(rows, columns), -0.5, 0.5)
    is_in_box = rasterize_box(box, logits.shape)
    if not (mask := (logits > 0) & is_in_box).any():
        return mask
    logits += _INTENSITY_WEIGHT * IntensityModel([(image, mask)]).compute_log_ratio(image)
    depth = ndimage.distance_transform_edt(mask).max()
    logits = ndimage.gaussian_filter(logits, _SMOOTHING_FRACTION * depth)
    source = find_box((logits > 0) & is_in_box)
    if not source.any():
        return mask
    target = source + _STRETCH_FRACTION * (box - source)
    scales = np.ptp(source, axis=0) / np.ptp(target, axis=0)
    offsets = source[0] - (target[0] - 0.5) * scales - 0.5
    return ndimage.affine_transform(logits, scales, offsets, order=1, mode="nearest") > 0


def find_clicked_error(
    image: np.ndarray, mask: np.ndarray, logits: np.ndarray, point: np.ndarray
) -> np.ndarray:
    """Return the region that a click adds to `mask` or, if it lies in `mask`, removes from it.

    A click aims at the centre of an error, so its distance to the mask's boundary gives the error's
    scale. That bounds the change, however much SAM's `logits` differ from `mask`.
    """
    sign = -1 if mask[*point] else 1
    is_candidate = mask == mask[*point]
    distances = np.hypot(*(np.indices(mask.shape) - point[:, None, None]))
    log_odds = _CLICK_SAM_WEIGHT * np.tanh(sign * logits / SAM_LOGIT_SCALE)
    if mask.any():
        depths = ndimage.distance_transform_edt(np.pad(is_candidate, 1, constant_values=sign > 0))
        depths = depths[1:-1, 1:-1]
        scale = depths[*point]
        intensities = IntensityModel([(image, mask)])
        pixels = intensities.scale_image(image)
        differences = np.abs(pixels - pixels[distances <= max(scale / 2, 1)].mean(axis=0))
        distances /= scale
        log_odds += (
            _CLICK_INTERCEPT
            + _CLICK_PEAK_WEIGHT * np.exp(-0.5 * distances**2)
            - _CLICK_DISTANCE_WEIGHT * np.log1p(distances)
            - _CLICK_DEPTH_WEIGHT * np.minimum(depths / scale, _MAX_CLICK_DEPTH)
            - _CLICK_DIFFERENCE_WEIGHT * differences.mean(axis=-1)
            + _CLICK_INTENSITY_WEIGHT * sign * intensities.compute_log_ratio(image)
        )
        if sign < 0:
            excess = max(scale / (_MAX_REMOVAL_DEPTH_FRACTION * np.sqrt(mask.sum())) - 1, 0)
            log_odds -= _HOLE_WEIGHT * excess * distances
    is_changed = (log_odds > 0) & is_candidate
    is_changed[*point] = True
    return select_components(is_changed, point[None])


def rasterize_box(box: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the pixels that the object in a box may have."""
    margins = _BOX_TOLERANCE * (box[1] - box[0]) * [[-1], [1]]
    mask = np.zeros(shape, bool)
    mask[*map(slice, *np.maximum(np.round(box + margins), 0).astype(int))] = True
    return mask
