"""The table of the review queue."""

import math
from collections.abc import Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QTreeWidget, QTreeWidgetItem

from sksegment.labelling import CaseStatus
from sksegment.quality import format_size

_COLUMN_WIDTHS = {"Case": 140, "State": 55, "Dice": 50, "Flags": 200, "Sizes": 400}


def format_summary(status: CaseStatus) -> str:
    """Describe the open case in one sentence."""
    _, state, dice, flags, sizes = _format_cells(status)
    parts = [
        state.capitalize(),
        dice and f"expected Dice {dice}",
        flags and f"flagged: {flags}",
        sizes,
    ]
    return "; ".join(filter(None, parts))


def _format_cells(status: CaseStatus) -> list[str]:
    dice = "" if math.isnan(status.expected_dice) else f"{status.expected_dice:.2f}"
    sizes = (f"{name} {format_size(size, status.unit)}" for name, size in status.sizes.items())
    return [status.case, status.state, dice, status.flags, ", ".join(sizes)]


class QueueTable(QTreeWidget):
    """A sortable row for each case."""

    def __init__(self) -> None:
        super().__init__()
        self._items: dict[str, QTreeWidgetItem] = {}
        self._open_case = ""
        self.setHeaderLabels(list(_COLUMN_WIDTHS))
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setRootIsDecorated(False)
        self.setSortingEnabled(True)
        self.sortByColumn(0, Qt.SortOrder.AscendingOrder)
        self.setToolTip("Double-click to open. Dice is what the model expects of its prediction")
        for column, width in enumerate(_COLUMN_WIDTHS.values()):
            self.setColumnWidth(column, width)

    def show_queue(self, queue: Sequence[CaseStatus], open_case: str) -> None:
        """Update the rows, and select the open case's."""
        for status in queue:
            if status.case not in self._items:
                self._items[status.case] = QTreeWidgetItem(self)
            for column, text in enumerate(_format_cells(status)):
                self._items[status.case].setText(column, text)
        if open_case != self._open_case:
            self._open_case = open_case
            self.setCurrentItem(self._items[open_case])

    def get_selected_case(self) -> str | None:
        """Return the name in the selected row."""
        item = self.currentItem()
        return None if item is None else item.text(0)
