"""Geometry of voxel grids: tiling, mapping between grids and the centre of mass."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ._image import Image


def tiles(region: Sequence[slice], max_voxels: int) -> list[tuple[slice, ...]]:
    """Split a region into near-cubic tiles, which minimizes the overhead of their margins.

    Parameters
    ----------
    region : sequence of slice
        The start and stop along each axis.
    max_voxels : int
        The maximum number of voxels in a tile.

    Returns
    -------
    list of tuple of slice
        Disjoint tiles that cover `region`.
    """
    sizes = np.array([axis_slice.stop - axis_slice.start for axis_slice in region])
    tile_counts = np.ones_like(sizes)
    while math.prod((tile_shape := -(-sizes // tile_counts)).tolist()) > max(max_voxels, 1):
        tile_counts[np.argmax(tile_shape)] += 1
    edges = [
        (axis_slice.start + np.arange(count + 1) * size // count).tolist()
        for axis_slice, size, count in zip(region, sizes, tile_counts, strict=True)
    ]
    return list(itertools.product(*([slice(*e) for e in itertools.pairwise(x)] for x in edges)))


def nearest_voxels(target: Image, source: Image, points: np.ndarray) -> np.ndarray:
    """Map voxel indices of `source` to the nearest voxels of `target`.

    Parameters
    ----------
    target : Image
        The image to map to.
    source : Image
        An image in the same world coordinates, on any grid.
    points : ndarray of shape (n_points, ndim)
        Indices in `source`.

    Returns
    -------
    ndarray of shape (n_points, ndim)
        Indices in `target`.
    """
    from_world = np.linalg.pinv(target.affine[:3, : source.ndim])
    matrix = from_world @ source.affine[:3, : source.ndim]
    offset = from_world @ (source.affine[:3, 3] - target.affine[:3, 3])
    nearest = np.rint(points @ matrix.T + offset).astype(np.intp)
    return nearest.clip(0, np.array(target.shape) - 1)


def center_of_mass(mass: np.ndarray) -> np.ndarray:
    """Compute the centre of mass from per-axis sums, avoiding scipy's full-size products.

    Parameters
    ----------
    mass : ndarray
        Non-negative weights.

    Returns
    -------
    ndarray of shape (ndim,)
        The centre in voxels; the array's centre if all weights are 0.
    """
    if not mass.any():
        return np.subtract(mass.shape, 1) / 2
    axes = range(mass.ndim)
    profiles = (mass.sum(axis=tuple(set(axes) - {axis}), dtype=float) for axis in axes)
    return np.array([np.average(np.arange(len(p)), weights=p) for p in profiles])
