"""Align each scan's thick slices with those of the training scans.

The nearest anatomical axis does not identify the slice axis of an oblique scan: it changes at a
tilt of 45 degrees, and the 2D network would then run across the slices.
"""

import copy
import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from sksegment.core import Header, Image

from ._grid import find_axis_mapping

#: The ratio of slice spacing to pixel spacing from which a training set has thick slices.
THICK_SLICE_RATIO = 4
#: The ratio from which one scan's spacing identifies its slice axis.
_MIN_SCAN_RATIO = 2
#: The minimum ratio of a stack's depth to its width at which its other planes are whole images.
_MIN_REFORMAT_DEPTH = 0.5
#: The minimum angle between a stack's slices and the model's at which it is another standard plane.
_MIN_REFORMAT_DEGREES = 70


def find_thick_axis(spacing: ArrayLike, min_ratio: float = THICK_SLICE_RATIO) -> int | None:
    """Return the axis whose spacing is at least `min_ratio` times the others', or None."""
    spacing = np.asarray(spacing)
    # The tolerance covers the float32 rounding of a rotated affine.
    is_thick = len(spacing) == 3 and spacing.max() * (1 + 1e-5) >= min_ratio * np.median(spacing)
    return int(spacing.argmax()) if is_thick else None


def find_majority_slice_axis(images: Sequence[Image]) -> int | None:
    """Return the most frequent slice axis in RAS+ order, or None for thin slices."""
    if find_thick_axis(np.median([sorted(image.spacing) for image in images], axis=0)) is None:
        return None
    return statistics.mode(axis for axis in map(_find_slice_axis, images) if axis is not None)


def align_slices(image: Image, slice_axis: int | None) -> Image:
    """Rotate the affine about the image's center so that its slice axis is `slice_axis`.

    The rotation is the smallest one and never a reflection, which preserves left and right.
    """
    if not _is_misaligned(image, slice_axis) or image.header.get(Header.REFORMAT):
        return image
    axes = image.affine[:3, :3]
    normal = np.cross(*np.delete(axes, np.argmax(image.spacing), axis=1).T)
    target = np.copysign(np.eye(3)[slice_axis], normal[slice_axis])
    rotated_axes = Rotation.align_vectors(target, normal)[0].as_matrix() @ axes
    aligned = copy.copy(image)
    aligned.affine = image.affine.copy()
    aligned.affine[:3, :3] = rotated_axes
    aligned.affine[:3, 3] += (axes - rotated_axes) @ np.subtract(image.shape, 1) / 2
    return aligned


def make_reformatted_scan(image: Image, slice_axis: int | None) -> Image | None:
    """Return the scan marked for multiplanar reformatting instead of `align_slices`.

    Return None unless the stack is deep and nearly perpendicular to the model's plane, like a
    coronal series for an axial model.
    """
    if not _is_misaligned(image, slice_axis):
        return None
    stack_axis, extent = np.argmax(image.spacing), np.multiply(image.shape, image.spacing)
    cosine = abs(image.affine[slice_axis, stack_axis]) / image.spacing[stack_axis]
    is_oblique = cosine > np.cos(np.radians(_MIN_REFORMAT_DEGREES))
    if is_oblique or extent[stack_axis] < _MIN_REFORMAT_DEPTH * extent.max():
        return None
    reformatted = copy.copy(image)
    reformatted.header = image.header | {Header.REFORMAT: True}
    return reformatted


def _find_slice_axis(image: Image) -> int | None:
    return find_thick_axis(np.take(image.spacing, find_axis_mapping(image).order), _MIN_SCAN_RATIO)


def _is_misaligned(image: Image, slice_axis: int | None) -> bool:
    return slice_axis is not None and _find_slice_axis(image) not in (None, slice_axis)
