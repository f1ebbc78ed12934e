"""Resample probabilities from the working grid to a scan's original grid."""

from collections.abc import Sequence

import numpy as np

from sksegment.core import Image

from ._grid import WorkingGrid
from ._resample import AxisResampling, resample_argmax, resample_values


class Restorer:
    """An accumulator of blocks of probabilities into a mask. Voxels in no block are background."""

    def __init__(
        self, grid: WorkingGrid, like: Image, classes: np.ndarray, probabilities: bool
    ) -> None:
        self._grid = grid
        self._like = like
        self._values = np.asarray(classes, dtype=np.min_scalar_type(int(max(classes))))
        self._mask = grid.allocate_output(self._values.dtype)
        self._mask[...] = self._values[0]
        self._scores = None
        if probabilities:
            self._scores = grid.allocate_output(np.float32, len(classes))
            self._scores[..., 0] = 1

    def add(self, block: Sequence[slice], scores: np.ndarray) -> None:
        """Interpolate one block's probabilities, and take the argmax on the scan's grid."""
        target_box, axes = zip(
            *map(AxisResampling.crop_to_source, self._grid.backward, block), strict=True
        )
        mask = self._grid.reorient_array(self._mask)[target_box]
        if not mask.size:
            return
        class_indices = np.empty(scores.shape[:-1], dtype=np.uint16)
        for plane, source in zip(class_indices, scores, strict=True):
            plane[...] = source.argmax(axis=-1)
        mask[...] = self._values[resample_argmax(class_indices, axes, scores, per_voxel=True)]
        if self._scores is not None:
            self._grid.reorient_array(self._scores)[target_box] = resample_values(
                scores, axes, antialias=False
            )

    def result(self) -> tuple[Image, Image | None]:
        """Return the mask and, if they were requested, the probabilities."""
        scores = None if self._scores is None else self._like.with_array(self._scores)
        return self._like.with_array(self._mask), scores
