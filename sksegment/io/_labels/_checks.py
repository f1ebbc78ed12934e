"""Checks that compare the masks of a data set with each other."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from sksegment.core import Image, Segmentation

from .._label_values import PALETTE
from .._structure_names import is_user_defined_name
from ._inventory import LabelInventory
from ._mapping import make_unnamed_classes_error

#: The minimum number of values at which a mask is suspected of having instance labels, among
#: several cases and in a single one.
_MIN_INSTANCES, _MIN_SINGLE_CASE_INSTANCES = 8, 50
#: The maximum fraction of a mask that a median instance's bounding box covers.
_MAX_INSTANCE_BOX_FRACTION = 0.15
_INSTANCE_ADVICE = (
    "To learn them as one class, pass --label-threshold 1 (label_threshold in Python). If they "
    "are classes, give them names."
)


def check_palettes(masks: Iterable[Image]) -> None:
    """Reject palette masks whose indices are inconsistent, as after PNG optimisation."""
    first_uses: dict[tuple[int, ...], tuple[set[int], str]] = {}
    for mask in masks:
        palette = mask.header.get(PALETTE, {})
        for color in set(palette.values()):
            indices = {index for index in palette if palette[index] == color}
            first_indices, name = first_uses.setdefault(color, (indices, mask.title))
            if first_indices.isdisjoint(indices):
                raise ValueError(
                    f"{name} and {mask.title} give the colour {color} different palette indices; "
                    "save the masks as RGB or grey, or pass --label-threshold."
                )


def check_naming(masks: Sequence[LabelInventory]) -> None:
    """Reject unnamed masks beside named ones, unless there is only one way to match them."""
    # 3D Slicer calls the segments of an imported label map after their values.
    named = {
        (info.name, value)
        for mask in masks
        for value, info in mask.named
        if is_user_defined_name(info.name) and info.name != f"Segment_{value}"
    }
    for mask in masks:
        is_unique_match = len(named) == 1 and mask.unnamed == {value for _, value in named}
        if named and mask.unnamed and not mask.names and not is_unique_match:
            raise make_unnamed_classes_error(mask, sorted(name for name, _ in named))


def check_background(masks: Sequence[LabelInventory]) -> None:
    """Reject a data set in which half of the masks may have a white background."""
    suspects = [mask for mask in masks if mask.white_background]
    if suspects and 2 * len(suspects) >= len(masks):
        title, white = suspects[0].title, suspects[0].white_background
        raise ValueError(
            f"{title} has the value {white} around its zeros, so its background is ambiguous. If "
            f"{white} is the background, pass --name {white}=background (label_names in Python); "
            f"if 0 is, --name 0=background; if {white} means unlabelled, --ignore-label {white}."
        )


def check_not_instances(
    scans: Sequence[Image], masks: Sequence[Segmentation], counts: Sequence[int]
) -> None:
    """Reject instance labels, such as one value per cell, where classes are expected.

    Between consecutive classes, the difference in position or intensity is similar in every case.
    Between consecutive instances, neither is. `counts` has each mask's number of unnamed values.
    """
    largest_mask = masks[int(np.argmax(counts))]
    if (
        max(counts) < _MIN_INSTANCES
        or _compute_median_box_fraction(largest_mask) > _MAX_INSTANCE_BOX_FRACTION
    ):
        return
    subject = f"{largest_mask.title} has {max(counts)} unnamed values"
    if sum(count >= _MIN_INSTANCES / 2 for count in counts) == 1:
        if max(counts) >= _MIN_SINGLE_CASE_INSTANCES:
            warnings.warn(
                f"{subject}, which may be instance labels. {_INSTANCE_ADVICE}", stacklevel=3
            )
        return
    steps = defaultdict(list)
    for scan, mask in zip(scans, masks, strict=True):
        objects = _measure_objects(scan, mask)
        for first, second in itertools.pairwise(sorted(objects)):
            steps[first, second].append(objects[second] - objects[first])
    repeated = [np.array(cases) for cases in steps.values() if len(cases) > 1]
    if repeated:
        scatter = np.sum([len(cases) * cases.var(axis=0, ddof=1) for cases in repeated], axis=0)
        total = np.square(np.concatenate(repeated)).sum(axis=0)
        position, intensity = np.s_[:3], np.s_[3:]
        if any(
            scatter[columns].sum() < total[columns].sum() / 2 for columns in (position, intensity)
        ):
            return
    raise ValueError(
        f"{subject}, which have no consistent position or intensity across the cases, as with "
        f"instance labels. {_INSTANCE_ADVICE}"
    )


def _compute_median_box_fraction(mask: Segmentation) -> float:
    box_shapes = [
        [axis_slice.stop - axis_slice.start for axis_slice in box] for box in mask.boxes().values()
    ]
    return float(np.median(np.divide(box_shapes or [list(mask.shape)], mask.shape).prod(axis=1)))


def _measure_objects(scan: Image, mask: Segmentation) -> dict[int, np.ndarray]:
    """Return each value's physical position, followed by its mean in each channel."""
    objects = {}
    for value, box in mask.boxes().items():
        if value != mask.ignore_label:
            center = mask.affine[:3, : mask.ndim] @ [
                (axis_slice.start + axis_slice.stop) / 2 for axis_slice in box
            ]
            voxels = np.nan_to_num(scan.array[box][mask.mask(value, box)], posinf=0, neginf=0)
            objects[value] = np.append(center, voxels.mean(axis=0, dtype=float))
    return objects
