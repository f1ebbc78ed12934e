"""The behaviour of the panel's editing tools."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from qtpy.QtCore import QObject, QTimer

from sksegment.labelling import CaseEditor, PromptSegmenter

from ._controls import ControlPanel, PreviewSource
from ._editing import CaseEditing
from ._prompt_tool import PromptTool
from ._worker import Worker

_INITIAL_BRUSH_FRACTION = 1 / 60
#: The embeddings are computed once the slider has rested for this long.
_PREFETCH_DELAY_MILLISECONDS = 150


class ToolController(QObject):
    """Passes boxes, clicks and the editing buttons to the open case's editor."""

    def __init__(self, panel: ControlPanel, viewer: Any, segmenter: PromptSegmenter) -> None:
        super().__init__(panel)
        self._panel, self._viewer, self._segmenter = panel, viewer, segmenter
        self._editing: Any = None
        self._prompts = PromptTool(viewer, self)
        self._prefetch_timer = QTimer(self)
        self._prefetch_timer.setSingleShot(True)
        self._prefetch_timer.setInterval(_PREFETCH_DELAY_MILLISECONDS)
        self.loader = Worker(self)
        self._connect_signals()
        panel.prompt_status.show_message("Loading the model for boxes and clicks...")
        self.loader.submit_job(segmenter.load_weights, self._on_loaded)

    def attach_case(self, editing: CaseEditing) -> None:
        """Apply the current tool to a newly opened case."""
        previous, self._editing = self._editing, editing
        layer, case = editing.layers.labels, editing.editor.case
        self._prompts.attach_layers(editing.layers)
        layer.events.mode.connect(self._update_tool_buttons)
        layer.events.selected_label.connect(self._select_brush_structure)
        if previous is None:
            layer.brush_size = max(1, round(_INITIAL_BRUSH_FRACTION * max(case.image.shape)))
            is_known = case.labels.painted != case.labels.unknown
            has_scribbles = is_known.any() and not is_known.all()
            self._select_tool(is_prompt=bool(find_spec("transformers")) and not has_scribbles)
        else:
            layer.brush_size = previous.layers.labels.brush_size
            layer.mode = "pan_zoom" if self._prompts.is_enabled else "paint"
        self._apply_options()
        self._prefetch_timer.start()

    def _connect_signals(self) -> None:
        panel, editor = self._panel, CaseEditor
        actions = {
            panel.prompt_tool: lambda: self._select_tool(is_prompt=True),
            panel.brush_tool: lambda: self._select_tool(is_prompt=False),
            panel.undo: lambda: self._editing.undo(),
            panel.redo: lambda: self._editing.redo(),
            panel.first_slice: partial(self._mark_end, "first"),
            panel.last_slice: partial(self._mark_end, "last"),
            panel.interpolate: lambda: self._edit_structure(
                editor.interpolate_slices, self._get_plane()[1]
            ),
            panel.accept_structure: lambda: self._edit_structure(editor.accept_structure),
            panel.reject_structure: lambda: self._edit_structure(editor.reject_structure),
            panel.accept_slice: lambda: self._edit_case(editor.accept_slice, *self._get_plane()),
            panel.accept_all: lambda: self._edit_case(editor.accept_all),
            panel.revert_slice: lambda: self._edit_case(
                editor.withdraw, self._editing.layers.get_slice_block()
            ),
            panel.revert_all: lambda: self._edit_case(editor.withdraw),
            panel.max_uncertainty: lambda: self._editing.layers.show_max_uncertainty_slice(),
        }
        for operation, button in panel.cleanup.items():
            actions[button] = partial(self._edit_structure, editor.clean_structure, operation)
        for button, action in actions.items():
            button.clicked.connect(lambda _, action=action: action())
        panel.spread.toggled.connect(self._apply_options)
        panel.show_uncertainty.toggled.connect(self._apply_options)
        panel.structures.currentRowChanged.connect(self._set_brush_label)
        panel.structures.itemClicked.connect(self._set_brush_label)
        self._prompts.box_drawn.connect(self._add_box)
        self._prompts.point_clicked.connect(self._add_click)
        self.loader.failed.connect(self._disable_prompts)
        self._prefetch_timer.timeout.connect(self._prefetch_slices)
        for event in (self._viewer.dims.events.point, self._viewer.dims.events.order):
            event.connect(self._schedule_prefetch)
        # These apply while a layer other than the labels is selected.
        self._viewer.bind_key("Control-Z", lambda _: self._editing.undo(), overwrite=True)
        self._viewer.bind_key("Control-Shift-Z", lambda _: self._editing.redo(), overwrite=True)

    def _get_plane(self) -> tuple[int, int]:
        return self._editing.layers.get_plane()

    def _edit_case(self, method: Callable[..., None], *arguments: Any, **options: Any) -> None:
        self._editing.submit_edit(partial(method, self._editing.editor, *arguments), **options)

    def _edit_structure(self, method: Callable[..., None], *arguments: Any, **options: Any) -> None:
        self._edit_case(method, self._panel.selected_structure, *arguments, **options)

    def _mark_end(self, end: str) -> None:
        self._edit_structure(CaseEditor.mark_end, end, *self._get_plane())

    def _add_box(self, box: tuple[float, ...], index: int, axis: int) -> None:
        self._edit_structure(CaseEditor.add_box, box, index, axis, is_urgent=True)

    def _add_click(self, point: tuple[int, ...], index: int, axis: int, is_inside: bool) -> None:
        add_click = partial(CaseEditor.add_click, is_inside=is_inside)
        self._edit_structure(add_click, point, index, axis, is_urgent=True)

    def _apply_options(self, *signal_arguments: object) -> None:
        self._editing.editor.spread_corrections = self._panel.spread.isChecked()
        self._editing.layers.uncertainty.visible = self._panel.show_uncertainty.isChecked()

    def _select_tool(self, *, is_prompt: bool) -> None:
        panel, layer = self._panel, self._editing.layers.labels
        self._prompts.is_enabled = is_prompt
        self._viewer.layers.selection.active = layer
        layer.mode = "pan_zoom" if is_prompt else "paint"
        self._update_tool_buttons()
        self._prefetch_timer.start()
        # The scribble classifier would cover what boxes and clicks draw.
        if is_prompt and panel.selected_source == PreviewSource.STROKES:
            panel.preview_source.setCurrentText(PreviewSource.NONE)
        elif not is_prompt and panel.selected_source == PreviewSource.NONE:
            labels, has_marks = self._editing.editor.case.labels, self._editing.editor.has_marks
            if not has_marks and (labels.values == labels.unknown).any():
                panel.preview_source.setCurrentText(PreviewSource.STROKES)

    def _update_tool_buttons(self) -> None:
        mode = self._editing.layers.labels.mode
        self._panel.prompt_tool.setChecked(self._prompts.is_enabled and mode == "pan_zoom")
        self._panel.brush_tool.setChecked(mode == "paint")

    def _set_brush_label(self, *signal_arguments: object) -> None:
        layers = self._editing.layers
        layers.labels.selected_label = layers.encode_value(self._panel.selected_structure)
        self._viewer.layers.selection.active = layers.labels

    def _select_brush_structure(self) -> None:
        layers = self._editing.layers
        if (value := layers.decode_value(layers.labels.selected_label)) is not None:
            # The picker returns a code with an offset.
            layers.labels.selected_label = layers.encode_value(value)
            self._panel.select_structure(value)

    def _on_loaded(self, segmenter: object) -> None:
        self._panel.prompt_status.hide()
        self._prefetch_timer.start()

    def _disable_prompts(self, error: Exception) -> None:
        self._panel.prompt_status.show_message(str(error))
        self._panel.prompt_tool.setEnabled(False)
        if self._prompts.is_enabled:
            self._select_tool(is_prompt=False)

    def _schedule_prefetch(self) -> None:
        self._prefetch_timer.start()

    def _prefetch_slices(self) -> None:
        if self._segmenter.is_loaded and self._prompts.is_enabled:
            self._editing.editor.window = self._editing.get_window()
            self._editing.editor.prefetch_slices(*self._get_plane())
