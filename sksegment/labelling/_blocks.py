"""Bounding boxes, components and distances of boolean masks."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

Block = tuple[slice, ...]


def get_full_block(shape: Sequence[int]) -> Block:
    """Return the block of a whole array."""
    return tuple(slice(0, size) for size in shape)


def get_origin(block: Block) -> np.ndarray:
    """Return the index of a block's first element."""
    return np.array([axis_slice.start for axis_slice in block])


def find_block(mask: np.ndarray, margin: int = 0) -> Block | None:
    """Return a mask's bounding box plus `margin`, within the array; None if the mask is empty."""
    block: list[slice] = []
    for axis, size in enumerate(mask.shape):
        other_axes = tuple(other for other in range(mask.ndim) if other != axis)
        indices = np.flatnonzero(mask[*block].any(axis=other_axes)).tolist()
        if not indices:
            return None
        block.append(slice(max(indices[0] - margin, 0), min(indices[-1] + 1 + margin, size)))
    return tuple(block)


def find_box(mask: np.ndarray) -> np.ndarray:
    """Return a mask's bounding box as its start and its stop, of shape (2, ndim); 0 if empty."""
    block = find_block(mask) or get_full_block((0,) * mask.ndim)
    return np.transpose([(axis_slice.start, axis_slice.stop) for axis_slice in block])


def select_components(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the connected components of `mask` at `seeds`: a mask, or an array of points."""
    components, count = ndimage.label(mask)
    is_selected = np.zeros(count + 1, bool)
    is_selected[components[seeds] if seeds.dtype == bool else components[*seeds.T]] = True
    return mask & is_selected[components]


def compute_signed_distance(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the mask's boundary, positive inside it."""
    if not mask.any() or mask.all():
        return np.where(mask, 1, -1) * np.hypot(*mask.shape * spacing)
    inside = ndimage.distance_transform_edt(mask, spacing)
    outside = ndimage.distance_transform_edt(~mask, spacing)
    return np.where(mask, inside - spacing.min() / 2, spacing.min() / 2 - outside)
