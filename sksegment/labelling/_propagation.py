"""Propagate the correction of one slice through a model's mask, slice by slice."""

import math

import numpy as np
from scipy import ndimage

from sksegment.core import progress

from ._blocks import Block, select_components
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

#: The number of steps in one direction, and the length of a step as a fraction of the correction's
#: scale. The slices between steps are interpolated.
_MAX_STEP_COUNT = 10
_STEP_FRACTION = 0.25
#: A correction's scale is its object's radius, or this many times its own radius if that is less.
_SCALE_FACTOR = 3
#: From one step to the next, a changed region moves by at most this many times its radius.
_MAX_MOTION_FACTOR = 1.1
#: A correction ends at the slice where it has shrunk to this fraction of its area.
_MIN_AREA_FRACTION = 0.05
#: SAM contributes to this many steps, which bounds the latency, if the correction's scale exceeds
#: this fraction of the object's radius.
_MAX_SAM_STEP_COUNT = 4
_MIN_SAM_SCALE_FRACTION = 0.6
#: The distance from the key slice, in radii, at which its effect on the weights saturates.
_MAX_KEY_DISTANCE = 3
#: The logistic regression of whether a pixel belongs to the structure. It was fitted to simulated
#: corrections on the validation splits of the sets in benchmarks/bench_prompts.py.
_WEIGHTS = {
    "intercept": 0.7,
    "source": 1.7,
    "uncorrected_source": -0.7,
    "current": 1.1,
    "outside_distance": 1.1,
    "intensity": 0.6,
    "patch_votes": 0.6,
    "patch_error": -1.1,
    "key_distance": -0.3,
    "disagreement_by_key_distance": 0.5,
    "disagreement_by_key_dice": 1.2,
    "interpolated": 0.4,
    "interpolated_by_fraction": 0.9,
    "sam": 0.9,
}


def propagate_correction(
    segmenter: PromptSegmenter,
    slices: StructureSlices,
    indices: range,
    previous_mask: np.ndarray,
    stop_mask: np.ndarray | None,
) -> Masks:
    """Return the new masks of `indices`, whose first slice was `previous_mask` before its edit.

    `stop_mask` is the mask at ``indices.stop``, if a key slice or an end mark determines it.
    """
    if len(indices) < 2 or np.array_equal(slices.get_mask(indices[0]), previous_mask):
        return {}
    tracker = _CorrectionTracker(segmenter, slices, indices, previous_mask, stop_mask)
    additions, removals = tracker.track_changes()
    additions |= interpolate_gaps(additions, slices.pixel_spacing)
    removals |= interpolate_gaps(removals, slices.pixel_spacing)
    return {
        index: (slices.get_mask(index) | additions[index]) & ~removals[index]
        for index in additions.keys() - {indices[0]}
    }


