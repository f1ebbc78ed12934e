"""The napari layers of one case."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from napari.utils.colormaps import DirectLabelColormap

from sksegment.core import Image
from sksegment.io import display_colour
from sksegment.labelling import CaseEditor
from sksegment.labelling._blocks import Block
from sksegment.labelling._labels import BACKGROUND
from sksegment.labelling._marks import Plane
from sksegment.labelling._structure import get_plane_block

_CONTRAST_SAMPLE = 2**18
_STATES = ("painted", "accepted", "unaccepted")
#: The opacity of a structure's and of the background's voxels in each state.
_STRUCTURE_ALPHAS = (0.7, 0.35, 0.12)
_BACKGROUND_ALPHAS = (0.4, 0.1, 0)


def get_label_color(value: int) -> tuple[float, ...]:
    """Return a structure's or the background's RGB colour, from 0 to 1."""
    return tuple(level / 255 for level in display_colour(value - 1)) if value else (0.95, 0.9, 0.75)


class EncodedBlock(NamedTuple):
    """A block of the label layers' data."""

    block: Block
    codes: np.ndarray
    unaccepted: np.ndarray


class CaseLayers:
    """Shows a case's scan, its displayed mask and the preview's uncertainty at true spacing.

    The layer "Labels" holds the whole displayed mask, so napari's tools act on what is shown. Its
    codes are the label values, with two differences. napari erases with 0, so the background and
    the unknown swap values. And napari skips voxels that have the brush's code, so those that are
    not painted have an offset.
    """

    def __init__(self, viewer: Any, editor: CaseEditor) -> None:
        self._viewer = viewer
        self._editor = editor
        self._unknown = editor.case.labels.unknown
        self._offset = self._unknown + 1
        image = editor.case.image
        self.scans = _add_scan(viewer, image)
        self.uncertainty = viewer.add_image(
            np.zeros(image.shape, np.float32),
            name="Uncertainty",
            colormap="yellow",
            contrast_limits=(0, 1),
            blending="additive",
            opacity=0.6,
            visible=False,
            scale=image.spacing,
        )
        _, codes, unaccepted = self.encode_block(())
        self.outline = viewer.add_labels(unaccepted, name="Outline", opacity=1, scale=image.spacing)
        self.outline.contour = 1
        self.outline.editable = False
        self.outline.events.editable.connect(lambda: setattr(self.outline, "editable", False))
        self.labels = viewer.add_labels(codes, name="Labels", opacity=1, scale=image.spacing)

    def encode_value(self, value: int) -> int:
        """Return the code with which the brush paints a label value."""
        return value or self._unknown

    def decode_value(self, code: int) -> int | None:
        """Return a code's label value; None for the eraser's."""
        return {0: None, self._unknown: BACKGROUND}.get(code % self._offset, code % self._offset)

    def encode_block(self, block: Block) -> EncodedBlock:
        """Compute a block of the layers' data. It is called on the thread that edits the case."""
        labels, mask = self._editor.case.labels, self._editor.get_mask(block)
        is_known, is_unaccepted = mask != self._unknown, mask != labels.values[block]
        codes = mask.astype(np.min_scalar_type(3 * self._offset))
        np.putmask(codes, mask == BACKGROUND, self._unknown)
        np.add(codes, self._offset, out=codes, where=mask != labels.painted[block])
        np.add(codes, self._offset, out=codes, where=is_unaccepted)
        return EncodedBlock(block, codes * is_known, mask * is_unaccepted)

    def draw_block(self, encoded: EncodedBlock) -> None:
        """Update a block of the label layers."""
        for layer, data in ((self.labels, encoded.codes), (self.outline, encoded.unaccepted)):
            layer.data[encoded.block] = data
            layer.refresh()

    def draw_uncertainty(self, values: np.ndarray | float, block: Block = ()) -> None:
        """Update a block of the uncertainty layer. Labelled voxels are certain."""
        is_unknown = self._editor.case.labels.values[block] == self._unknown
        self.uncertainty.data[block] = values * is_unknown
        self.uncertainty.refresh()

    def remove_layers(self) -> None:
        """Remove the case's layers from the viewer, and keep those that the user added."""
        for layer in (self.labels, self.outline, self.uncertainty, *self.scans):
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)

    def set_structures(self, names: Mapping[int, str]) -> None:
        """Set the label layers' colormaps, and the names that the status bar shows for codes."""
        descriptions = {0: "Unlabelled"}
        colors: dict[int | None, tuple[float, ...]] = {None: (0, 0, 0, 0)}
        outline_colors = colors | {value: (*get_label_color(value), 1) for value in names}
        for value in (BACKGROUND, *names):
            for index, alpha in enumerate(_STRUCTURE_ALPHAS if value else _BACKGROUND_ALPHAS):
                code = self.encode_value(value) + index * self._offset
                colors[code] = (*get_label_color(value), alpha)
                descriptions[code] = f"{names.get(value, 'Background')} ({_STATES[index]})"
        self.labels.features = {"index": [*descriptions], "Structure": [*descriptions.values()]}
        self.labels.colormap = DirectLabelColormap(color_dict=colors)
        self.outline.colormap = DirectLabelColormap(color_dict=outline_colors)

    def parse_stroke(self, history_item: Sequence[Any]) -> tuple[np.ndarray, int | None]:
        """Return the voxels and the label value of a paint event, which is None for the eraser."""
        voxels, code = np.zeros(self.labels.data.shape, bool), 0
        for *location, _, new_codes in history_item:
            code = int(np.max(new_codes))
            match location:
                case [block, mask] if mask is not None:
                    voxels[block] |= mask
                case [indices, *_]:
                    voxels[indices] = True
        return voxels, self.decode_value(code)

    def get_plane(self) -> tuple[int, int]:
        """Return the displayed slice's index and its axis; (0, 0) for a 2D scan."""
        if self.labels.ndim == 2:
            return 0, 0
        axis = self.get_axis_order()[0]
        position = self.labels.world_to_data(self._viewer.dims.point)[axis]
        return int(np.clip(round(position), 0, self.labels.data.shape[axis] - 1)), axis

    def get_slice_block(self) -> Block:
        """Return the block of the displayed slice."""
        index, axis = self.get_plane()
        return get_plane_block(self.labels.data.shape, Plane(axis, index))

    def get_axis_order(self) -> list[int]:
        """Return the scan's axes in the order slider, rows, columns."""
        extra_axis_count = self._viewer.dims.ndim - self.labels.ndim  # From the user's layers.
        order = self._viewer.dims.order
        return [axis - extra_axis_count for axis in order if axis >= extra_axis_count]

    def show_slice(self, index: int) -> None:
        """Move the slider, if there is one."""
        if self.labels.ndim == 3:
            axis = self.get_plane()[1]
            self._viewer.dims.set_point(axis - 3, self.labels.data_to_world([index] * 3)[axis])

    def show_max_uncertainty_slice(self) -> None:
        """Move the slider to the slice with the most uncertainty."""
        totals = np.moveaxis(self.uncertainty.data, self.get_plane()[1], 0).sum(axis=(1, 2))
        self.show_slice(int(totals.argmax()))


def _add_scan(viewer: Any, image: Image) -> list[Any]:
    if image.ndim == 2 and image.n_channels == 3 and image.array.dtype == np.uint8:
        return [viewer.add_image(image.array, name="Scan", rgb=True, scale=image.spacing)]
    layers: list[Any] = []
    for index, channel in enumerate(image.channels):
        name = "Scan" if image.n_channels == 1 else f"Channel {index}"
        layer = viewer.add_image(
            channel, name=name, rgb=False, visible=not layers, scale=image.spacing
        )
        sample = channel.flat[:: 1 + channel.size // _CONTRAST_SAMPLE].astype(float)
        sample = sample[np.isfinite(sample)]
        sample = sample[sample > sample.min(initial=np.inf)]  # Scanners pad far below air.
        if len(sample) and np.ptp(limits := np.quantile(sample, [0.01, 0.995])):
            layer.contrast_limits = limits
        layers.append(layer)
    return layers
