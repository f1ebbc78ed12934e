"""Join a scan's channels from one file per channel."""

import math
from collections.abc import Sequence

import numpy as np

from sksegment.core import Header, Image

from ._alignment import align_to_grid, make_mismatch_error
from ._geometry import get_invertible_affine

#: The minimum fraction of the smaller of two channels' volumes that the other must cover.
_MIN_OVERLAP_FRACTION = 0.5
#: Voxels within this factor of the finest count as equally fine.
_VOXEL_SIZE_TOLERANCE = 1.01


def join_channels(images: Sequence[Image]) -> Image:
    """Stack the channels on the first of the finest grids, resampling them if necessary."""
    if not images:
        raise ValueError("The list of channel files is empty; give at least one path.")
    if len(images) == 1:
        return images[0]
    voxel_sizes = [
        math.prod(image.spacing) if image.has_orientation else math.inf for image in images
    ]
    grid = images[0]
    if grid.has_orientation:
        grid = next(
            p
            for p, size in zip(images, voxel_sizes, strict=True)
            if size <= _VOXEL_SIZE_TOLERANCE * min(voxel_sizes)
        )
    arrays = [_align_channel(image, grid).reshape(*grid.shape, -1) for image in images]
    joined = grid.with_array(np.concatenate(arrays, axis=-1))
    joined.header[Header.GREY_AS_COLOUR] = False
    return joined


def _align_channel(image: Image, grid: Image) -> np.ndarray:
    try:
        return align_to_grid(image, grid, whole=True)
    except ValueError:
        if not (image.has_orientation and grid.has_orientation and image.ndim == grid.ndim):
            raise
    frames = {
        channel.header["dicom"].first.get("FrameOfReferenceUID")
        for channel in (image, grid)
        if "dicom" in channel.header
    }
    if len(frames) > 1:
        raise make_mismatch_error(image, grid, "has another frame of reference than")
    if image.affine[:3, 3].any() != grid.affine[:3, 3].any() and image.shape == grid.shape:
        raise make_mismatch_error(image, grid, "has the shape but not the origin of")
    return _resample_channel(image.with_even_slices(), grid)


def _resample_channel(image: Image, grid: Image) -> np.ndarray:
    """Interpolate linearly by physical position, padding with each channel's minimum."""
    from scipy import ndimage

    to_image = np.linalg.solve(get_invertible_affine(image), get_invertible_affine(grid))
    volumes = image.channels.reshape(image.n_channels, *image.shape[:2], -1)
    upper_bounds = np.array(volumes.shape[1:])[:, None, None] - 0.5
    z_indices = range((*grid.shape, 1)[2]) if grid.slice_positions is None else grid.slice_positions
    plane = np.tensordot(to_image[:3, :2], np.indices(grid.shape[:2]), axes=1)
    values = np.empty((len(z_indices), len(volumes), *grid.shape[:2]), np.float32)
    values[...] = np.nanmin(volumes, axis=(1, 2, 3))[:, None, None]
    n_covered = 0
    for output_slice, z_index in zip(values, z_indices, strict=True):
        points = plane + (to_image[:3, 2] * z_index + to_image[:3, 3])[:, None, None]
        is_covered = ((points >= -0.5) & (points <= upper_bounds)).all(axis=0)
        n_covered += int(is_covered.sum())
        for channel, volume in zip(output_slice, volumes, strict=True):
            channel[is_covered] = ndimage.map_coordinates(
                volume, points[:, is_covered], np.float32, order=1, mode="nearest"
            )
    image_size = math.prod(image.shape) * math.prod(image.spacing) / math.prod(grid.spacing)
    if n_covered < _MIN_OVERLAP_FRACTION * min(image_size, math.prod(grid.shape)):
        raise make_mismatch_error(image, grid, "lies mostly outside")
    return values.transpose(2, 3, 0, 1)
