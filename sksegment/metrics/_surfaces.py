"""Find the voxels on structures' surfaces, and the distances between two surfaces."""

import numpy as np
from scipy.spatial import KDTree

from ..core import n_threads
from ._confusion import get_memory_order


def _find_padded_box(inside: np.ndarray) -> tuple[slice, ...]:
    """Return a non-empty mask's bounding box, padded by one voxel and clipped to the grid."""
    box: tuple[slice, ...] = ()
    for axis in range(inside.ndim):
        other_axes = tuple(other for other in range(inside.ndim) if other != axis)
        occupied = np.flatnonzero(inside[box].any(axis=other_axes))
        box += (slice(max(occupied[0] - 1, 0), occupied[-1] + 2),)
    return box


def find_surface_voxels(
    mask: np.ndarray, background: int, is_labeled: np.ndarray | None
) -> dict[int, np.ndarray]:
    """Return, by value, the voxels that share a face with another label or the grid's border."""
    axes = get_memory_order(mask)
    mask = mask.transpose(axes)
    inside = mask != background
    if is_labeled is not None:
        is_labeled = is_labeled.transpose(axes)
        inside &= is_labeled
    if not inside.any():
        return {}
    box = _find_padded_box(inside)
    mask = mask[box]
    surface = np.zeros(mask.shape, dtype=bool)
    for axis in range(mask.ndim):
        values, surface_view = np.moveaxis(mask, axis, 0), np.moveaxis(surface, axis, 0)
        differs = values[1:] != values[:-1]
        if is_labeled is not None:
            labeled_view = np.moveaxis(is_labeled[box], axis, 0)
            differs &= labeled_view[1:] & labeled_view[:-1]
        surface_view[1:] |= differs
        surface_view[:-1] |= differs
        surface_view[0] = surface_view[-1] = True
    surface &= inside[box]
    indices = np.unravel_index(np.flatnonzero(surface), mask.shape)
    values = mask[indices]
    order = np.argsort(values, kind="stable")
    points = (np.column_stack(indices) + [axis_slice.start for axis_slice in box])[
        :, np.argsort(axes)
    ]
    labels, starts = np.unique(values[order], return_index=True)
    return dict(zip(map(int, labels), np.split(points[order], starts)[1:], strict=True))


def compute_nearest_distances(
    sources: np.ndarray, targets: np.ndarray, axes: np.ndarray
) -> np.ndarray:
    """Return each source's distance to the nearest target; `axes` maps indices to millimetres."""
    # Sliding-midpoint trees build several times faster, and query as fast on a lattice.
    tree = KDTree(targets @ axes.T, leafsize=32, balanced_tree=False, compact_nodes=False)
    return tree.query(sources @ axes.T, workers=n_threads() if len(sources) > 5000 else 1)[0]
