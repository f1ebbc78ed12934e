"""Store any number of overlapping structures in one array."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ._label_values import Box, count_values, find_bounding_boxes, merge_boxes, smallest_type


@dataclass(frozen=True)
class OverlapPartition:
    """The disjoint regions that overlapping structures form, as in a Venn diagram.

    `array` holds each voxel's region index, and `region_labels` the label values of the structures
    that contain each region. Region 0 is the background.
    """

    array: np.ndarray
    region_labels: list[frozenset[int]]

    @cached_property
    def sizes(self) -> Counter[frozenset[int]]:
        """The number of voxels in each combination of structures."""
        sizes: Counter[frozenset[int]] = Counter()
        for region, size in count_values(self.array).items():
            sizes[self.region_labels[region]] += size
        return sizes

    @cached_property
    def structure_sizes(self) -> Counter[int]:
        """The number of voxels of each structure."""
        sizes: Counter[int] = Counter()
        for labels, size in self.sizes.items():
            sizes.update(dict.fromkeys(labels, size))
        return sizes

    @cached_property
    def boxes(self) -> dict[int, Box]:
        """The bounding box of each non-empty structure."""
        region_boxes: dict[int, list[Box]] = {}
        for region, box in find_bounding_boxes(self.array).items():
            for value in self.region_labels[region]:
                region_boxes.setdefault(value, []).append(box)
        return {value: merge_boxes(boxes) for value, boxes in region_boxes.items()}

    def get_mask(self, value: int, box: Box) -> np.ndarray:
        """Return one structure's boolean mask within `box`."""
        return np.array([value in labels for labels in self.region_labels])[self.array[box]]

    def to_label_map(self, select_value: Callable[[frozenset[int]], int]) -> np.ndarray:
        """Return a label map, with the value ``select_value(labels)`` for each region."""
        values = [select_value(labels) for labels in self.region_labels]
        return np.array(values, dtype=smallest_type(min(values), max(values)))[self.array]


def build_overlap_partition(
    shape: tuple[int, ...], crops: Iterable[tuple[int, Box, np.ndarray]]
) -> OverlapPartition:
    """Overlay structures, each passed as (label value, bounding box, cropped mask)."""
    array = np.zeros(shape, dtype=np.uint8)
    region_labels: list[frozenset[int]] = [frozenset()]
    sizes = [0]
    for value, box, inside in crops:
        if len(region_labels) == 1 and inside.strides[0] < inside.strides[-1]:
            array = np.zeros(shape, dtype=np.uint8, order="F")
        covered_regions = _to_memory_order(array[box], array)[_to_memory_order(inside, array)]
        new_indices = np.arange(len(region_labels))
        for region, size in count_values(covered_regions).items():
            if region and size == sizes[region]:
                region_labels[region] |= {value}
            elif value not in region_labels[region]:
                new_indices[region] = len(region_labels)
                region_labels.append(region_labels[region] | {value})
                sizes.append(size)
                sizes[region] -= size
        array = array.astype(smallest_type(0, len(region_labels) - 1), copy=False)
        new_regions = new_indices.astype(array.dtype)[covered_regions]
        _to_memory_order(array[box], array)[_to_memory_order(inside, array)] = new_regions
    return OverlapPartition(array, region_labels)


def _to_memory_order(view: np.ndarray, reference: np.ndarray) -> np.ndarray:
    # Boolean indexing iterates in C order, which is slow on a Fortran-ordered array.
    return view.T if np.isfortran(reference) else view
