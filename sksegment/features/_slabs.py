"""Split a table into slabs: voxels of one image that are processed together."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sksegment.core import Image, Voxels, compiled, n_threads

from ._convolution import find_line_end

#: By ndim. In 2D a margin costs little, so a slab can be small enough for the CPU cache.
_MAX_VOXELS = {2: 2**18, 3: 2**22}
_MIN_ROWS = 2**14
#: With fewer values than this from a block, a thread would mostly wait for the GIL.
_MIN_BLOCK_VALUES = 2**19


class RowChunk(NamedTuple):
    """A subset of one image's rows: their row indices, and their sorted voxels or their block."""

    image: Image
    rows: np.ndarray | slice
    voxels: np.ndarray | Voxels

    def get_indices(self) -> np.ndarray:
        """Return the voxels' flat indices."""
        return self.voxels.indices if isinstance(self.voxels, Voxels) else self.voxels


def split_table(X: Voxels, n_columns: int) -> Iterator[RowChunk]:
    """Split each image's rows into chunks of bounded extent, enough to occupy every thread."""
    max_voxels = _MAX_VOXELS[X.images[0].ndim]
    if X.block is not None:
        n_thread_chunks = min(n_threads(), len(X) // max(_MIN_ROWS, _MIN_BLOCK_VALUES // n_columns))
        yield from _split_block(X, X.block, max(n_thread_chunks, math.ceil(len(X) / max_voxels)))
        return
    for image, rows, indices in X.by_image():
        n_thread_chunks = min(round(n_threads() * len(rows) / len(X)), len(rows) // _MIN_ROWS)
        n_chunks = max(n_thread_chunks, math.ceil((indices[-1] - indices[0] + 1) / max_voxels))
        starts = np.searchsorted(indices, np.linspace(indices[0], indices[-1] + 1, n_chunks + 1))
        for start, stop in itertools.pairwise(starts):
            if stop > start:
                yield RowChunk(image, _as_slice(rows[start:stop]), indices[start:stop])


def _split_block(X: Voxels, block: Sequence[slice], n_chunks: int) -> Iterator[RowChunk]:
    first, *other_slices = block
    n_planes = first.stop - first.start
    plane_size = len(X) // n_planes
    n_chunks = min(n_chunks, n_planes)
    for start, stop in itertools.pairwise(n_planes * i // n_chunks for i in range(n_chunks + 1)):
        planes = slice(first.start + start, first.start + stop)
        voxels = X if n_chunks == 1 else Voxels.from_image(X.images[0], [planes, *other_slices])
        yield RowChunk(X.images[0], slice(start * plane_size, stop * plane_size), voxels)


def _as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Convert consecutive indices to a slice, which is faster to assign to."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


class Slab:
    """Unique, sorted voxels of one image, with their bounding box."""

    def __init__(self, image: Image, indices: np.ndarray) -> None:
        self.image = image
        self.indices = indices
        self.bounds = _compute_bounds(indices, np.array(image.shape)).tolist()

    @cached_property
    def coordinates(self) -> np.ndarray:
        """The voxels' indices along each axis, with shape ``(ndim, n_voxels)``."""
        return _convert_to_coordinates(self.indices, np.array(self.image.shape))

    def get_padded_box(self, margin: Sequence[int]) -> tuple[slice, ...]:
        """Return the bounding box expanded by `margin` and clipped to the image."""
        return tuple(
            slice(max(0, low - radius), min(size, high + radius))
            for (low, high), radius, size in zip(self.bounds, margin, self.image.shape, strict=True)
        )

    def read_window(self, channel: int, margin: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the expanded box's values, and the voxels' flat indices in it."""
        box = self.get_padded_box(margin)
        values = np.ascontiguousarray(self.image.channels[channel][box], dtype=np.float32)
        if not np.isfinite(values).all():
            raise ValueError(
                f"{self.image.title} has NaN or infinite voxels. Segmenter, sample_voxels and "
                "ImagePreprocessor fill them in; pass the image through one of those."
            )
        if values.shape[1:] == self.image.shape[1:]:
            skipped = box[0].start * values[0].size
            return values, self.indices - skipped if skipped else self.indices
        indices = np.zeros_like(self.indices)
        for axis_slice, coordinate in zip(box, self.coordinates, strict=True):
            indices *= axis_slice.stop - axis_slice.start
            indices += coordinate - axis_slice.start
        return values, indices


@compiled
def _compute_bounds(indices: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Return the start and stop of the voxels' bounding box along each axis."""
    bounds = np.zeros((len(shape), 2), dtype=np.int64)
    bounds[:, 0] = shape
    first = 0
    while first < len(indices):
        end = find_line_end(indices, first, (indices[first] // shape[-1] + 1) * shape[-1])
        for index in (indices[first], indices[end - 1]):
            for axis in range(len(shape) - 1, -1, -1):
                index, coordinate = divmod(index, shape[axis])
                bounds[axis, 0] = min(bounds[axis, 0], coordinate)
                bounds[axis, 1] = max(bounds[axis, 1], coordinate + 1)
        first = end
    return bounds


@compiled
def _convert_to_coordinates(indices: np.ndarray, shape: np.ndarray) -> np.ndarray:
    coordinates = np.empty((len(shape), len(indices)), dtype=np.int32)
    first = 0
    while first < len(indices):  # Ascending indices need a division only on a new line.
        line = indices[first] // shape[-1]
        origin = line * shape[-1]
        end = first
        while end < len(indices) and indices[np.uintp(end)] < origin + shape[-1]:
            coordinates[-1, np.uintp(end)] = indices[np.uintp(end)] - origin
            end += 1
        for axis in range(len(shape) - 2, -1, -1):
            line, coordinates[axis, first:end] = divmod(line, shape[axis])
        first = end
    return coordinates
