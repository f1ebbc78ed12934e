"""Find the classes of a training set, and assign them to label layers without overlap."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sksegment.core import Segmentation, StructureInfo, count_values
from sksegment.io import MAX_CLASSES

_EMPTY_INFO = StructureInfo()


def find_classes(masks: Sequence[Segmentation], previous_classes: Sequence[int] = ()) -> np.ndarray:
    """Return the sorted union of `previous_classes` and the label values that have voxels."""
    classes = set(previous_classes)
    for mask in masks:
        values = {*count_values(mask.array), *mask.boxes()} - {mask.ignore_label}
        if min(values, default=0) < 0:
            raise ValueError(
                f"{mask.title} has the negative label {min(values)}. If it marks unlabelled "
                "voxels, pass it as ignore_label (--ignore-label)."
            )
        classes |= values | ({0} if mask.overlapping else set())
    lowest = min(classes, default=0)
    name = next((m.label_names[lowest] for m in masks if lowest in m.label_names), "background")
    if lowest and masks[0].ignore_label is not None and "background" not in name.casefold():
        raise ValueError(
            f"The labels have no background: their smallest value, {lowest}, is the structure "
            f"{name}. Label some background voxels as 0, including some next to the structures."
        )
    if len(classes) < 2:
        raise ValueError(
            f"Labels need a background and at least one structure; found only {sorted(classes)}."
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The labels contain {len(classes)} classes in total; the limit is {MAX_CLASSES}. Use "
            "the same value for a structure in every file."
        )
    return np.array(sorted(classes))


def merge_structure_info(
    masks: Sequence[Segmentation], classes: np.ndarray, previous_info: dict[int, dict]
) -> dict[int, dict]:
    """Merge each class's `StructureInfo` over the cases, as dicts that a model file can store."""
    infos = {value: StructureInfo(**info) for value, info in previous_info.items()}
    for mask in masks:
        named = {value: StructureInfo(name) for value, name in mask.label_names.items()}
        for value, info in (named | mask.structures).items():
            infos[value] = infos.get(value, info).filled_from(info)
    described = [v for v in classes.tolist() if infos.get(v, _EMPTY_INFO) != _EMPTY_INFO]
    return {value: dataclasses.asdict(infos[value]) for value in described}


def compute_annotated(masks: Sequence[Segmentation], classes: np.ndarray) -> np.ndarray:
    """Return whether each class is annotated in each case, with shape (n_cases, n_classes)."""
    return np.array([~np.isin(classes, list(mask.unannotated)) for mask in masks])


def plan_layers(
    classes: np.ndarray,
    overlapping: Sequence[tuple[int, int]],
    nested: Sequence[tuple[int, int]],
    annotated: np.ndarray | None,
    previous_layers: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """Assign the structures to layers that have no overlap, each with the background first.

    With `annotated`, a layer's structures are also annotated in the same cases, so that dropping
    the other cases from that layer removes them from any classifier's loss. Structures stay in
    their `previous_layers` where possible.
    """
    previous_values = [value for layer in previous_layers for value in layer.tolist()]
    outers = [outer for _, outer in nested]
    # Outlines come last, so that the organs stay together and are learnt as they would be alone.
    values = sorted(classes[1:].tolist(), key=outers.count)
    structures = [value for value in dict.fromkeys(previous_values + values) if value in values]
    conflicts = set(overlapping)

    def has_conflict(first: int, second: int) -> bool:
        if (first, second) in conflicts or annotated is None:
            return (first, second) in conflicts
        columns = annotated[:, np.searchsorted(classes, [first, second])]
        return bool((columns[:, 0] != columns[:, 1]).any())

    layers: list[list[int]] = []
    for value in structures:
        for layer in layers:
            if not any(has_conflict(value, other) for other in layer):
                layer.append(value)
                break
        else:
            layers.append([value])
    return [np.array([classes[0], *sorted(layer)]) for layer in layers]


def extract_layer(mask: Segmentation, layer: np.ndarray) -> Segmentation:
    """Return `mask` with every structure outside `layer` set to background."""
    return mask.renumber({value: int(layer[0]) for value in mask.values if value not in layer})


def match_previous_layer(layer: np.ndarray, previous_layers: Sequence[np.ndarray]) -> int | None:
    """Return the index of the previous layer that has most of `layer`'s structures, if any."""
    related = [i for i, other in enumerate(previous_layers) if np.isin(layer[1:], other).any()]
    return max(related, key=lambda i: np.isin(layer, previous_layers[i]).sum(), default=None)
