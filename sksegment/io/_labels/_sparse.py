"""Detect volumes in which only some slices were labelled, and the others saved as 0."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from sksegment._utils.text import format_truncated_list
from sksegment.core import Segmentation

#: A structure continues across empty slices if its sections on both sides have this Dice score.
_MIN_DICE = 0.5
_MIN_SECTION_VOXELS = 20
#: The minimum number of such gaps for each labelled slice.
_MIN_GAP_FRACTION = 0.4


def warn_about_sparse_slices(masks: Sequence[Segmentation]) -> None:
    """Warn about the masks that are labelled on isolated slices."""
    for message in describe_sparse_slices(masks):
        warnings.warn(message, stacklevel=3)


def describe_sparse_slices(masks: Sequence[Segmentation]) -> Iterator[str]:
    """Yield one message about the masks that are labelled on isolated slices, if there are any."""
    if steps := [(mask.title, step) for mask in masks if (step := _find_slice_step(mask))]:
        titles = format_truncated_list([title for title, _ in steps], max_items=1)
        yield (
            f"{titles}: only 1 slice in {steps[0][1]} has labels, and the empty slices between "
            "them count as background. If those were not labelled, set them to an unused value "
            "such as 255, and pass --ignore-label 255 (ignore_label in Python)."
        )


def _find_slice_step(mask: Segmentation) -> int | None:
    """Return the typical distance between labelled slices, if a structure skips slices."""
    if mask.ndim != 3 or mask.ignore_label == 0:
        return None
    for value, box in mask.boxes().items():
        if value == mask.ignore_label:
            continue
        inside = mask.mask(value, box)
        for axis in range(3):
            sections = np.moveaxis(inside, axis, 0)
            labelled = np.flatnonzero(sections.any(axis=(1, 2)))
            steps = np.diff(labelled)
            gaps = [
                step
                for start, step in zip(labelled[:-1][steps > 1], steps[steps > 1], strict=True)
                if _is_continuous(sections[start], sections[start + step])
                and not _is_ignored(mask, axis, box[axis].start + start + 1)
            ]
            if len(gaps) >= _MIN_GAP_FRACTION * len(labelled):
                return int(np.median(gaps))
    return None


def _is_continuous(first: np.ndarray, second: np.ndarray) -> bool:
    overlap = np.count_nonzero(first & second)
    mean_size = (np.count_nonzero(first) + np.count_nonzero(second)) / 2
    return bool(overlap >= max(_MIN_DICE * mean_size, _MIN_SECTION_VOXELS))


def _is_ignored(mask: Segmentation, axis: int, index: int) -> bool:
    section = np.moveaxis(mask.array, axis, 0)[index]
    return mask.ignore_label is not None and bool((section == mask.ignore_label).any())
