"""Draw the slices between two of a structure's masks."""

import numpy as np

from sksegment.core import progress

from ._blocks import select_components
from ._intensity_model import IntensityModel
from ._prompt_segmenter import PromptSegmenter
from ._structure import StructureSlices
from ._tracking import (
    MIN_SAM_STEP_FRACTION,
    FeatureGrid,
    Masks,
    compute_radius,
    fit_intensities,
    interpolate_gaps,
    interpolate_masks,
)

#: At most this many slices of a gap are segmented, which bounds the latency. The slices between
#: those are interpolated.
_MAX_SEGMENTED_SLICES = 5
#: SAM segments at most this many components in a slice.
_MAX_COMPONENTS = 2
#: The logistic regression of whether a pixel belongs to the structure. It was fitted to gaps in
#: training scans of the sets in benchmarks/bench_prompts.py.
_WEIGHTS = {
    "intercept": 0.35,
    "interpolated": 2.4,
    "intensity": 0.45,
    "patch_votes": 1.5,
    "sam": 1.15,
}
_WEIGHTS_WITHOUT_SAM = _WEIGHTS | {"patch_votes": 2.2}


def fill_gap(segmenter: PromptSegmenter, slices: StructureSlices, end_masks: Masks) -> Masks:
    """Return the masks between the two of `end_masks`. The structure tapers to an empty one."""
    masks = dict(end_masks)
    if any(mask.any() for mask in masks.values()):
        intensities = fit_intensities(slices, masks)
        positions = np.linspace(min(masks), max(masks), _MAX_SEGMENTED_SLICES + 2)
        indices = set(positions.round().astype(int).tolist()) - masks.keys()
        keys = [index for index, mask in masks.items() if mask.any()]
        nearest_first = sorted(indices, key=lambda index: min(abs(index - key) for key in keys))
        for index in progress(nearest_first, "Filling slices"):
            masks[index] = _segment_slice(segmenter, slices, index, masks, intensities)
    masks |= interpolate_gaps(masks, slices.pixel_spacing)
    return {index: mask for index, mask in masks.items() if index not in end_masks}


def _segment_slice(
    segmenter: PromptSegmenter,
    slices: StructureSlices,
    index: int,
    masks: Masks,
    intensities: IntensityModel,
) -> np.ndarray:
    """Estimate one slice from the nearest of `masks` on each side."""
    start, stop = max(i for i in masks if i < index), min(i for i in masks if i > index)
    fraction = (index - start) / (stop - start)
    estimate = interpolate_masks(masks[start], masks[stop], fraction, slices.pixel_spacing)
    if not estimate.any():
        return estimate
    radius = compute_radius(estimate, slices.pixel_spacing)
    grid = FeatureGrid(slices, index, estimate, radius, intensities)
    weights = {i: w for i, w in ((start, 1 - fraction), (stop, fraction)) if masks[i].any()}
    features: dict[str, np.ndarray | float] = {
        "intercept": 1.0,
        "interpolated": grid.encode_mask(estimate),
        "intensity": grid.compute_log_ratio(),
        "patch_votes": sum(w * grid.transfer_mask(i, masks[i])[0] for i, w in weights.items()),
    }
    use_sam = segmenter.is_loaded and slices.slice_spacing > MIN_SAM_STEP_FRACTION * radius
    if use_sam:
        features["sam"] = grid.segment_components(segmenter, estimate, _MAX_COMPONENTS)
    predicted = grid.predict_mask(features, _WEIGHTS if use_sam else _WEIGHTS_WITHOUT_SAM)
    mask = np.zeros_like(estimate)
    mask[grid.block] = select_components(predicted, estimate[grid.block])
    return mask if mask.any() else estimate