class _CorrectionTracker:
    """Follows the regions that were added to or removed from a key slice, until they end.

    The source is the slice that was corrected last, from which the next one is estimated.
    """

    def __init__(
        self,
        segmenter: PromptSegmenter,
        slices: StructureSlices,
        indices: range,
        previous_mask: np.ndarray,
        stop_mask: np.ndarray | None,
    ) -> None:
        self._segmenter, self._slices = segmenter, slices
        self._indices, self._stop_mask = indices, stop_mask
        self._key_mask = mask = slices.get_mask(indices[0])
        self._source_index, self._source, self._uncorrected = indices[0], mask, previous_mask
        edited_object = self._find_edited_object()
        self._radius = compute_radius(edited_object, slices.pixel_spacing)
        mask, previous_mask = mask & edited_object, previous_mask & edited_object
        self._key_dice = 2 * (mask & previous_mask).sum() / (mask.sum() + previous_mask.sum())
        self._is_removed = not mask.any()
        self._intensities = fit_intensities(
            slices, {indices[0]: previous_mask if self._is_removed else mask}
        )

    def track_changes(self) -> tuple[Masks, Masks]:
        """Return the added and the removed pixels of the key slice and of each step's slice."""
        key, mask, previous_mask = self._source_index, self._source, self._uncorrected
        additions, removals = {key: mask & ~previous_mask}, {key: previous_mask & ~mask}
        min_area = _MIN_AREA_FRACTION * np.count_nonzero(mask ^ previous_mask)
        for count, index in enumerate(progress(self._select_steps(), "Spreading the correction")):
            current = self._slices.get_mask(index)
            mask = self._correct_slice(index, current, can_use_sam=count < _MAX_SAM_STEP_COUNT)
            if is_ended := np.count_nonzero(mask ^ current) < min_area:
                mask = current
            additions[index], removals[index] = mask & ~current, current & ~mask
            if is_ended:
                break
            self._source_index, self._source, self._uncorrected = index, mask, current
        return additions, removals

    def _find_edited_object(self) -> np.ndarray:
        return select_components(self._source | self._uncorrected, self._source ^ self._uncorrected)

    def _compute_scale(self) -> float:
        spacing = self._slices.pixel_spacing
        return min(
            self._radius,
            compute_radius(self._find_edited_object(), spacing),
            _SCALE_FACTOR * compute_radius(self._source ^ self._uncorrected, spacing),
        )

    def _select_steps(self) -> list[int]:
        indices = self._indices
        stride = max(1, round(_STEP_FRACTION * self._compute_scale() / self._slices.slice_spacing))
        if self._stop_mask is None:
            return [*indices[stride:-1:stride], indices[-1]][:_MAX_STEP_COUNT]
        stride = max(stride, math.ceil((len(indices) - 1) / _MAX_STEP_COUNT))
        return [*indices[stride:-1:stride], indices[-1]]

    def _correct_slice(self, index: int, current: np.ndarray, *, can_use_sam: bool) -> np.ndarray:
        """Return a slice's `current` mask, changed near the source's changes."""
        slices, source, key = self._slices, self._source, self._indices[0]
        added, removed = source & ~self._uncorrected, self._uncorrected & ~source
        estimate = select_components(
            (current | added) & ~removed, source & self._find_edited_object()
        )
        seeds, scale = source | current, self._compute_scale()
        fraction, interpolated = (index - key) / (self._indices.stop - key), None
        if self._stop_mask is not None:
            interpolated = interpolate_masks(
                self._key_mask, self._stop_mask, fraction, slices.pixel_spacing
            )
            added |= select_components(interpolated & ~current, added | removed) & ~removed
            seeds |= interpolated

        grid = FeatureGrid(slices, index, added | removed, scale, self._intensities)
        features = self._compute_features(grid, index, current)
        if interpolated is not None:
            features["interpolated"] = grid.encode_mask(interpolated)
            features["interpolated_by_fraction"] = fraction * features["interpolated"]
        step_length = abs(index - self._source_index) * slices.slice_spacing
        if (
            can_use_sam
            and step_length > MIN_SAM_STEP_FRACTION * self._radius
            and scale > _MIN_SAM_SCALE_FRACTION * self._radius
        ):
            features["sam"] = grid.segment_components(self._segmenter, estimate, 1)

        block, mask = grid.block, current.copy()
        is_addable = self._dilate_region(added, block) & ~slices.find_obstacles(index)[block]
        is_writable = np.where(current[block], self._dilate_region(removed, block), is_addable)
        np.copyto(mask[block], grid.predict_mask(features, _WEIGHTS), where=is_writable)
        mask[block] = select_components(mask[block], seeds[block])
        return mask

    def _compute_features(
        self, grid: FeatureGrid, index: int, current: np.ndarray
    ) -> dict[str, np.ndarray | float]:
        soft_source, soft_current = grid.encode_mask(self._source), grid.encode_mask(current)
        in_source, disagreement = (soft_source + 1) / 2, soft_current - soft_source
        distance = abs(index - self._indices[0]) * self._slices.slice_spacing / self._radius
        distance = min(distance, _MAX_KEY_DISTANCE)
        votes, errors = grid.transfer_mask(self._source_index, self._source)
        return {
            "intercept": 1.0,
            "source": soft_source,
            "uncorrected_source": grid.encode_mask(self._uncorrected),
            "current": soft_current,
            "outside_distance": grid.compute_distance(self._source | current).clip(-2, 0),
            "intensity": 0.0 if self._is_removed else grid.compute_log_ratio(),
            "patch_votes": votes,
            "patch_error": errors * in_source,
            "key_distance": distance * in_source if self._stop_mask is None else 0.0,
            "disagreement_by_key_distance": distance * disagreement,
            "disagreement_by_key_dice": self._key_dice * disagreement,
        }

    def _dilate_region(self, region: np.ndarray, block: Block) -> np.ndarray:
        """Return the pixels of `block` to which a changed region may move in one step."""
        spacing = self._slices.pixel_spacing
        if not region.any():
            return region[block]
        max_distance = _MAX_MOTION_FACTOR * compute_radius(region, spacing) + spacing.max()
        return ndimage.distance_transform_edt(~region[block], spacing) <= max_distance
