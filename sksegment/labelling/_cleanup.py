"""Morphological operations on one structure of an edit buffer."""

import numpy as np
from scipy import ndimage

from sksegment.core import Image
from sksegment.postprocessing import FillHoles, LargestComponent

from ._blocks import Block, find_block
from ._labels import BACKGROUND
from ._structure import StructureSlices

CLEANUP_OPERATIONS = ("keep_largest", "fill_holes", "smooth")
#: The standard deviation of the smoothing, in multiples of the smallest voxel spacing.
_SMOOTHING_SCALE = 1.5


def find_cleanup_changes(slices: StructureSlices, operation: str) -> tuple[Block, np.ndarray]:
    """Return a block, and its voxels that an operation adds to or removes from a structure."""
    buffer = slices.buffer
    values = buffer.get_mask(buffer.full_block)
    block = find_block(values == slices.value, margin=4) or slices.get_block(0)
    values = values[block]
    mask = (values == slices.value).view(np.uint8)
    if operation == "keep_largest":
        result = LargestComponent([1]).clean(Image(mask)).array
    elif operation == "fill_holes":
        result = mask.copy()
        for plane in np.moveaxis(result, slices.axis, 0) if mask.ndim == 3 else [result]:
            plane[...] = FillHoles([1]).clean(Image(plane)).array
    else:
        result = _smooth_mask(mask, np.array(buffer.case.image.spacing), slices.axis)
    is_writable = np.isin(values, [BACKGROUND, buffer.unknown, slices.value])
    return block, (result != mask) & is_writable


def _smooth_mask(mask: np.ndarray, spacing: np.ndarray, slice_axis: int) -> np.ndarray:
    scales = _SMOOTHING_SCALE * spacing.min() / spacing
    if mask.ndim == 3:
        is_occupied = np.moveaxis(mask, slice_axis, 0).any(axis=(1, 2))
        # Smoothing across the slices would erase one that has no neighbours.
        if not np.array_equal(ndimage.binary_opening(is_occupied), is_occupied):
            scales[slice_axis] = 0
    return ndimage.gaussian_filter(mask, scales, output=np.float32, mode="nearest") > 0.5
