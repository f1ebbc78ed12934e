"""Spread the edit of one slice to a structure's other slices."""

from itertools import pairwise

import numpy as np

from ._buffer import SliceChange
from ._filling import fill_gap
from ._prompt_segmenter import PromptSegmenter
from ._propagation import propagate_correction
from ._structure import StructureSlices
from ._tracking import Masks

#: Slices below this fraction of the structure's largest area are not extended to an end mark.
_MIN_AREA_FRACTION = 0.1


def spread_change(
    segmenter: PromptSegmenter, slices: StructureSlices, change: SliceChange, is_correcting: bool
) -> Masks:
    """Return the structure's new masks, by slice index, after an edit or an end mark."""
    if slices.slice_count == 1:
        return {}
    spreader = _Spreader(segmenter, slices, is_correcting)
    index = change.plane.slice_index
    if change.previous_mask is None:
        return spreader.apply_end_marks(index)
    masks: Masks = {}
    for step in (-1, 1):
        masks |= spreader.spread_edit(index, step, change.previous_mask)
    return masks


def interpolate_slices(segmenter: PromptSegmenter, slices: StructureSlices) -> Masks:
    """Return the masks of the empty slices between those that have the structure."""
    spreader = _Spreader(segmenter, slices, is_correcting=False)
    masks: Masks = {}
    for start, stop in pairwise(spreader.find_occupied_indices()):
        masks |= spreader.fill_gap(start, stop)
    return masks


class _Spreader:
    """Computes new masks for one structure along one axis."""

    def __init__(
        self, segmenter: PromptSegmenter, slices: StructureSlices, is_correcting: bool
    ) -> None:
        self._segmenter, self._slices, self._is_correcting = segmenter, slices, is_correcting
        self._marks = slices.buffer.get_marks(slices.value)
        self._keys = self._marks.get_key_indices(slices.axis)

    def find_occupied_indices(self) -> list[int]:
        """Return the slices that have the structure."""
        return np.flatnonzero(self._slices.get_volume().any(axis=(1, 2))).tolist()

    def apply_end_marks(self, index: int) -> Masks:
        """Clear the slices beyond the end marks, and fill those up to the one at `index`."""
        first, last = self._marks.get_extent(self._slices.axis)
        inner = range(first or 0, self._slices.slice_count if last is None else last + 1)
        empty = np.zeros_like(self._slices.get_mask(index))
        masks = {other: empty for other in self.find_occupied_indices() if other not in inner}
        if index not in (first, last) or first == last:
            return masks
        step = -1 if index == first else 1
        keys = self._keys[::step]
        if keys and self._should_redraw(keys[-1], index + step):
            return masks | self.fill_gap(keys[-1], index + step, is_open=True)
        return masks | self._extend_to_end(inner[::step], {})

    def spread_edit(self, index: int, step: int, previous_mask: np.ndarray) -> Masks:
        """Update the slices on one side of a key slice, up to the next key or end mark."""
        keys = [key for key in self._keys[::step] if (key - index) * step > 0]
        end = self._marks.get_extent(self._slices.axis)[step > 0]
        if keys and self._should_redraw(index, keys[0]):
            return self.fill_gap(index, keys[0])
        if not self._is_correcting:
            if keys or end is None or not self._should_redraw(index, end + step):
                return {}
            return self.fill_gap(index, end + step, is_open=True)
        boundary = self._slices.slice_count if step > 0 else -1
        indices = range(index, keys[0] if keys else boundary if end is None else end + step, step)
        stop_mask = None
        if keys or end is not None:
            stop_mask = self._slices.get_mask(keys[0]) if keys else np.zeros_like(previous_mask)
        masks = propagate_correction(
            self._segmenter, self._slices, indices, previous_mask, stop_mask
        )
        return masks if keys or end is None else masks | self._extend_to_end(indices, masks)

    def _extend_to_end(self, indices: range, masks: Masks) -> Masks:
        """Taper the structure up to the last of `indices`, if that slice lacks it.

        `masks` replace the structure's slices.
        """
        areas = self._slices.get_volume().sum(axis=(1, 2))
        for index, mask in masks.items():
            areas[index] = mask.sum()
        starts = [i for i in indices if areas[i] > _MIN_AREA_FRACTION * areas[indices].max()]
        if areas[indices[-1]] or not starts:
            return {}
        start = starts[-1]
        return self.fill_gap(start, indices.stop, is_open=True, start_mask=masks.get(start))

    def fill_gap(
        self, start: int, stop: int, *, is_open: bool = False, start_mask: np.ndarray | None = None
    ) -> Masks:
        """Draw the slices between two masks. With `is_open`, the structure ends before `stop`."""
        slices = self._slices
        masks = {start: slices.get_mask(start) if start_mask is None else start_mask}
        masks[stop] = np.zeros_like(masks[start]) if is_open else slices.get_mask(stop)
        return fill_gap(self._segmenter, slices, masks)

    def _should_redraw(self, start: int, stop: int) -> bool:
        """Return whether a gap is drawn from its key slices, instead of keeping its content."""
        indices = range(min(start, stop) + 1, max(start, stop))
        return not self._is_correcting and not self._slices.has_full_labels(indices)
