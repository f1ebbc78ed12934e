"""Reject masks whose values come from blur rather than classes."""

import numpy as np

from sksegment.core import Image

from .._label_values import BINARIZE_ADVICE, LOSSY, find_unique_values
from .._limits import MAX_CLASSES, check_class_count

#: Masks that were saved for display, and may be blurred, span at least this many levels.
MIN_DISPLAY_RANGE = 100


def check_not_blurred(mask: Image, *, from_file: bool) -> None:
    """Reject a label map that JPEG or anti-aliasing has given many levels."""
    values, subject = mask.array, mask.name or "The mask"
    lossy = bool(mask.header.get(LOSSY))
    if not lossy and int(values.max()) - int(values.min()) < MIN_DISPLAY_RANGE:
        return
    levels = find_unique_values(values)
    if (lossy and len(levels) > 2) or _is_blurred(values, levels, 3 if from_file else 32):
        raise ValueError(
            f"{subject} has {len(levels)} grey levels or colours, as if JPEG or anti-aliasing "
            f"had blurred it; {BINARIZE_ADVICE}."
        )
    check_class_count(len(levels), subject)


def _is_blurred(values: np.ndarray, levels: np.ndarray, min_level_count: int) -> bool:
    """Detect blur: classes form regions, blur forms ramps and ringing forms isolated pixels."""
    if not min_level_count + 2 <= len(levels) <= MAX_CLASSES:
        return False
    planes = values[None]
    if values.ndim == 3:
        stack = np.moveaxis(values, int(np.argmax(np.abs(values.strides))), 0)
        varied_indices = np.flatnonzero(stack.min(axis=(1, 2)) < stack.max(axis=(1, 2)))
        planes = stack[varied_indices[:: 1 + len(varied_indices) // 16]]
    on_slope, equal_neighbors = (
        np.zeros(planes.shape, dtype=bool),
        np.zeros(planes.shape, dtype=np.uint8),
    )
    for axis in (1, 2):
        line, slope, equal_count = (
            np.moveaxis(array, axis, 0) for array in (planes, on_slope, equal_neighbors)
        )
        rises, falls = line[1:] > line[:-1], line[1:] < line[:-1]
        slope[1:-1] |= (rises[1:] & rises[:-1]) | (falls[1:] & falls[:-1])
        equal_count[1:] += rises == falls
        equal_count[:-1] += rises == falls
    is_inner = (planes > levels[0]) & (planes < levels[-1])
    inner_levels, ranks, counts = np.unique(
        planes[is_inner], return_inverse=True, return_counts=True
    )
    min_count = max(min_level_count, len(inner_levels) / 2)
    if np.count_nonzero(np.bincount(ranks, on_slope[is_inner]) > counts / 2) >= min_count:
        return True
    # Thin scribbles are isolated pixels too, but have few levels, not clustered just below white.
    isolated_levels = inner_levels[np.bincount(ranks, equal_neighbors[is_inner]) < 1.5 * counts]
    return len(isolated_levels) >= min_count and (
        len(isolated_levels) >= 16 or int(levels[-1]) - int(isolated_levels[-1]) <= 3
    )
