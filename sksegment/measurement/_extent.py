"""A structure's longest diameter and its number of connected components."""

import math

import numpy as np
from scipy import sparse

from sksegment.core import compiled

from ._surface import VoxelSurface


def compute_feret_diameter(surface: VoxelSurface) -> float:
    """Return the largest distance between two voxels' centres, in millimetres."""
    # A vertex of the convex hull has a face along every axis.
    is_candidate = np.ones(len(surface.face_bits), bool)
    for axis in range(3 - surface.ndim, 3):
        is_candidate &= surface.face_bits & (3 << 2 * axis) != 0
    points = surface.get_points(surface.voxel_indices[is_candidate])
    points -= surface.axes @ (np.subtract(surface.states.shape, 1) / 2)
    radii = np.linalg.norm(points, axis=1)
    order = np.argsort(-radii)
    return _find_max_distance(points[order], radii[order])


@compiled
def _find_max_distance(points: np.ndarray, radii: np.ndarray) -> float:
    """Search all pairs that the triangle inequality allows; `radii` are in descending order."""
    max_squared = 0.0
    for i in range(len(points)):
        min_radius = math.sqrt(max_squared) - radii[i]
        for j in range(i):
            if radii[j] < min_radius:
                break
            x, y = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
            max_squared = max(max_squared, x * x + y * y + (points[i, 2] - points[j, 2]) ** 2)
    return math.sqrt(max_squared)


def count_connected_components(surface: VoxelSurface) -> int:
    """Count the components whose voxels share at least a corner, from the runs of each row."""
    starts, ends = (surface.voxel_indices[surface.face_bits & bit != 0] for bit in (16, 32))
    plane, row = surface.offsets[[1, 3]]
    offsets = np.array([row, plane - row, plane, plane + row])[:, None]
    first = ends.searchsorted(starts + offsets - 1).ravel()
    counts = starts.searchsorted(ends + offsets + 1, "right").ravel() - first
    runs = np.repeat(np.tile(np.arange(len(starts)), 4), counts)
    touching = np.repeat(first - (counts.cumsum() - counts), counts) + np.arange(len(runs))
    graph = sparse.coo_array((np.ones(len(runs)), (runs, touching)), shape=(len(starts),) * 2)
    return sparse.csgraph.connected_components(graph, directed=False, return_labels=False)
