"""Keep the open case's preview up to date."""

from functools import partial

import numpy as np
from qtpy.QtCore import QObject, Signal

from sksegment.labelling import LabellingSession, Preview
from sksegment.labelling._blocks import Block

from ._controls import ControlPanel, PreviewSource
from ._editing import CaseEditing
from ._worker import Worker


class PreviewUpdater(QObject):
    """Computes the preview that the panel selects on a thread, and passes it to the editor."""

    #: The preview's state has changed; the argument says what to do next.
    updated = Signal(str)

    def __init__(self, panel: ControlPanel, session: LabellingSession) -> None:
        super().__init__(panel)
        self._panel, self._session = panel, session
        self.worker = Worker(self)
        self.is_pending = self.has_uncertainty = False
        self.worker.failed.connect(self._clear_preview)

    def start_preview(self, editing: CaseEditing) -> None:
        """Replace the running preview with one of the current labels."""
        self._editing, case = editing, editing.editor.case
        self._labels, source = case.labels, self._panel.selected_source
        self.worker.cancel_jobs()
        self.is_pending, self.has_uncertainty = True, False
        if source == PreviewSource.NONE:
            self._show_mask(None)
            return
        if source == PreviewSource.MASKS:
            self.worker.submit_job(self._session.read_mask, self._show_mask)
        else:
            predict = partial(
                self._session._predict_block,
                case,
                from_model=source == PreviewSource.MODEL,
                use_position=self._panel.use_position.isChecked(),
            )
            if source == PreviewSource.STROKES and case.image.ndim == 3:
                block = editing.layers.get_slice_block()
                self.worker.submit_job(partial(predict, block), partial(self._show_block, block))
            self.worker.submit_job(partial(predict, None), self._show_prediction)
        self.updated.emit("Previewing...")

    def update_after_edit(self) -> None:
        """Start another preview if it depends on labels that have changed."""
        is_outdated = self._editing.editor.case.labels is not self._labels
        if is_outdated and self._panel.selected_source == PreviewSource.STROKES:
            self.start_preview(self._editing)

    def _clear_preview(self, error: Exception) -> None:
        """Remove a preview that has failed to update, so that it cannot be accepted."""
        self._submit_preview(None, ())
        self.is_pending = False

    def _show_block(self, block: Block, preview: Preview | None) -> None:
        if preview is not None:
            self._submit_preview(preview.mask, block)
            self._editing.layers.draw_uncertainty(preview.uncertainty, block)

    def _show_prediction(self, preview: Preview | None) -> None:
        if preview is None:
            self.worker.submit_job(self._session.prepare)
            self._show_mask(None)
        else:
            self._show_mask(*preview)

    def _show_mask(self, mask: np.ndarray | None, uncertainty: np.ndarray | None = None) -> None:
        self._submit_preview(mask, ())
        self._editing.layers.draw_uncertainty(0 if uncertainty is None else uncertainty)
        self.is_pending, self.has_uncertainty = False, uncertainty is not None
        self.updated.emit(self._format_hint(has_mask=mask is not None))

    def _submit_preview(self, mask: np.ndarray | None, block: Block) -> None:
        from_model = self._panel.selected_source != PreviewSource.STROKES
        editor = self._editing.editor
        self._editing.submit_job(partial(editor.set_preview, mask, block, from_model=from_model))

    def _format_hint(self, has_mask: bool) -> str:
        if has_mask:
            return "Correct the outline where it is wrong, and accept it."
        if not self._session.folder.structures:
            return "Add a structure to label."
        if self._panel.selected_source == PreviewSource.STROKES:
            return "Paint a stroke in a structure, and one in the background around it."
        if self._panel.selected_source == PreviewSource.MASKS:
            return f"{self._session.mask_directory} has no mask for this case."
        return "Draw a box around a structure in a few slices, mark its two ends, and accept it."
