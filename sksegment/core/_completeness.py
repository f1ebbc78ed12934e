"""Detect structures whose measured size is only a lower bound."""

import numpy as np

from ._image import Image
from ._label_values import Box
from ._segmentation import Segmentation

#: Against padding, a structure is truncated from this fraction of its largest cross-section. A
#: masked scan, such as a skull-stripped brain, touches its padding with a smaller one.
_MIN_PADDING_CONTACT = 0.25
#: From this unlabelled fraction, a structure is partly labelled and its size is not reported.
MIN_UNLABELLED_FRACTION = 0.05


def compute_truncation(
    grid: Image, inside: np.ndarray, box: Box, scan: Image | None = None
) -> float:
    """Measure how much of a structure lies on the boundary of the field of view.

    Parameters
    ----------
    grid : Image
        The mask, or any image on its grid. An axis of length 1 has no boundary.
    inside : ndarray of bool
        The structure's voxels within `box`.
    box : tuple of slice
        Its tight bounding box.
    scan : Image, optional
        The scan, whose constant padding planes are then outside the field of view too.

    Returns
    -------
    float
        The area on the boundary, relative to a face of a cube of the structure's volume. It is 0
        exactly if the field of view does not cut the structure.

    Examples
    --------
    >>> grid, square = Image(np.zeros((4, 4))), np.ones((2, 2), bool)
    >>> [compute_truncation(grid, square, np.s_[row : row + 2, 1:3]) for row in (0, 1)]
    [1.0, 0.0]
    """
    area = 0.0
    for axis, extent in enumerate(box):
        for side, index, step in ((0, extent.start, -1), (-1, extent.stop - 1, 1)):
            if 0 <= index + step < grid.shape[axis]:
                is_cut = scan is not None and _is_cut_by_padding(scan, inside, box, axis, step)
            else:
                is_cut = grid.shape[axis] > 1
            if is_cut:
                area += np.count_nonzero(np.moveaxis(inside, axis, 0)[side]) / grid.spacing[axis]
    if not area:
        return 0.0
    voxel_size = np.prod(grid.spacing)
    return float(area * voxel_size / (np.count_nonzero(inside) * voxel_size) ** (1 - 1 / grid.ndim))


def _is_cut_by_padding(scan: Image, inside: np.ndarray, box: Box, axis: int, step: int) -> bool:
    """Return whether the plane one `step` beyond `box` is constant, and anatomy ends against it."""
    planes, sections = np.moveaxis(scan.array, axis, 0), np.moveaxis(inside, axis, 0)
    index, section = (
        (box[axis].start, sections[0]) if step < 0 else (box[axis].stop - 1, sections[-1])
    )
    padding, plane_box = planes[index + step], box[:axis] + box[axis + 1 :]
    if not (_is_constant(padding[plane_box], section.ndim) and _is_constant(padding, section.ndim)):
        return False
    areas = np.count_nonzero(sections, axis=tuple(range(1, inside.ndim)))
    is_outside = np.ones(padding.shape[: section.ndim], dtype=bool)
    is_outside[plane_box] = ~section
    # A noise-free phantom on a constant background has nothing else in its last plane.
    has_anatomy = len(np.unique(planes[index][is_outside])) > 8
    return has_anatomy and np.count_nonzero(section) >= _MIN_PADDING_CONTACT * areas.max()


def _is_constant(values: np.ndarray, ndim: int) -> bool:
    return np.array_equal(values, np.broadcast_to(values[(0,) * ndim], values.shape), True)


def compute_unlabelled_fraction(mask: Segmentation, label: int, box: Box | None) -> float:
    """Estimate the fraction of a structure that lies in voxels with the mask's ignore label.

    The structure is assumed to continue through the unlabelled voxels next to it, along the axis
    on which that adds most. With every fourth slice labelled, the fraction is about 0.75.

    Parameters
    ----------
    mask : Segmentation
        The labels.
    label : int
        The structure's value.
    box : tuple of slice or None
        Its bounding box, or None if it has no voxels.

    Returns
    -------
    float
        0 if the structure touches no unlabelled voxel, and 1 if it is not annotated. For a
        structure without voxels, the unlabelled fraction of the whole mask.

    Examples
    --------
    >>> values = [[0, 1, 9, 9, 9, 0, 2, 0]]
    >>> mask = Segmentation(Image(values), values, ignore_label=9)
    >>> [compute_unlabelled_fraction(mask, label, box) for label, box in mask.boxes().items()][:2]
    [0.75, 0.0]
    """
    if label in mask.unannotated:
        return 1.0
    if mask.ignore_label is None:
        return 0.0
    if box is None:
        return np.count_nonzero(mask.array == mask.ignore_label) / mask.array.size
    inside = mask.mask(label, box)
    count = max(_count_adjacent_unlabelled(mask, inside, box, axis) for axis in range(mask.ndim))
    return float(count / (count + np.count_nonzero(inside)))


def _count_adjacent_unlabelled(mask: Segmentation, inside: np.ndarray, box: Box, axis: int) -> int:
    """Count the voxels in those unlabelled runs along `axis` that end at the structure."""
    column = (*box[:axis], slice(None), *box[axis + 1 :])
    is_unlabelled = np.moveaxis(mask.array[column], axis, 0) == mask.ignore_label
    if not is_unlabelled.any():
        return 0
    is_reached = np.zeros_like(is_unlabelled)
    is_reached[box[axis]] = np.moveaxis(inside, axis, 0)
    for step in (1, -1):
        reached_planes, unlabelled_planes = is_reached[::step], is_unlabelled[::step]
        for index in range(1, len(reached_planes)):
            reached_planes[index] |= reached_planes[index - 1] & unlabelled_planes[index]
    return int(np.count_nonzero(is_reached & is_unlabelled))
