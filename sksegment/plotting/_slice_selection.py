"""Select the slices of a scan to display, and the region to zoom in on."""

from collections.abc import Sequence

import numpy as np

from ..core import Image, split_into_layers

#: The weight of a structure without errors in a slice's score; its error fraction is added.
_MIN_STRUCTURE_WEIGHT = 0.2
#: Each side of a zoomed view spans this multiple of the structures' extent, and at least this
#: fraction of the longest side and this many voxels of the finest axis.
_ZOOM_MARGIN, _MIN_ZOOM_FRACTION, _MIN_ZOOM_VOXELS = 1.25, 0.7, 48


class SliceSelector:
    """The voxel counts of the structures and of their errors in each slice along each axis."""

    def __init__(self, y_pred: Image, y_true: Image, labels: Sequence[int]) -> None:
        self.shape, self.spacing = y_pred.shape, np.array(y_pred.spacing)
        # For each axis, by structure and slice: the voxels in either mask, and in exactly one.
        self._areas = [np.zeros((len(labels), size)) for size in self.shape]
        self._errors = [np.zeros_like(area) for area in self._areas]
        if len(labels):
            for predicted_layer, true_layer in split_into_layers([y_pred, y_true]):
                self._count_voxels(predicted_layer, true_layer, np.sort(labels))

    def _count_voxels(self, y_pred: Image, y_true: Image, values: np.ndarray) -> None:
        # Iterate over slices in memory order; the cost is independent of the number of structures.
        axes = np.argsort(-np.abs(y_pred.array.strides))
        slices = zip(y_pred.array.transpose(axes), y_true.array.transpose(axes), strict=True)
        for index, (predicted_slice, true_slice) in enumerate(slices):
            is_error = (predicted_slice != true_slice).ravel()
            for mask, is_counted in (
                (true_slice.ravel(), True),
                (predicted_slice.ravel(), is_error),
            ):
                voxels = np.flatnonzero((mask >= values[0]) & (mask <= values[-1]) & is_counted)
                voxels = voxels[np.isin(mask[voxels], values)]
                rows, errors = np.searchsorted(values, mask[voxels]), is_error[voxels].astype(float)
                coordinates = index, *np.unravel_index(voxels, true_slice.shape)
                for axis, coordinate in zip(axes, coordinates, strict=True):
                    flat_indices = rows * self.shape[axis] + coordinate
                    np.add.at(self._areas[axis].ravel(), flat_indices, 1.0)
                    np.add.at(self._errors[axis].ravel(), flat_indices, errors)

    def select_position(self) -> tuple[int, ...]:
        """Select the most informative slice on each axis, favouring structures with errors."""
        error_fractions = self._errors[0].sum(axis=1) / np.maximum(self._areas[0].sum(axis=1), 1)
        indices = []
        for areas, errors in zip(self._areas, self._errors, strict=True):
            counts = areas + errors
            # The square root favours a slice with some of each structure over one with much of a
            # single structure.
            fractions = np.sqrt(counts / counts.max(axis=1, keepdims=True, initial=1))
            scores = (_MIN_STRUCTURE_WEIGHT + error_fractions) @ fractions
            indices.append(int(np.argmax(scores)) if scores.any() else len(scores) // 2)
        return tuple(indices)

    def compute_zoom_box(self) -> tuple[slice, ...]:
        """Compute the bounding box of both masks' structures, with a margin for context."""
        if not self._areas[0].any():
            return tuple(slice(0, size) for size in self.shape)
        first, last = np.transpose([np.flatnonzero(a.any(axis=0))[[0, -1]] for a in self._areas])
        lengths = _ZOOM_MARGIN * (last + 1 - first) * self.spacing
        lengths = lengths.clip(
            min=max(_MIN_ZOOM_FRACTION * lengths.max(), _MIN_ZOOM_VOXELS * self.spacing.min())
        )
        sizes = np.minimum(np.ceil(lengths / self.spacing), self.shape).astype(int)
        starts = np.clip((first + last + 1 - sizes) // 2, 0, self.shape - sizes)
        return tuple(map(slice, starts.tolist(), (starts + sizes).tolist()))
