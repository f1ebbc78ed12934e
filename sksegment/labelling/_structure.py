"""Read and change one structure of an edit buffer; other structures and paint are unchanged."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import ndimage

from sksegment.core._label_values import merge_boxes

from ._blocks import Block, find_block
from ._buffer import BufferState, EditBuffer, Patch
from ._labels import BACKGROUND
from ._marks import Plane

#: A component is enclosed by a structure that covers this fraction of its surrounding pixels.
_MIN_ENCLOSED_FRACTION = 0.7
#: A mask is drawn inside a structure if that structure's outline holds this fraction of it.
_MIN_INSIDE_FRACTION = 0.8


def get_plane_block(shape: tuple[int, ...], plane: Plane) -> Block:
    """Return the block of one slice. In 2D, that is the whole image."""
    return tuple(
        slice(plane.slice_index, plane.slice_index + 1)
        if axis == plane.axis and len(shape) == 3
        else slice(0, size)
        for axis, size in enumerate(shape)
    )


class StructureSlices:
    """One structure of an edit buffer, as 2D masks along one axis. A 2D image has one slice."""

    def __init__(
        self, buffer: EditBuffer, value: int, axis: int, window: tuple[float, float] | None = None
    ) -> None:
        self.buffer = buffer
        self.value = value
        self.axis = axis
        self._window = window
        self._image = buffer.case.image
        is_volume = self._image.ndim == 3
        self._slice_axes = (axis,) if is_volume else ()
        self.slice_count = self._image.shape[axis] if is_volume else 1
        self.pixel_spacing = np.delete(self._image.spacing, list(self._slice_axes))
        self.slice_spacing = self._image.spacing[axis]

    def get_block(self, index: int) -> Block:
        """Return the block of a slice."""
        return get_plane_block(self._image.shape, Plane(self.axis, index))

    def get_image(self, index: int) -> np.ndarray:
        """Return a slice of the scan, clipped to the display window."""
        pixels = self._image.array[self.get_block(index)].squeeze(self._slice_axes)
        return pixels if self._window is None else pixels.clip(*self._window)

    def get_values(self, index: int) -> np.ndarray:
        """Return a slice of the displayed mask."""
        return self.buffer.get_mask(self.get_block(index)).squeeze(self._slice_axes)

    def get_mask(self, index: int) -> np.ndarray:
        """Return the structure in a slice, including the other structures that it encloses."""
        values = self.get_values(index)
        mask = values == self.value
        if block := find_block(mask, margin=1):
            others = ~np.isin(values[block], [BACKGROUND, self.buffer.unknown, self.value])
            mask[block] |= _find_enclosed_pixels(mask[block], others)
        return mask

    def get_volume(self) -> np.ndarray:
        """Return the structure in the whole scan, with the slices along the first axis."""
        mask = self.buffer.get_mask(self.buffer.full_block) == self.value
        return np.moveaxis(mask, self.axis, 0) if self._slice_axes else mask[None]

    def has_full_labels(self, indices: range) -> bool:
        """Return whether these slices have the structure in labels that the tools did not draw."""
        labels, block = self.buffer.case.labels, list(self.buffer.full_block)
        block[self.axis] = slice(indices.start, indices.stop)
        values = labels.values[*block]
        is_prompted = np.broadcast_to(labels.is_prompted, self._image.shape)[*block]
        has_structure = ((values == self.value) & ~is_prompted).any()
        return bool(has_structure and (values != self.buffer.unknown).all())

    def find_obstacles(self, index: int) -> np.ndarray:
        """Return the pixels of the other structures that this one cannot take."""
        return ~self._is_writable(self.get_values(index), self.buffer.state)

    def record_nesting(self, state: BufferState, index: int, mask: np.ndarray) -> BufferState:
        """Record whether `mask` is drawn inside another structure, or around drawn ones."""
        values, marks = self.get_values(index), dict(state.marks)
        covered, counts = np.unique(values[mask], return_counts=True)
        for other, count in zip(covered.tolist(), counts, strict=True):
            if other in (BACKGROUND, self.buffer.unknown, self.value):
                continue
            other_marks = self.buffer.get_marks(other)
            outline = StructureSlices(self.buffer, other, self.axis).get_mask(index)
            inside_count = np.count_nonzero(outline & mask)
            is_inside = (
                2 * count >= mask.sum() and inside_count >= _MIN_INSIDE_FRACTION * mask.sum()
            )
            is_around = count >= _MIN_INSIDE_FRACTION * np.count_nonzero(values == other)
            if is_around and other_marks.keys and mask.sum() >= outline.sum():
                if marks[self.value].outer_value != other:
                    marks[other] = replace(other_marks, outer_value=self.value)
            elif is_inside and other_marks.outer_value != self.value:
                marks[self.value] = replace(marks[self.value], outer_value=other)
        return state._replace(marks=marks)

    def make_patch(self, state: BufferState, masks: Mapping[int, np.ndarray]) -> Patch:
        """Return the patch that proposes these masks, by slice index, as the structure's."""
        changes = {}
        for index, mask in masks.items():
            values = self.get_values(index)
            is_changed = (mask != (values == self.value)) & self._is_writable(values, state)
            is_changed &= ~self._find_protected_paint(index)
            if is_changed.any():
                changes[index] = np.expand_dims(is_changed, self._slice_axes)
        if not changes:
            return Patch(state, self.get_block(0))
        crop = merge_boxes([find_block(change, margin=1) or () for change in changes.values()])
        block, first = list(crop), min(changes)
        if self._slice_axes:
            block[self.axis] = slice(first, max(changes) + 1)
            unchanged = np.zeros_like(changes[first][crop])
            indices = range(first, max(changes) + 1)
            crops = [changes[index][crop] if index in changes else unchanged for index in indices]
            is_changed = np.concatenate(crops, self.axis)
        else:
            is_changed = changes[first][crop]
        return self.make_block_patch(state, tuple(block), is_changed)

    def make_block_patch(self, state: BufferState, block: Block, is_changed: np.ndarray) -> Patch:
        """Return the patch that toggles these voxels of a block into or out of the structure."""
        buffer = self.buffer
        values = buffer.get_mask(block)
        is_removed = values == self.value
        is_unknown = buffer.get_base_mask(block) == buffer.unknown
        proposed = np.full_like(values, BACKGROUND)
        proposed[is_unknown] = buffer.unknown
        outer_value = state.marks.get(self.value, buffer.get_marks(self.value)).outer_value
        if outer_value is not None:
            pixel_axes = tuple(axis for axis in range(values.ndim) if axis not in self._slice_axes)
            has_outer = (values == outer_value).any(axis=pixel_axes, keepdims=True)
            np.copyto(proposed, outer_value, where=has_outer)
        proposed[~is_removed] = self.value
        proposed[proposed == buffer.case.labels.values[block]] = buffer.unknown
        state = state._replace(uses_prediction=state.uses_prediction or buffer.preview is not None)
        return Patch(state, block, np.where(is_changed, proposed, buffer.proposal[block]))

    def _is_writable(self, values: np.ndarray, state: BufferState) -> np.ndarray:
        outer_value = state.marks.get(self.value, self.buffer.get_marks(self.value)).outer_value
        allowed_values = [BACKGROUND, self.buffer.unknown, self.value, outer_value or BACKGROUND]
        return np.isin(values, allowed_values, kind="sort")

    def _find_protected_paint(self, index: int) -> np.ndarray:
        painted = self.buffer.case.labels.painted[self.get_block(index)].squeeze(self._slice_axes)
        is_painted = painted != self.buffer.unknown
        # Imported labels are painted throughout, which would leave nothing to draw on.
        is_imported = self.buffer.preview is None and 2 * is_painted.sum() > is_painted.size
        return is_painted & (not is_imported)


def _find_enclosed_pixels(mask: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the components of `others` that `mask` surrounds, even if it has a gap."""
    # The padding is part of the border of a component that extends beyond the arrays.
    mask, others = np.pad(mask, 1), np.pad(others, 1)
    components, count = ndimage.label(others)
    borders = ndimage.grey_dilation(components, (3, 3)) * ~others
    lengths = np.bincount(borders.ravel(), minlength=count + 1)
    shared_lengths = np.bincount(borders[mask], minlength=count + 1)
    is_enclosed = shared_lengths >= _MIN_ENCLOSED_FRACTION * np.maximum(lengths, 1)
    return (others & is_enclosed[components])[1:-1, 1:-1]
