"""View every image as a volume with its channels last.

A 2D image is one voxel thick, and thick slices lie along the last axis.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sksegment.core import Image

#: Prepared intensities beyond this magnitude are compressed logarithmically.
LINEAR_RANGE = 6

type Block = tuple[slice, ...]
#: Blocks of a grid, each with its probabilities.
type ProbabilityBlocks = Iterable[tuple[Block, np.ndarray]]


class Volume(NamedTuple):
    """Values of shape (x, y, z, n_channels), and the three spacings."""

    values: np.ndarray
    spacing: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """The size along the three spatial axes."""
        return self.values.shape[:3]


class VolumeAxes(NamedTuple):
    """How images map to volumes: their number of axes, and the axis across the network's slices."""

    ndim: int
    slice_axis: int | None

    @property
    def order(self) -> list[int]:
        """The image's axis for each of the volume's."""
        return sorted(range(3), key=lambda axis: axis == self.slice_axis)

    @property
    def convolved_axes(self) -> list[int]:
        """The image's axes that the network's kernels move along."""
        return [axis for axis in range(self.ndim) if axis != self.slice_axis]

    def to_network_axes(self, array: np.ndarray) -> np.ndarray:
        """View an array on an image's grid, with or without channels, as a volume's values."""
        shape = (*array.shape[: self.ndim], *[1] * (3 - self.ndim), -1)
        return array.reshape(shape).transpose(*self.order, 3)

    def to_volume(self, image: Image) -> Volume:
        """View an image as a volume."""
        return Volume(self.to_network_axes(image.array), np.take((*image.spacing, 1), self.order))

    def to_volume_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Reorder a size for each of an image's axes to a volume's three."""
        return tuple(pad_to_3d(shape)[axis] for axis in self.order)

    def to_image_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Reorder a size for each convolved axis to an image's axes; the slice axis gets 1."""
        sizes = dict(zip(self.convolved_axes, shape, strict=True))
        return tuple(sizes.get(axis, 1) for axis in range(self.ndim))

    def to_image_axes(self, blocks: ProbabilityBlocks) -> ProbabilityBlocks:
        """Transpose a volume's blocks and their values to the image's axes."""
        order = np.argsort(self.order)
        for block, values in blocks:
            values = values.transpose(*order, 3)
            image_block = tuple(block[axis] for axis in order)[: self.ndim]
            yield image_block, values if self.ndim == 3 else values[:, :, 0]


def compress_outliers(values: np.ndarray) -> np.ndarray:
    """Compress extreme values in place, so that a hot voxel cannot dominate its surroundings."""
    if max(values.max(), -values.min()) > LINEAR_RANGE:
        magnitudes = np.abs(values)
        is_outlier = magnitudes > LINEAR_RANGE
        compressed = LINEAR_RANGE + np.log1p(magnitudes[is_outlier] - LINEAR_RANGE)
        values[is_outlier] = np.copysign(compressed, values[is_outlier])
    return values


def extract_box(
    volume: Volume, origin: np.ndarray, shape: np.ndarray, flip_axes: Sequence[int]
) -> np.ndarray:
    """Copy a box of a volume, which is 0 outside, with flips and with outliers compressed."""
    values = np.zeros((*shape, volume.values.shape[3]), np.float32)
    start, stop = origin.clip(0), (origin + shape).clip(max=volume.shape)
    box = tuple(map(slice, start - origin, stop - origin))
    np.flip(values, tuple(flip_axes))[box] = volume.values[tuple(map(slice, start, stop))]
    return compress_outliers(values)


def compute_grid_mapping(volume: Volume, other: Volume) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and offset from voxel indices of `volume` to those of a concentric grid."""
    center, other_center = (np.subtract(grid.shape, 1) / 2 for grid in (volume, other))
    scale = volume.spacing / other.spacing
    return scale, other_center - scale * center


def pad_to_3d(values: Iterable[int]) -> tuple[int, ...]:
    """Extend a 2D network's strides or sizes to a volume's three axes."""
    return (*map(int, values), 1)[:3]
