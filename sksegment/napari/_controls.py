"""The panel's widgets and layout, without their behaviour."""

import html
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QProgressBar,
    QPushButton,
    QSpinBox,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from ._layers import get_label_color
from ._queue import QueueTable
from ._view import ViewControls

LABEL_VALUE_ROLE = Qt.ItemDataRole.UserRole
_MIN_LIST_LINES = 4


class PreviewSource(StrEnum):
    """What is shown under the labels."""

    NONE = "No preview"
    STROKES = "Preview: strokes"
    MODEL = "Preview: model"
    MASKS = "Preview: predicted masks"


class ControlPanel(QWidget):
    """The panel's layout."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.cases = QComboBox()
        self.cases.setSizeAdjustPolicy(
            QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        )
        self.frame = QSpinBox()
        self.frame.setPrefix("Frame ")
        self.frame.setKeyboardTracking(False)
        self.previous = _create_button("Previous")
        self.next = _create_button("Next")
        self.next_flagged = _create_button("Next flagged", "Open a flagged case, the worst first")
        self.view = ViewControls(viewer)

        self.prompt_tool = _create_button(
            "Box, click", "Drag a box; click to add; right-click to remove; Shift pans"
        )
        self.brush_tool = _create_button("Brush", "Paint; the layer controls have further tools")
        for button in (self.prompt_tool, self.brush_tool):
            button.setCheckable(True)
        self.undo = _create_button("Undo", "Ctrl+Z")
        self.redo = _create_button("Redo", "Ctrl+Shift+Z")
        self.structures = QListWidget()
        self.structures.setToolTip("Click to select; double-click to rename")
        self.structures.setMinimumHeight(_MIN_LIST_LINES * self.fontMetrics().lineSpacing())
        self.new_name = QLineEdit()
        self.new_name.setPlaceholderText("New structure's name")
        self.add = _create_button("Add")
        self.first_slice = _create_button("First slice", "The structure starts in this slice")
        self.last_slice = _create_button("Last slice", "The structure ends in this slice")
        self.interpolate = _create_button("Interpolate", "Fill its empty slices between others")
        self.spread = QCheckBox("Spread")
        self.spread.setToolTip("Spread corrections of a model's mask in 3D")
        self.spread.setChecked(True)
        self.cleanup = {
            "keep_largest": _create_button("Keep largest", "Keep its largest connected component"),
            "fill_holes": _create_button("Fill holes"),
            "smooth": _create_button("Smooth"),
        }

        self.preview_source = QComboBox()
        self.preview_source.addItems(list(PreviewSource))
        self.use_position = QCheckBox("Use position")
        self.use_position.setToolTip("On for organs, off for scattered objects such as cells")
        self.show_uncertainty = QCheckBox("Uncertainty")
        self.max_uncertainty = _create_button("Peak", "Show the most uncertain slice")
        self.accept_structure = _create_button("Accept structure")
        self.reject_structure = _create_button(
            "Reject structure", "Discard its unaccepted changes, or else its accepted voxels"
        )
        self.accept_slice = _create_button("Accept slice")
        self.accept_all = _create_button("Accept all")
        revert_tip = "Reset accepted voxels to unlabelled; painted voxels are unchanged"
        self.revert_slice = _create_button("Revert slice", revert_tip)
        self.revert_all = _create_button("Revert all", revert_tip)
        self.finish = _create_button("Accept all and mark as done")

        self.queue = QueueTable()
        self.suggested = _create_button(
            "Open suggested case", "Open the unlabelled scan that active learning ranks first"
        )
        self.warm_start = QCheckBox("Fine-tune the current model")
        self.train = _create_button("Train")
        self.cancel = _create_button("Cancel")
        self.progress = QProgressBar()
        self.case_summary = MessageLabel(line_count=2)
        self.prompt_status = MessageLabel(line_count=3)
        self.status = MessageLabel(line_count=3)
        self._arrange_widgets()

    def _arrange_widgets(self) -> None:
        editing_rows: list[list[QWidget]] = [
            [self.prompt_tool, self.brush_tool, self.undo, self.redo],
            [self.prompt_status],
            [self.structures],
            [self.new_name, self.add],
            [self.first_slice, self.last_slice, self.interpolate],
            list(self.cleanup.values()),
            [self.preview_source, self.spread],
            [self.use_position, self.show_uncertainty, self.max_uncertainty],
            [self.accept_structure, self.reject_structure],
            [self.accept_slice, self.revert_slice],
            [self.accept_all, self.revert_all],
            [self.finish],
        ]
        queue_rows: list[list[QWidget]] = [
            [self.queue],
            [self.suggested],
            [self.warm_start],
            [self.train, self.cancel],
            [self.progress],
        ]
        self.tabs = QTabWidget()
        self.tabs.addTab(_fill_rows(QWidget(), editing_rows), "Edit")
        self.tabs.addTab(_fill_rows(QWidget(), queue_rows), "Queue and training")
        rows: list[list[QWidget]] = [
            [self.cases, self.frame],
            [self.previous, self.next, self.next_flagged],
            [self.case_summary],
            [self.view],
            [self.tabs],
            [self.status],
        ]
        _fill_rows(self, rows)

    def list_structures(self, names: Mapping[int, str], selected: int) -> None:
        """Fill the list with the background and these structures."""
        self.structures.clear()
        for value, name in {0: "Background", **names}.items():
            swatch = QPixmap(12, 12)
            swatch.fill(QColor.fromRgbF(*get_label_color(value)))
            item = QListWidgetItem(QIcon(swatch), name)
            item.setData(LABEL_VALUE_ROLE, value)
            if value:
                item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            self.structures.addItem(item)
        self.select_structure(selected)

    @property
    def selected_structure(self) -> int:
        """The value of the current row; the background's if there is none."""
        item = self.structures.currentItem()
        return 0 if item is None else item.data(LABEL_VALUE_ROLE)

    @property
    def selected_source(self) -> PreviewSource:
        """What the preview shows."""
        return PreviewSource(self.preview_source.currentText())

    def enable_source(self, source: PreviewSource, is_enabled: bool) -> None:
        """Allow or prevent the selection of a preview."""
        model: Any = self.preview_source.model()
        model.item(list(PreviewSource).index(source)).setEnabled(is_enabled)

    def select_structure(self, value: int) -> None:
        """Make a value's row the current one, if it has one."""
        for row in range(self.structures.count()):
            if (item := self.structures.item(row)) and item.data(LABEL_VALUE_ROLE) == value:
                self.structures.setCurrentRow(row)

    def show_progress(self, description: str, done: int, total: int) -> None:
        """Update the progress bar."""
        self.progress.setRange(0, max(total, 1))
        self.progress.setValue(done)
        self.progress.setFormat(f"{description}: %p%")


def _create_button(text: str, tooltip: str = "") -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tooltip)
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # The canvas keeps napari's shortcuts.
    return button


class MessageLabel(QLabel):
    """Plain text of a fixed height, so that the buttons do not move under the pointer."""

    def __init__(self, line_count: int) -> None:
        super().__init__()
        self._line_count = line_count
        self.setWordWrap(True)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setAlignment(Qt.AlignmentFlag.AlignTop)

    def show_message(self, message: str, *, is_error: bool = False) -> None:
        """Show the first lines of a message, and all of it as the tooltip."""
        self.setStyleSheet("padding: 0; color: #ff7070" if is_error else "padding: 0")
        self.setText(message)
        self.setToolTip(f"<p>{html.escape(message)}</p>")
        self.ensurePolished()
        self.setFixedHeight(self._line_count * self.fontMetrics().lineSpacing() + 2)


def _fill_rows(parent: QWidget, rows: list[list[QWidget]]) -> QWidget:
    column = QVBoxLayout(parent)
    column.setContentsMargins(4, 4, 4, 4)
    column.setSpacing(4)
    for widgets in rows:
        row = QHBoxLayout()
        for widget in widgets:
            row.addWidget(widget)
        column.addLayout(row)
    return parent
