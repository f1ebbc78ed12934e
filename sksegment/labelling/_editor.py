"""The tools that edit one case, each with undo."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from threading import Event
from typing import Any

import numpy as np

from sksegment.core import Cancelled, check_choice, count_values, watch_progress

from ._axes import compute_screen_axes
from ._blocks import Block, find_block
from ._buffer import BufferState, EditBuffer, Patch, Prompt, SliceChange, crop_labels
from ._case import LabellingCase
from ._cleanup import CLEANUP_OPERATIONS, find_cleanup_changes
from ._labels import BACKGROUND
from ._marks import Plane
from ._prompt_segmenter import PromptSegmenter
from ._prompting import apply_box, apply_clicks, sample_stroke_points
from ._spreading import interpolate_slices, spread_change
from ._structure import StructureSlices


class CaseEditor:
    """The brush, boxes, clicks and other tools for one case. Each edit is saved, and can be undone.

    The brush writes labels. The other tools write a proposal, which training ignores until it is
    accepted. The displayed mask has the proposal over the labels, and those over the preview.

    Parameters
    ----------
    case : LabellingCase
        The scan and its labels.
    segmenter : PromptSegmenter, optional
        Segments boxes and clicks. The default is one with the default weights.

    Attributes
    ----------
    case : LabellingCase
        The case.
    slice_axis : int
        The default axis of slice indices: across thick slices, or else the axial one.
    window : (float, float) or None
        The range of intensities that boxes and clicks see. None is the whole range.
    spread_corrections : bool
        Whether an edit of a model's mask also changes the slices beyond it.
    on_change : callable or None
        Called with each block of the displayed mask that changes.
    defer_spreading : threading.Event
        While another thread has it set, an edit returns as soon as its own slice has changed, and
        leaves the other slices to the next edit.
    """

    def __init__(self, case: LabellingCase, segmenter: PromptSegmenter | None = None) -> None:
        self.case = case
        self.slice_axis = compute_screen_axes(case.image).order[0]
        self.window: tuple[float, float] | None = None
        self.spread_corrections = True
        self.on_change: Callable[[Block], object] | None = None
        self.defer_spreading = Event()
        self._segmenter = segmenter or PromptSegmenter()
        self._buffer = EditBuffer(case)
        self._shows_model_mask = False

    @property
    def has_marks(self) -> bool:
        """Whether any structure has a key slice or an end mark."""
        return bool(self._buffer.state.marks)

    def prefetch_slices(self, index: int = 0, axis: int | None = None) -> None:
        """Compute the embeddings of a slice and its neighbours in the background.

        Parameters
        ----------
        index : int, default=0
            The slice; 0 in a 2D image.
        axis : int, optional
            The axis of `index`. The default is `slice_axis`.
        """
        slices = self._get_slices(None, axis, index)
        indices = [i for i in (index, index + 1, index - 1) if i in range(slices.slice_count)]
        self._segmenter.prefetch_slices(map(slices.get_image, indices))

    def get_mask(self, block: Block = ()) -> np.ndarray:
        """Return the displayed mask.

        Parameters
        ----------
        block : tuple of slice, optional
            The region. The default is the whole scan.

        Returns
        -------
        ndarray of int
            The structures' values, 0 for the background, and ``LabelFolder.unknown`` elsewhere.
        """
        return self._buffer.get_mask(block)

    def set_preview(
        self, mask: np.ndarray | None, block: Block = (), *, from_model: bool = True
    ) -> None:
        """Show a prediction under the labels.

        Parameters
        ----------
        mask : ndarray of int or None
            The predicted values of `block`. None removes the preview.
        block : tuple of slice, optional
            The region to update. The default is the whole scan.
        from_model : bool, default=True
            Whether it is a trained model's mask, in which corrections spread.
        """
        buffer = self._buffer
        if mask is not None:
            self.case._directory.check_values(mask, "The prediction")
            if buffer.preview is None:
                buffer.preview = np.full_like(buffer.proposal, buffer.unknown)
            buffer.preview[block] = mask
            self._notify_change(block or buffer.full_block)
        elif buffer.preview is not None:
            buffer.preview = None
            self._notify_change(buffer.full_block)
        self._shows_model_mask = from_model and mask is not None

    def paint(self, where: Any, value: int) -> None:
        """Paint a stroke. In a model's mask it spreads, if the segmenter is loaded.

        Parameters
        ----------
        where : index
            The voxels, as any NumPy index of the scan's grid.
        value : int
            A structure's value, or 0 for the background.
        """
        self.case._directory.check_values(np.array([value]), "The painted region")
        is_selected = self._select_voxels(where)
        if block := find_block(is_selected):
            self._apply_stroke(block, is_selected[block], np.array(value))

    def erase(self, where: Any) -> None:
        """Paint the background over structures; in a partly labelled slice, remove the labels.

        Parameters
        ----------
        where : index
            The voxels, as any NumPy index of the scan's grid.
        """
        is_selected = self._select_voxels(where)
        if block := find_block(is_selected):
            buffer = self._buffer
            is_painted = self.case.labels.painted[block] != buffer.unknown
            # Only the background can hide a preview.
            is_removed = self._find_partial_slices(block) & (is_painted | (buffer.preview is None))
            is_structure = ~np.isin(self.get_mask(block), [BACKGROUND, buffer.unknown])
            values = np.where(is_removed, buffer.unknown, BACKGROUND)
            self._apply_stroke(block, is_selected[block] & (is_removed | is_structure), values)

    def add_box(
        self, value: int, box: Sequence[float], index: int = 0, axis: int | None = None
    ) -> None:
        """Propose the object in a box as a structure, and make its slice a key slice.

        Parameters
        ----------
        value : int
            The structure's value.
        box : (row0, column0, row1, column1)
            The box along the slice's two axes, as in `PromptSegmenter.segment_slice`.
        index : int, default=0
            The slice; 0 in a 2D image.
        axis : int, optional
            The axis of `index`. The default is `slice_axis`.

        Raises
        ------
        ValueError
            If `value` is not a structure's, or `box` or `index` lies outside the scan.
        """
        slices = self._get_slices(value, axis, index)
        previous_mask = slices.get_mask(index)
        object_mask, mask = apply_box(self._segmenter, slices, index, box)
        prompt = Prompt(value, Plane(slices.axis, index), tuple(box), (), ())
        state = self._add_key(slices, index, previous_mask)._replace(prompt=prompt)
        state = slices.record_nesting(state, index, object_mask)
        self._commit_patch(slices.make_patch(state, {index: mask}))
        self._spread_changes()

    def add_click(
        self,
        value: int,
        point: Sequence[int],
        index: int = 0,
        axis: int | None = None,
        *,
        is_inside: bool = True,
    ) -> None:
        """Add the region at a point to a structure, or remove it, and make its slice a key slice.

        Parameters
        ----------
        value : int
            The structure's value.
        point : (row, column)
            The pixel along the slice's two axes.
        index : int, default=0
            The slice; 0 in a 2D image.
        axis : int, optional
            The axis of `index`. The default is `slice_axis`.
        is_inside : bool, default=True
            Whether the point belongs to the structure.

        Raises
        ------
        ValueError
            If `value` is not a structure's, or `point` or `index` lies outside the scan.
        """
        slices = self._get_slices(value, axis, index)
        previous_mask = slices.get_mask(index)
        masks, prompt = apply_clicks(
            self._segmenter, slices, index, previous_mask, np.array([point]), is_inside
        )
        state = self._add_key(slices, index, previous_mask)._replace(prompt=prompt)
        self._commit_patch(slices.make_patch(state, masks))
        self._spread_changes()

    def mark_end(self, value: int, end: str, index: int, axis: int | None = None) -> None:
        """Mark a structure's first or last slice: fill it up to there, and clear it beyond.

        Parameters
        ----------
        value : int
            The structure's value.
        end : {"first", "last"}
            Whether the structure's other slices have higher or lower indices.
        index : int
            The outermost slice that has the structure.
        axis : int, optional
            The axis of `index`. The default is `slice_axis`.

        Raises
        ------
        ValueError
            If `value` is not a structure's, `end` is invalid, or `index` lies outside the scan.
        """
        check_choice(end, "end", ("first", "last"))
        slices = self._get_slices(value, axis, index)
        state, plane = self._buffer.state, Plane(slices.axis, index)
        marks = self._buffer.get_marks(value).with_end(plane, 1 if end == "last" else -1)
        state = state._replace(
            marks={**state.marks, value: marks},
            pending_changes=(*state.pending_changes, SliceChange(value, plane, None)),
        )
        self._commit_patch(Patch(state, slices.get_block(index)))
        self._spread_changes()

    def clean_structure(self, value: int, operation: str) -> None:
        """Propose a morphological operation on one structure, including its paint.

        Parameters
        ----------
        value : int
            The structure's value.
        operation : {"keep_largest", "fill_holes", "smooth"}
            Keep the largest connected component, fill each slice's holes, or smooth the surface.

        Raises
        ------
        ValueError
            If `value` is not a structure's, or `operation` is not one of these.
        """
        check_choice(operation, "operation", CLEANUP_OPERATIONS)
        slices = self._get_slices(value)
        self._spread_changes(can_defer=False)
        self._commit_patch(
            slices.make_block_patch(self._buffer.state, *find_cleanup_changes(slices, operation))
        )

    def interpolate_slices(self, value: int, axis: int | None = None) -> None:
        """Fill the empty slices between those that have a structure, such as painted outlines.

        Parameters
        ----------
        value : int
            The structure's value.
        axis : int, optional
            The axis across the slices. The default is `slice_axis`.
        """
        slices = self._get_slices(value, axis)
        masks = interpolate_slices(self._segmenter, slices)
        self._commit_patch(slices.make_patch(self._buffer.state, masks))

    def accept_all(self) -> None:
        """Accept the displayed mask, with a background where every structure is determined."""
        self._spread_changes(can_defer=False)
        buffer = self._buffer
        mask = self.get_mask()
        if values := {*count_values(mask), *buffer.state.marks} - {BACKGROUND, buffer.unknown}:
            is_determined = np.array(True)
            for value in values:
                marks = buffer.get_marks(value)
                is_determined = is_determined & marks.find_determined_voxels(mask == value)
            np.putmask(mask, (mask == buffer.unknown) & is_determined, BACKGROUND)
        self._accept_voxels(buffer.full_block, mask)

    def accept_slice(self, index: int = 0, axis: int | None = None) -> None:
        """Accept one slice of the displayed mask, with all its unlabelled voxels as background.

        Parameters
        ----------
        index : int, default=0
            The slice; 0 in a 2D image.
        axis : int, optional
            The axis of `index`. The default is `slice_axis`.
        """
        block = self._get_slices(None, axis, index).get_block(index)
        self._spread_changes(can_defer=False)
        mask = self.get_mask(block)
        mask[mask == self._buffer.unknown] = BACKGROUND
        self._accept_voxels(block, mask)

    def accept_structure(self, value: int) -> None:
        """Accept one structure of the displayed mask.

        Parameters
        ----------
        value : int
            Its value.
        """
        self._spread_changes(can_defer=False)
        mask = self.get_mask()
        is_selected = (mask == value) | (self.case.labels.values == value)
        if block := find_block(is_selected):
            unknown = mask.dtype.type(self._buffer.unknown)
            self._accept_voxels(block, np.where(is_selected[block], mask[block], unknown))

    def reject_structure(self, value: int) -> None:
        """Discard a structure's unaccepted changes or, if it has none, its accepted voxels.

        Parameters
        ----------
        value : int
            Its value.
        """
        buffer, slices = self._buffer, self._get_slices(value)
        marks = {other: marks for other, marks in buffer.state.marks.items() if other != value}
        state = buffer.state._replace(marks=marks, prompt=None, pending_changes=())
        is_displayed = self.get_mask() == value
        is_changed = is_displayed != (self.case.labels.values == value)
        has_proposal = is_changed.any()
        if not has_proposal:
            is_changed = is_displayed & self.case.labels.is_model_labelled
        block = find_block(is_changed, margin=1) or slices.get_block(0)
        patch = slices.make_block_patch(state, block, is_changed[block])
        self._commit_patch(patch)
        if not has_proposal:
            self._withdraw_voxels(block, is_changed[block], amend=True)

    def withdraw(self, where: Any = ...) -> None:
        """Revert accepted voxels to unlabelled. Painted voxels are unchanged.

        Parameters
        ----------
        where : index, optional
            The region to revert. The default is the whole scan.
        """
        is_selected = self._select_voxels(where) & self.case.labels.is_model_labelled
        if block := find_block(is_selected):
            self._withdraw_voxels(block, is_selected[block])

    def undo(self) -> None:
        """Undo the last edit, with all that it spread to."""
        self._replay_step(self._buffer.undo_steps, self._buffer.redo_steps)
        self._spread_changes()

    def redo(self) -> None:
        """Redo the last edit that was undone."""
        self._replay_step(self._buffer.redo_steps, self._buffer.undo_steps)
        self._spread_changes()

    def _spread_changes(self, *, can_defer: bool = True) -> None:
        while self._buffer.state.pending_changes:
            change, *remaining = self._buffer.state.pending_changes
            slices = self._get_slices(change.value, change.plane.axis)
            is_local = self._shows_model_mask and not self.spread_corrections
            masks = {}
            try:
                if not is_local or change.previous_mask is None:
                    with watch_progress(cancel=self.defer_spreading if can_defer else None):
                        masks = spread_change(
                            self._segmenter, slices, change, self._shows_model_mask
                        )
            except Cancelled:
                return
            state = self._buffer.state._replace(pending_changes=tuple(remaining))
            self._commit_patch(slices.make_patch(state, masks), amend=True)

    def _get_slices(
        self, value: int | None, axis: int | None = None, index: int = 0
    ) -> StructureSlices:
        structures = self.case._directory.structures
        if value is not None and value not in structures:
            raise ValueError(
                f"value must be one of the structures {structures}; got {value!r}. "
                "Add or select a structure."
            )
        axis = self.slice_axis if axis is None else axis
        check_choice(axis, "axis", range(self.case.image.ndim))
        slices = StructureSlices(self._buffer, value or BACKGROUND, axis, self.window)
        if index not in range(slices.slice_count):
            raise ValueError(f"index must be from 0 to {slices.slice_count - 1}; got {index!r}.")
        return slices

    def _select_voxels(self, where: Any) -> np.ndarray:
        is_selected = np.zeros(self.case.image.shape, bool)
        is_selected[where] = True
        return is_selected

    def _find_partial_slices(self, block: Block) -> np.ndarray:
        """Return which slices of a block have neither full labels nor a model's mask."""
        values = self.case.labels.values
        if self._shows_model_mask:
            return np.array(False)
        if values.ndim == 2:
            return np.array((values == self._buffer.unknown).any())
        pixel_axes = tuple(axis for axis in range(3) if axis != self.slice_axis)
        slab = values[(slice(None),) * self.slice_axis + (block[self.slice_axis],)]
        return (slab == self._buffer.unknown).any(axis=pixel_axes, keepdims=True)

    def _add_key(self, slices: StructureSlices, index: int, mask: np.ndarray) -> BufferState:
        """Return the state with a new key slice, whose mask before the edit was `mask`."""
        state, plane = self._buffer.state, Plane(slices.axis, index)
        marks = self._buffer.get_marks(slices.value).with_key(plane)
        changes = state.pending_changes
        if not any(c[:2] == (slices.value, plane) and c.previous_mask is not None for c in changes):
            changes += (SliceChange(slices.value, plane, mask),)
        return state._replace(marks={**state.marks, slices.value: marks}, pending_changes=changes)

    def _apply_stroke(self, block: Block, is_stroke: np.ndarray, values: np.ndarray) -> None:
        buffer = self._buffer
        if not is_stroke.any():
            return
        correction = self._find_correction(block, is_stroke, int(values.max()))
        labels = crop_labels(self.case.labels, block)
        np.copyto(labels.painted, values, "unsafe", is_stroke)
        labels.accepted[is_stroke] = buffer.unknown
        proposal = buffer.proposal[block].copy()
        proposal[is_stroke] = buffer.unknown
        self._commit_patch(Patch(buffer.state, block, proposal, labels))
        if correction is None:
            return
        slices, index, previous_mask, points = correction
        masks, _ = apply_clicks(
            self._segmenter, slices, index, previous_mask, points, slices.value == values.max()
        )
        state = self._add_key(slices, index, previous_mask)
        self._commit_patch(slices.make_patch(state, masks), amend=True)
        self._spread_changes()

    def _find_correction(
        self, block: Block, is_stroke: np.ndarray, value: int
    ) -> tuple[StructureSlices, int, np.ndarray, np.ndarray] | None:
        """Return the structure, the slice, its mask and the clicks that a stroke stands for."""
        can_spread = self._shows_model_mask and self.spread_corrections
        if not (can_spread and self._segmenter.is_loaded) or value == self._buffer.unknown:
            return None
        mask = self.get_mask(block)
        is_changed = is_stroke & (mask != value)
        flat_axes = [axis for axis in range(mask.ndim) if mask.shape[axis] == 1 or mask.ndim == 2]
        if not (flat_axes and is_changed.any()):
            return None
        if value == BACKGROUND:
            counts = count_values(mask[is_changed])
            value = max(counts, key=counts.__getitem__)
            is_changed &= mask == value
        axis = self.slice_axis if self.slice_axis in flat_axes else flat_axes[0]
        slices = self._get_slices(value, axis)
        index = block[axis].start if mask.ndim == 3 else 0
        points = sample_stroke_points(is_changed) + [axis_slice.start for axis_slice in block]
        points = np.delete(points, axis, axis=1) if mask.ndim == 3 else points
        return slices, index, slices.get_mask(index), points

    def _accept_voxels(self, block: Block, mask: np.ndarray) -> None:
        """Save the known values of `mask` that differ from the labels as accepted."""
        buffer = self._buffer
        is_known = mask != buffer.unknown
        is_changed = is_known & (mask != self.case.labels.values[block])
        if not is_changed.any():
            return
        labels = crop_labels(self.case.labels, block)
        np.copyto(labels.accepted, mask, where=is_changed)
        np.putmask(labels.painted, is_changed, buffer.unknown)
        is_prompted = buffer.preview is None and not buffer.state.uses_prediction
        labels = replace(labels, is_prompted=np.where(is_changed, is_prompted, labels.is_prompted))
        proposal = buffer.proposal[block].copy()
        np.putmask(proposal, is_known, buffer.unknown)
        self._commit_patch(Patch(buffer.state, block, proposal, labels))

    def _withdraw_voxels(self, block: Block, is_selected: np.ndarray, amend: bool = False) -> None:
        labels = crop_labels(self.case.labels, block)
        labels.accepted[is_selected] = self._buffer.unknown
        self._commit_patch(Patch(self._buffer.state, block, labels=labels), amend=amend)

    def _commit_patch(self, patch: Patch, *, amend: bool = False) -> None:
        self._buffer.commit_patch(patch, amend=amend)
        self._notify_change(patch.block)

    def _replay_step(self, source: list[list[Patch]], target: list[list[Patch]]) -> None:
        blocks = [patch.block for step in source[-1:] for patch in step]
        self._buffer.replay_step(source, target)
        for block in blocks:
            self._notify_change(block)

    def _notify_change(self, block: Block) -> None:
        if self.on_change is not None:
            self.on_change(block)
