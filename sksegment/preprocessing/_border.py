"""Find the constant border that padding or masking leaves around a scan."""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sksegment.core import Image, map_threads

Box = tuple[slice, ...]

#: The maximum fractions of a structure, and of the background, that may be cropped away.
_MAX_CROPPED_STRUCTURE_FRACTION = 0.01
_MAX_CROPPED_BACKGROUND_FRACTION = 0.9


def get_full_box(shape: Sequence[int]) -> Box:
    """Return the box that covers a grid."""
    return tuple(slice(0, size) for size in shape)


def find_content_box(image: Image) -> Box:
    """Return the box without constant border planes, or the full box if that would be empty."""
    start = [0] * image.ndim
    stop = list(image.shape)
    previous = None
    while (box := tuple(map(slice, start, stop))) != previous:
        previous = box
        for axis in range(image.ndim):
            planes = np.moveaxis(image.array[tuple(map(slice, start, stop))], axis, 0)
            first = _count_constant_planes(planes, image.ndim - 1)
            if first == len(planes):
                return get_full_box(image.shape)
            start[axis] += first
            stop[axis] -= _count_constant_planes(planes[::-1], image.ndim - 1)
    return box


def _count_constant_planes(planes: np.ndarray, ndim: int) -> int:
    """Count the leading planes in which each channel has one value, or only NaN."""
    for count, plane in enumerate(planes):
        corner = plane[(0,) * ndim]
        if not ((plane == corner) | (np.isnan(corner) & (plane != plane))).all():
            return count
    return len(planes)


def can_crop(images: Sequence[Image], labels: Sequence[Image], ignore_label: int | None) -> bool:
    """Return whether the borders can be cropped, and warn if that drops foreground labels."""
    boxes = map_threads(find_content_box, images)
    if all(box == get_full_box(image.shape) for box, image in zip(boxes, images, strict=True)):
        return True
    totals: Counter[int] = Counter()
    border_counts = []
    for mask, box in zip(labels, boxes, strict=True):
        counts = _count_labels(mask.array, ignore_label)
        totals += counts
        border_counts.append(counts - _count_labels(mask.array[box], ignore_label))
    background = min(totals, default=0)
    for value, count in sum(border_counts, Counter[int]()).items():
        if count > totals[value] * (
            _MAX_CROPPED_BACKGROUND_FRACTION
            if value == background
            else _MAX_CROPPED_STRUCTURE_FRACTION
        ):
            return False
    cropped_masks = [
        mask
        for mask, cropped_counts in zip(labels, border_counts, strict=True)
        if set(cropped_counts) - {background}
    ]
    if cropped_masks:
        count = sum(
            cropped_counts.total() - cropped_counts[background] for cropped_counts in border_counts
        )
        warnings.warn(
            f"{len(cropped_masks)} mask(s), such as {cropped_masks[0].name or 'an array'}, label "
            f"{count} voxel(s) in a constant border of the scan, which is not segmented. To keep "
            "the borders, set preprocessor__crop_border=False.",
            stacklevel=3,
        )
    return True


def _count_labels(labels: np.ndarray, ignore_label: int | None) -> Counter[int]:
    values, counts = np.unique(labels, return_counts=True)
    label_counts = Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    del label_counts[ignore_label]
    return label_counts
