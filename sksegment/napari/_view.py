"""The displayed plane, its orientation letters, and the window and level."""

from typing import Any

import numpy as np
from napari.components.overlays import TextOverlay
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QAbstractSpinBox, QComboBox, QDoubleSpinBox, QHBoxLayout, QLabel, QWidget

from sksegment.core import Image
from sksegment.labelling._axes import compute_screen_axes, format_direction, format_plane_name

from ._layers import CaseLayers

#: The overlays' positions, as the index of a displayed axis and the direction along it.
_EDGES = {
    "top_center": (-2, -1),
    "bottom_center": (-2, 1),
    "middle_left": (-1, -1),
    "middle_right": (-1, 1),
}


class ViewControls(QWidget):
    """Keeps each plane upright. The camera does the flips, so the slider has the file's indices."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self._layers: CaseLayers | None = None
        self._order: list[int] = []
        self.plane = QComboBox()
        self.window_width, self.window_level = QDoubleSpinBox(), QDoubleSpinBox()
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.plane)
        for text, spin_box in (("Window", self.window_width), ("Level", self.window_level)):
            spin_box.setRange(-1e9, 1e9)
            spin_box.setFixedWidth(62)
            spin_box.setButtonSymbols(QAbstractSpinBox.ButtonSymbols.NoButtons)
            spin_box.setStepType(QAbstractSpinBox.StepType.AdaptiveDecimalStepType)
            spin_box.setKeyboardTracking(False)
            spin_box.valueChanged.connect(self._apply_window)
            layout.addWidget(QLabel(text))
            layout.addWidget(spin_box)
        self.letters = {edge: TextOverlay(position=edge, font_size=14) for edge in _EDGES}
        for edge, overlay in self.letters.items():
            viewer.canvas.overlays[f"sksegment_{edge}"] = overlay
        self.plane.activated.connect(self.show_plane)
        viewer.dims.events.order.connect(self._on_order_changed)
        viewer.dims.events.ndisplay.connect(self._update_letters)
        viewer.scene.camera.events.orientation.connect(self._update_letters)

    def detach_case(self) -> None:
        """Ignore the viewer's events while the layers are replaced."""
        self._layers = None

    def attach_case(self, layers: CaseLayers, image: Image) -> None:
        """Show the middle slice of a scan's default plane."""
        self._layers, self._image = layers, image
        names = [format_plane_name(image, axis) for axis in range(3)] if image.ndim == 3 else []
        self.plane.clear()
        self.plane.addItems(names)
        self.plane.setVisible(bool(names))
        if names:
            self._viewer.dims.set_axis_label([-3, -2, -1], names)
        self.show_plane(None)
        layers.show_slice(image.shape[layers.get_plane()[1]] // 2)
        for layer in layers.scans:
            layer.events.contrast_limits.connect(self._update_window)
            layer.events.visible.connect(self._update_window)
        self._update_window()

    def show_plane(self, slider_axis: int | None) -> None:
        """Show the slices along an axis upright; None selects the default axis."""
        order, steps = compute_screen_axes(self._image, slider_axis)
        self._order = list(order)
        self.plane.setCurrentIndex(order[0])
        dims = self._viewer.dims
        extra_axis_count = dims.ndim - len(order)
        dims.order = (*range(extra_axis_count), *(axis + extra_axis_count for axis in order))
        # A coronal plane is seen from the front, but its slider's step points posterior.
        is_towards = (steps[order[0]] > 0) != (self.plane.currentText() == "Coronal")
        self._viewer.scene.camera.orientation = (
            "towards" if is_towards else "away",
            "down" if steps[order[-2]] > 0 else "up",
            "right" if steps[order[-1]] > 0 else "left",
        )
        self._viewer.reset_view()
        self._update_letters()

    def _on_order_changed(self) -> None:
        if self._layers is None:
            return
        order, previous = self._layers.get_axis_order(), self._order
        if len(order) == 3 and order[0] != previous[0]:
            # From upright planes, napari's roll button would alternate between two of them.
            is_roll = order == [previous[-1], *previous[:-1]]
            self.show_plane((previous[0] + 1) % 3 if is_roll else order[0])
        else:
            self._order = order
            self._update_letters()

    def _update_letters(self) -> None:
        if self._layers is None:
            return
        order, image = self._layers.get_axis_order(), self._image
        vertical, horizontal = self._viewer.scene.camera.orientation2d
        signs = [1 if vertical == "down" else -1, 1 if horizontal == "right" else -1]
        for edge, (index, sign) in _EDGES.items():
            overlay = self.letters[edge]
            overlay.text = format_direction(sign * signs[index] * image.affine[:3, order[index]])
            overlay.visible = image.has_orientation and self._viewer.dims.ndisplay == 2

    def _get_scan_layer(self) -> Any:
        assert self._layers is not None
        scans = self._layers.scans
        return next((layer for layer in reversed(scans) if layer.visible), scans[0])

    def _update_window(self) -> None:
        low, high = self._get_scan_layer().contrast_limits
        for spin_box, value in (
            (self.window_width, high - low),
            (self.window_level, (low + high) / 2),
        ):
            with QSignalBlocker(spin_box):
                spin_box.setDecimals(max(0, 2 - int(np.floor(np.log10(high - low)))))
                spin_box.setValue(value)

    def _apply_window(self) -> None:
        width, level = self.window_width.value(), self.window_level.value()
        if width > 0:
            self._get_scan_layer().contrast_limits = level - width / 2, level + width / 2
        self._update_window()
