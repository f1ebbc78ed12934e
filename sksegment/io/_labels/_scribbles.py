"""Scribbles as painting tools save them: 0 is unlabelled, 1 background, 2 and up structures."""

from collections.abc import Mapping, Sequence

from sksegment.core import Segmentation

from .._structure_names import normalize_name
from ._inventory import LabelInventory


def resolve_ignore_label(ignore_label: int | None, masks: Sequence[LabelInventory]) -> int | None:
    """Drop an ignore label of 0 if the masks declare their own, as shifted scribbles do."""
    return None if ignore_label == 0 and any(mask.ignore_label for mask in masks) else ignore_label


def shift_label_names(
    label_names: Mapping[int, str] | None, masks: Sequence[LabelInventory]
) -> dict[int, str] | None:
    """Increment a model's values to those of scribbles, and find the background's name."""
    if not label_names:
        return None
    known = set(map(normalize_name, label_names.values()))
    others = [name for mask in masks for name in mask.names if normalize_name(name) not in known]
    background = {1: others[0]} if others else {}
    return background | {value + 1: name for value, name in label_names.items()}


def shift_scribble_labels(mask: Segmentation, max_value: int) -> Segmentation:
    """Decrement scribble values to ordinary labels, and move unlabelled voxels to a free value."""
    value_map = {value: value - 1 for value in mask.values if value > 0} | {0: max(255, max_value)}
    result = mask.renumber(value_map)
    if 1 in mask.label_names:
        result.label_names[0] = mask.label_names[1]
    return result
