"""Connect the panel to a labelling session's cases, structures and training."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QSignalBlocker, QTimer
from qtpy.QtWidgets import QListWidgetItem

from sksegment.labelling import LabellingSession, Suggestion
from sksegment.labelling._labels import BACKGROUND

from ._controls import LABEL_VALUE_ROLE, ControlPanel, PreviewSource
from ._editing import CaseEditing
from ._layers import CaseLayers
from ._previewing import PreviewUpdater
from ._queue import format_summary
from ._tools import ToolController
from ._worker import Worker

_STATE_SYMBOLS = {"new": "", "begun": "\N{BLACK CIRCLE} ", "done": "\N{CHECK MARK} "}


class LabellingWidget(ControlPanel):
    """The labelling panel. Edits, previews, and training or suggesting each have a thread."""

    def __init__(self, viewer: Any, session: LabellingSession) -> None:
        super().__init__(viewer)
        self.viewer = viewer
        self.session = session
        self.edits = Worker(self, cancel_on_exit=False)
        self.jobs = Worker(self)
        self.previews = PreviewUpdater(self, session)
        self.tools = ToolController(self, viewer, session.segmenter)
        self._structure_names: dict[int, str] = {}
        self._hint = ""

        self.cases.addItems(session.cases)
        self.use_position.setChecked(session.case.image.ndim == 3)
        if session.mask_directory or session.model is not None:
            source = PreviewSource.MASKS if session.mask_directory else PreviewSource.MODEL
            self.preview_source.setCurrentText(source)
        self._show_case(min(session.folder.structures, default=BACKGROUND))
        self._connect_signals()
        self._start_preview()

    @property
    def layers(self) -> CaseLayers:
        """The open case's layers."""
        return self._editing.layers

    def _connect_signals(self) -> None:
        actions = [
            (self.cases.activated, lambda: self._open_relative_case(0)),
            (self.previous.clicked, lambda: self._open_relative_case(-1)),
            (self.next.clicked, lambda: self._open_relative_case(1)),
            (self.next_flagged.clicked, lambda: self._open_case(self.session.find_next_flagged())),
            (self.queue.itemActivated, lambda: self._open_case(self.queue.get_selected_case())),
            (self.frame.valueChanged, self._open_frame),
            (self.suggested.clicked, self._start_suggestion),
            (self.add.clicked, self._add_structure),
            (self.new_name.returnPressed, self._add_structure),
            (self.finish.clicked, self._finish_case),
            (self.preview_source.currentIndexChanged, self._start_preview),
            (self.use_position.toggled, self._start_preview),
            (self.train.clicked, self._start_training),
            (self.cancel.clicked, self._cancel_jobs),
        ]
        for signal, action in actions:
            signal.connect(partial(self._run_action, action))
        self.structures.itemChanged.connect(
            lambda item: self._run_action(partial(self._rename_structure, item))
        )
        self.jobs.progressed.connect(self.show_progress)
        self.previews.updated.connect(self._show_hint)
        for worker in (self.edits, self.jobs, self.previews.worker):
            worker.failed.connect(self._show_error)
        self.viewer.dims.events.ndisplay.connect(self._update_controls)

    def _run_action(self, action: Callable[[], None], *signal_arguments: object) -> None:
        try:
            action()
        except (ValueError, OSError, ImportError) as error:
            self._show_error(error)
        self._update_controls()

    def _show_error(self, error: Exception) -> None:
        self._show_status(str(error) or type(error).__name__, is_error=True)

    def _show_hint(self, hint: str) -> None:
        self._hint = hint
        self._show_status(hint)

    def _show_status(self, message: str, is_error: bool = False) -> None:
        self.status.show_message(message, is_error=is_error)
        self._update_controls()

    def _update_controls(self) -> None:
        session, case = self.session, self.session.case
        if session.folder.structures.keys() != self._structure_names.keys():
            self._show_structures(self.selected_structure or min(session.folder.structures))
        queue = session.get_review_queue()
        self.queue.show_queue(queue, case.name)
        for row, status in enumerate(queue):
            self.cases.setItemText(row, _STATE_SYMBOLS[status.state] + status.case)
        row = list(session.cases).index(case.name)
        self.cases.setCurrentIndex(row)
        self.case_summary.show_message(format_summary(queue[row]))
        with QSignalBlocker(self.frame):
            self.frame.setVisible(case.series is not None)
            self.frame.setMaximum(len(case.series) - 1 if case.series else 0)
            self.frame.setValue(case.image.frame or 0)

        model, labelled_count = session.model, len(session.labelled)
        self.enable_source(PreviewSource.MODEL, model is not None)
        self.enable_source(PreviewSource.MASKS, session.mask_directory is not None)
        has_slices = case.image.ndim > self.viewer.dims.ndisplay
        is_idle = not self.jobs.is_busy
        enabled: dict[Any, bool] = {
            self.previous: row > 0,
            self.next: row < len(queue) - 1,
            self.next_flagged: session.find_next_flagged() is not None,
            self.suggested: is_idle and labelled_count < len(queue),
            self.use_position: self.selected_source == PreviewSource.STROKES,
            self.show_uncertainty: self.selected_source
            in (PreviewSource.STROKES, PreviewSource.MODEL),
            self.max_uncertainty: has_slices and self.previews.has_uncertainty,
            self.warm_start: model is not None and "warm_start" in model.get_params(),
            self.train: is_idle and labelled_count > 0,
            self.cancel: not is_idle,
        }
        for control in (
            self.first_slice,
            self.last_slice,
            self.interpolate,
            self.accept_slice,
            self.revert_slice,
        ):
            enabled[control] = has_slices
        for control in (self.accept_structure, self.accept_all, self.finish):
            enabled[control] = not self.previews.is_pending
        for control, state in enabled.items():
            control.setEnabled(state)
        self.progress.setVisible(not is_idle)

    def _open_relative_case(self, offset: int) -> None:
        self._open_case(list(self.session.cases)[self.cases.currentIndex() + offset])

    def _open_frame(self) -> None:
        dims, camera = self.viewer.dims, self.viewer.scene.camera
        view, axis = (dims.point, camera.center, camera.zoom), self.layers.get_plane()[1]
        limits = [layer.contrast_limits for layer in self.layers.scans]
        self._open_case(self.session.case.name, self.frame.value())
        self.view.show_plane(axis if self.session.case.image.ndim == 3 else None)
        dims.point, camera.center, camera.zoom = view
        for layer, layer_limits in zip(self.layers.scans, limits, strict=True):
            layer.contrast_limits = layer_limits

    def _open_case(self, name: str | None, frame: int | None = None) -> None:
        if name is None:
            return
        self.edits.wait_for_jobs()
        self.session.open(name, frame)
        self.view.detach_case()
        self.layers.remove_layers()
        self._show_case(self.selected_structure)
        self._start_preview()

    def _show_case(self, selected_structure: int) -> None:
        self._editing = CaseEditing(self.viewer, self.session.editor, self.edits)
        self._editing.edited.connect(self._on_edited)
        self.view.attach_case(self.layers, self.session.case.image)
        self.tools.attach_case(self._editing)
        self._show_structures(selected_structure)

    def _on_edited(self) -> None:
        self._show_status(self._hint)
        self.previews.update_after_edit()

    def _finish_case(self) -> None:
        def finish_case() -> None:
            self.session.editor.accept_all()
            self.session.mark_done()

        self._editing.submit_edit(finish_case)

    def _show_structures(self, selected: int) -> None:
        self._structure_names = self.session.folder.structures
        self.layers.set_structures(self._structure_names)
        self.list_structures(self._structure_names, selected)

    def _add_structure(self) -> None:
        value = self.session.folder.add_structure(self.new_name.text())
        self.new_name.clear()
        self._show_structures(value)
        self._start_preview()

    def _rename_structure(self, item: QListWidgetItem) -> None:
        value = item.data(LABEL_VALUE_ROLE)
        # Deferred, because Qt is still using the item.
        QTimer.singleShot(0, partial(self._show_structures, value))
        self.session.folder.rename_structure(value, item.text())

    def _start_preview(self) -> None:
        self.previews.start_preview(self._editing)

    def _start_training(self) -> None:
        warm_start = self.warm_start.isEnabled() and self.warm_start.isChecked()
        self.edits.wait_for_jobs()
        self.show_progress("Starting", 0, 1)
        self.jobs.submit_job(partial(self.session.train, warm_start), self._on_training_finished)

    def _on_training_finished(self, model: object) -> None:
        self.preview_source.setCurrentText(PreviewSource.MODEL)
        self._start_preview()

    def _start_suggestion(self) -> None:
        self.show_progress("Starting", 0, 1)
        self.jobs.submit_job(self.session.suggest, self._open_suggested)

    def _open_suggested(self, suggestions: list[Suggestion]) -> None:
        name = suggestions[0].case if suggestions else None
        self._run_action(partial(self._open_case, name))

    def _cancel_jobs(self) -> None:
        self.jobs.cancel_jobs()
        self._show_status("Cancelled.")
