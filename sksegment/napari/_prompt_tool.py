"""Turn mouse drags and clicks on the canvas into boxes and points."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from qtpy.QtCore import QObject, QPoint, QRect, Signal
from qtpy.QtWidgets import QApplication, QRubberBand

from ._layers import CaseLayers

#: A drag that is narrower than this many screen pixels is a click.
_MIN_BOX_PIXELS = 4
_LEFT_BUTTON, _RIGHT_BUTTON = 1, 2


class PromptTool(QObject):
    """Replaces panning in a label layer while it is enabled. Shift with a drag still pans."""

    #: (row0, column0, row1, column1) along the slice's axes, the slice's index, and its axis.
    box_drawn = Signal(tuple, int, int)
    #: (row, column), the slice's index, its axis, and whether to add the region.
    point_clicked = Signal(tuple, int, int, bool)

    def __init__(self, viewer: Any, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self.is_enabled = False

    def attach_layers(self, layers: CaseLayers) -> None:
        """Receive the mouse events of a case's label layer."""
        self._layers = layers
        layers.labels.mouse_drag_callbacks.append(self._on_mouse_press)

    def _on_mouse_press(self, layer: Any, event: Any) -> Iterator[None]:
        is_active = self.is_enabled and layer.mode == "pan_zoom" and layer.visible
        if not is_active or "Shift" in event.modifiers or self._viewer.dims.ndisplay == 3:
            return
        button, (index, axis) = event.button, self._layers.get_plane()
        pixel_axes = sorted(self._layers.get_axis_order()[-2:])

        def get_position() -> np.ndarray:
            """Return the pointer's row and column, measured from the slice's corner."""
            return np.take(layer.world_to_data(event.position), pixel_axes) + 0.5

        start, origin = get_position(), QPoint(*map(round, event.pos))
        band = QRubberBand(QRubberBand.Shape.Rectangle, _find_canvas(event))
        layer.mouse_pan = False
        try:
            yield
            while event.type == "mouse_move":
                band.setGeometry(QRect(origin, QPoint(*map(round, event.pos))).normalized())
                band.setVisible(button == _LEFT_BUTTON)
                yield
        finally:
            layer.mouse_pan = True
            band.deleteLater()
        if np.abs(np.subtract(event.pos, (origin.x(), origin.y()))).min() >= _MIN_BOX_PIXELS:
            if button == _LEFT_BUTTON:
                self.box_drawn.emit((*start.tolist(), *get_position().tolist()), index, axis)
        elif button in (_LEFT_BUTTON, _RIGHT_BUTTON):
            shape = np.take(layer.data.shape, pixel_axes)
            if ((start >= 0) & (start < shape)).all():
                is_inside = button == _LEFT_BUTTON and "Control" not in event.modifiers
                self.point_clicked.emit(tuple(map(int, start)), index, axis, is_inside)


def _find_canvas(event: Any) -> Any:
    return QApplication.widgetAt(event.native.globalPosition().toPoint())
