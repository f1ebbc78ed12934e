"""Measure each labelled structure of a case."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..core import Image, Segmentation, center_of_mass
from ..core._completeness import (
    MIN_UNLABELLED_FRACTION,
    compute_truncation,
    compute_unlabelled_fraction,
)
from ..quality import structure_size

#: A component with at most this fraction of its structure's voxels is small.
SMALL_COMPONENT_FRACTION = 0.02
_SAMPLE_VOXELS = 2**14


class StructureMeasurements(NamedTuple):
    """One structure in one case."""

    voxel_count: int
    size: float
    #: The centre of mass, in world millimetres.
    center: np.ndarray
    #: The fraction of the scan's voxels that are darker than the structure's median.
    intensity_rank: float
    #: A voxel of a small component far from the main one, if there is one.
    isolated_voxel: tuple[int, ...] | None
    is_partly_labelled: bool
    is_truncated: bool


#: Measurements by label value, in ascending order, then by the index of a case that has it.
MeasurementTable = dict[int, dict[int, StructureMeasurements]]


def measure_case(scan: Image, labels: Segmentation) -> dict[int, StructureMeasurements]:
    """Measure the structures that have voxels."""
    values = scan.channels[0]
    sample_indices = np.random.default_rng(0).integers(values.size, size=_SAMPLE_VOXELS)
    sample = values[np.unravel_index(sample_indices, values.shape)]
    measurements = {}
    for label, box in labels.boxes().items():
        if label == labels.ignore_label:
            continue
        inside = labels.mask(label, box)
        corner = np.array([axis_slice.start for axis_slice in box])
        center = corner + center_of_mass(inside)
        isolated_voxel = _find_isolated_voxel(inside, np.array(scan.spacing))
        voxel_count = int(np.count_nonzero(inside))
        median = np.median(values[box][inside])
        measurements[label] = StructureMeasurements(
            voxel_count,
            structure_size(scan, inside, box),
            scan.affine[:3, : scan.ndim] @ center + scan.affine[:3, 3],
            float(np.mean(sample < median) + np.mean(sample == median) / 2),
            None if isolated_voxel is None else tuple((corner + isolated_voxel).tolist()),
            compute_unlabelled_fraction(labels, label, box) >= MIN_UNLABELLED_FRACTION,
            compute_truncation(labels, inside, box, scan) > 0,
        )
    return measurements


def _find_isolated_voxel(inside: np.ndarray, spacing: np.ndarray) -> np.ndarray | None:
    """Find a small component further from the main one than about the main one's radius."""
    components, component_count = ndimage.label(inside, np.ones((3,) * inside.ndim))
    sizes = np.bincount(components[inside])
    if component_count == 1 or sizes.max() < (1 - SMALL_COMPONENT_FRACTION) * sizes.sum():
        return None
    main_box = ndimage.find_objects(components)[sizes.argmax() - 1]
    first = np.array([axis_slice.start for axis_slice in main_box])
    last = np.array([axis_slice.stop - 1 for axis_slice in main_box])
    others = np.argwhere(inside & (components != sizes.argmax()))
    distances = np.linalg.norm((others - others.clip(first, last)) * spacing, axis=1)
    is_far = distances.max() > np.mean((1 + last - first) * spacing) / 2
    return others[distances.argmax()] if is_far else None
