"""Extract patches, slices and blocks from images. A 2D image is a volume one voxel thick."""

from collections.abc import Sequence

import numpy as np

from sksegment.augmentation import warp
from sksegment.core import Image, check_choice

from ._layout import Planes

ONE_PLANE: Planes = ((0, 1),)
THREE_PLANES: Planes = ((0, 1), (1, 2), (0, 2))


def select_planes(plane: int | str, image: Image) -> Planes:
    """Convert a `plane` parameter to the axes that each patch spans."""
    check_choice(plane, "plane", ("auto", "all", "volume", 0, 1, 2))
    if image.ndim == 2:
        if plane not in ("auto", "all", 2):
            raise ValueError(f"plane={plane!r} needs 3D images; use plane='auto' for 2D ones.")
        return ONE_PLANE
    if plane in ("all", "volume"):
        return THREE_PLANES if plane == "all" else ((0, 1, 2),)
    if plane == "auto":
        # Spacings that differ only by rounding error count as equal.
        plane = max(i for i, step in enumerate(image.spacing) if step > 0.95 * max(image.spacing))
    return (tuple(axis for axis in range(3) if axis != plane),)


def as_volume(image: Image) -> np.ndarray:
    """View an image as float32 of shape (x, y, z, n_channels)."""
    shape = (*image.shape, 1)[:3]
    return np.ascontiguousarray(image.array, dtype=np.float32).reshape(*shape, -1)


def to_coordinates(volume: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Convert flat voxel indices to coordinates of shape (n, 3)."""
    return np.column_stack(np.unravel_index(indices, volume.shape[:3]))


def get_axis_order(axes: Sequence[int]) -> list[int]:
    """Return the axis normal to a plane, followed by the axes in it."""
    return [*(axis for axis in range(3) if axis not in axes), *axes]


def check_finite(values: np.ndarray) -> np.ndarray:
    """Return `values`, or raise ValueError if any is NaN or infinite."""
    if not np.isfinite(values).all():
        raise ValueError(
            "An image has NaN or infinite values: replace them, or prepare the images with "
            "Segmenter or sample_voxels."
        )
    return values


def extract_windows(
    volume: np.ndarray,
    corners: np.ndarray,
    axes: Sequence[int],
    patch_size: int,
    shape: Sequence[int] = (1, 1, 1),
    stride: int = 1,
    warps: np.ndarray | None = None,
) -> np.ndarray:
    """Extract the windows that contain one plane's patches for lattices of voxels.

    Lattice ``i`` has the points ``corners[i] + warps[i] @ (stride * index)`` for each index within
    `shape`. A point is at ``patch_size // 2`` in its patch. The image is reflect-padded. The result
    has shape (n_lattices, n_slices, height, width, n_channels); for 3D patches, depth replaces
    n_slices.
    """
    order = get_axis_order(axes)
    is_in_plane = np.array([axis in axes for axis in order])
    counts = np.array(shape)[order]
    sizes = np.where(is_in_plane, (counts - 1) * stride + patch_size, counts)
    if warps is None:
        warps = np.broadcast_to(np.eye(3), (len(corners), 3, 3))
    steps = warps.transpose(0, 2, 1)[:, order] * np.where(is_in_plane, 1, stride)[:, None]
    origins = corners - patch_size // 2 * steps[:, is_in_plane].sum(axis=1)
    return check_finite(warp(volume, origins, steps, sizes.tolist(), mirror_edges=True))
