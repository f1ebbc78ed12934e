"""Count, locate and remap the values of a label map, using run-length encoding for speed."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

Box = tuple[slice, ...]

_SLAB_VOXELS = 2**20


def smallest_type(low: int, high: int) -> np.dtype:
    """Return the smallest widely supported integer dtype that holds a range.

    Parameters
    ----------
    low : int
        The smallest value.
    high : int
        The largest value.

    Returns
    -------
    dtype
        An integer type.
    """
    for dtype in (np.uint8, np.int16, np.uint16, np.int32, np.uint32):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return np.dtype(dtype)
    return np.dtype(np.int64 if high < 2**63 else np.uint64)


def count_values(array: np.ndarray) -> dict[int, int]:
    """Count the voxels of each value, many times faster than ``np.unique`` does on a mask.

    Parameters
    ----------
    array : ndarray
        Integers.

    Returns
    -------
    dict of int to int
        The counts, in order of value.

    Examples
    --------
    >>> count_values(np.array([[0, 0, 7], [7, 7, 2]]))
    {0: 2, 2: 1, 7: 3}
    """
    counts: Counter[int] = Counter()
    flat = array.ravel(order="K")
    for offset in range(0, flat.size, _SLAB_VOXELS):
        slab = flat[offset : offset + _SLAB_VOXELS]
        starts = np.concatenate([[0], np.flatnonzero(slab[1:] != slab[:-1]) + 1])
        values, inverse = np.unique(slab[starts], return_inverse=True)
        sizes = np.bincount(inverse, np.diff(starts, append=slab.size))
        counts.update(dict(zip(map(int, values), map(int, sizes), strict=True)))
    return dict(sorted(counts.items()))


def remap_label_values(array: np.ndarray, values: Mapping[int, int]) -> np.ndarray:
    """Return `array` remapped by `values`, in the smallest dtype that holds the result."""
    old_values = list(count_values(array))
    new_values = [values.get(value, value) for value in old_values]
    dtype = smallest_type(min(new_values), max(new_values))
    if old_values[0] < 0 or old_values[-1] >= 2**24 or array.dtype.kind == "b":
        return np.array(new_values, dtype=dtype)[np.searchsorted(old_values, array)]
    lookup_table = np.zeros(old_values[-1] + 1, dtype=dtype)
    lookup_table[old_values] = new_values
    return lookup_table[array]


def find_bounding_boxes(array: np.ndarray) -> dict[int, Box]:
    """Return the bounding box of each non-zero value, in one pass."""
    boxes: dict[int, Box] = {}
    axes = np.argsort(-np.abs(array.strides), kind="stable")
    for values, run_starts, run_ends in _iter_runs(array.transpose(axes)):
        order = np.argsort(values, kind="stable")
        unique_values, group_starts = np.unique(values[order], return_index=True)
        lows = np.minimum.reduceat(run_starts[order], group_starts)[:, np.argsort(axes)].tolist()
        highs = (
            np.maximum.reduceat(run_ends[order], group_starts)[:, np.argsort(axes)] + 1
        ).tolist()
        for value, low, high in zip(map(int, unique_values), lows, highs, strict=True):
            box = tuple(map(slice, low, high))
            boxes[value] = merge_boxes([box, boxes.get(value, box)])
    return boxes


def merge_boxes(boxes: list[Box]) -> Box:
    """Return the smallest box that contains all of `boxes`."""
    return tuple(
        slice(
            min(axis_slice.start for axis_slice in axis_slices),
            max(axis_slice.stop for axis_slice in axis_slices),
        )
        for axis_slices in zip(*boxes, strict=True)
    )


def _iter_runs(array: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the values and first and last coordinates of the non-zero runs along the last axis."""
    step = max(1, _SLAB_VOXELS // array[0].size)
    for offset in range(0, len(array), step):
        slab = array[offset : offset + step]
        flat = slab.ravel()
        is_run_start = np.ones(flat.size, dtype=bool)
        np.not_equal(flat[1:], flat[:-1], out=is_run_start[1:])
        is_run_start[:: slab.shape[-1]] = True
        starts = np.flatnonzero(is_run_start)
        ends = np.append(starts[1:], flat.size) - 1
        if (is_foreground := flat[starts] != 0).any():
            start_coordinates, end_coordinates = (
                np.column_stack(
                    np.unravel_index(index[is_foreground] + offset * slab[0].size, array.shape)
                )
                for index in (starts, ends)
            )
            yield flat[starts[is_foreground]], start_coordinates, end_coordinates
