"""Watershed cuts, filtered by area."""

import math
from numbers import Integral

import numpy as np
from sklearn.utils import check_scalar

from sksegment.core import Image, compiled

# An edge's index shares a 64-bit sort key with its weight: 30 bits of voxel and 2 of axis.
_MAX_VOXELS = 2**30


def watershed_superpixels(
    image: Image, n_segments: int | None = None, *, min_size: int = 1
) -> np.ndarray:
    """Partition an image into connected regions by a hierarchical watershed by area.

    Adjacent voxels are joined by edges weighted by their absolute intensity difference. As that
    graph is flooded, basins merge at saddle edges, each ranked by the area of the smaller basin.
    The highest-ranked saddles are cut. Ties are broken by position, so the region count is exact.

    Parameters
    ----------
    image : Image
        A 2D or 3D image of at most 2**30 voxels. Smooth it first if it is noisy.
    n_segments : int, optional
        The number of regions. There are fewer only if there are not that many basins of
        `min_size`. The default keeps them all.
    min_size : int, default=1
        The minimum number of voxels in a region.

    Returns
    -------
    ndarray of int32 with the image's shape
        Each voxel's region, numbered from 0.

    Raises
    ------
    ValueError
        If `n_segments` or `min_size` is below 1, or the image is too large or not finite.

    Examples
    --------
    >>> watershed_superpixels(Image([[0, 1, 9, 8], [1, 0, 8, 9]]), 2).tolist()
    [[0, 0, 1, 1], [0, 0, 1, 1]]
    """
    if n_segments is not None:
        check_scalar(n_segments, "n_segments", Integral, min_val=1)
    check_scalar(min_size, "min_size", Integral, min_val=1)
    n_voxels = math.prod(image.shape)
    if n_voxels > _MAX_VOXELS:
        raise ValueError(
            f"{image.title} has {n_voxels} voxels, and watershed cuts take at most {_MAX_VOXELS}: "
            "crop it or use a coarser spacing."
        )
    shape = (1,) * (3 - image.ndim) + image.shape
    values = np.ascontiguousarray(image.array, dtype=np.float32).reshape(*shape, -1)
    if not np.isfinite(values).all():
        raise ValueError(f"{image.title} has NaN or infinite values: replace them first.")
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    keys = _compute_edge_keys(values)
    keys.sort()
    basins, saddles = _find_basins(keys, strides, n_voxels, max(min_size, 2))
    n_cuts = len(saddles) if n_segments is None else n_segments - 1
    # Of equal areas, the saddle at the higher level comes later, and is the one to cut.
    ranked = np.argsort(saddles[:, 2], kind="stable")[::-1]
    return _assign_region_indices(basins, saddles[ranked[n_cuts:]]).reshape(image.shape)


@compiled
def _compute_edge_keys(values: np.ndarray) -> np.ndarray:
    """Pack each edge's weight above its index: sorting these is much faster than an argsort."""
    depth, height, width, n_channels = values.shape
    flat = values.reshape(-1, n_channels)
    keys = np.empty(3 * len(flat), np.int64)
    weight = np.empty(1, np.float32)
    bits = weight.view(np.int32)  # Non-negative floats sort as their bits do.
    strides = (height * width, width, 1)
    count = 0
    for i, j, k in np.ndindex(depth, height, width):
        voxel = (i * height + j) * width + k
        inside = (i + 1 < depth, j + 1 < height, k + 1 < width)
        for axis in range(3):
            if inside[axis]:
                total = np.float32(0)
                for channel in range(n_channels):
                    total += abs(flat[voxel, channel] - flat[voxel + strides[axis], channel])
                weight[0] = total
                keys[count] = np.int64(bits[0]) << 32 | voxel << 2 | axis
                count += 1
    return keys[:count]


@compiled(inline="always")
def _find_root(forest: np.ndarray, node: int) -> int:
    """Find a node's union-find root, with path halving. A root stores its set's negated size."""
    while forest[node] >= 0:
        parent = forest[node]
        if forest[parent] < 0:
            return parent
        forest[node] = forest[parent]
        node = forest[parent]
    return node


@compiled(inline="always")
def _merge_sets(forest: np.ndarray, first: int, second: int) -> None:
    """Merge the sets of two different roots, by size."""
    if forest[first] > forest[second]:
        first, second = second, first
    forest[first] += forest[second]
    forest[second] = first


@compiled
def _find_basins(
    keys: np.ndarray, strides: np.ndarray, n_voxels: int, min_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run Kruskal's algorithm.

    Returns the forest of basins of at least `min_size`, and for each saddle edge between two of
    them, its two voxels and the area of the smaller component.
    """
    components = np.full(n_voxels, -1, np.int32)
    basins = np.full(n_voxels, -1, np.int32)
    saddles = np.empty((n_voxels // min_size, 3), np.int32)
    count = 0
    for key in keys:
        start = (key & 0xFFFFFFFF) >> 2
        end = start + strides[key & 3]
        first = _find_root(components, start)
        second = _find_root(components, end)
        if first == second:
            continue
        area = -max(components[first], components[second])
        _merge_sets(components, first, second)
        if area < min_size:
            _merge_sets(basins, _find_root(basins, start), _find_root(basins, end))
        else:
            saddles[count] = start, end, area
            count += 1
    return basins, saddles[:count]


@compiled
def _assign_region_indices(basins: np.ndarray, merges: np.ndarray) -> np.ndarray:
    """Merge basins across the saddles that are not cut, and label the regions in C order."""
    for start, end, _ in merges:
        _merge_sets(basins, _find_root(basins, start), _find_root(basins, end))
    regions = np.full(len(basins), -1, np.int32)
    count = 0
    for voxel in range(len(basins)):
        root = _find_root(basins, voxel)
        if regions[root] < 0:
            regions[root] = count
            count += 1
        regions[voxel] = regions[root]
    return regions
