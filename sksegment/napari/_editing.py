"""Run one case's edits outside the GUI thread, and draw their results."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, Signal

from sksegment.labelling import CaseEditor
from sksegment.labelling._blocks import Block, find_block
from sksegment.labelling._labels import BACKGROUND

from ._layers import CaseLayers
from ._worker import Worker

#: Filling a structure into more of a slice than this means that its outline has a gap.
_MAX_FILL_FRACTION = 0.5


class CaseEditing(QObject):
    """Connects a case's layers to its editor. All edits, napari's too, share one undo history."""

    #: An edit has succeeded.
    edited = Signal()
    _block_changed = Signal(object)

    def __init__(self, viewer: Any, editor: CaseEditor, worker: Worker) -> None:
        super().__init__()
        self.editor = editor
        self.layers = CaseLayers(viewer, editor)
        self._worker = worker
        self._last_edit: object = None
        editor.on_change = self._redraw_block
        self._block_changed.connect(self._draw_block)
        self.layers.labels.events.paint.connect(self._on_paint)
        for layer in (self.layers.labels, self.layers.outline):
            layer.undo, layer.redo = self.undo, self.redo

    def undo(self) -> None:
        """Queue the undoing of the last edit."""
        self.submit_edit(self.editor.undo, is_urgent=True)

    def redo(self) -> None:
        """Queue the redoing of the last edit that was undone."""
        self.submit_edit(self.editor.redo, is_urgent=True)

    def get_window(self) -> Any:
        """Return the displayed range of intensities; None if each channel has its own."""
        scans = self.layers.scans
        return tuple(scans[0].contrast_limits) if len(scans) == 1 else None

    def submit_job(self, function: Callable[[], object]) -> None:
        """Queue a call that uses the editor without being an edit."""
        self._worker.submit_job(function)

    def submit_edit(self, edit: Callable[[], object], *, is_urgent: bool = False) -> None:
        """Queue an edit. An urgent one does not wait for the previous edits to spread."""
        window, token = self.get_window(), object()
        if is_urgent:
            self._last_edit = token
            self.editor.defer_spreading.set()

        def run_edit() -> None:
            if self._last_edit is token:
                self.editor.defer_spreading.clear()
            self.editor.window = window
            edit()

        self._worker.submit_job(run_edit, lambda _: self.edited.emit())

    def _redraw_block(self, block: Block) -> None:
        self._block_changed.emit(self.layers.encode_block(block))

    def _draw_block(self, encoded: Any) -> None:
        self.layers.draw_block(encoded)

    def _on_paint(self, event: Any) -> None:
        voxels, value = self.layers.parse_stroke(event.value)
        self.submit_edit(partial(self._apply_stroke, voxels, value, event.source.mode == "fill"))

    def _apply_stroke(self, voxels: np.ndarray, value: int | None, is_fill: bool) -> None:
        block = find_block(voxels) or ()
        try:
            if value is None:
                self.editor.erase(voxels)
                return
            if is_fill and value != BACKGROUND:
                self._check_fill(voxels, block)
            self.editor.paint(voxels, value)
        finally:
            # napari has changed the layer, which must not show what was not saved.
            self._redraw_block(block)

    def _check_fill(self, voxels: np.ndarray, block: Block) -> None:
        values = self.editor.get_mask(block)
        sizes = [total for total, size in zip(voxels.shape, values.shape, strict=True) if size > 1]
        is_empty = np.isin(values[voxels[block]], [BACKGROUND, self.editor.case.labels.unknown])
        if is_empty.sum() > _MAX_FILL_FRACTION * np.prod(sizes):
            raise ValueError("The fill would cover most of the slice; close the outline first.")
