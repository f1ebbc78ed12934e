"""The mapping between an image's original grid and its working grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.optimize import linear_sum_assignment

from sksegment.core import Image

from ._border import Box, get_full_box
from ._resample import AxisResampling, plan_axis_resampling

_SPACING_TOLERANCE = 0.01
#: The maximum ratio between the two spacings, well within the range of float16.
_MAX_STEP_RATIO = 10_000


class AxisMapping(NamedTuple):
    """For each axis of a working grid, the corresponding image axis and world axis."""

    order: list[int]
    world: list[int]
    #: The working axes along which the image is stored in reverse.
    flipped: tuple[int, ...]


def find_axis_mapping(image: Image) -> AxisMapping:
    """Match an image's axes to the nearest world axes."""
    directions = image.affine[:3, : image.ndim] / image.spacing
    world, order = linear_sum_assignment(np.abs(directions), maximize=True)
    flipped = np.flatnonzero(directions[world, order] < 0)
    return AxisMapping(order.tolist(), world.tolist(), tuple(flipped.tolist()))


class WorkingGrid:
    """A box of an image's grid, reoriented to RAS+ and, if `spacing` is not None, resampled.

    Both grids have the same centre, so the result does not depend on the file's axis order.
    """

    def __init__(
        self,
        image: Image,
        spacing: Sequence[float] | None = None,
        box: Box | None = None,
        slice_axis: int | None = None,
    ) -> None:
        self.image_shape = image.shape
        self._box = box or get_full_box(image.shape)
        self._order, _, self._flipped = find_axis_mapping(image)
        steps = np.ones(image.ndim)
        if spacing is not None:
            steps = spacing / np.take(image.spacing, self._order)
        if slice_axis is not None:
            steps[slice_axis] = 1
        # Rounded, so that float32 noise in a header cannot move a voxel.
        steps = np.where(np.abs(steps - 1) < _SPACING_TOLERANCE, 1, steps)
        steps = steps.clip(1 / _MAX_STEP_RATIO, _MAX_STEP_RATIO).astype(np.float16)

        self.forward: list[AxisResampling] = []
        self.backward: list[AxisResampling] = []
        working_to_image = np.diag([0.0] * image.ndim + [1.0] * (4 - image.ndim))
        for working_axis, (image_axis, step) in enumerate(
            zip(self._order, steps.tolist(), strict=True)
        ):
            axis_slice = self._box[image_axis]
            sign = -1 if working_axis in self._flipped else 1
            center = (axis_slice.start + axis_slice.stop - 1) / 2
            positions = None
            is_resampled = spacing is not None and working_axis != slice_axis
            if image_axis == 2 and image.slice_positions is not None and is_resampled:
                box_positions = image.slice_positions[axis_slice]
                center = (box_positions[0] + box_positions[-1]) / 2
                positions = sign * box_positions[::sign]
            forward, backward = plan_axis_resampling(
                axis_slice.stop - axis_slice.start, step, positions
            )
            self.forward.append(forward)
            self.backward.append(backward)
            working_to_image[image_axis, working_axis] = sign * step
            working_to_image[image_axis, 3] = center - sign * step * (forward.new_size - 1) / 2
        self.shape = tuple(axis.new_size for axis in self.forward)
        self.affine = image.affine @ working_to_image

    @property
    def reoriented_box(self) -> Box:
        """The part of the image that this grid covers, as slices of the whole image in RAS+."""
        box = []
        for working_axis, image_axis in enumerate(self._order):
            size, axis_slice = self.image_shape[image_axis], self._box[image_axis]
            flipped_slice = slice(size - axis_slice.stop, size - axis_slice.start)
            box.append(flipped_slice if working_axis in self._flipped else axis_slice)
        return tuple(box)

    def reorient_array(self, array: np.ndarray) -> np.ndarray:
        """View the box of an array on the image's grid, in RAS+ axis order."""
        ordered = np.moveaxis(array[self._box], self._order, range(len(self._order)))
        return np.flip(ordered, self._flipped)

    def reorient_image(self, image: Image) -> Image:
        """View an image, or its labels, on a working grid that is not resampled."""
        return Image(
            self.reorient_array(image.array),
            affine=self.affine,
            channel_axis=-1 if image.array.ndim > image.ndim else None,
            name=image.name,
        )

    def allocate_output(self, dtype: DTypeLike, *channels: int) -> np.ndarray:
        """Return zeros on the image's grid, which `reorient_array` views in memory order."""
        shape = [self.image_shape[axis] for axis in self._order]
        zeros = np.flip(np.zeros((*shape, *channels), dtype), self._flipped)
        return np.moveaxis(zeros, range(len(self._order)), self._order)
