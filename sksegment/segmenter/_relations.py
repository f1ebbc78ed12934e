"""Learn which structures overlap or are nested, and enforce that in predictions."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from sksegment.core import Image, Segmentation
from sksegment.postprocessing import foreground_at

#: The fraction of a structure that must be in another, in every case; contours are never exact.
_MIN_NESTED_FRACTION = 0.99

Pairs = list[tuple[int, int]]


def find_relations(
    masks: Sequence[Segmentation], overlapping: Pairs, nested: Pairs
) -> tuple[Pairs, Pairs]:
    """Update the overlapping pairs and the nested (inner, outer) pairs with these masks."""
    case_overlaps = [mask.overlaps() for mask in masks]
    known = set(overlapping)
    all_overlapping = known.union(*case_overlaps)
    inside = set(nested) | (all_overlapping - known)
    for mask, overlaps in zip(masks, case_overlaps, strict=True):
        sizes = mask.sizes() if inside else {}
        inside = {
            (inner, outer)
            for inner, outer in inside
            if outer in mask.unannotated
            or overlaps.get((inner, outer), 0) >= _MIN_NESTED_FRACTION * sizes.get(inner, 0)
        }
    return sorted(all_overlapping), sorted(inside)


def apply_relations(
    masks: Sequence[Image],
    foregrounds: Sequence[Image],
    layers: Sequence[np.ndarray],
    overlapping: Pairs,
    nested: Pairs,
) -> None:
    """Edit the layers' masks in place to satisfy `overlapping` and `nested`.

    A voxel of two structures that may not overlap goes to the more probable one. An outer structure
    then grows to contain its inner ones, which are predicted more accurately.
    """
    background = layers[0][0]
    layer_indices = {
        label: index for index, layer in enumerate(layers) for label in layer[1:].tolist()
    }
    arrays = {label: masks[index].array for label, index in layer_indices.items()}
    allowed = set(overlapping)
    conflicts = {
        label: [
            other
            for other in layer_indices
            if layer_indices[other] != layer_indices[label] and (label, other) not in allowed
        ]
        for label in layer_indices
    }

    def find_regions(label: int) -> list[tuple[tuple[slice, ...], np.ndarray]]:
        inside = arrays[label] == label
        return [(box, inside[box]) for box in ndimage.find_objects(inside.view(np.uint8))]

    def clear_voxels(label: int, box: tuple[slice, ...], voxels: np.ndarray) -> None:
        view = arrays[label][box]
        view[voxels & (view == label)] = background

    for label in layer_indices:
        later = [other for other in conflicts[label] if other > label]
        for (box, inside), other in itertools.product(find_regions(label) if later else (), later):
            contested = inside & (arrays[other][box] == other)
            if contested.any():
                points = np.argwhere(contested) + [axis_slice.start for axis_slice in box]
                label_probability, other_probability = (
                    foreground_at(foregrounds[layer_indices[v]], masks[0], points)
                    for v in (label, other)
                )
                is_winner = np.zeros_like(contested)
                is_winner[contested] = label_probability >= other_probability
                clear_voxels(other, box, is_winner)
                clear_voxels(label, box, contested & ~is_winner)
                inside &= is_winner | ~contested

    # A structure with more outer ones lies deeper.
    inners = [inner for inner, _ in nested]
    deepest_first = sorted(nested, key=lambda pair: -inners.count(pair[0]))
    for inner, outer in deepest_first:
        for box, inside in find_regions(inner):
            arrays[outer][box][inside] = outer
            for other in conflicts[outer]:
                clear_voxels(other, box, inside)
    # Growing one structure may have cut into another's outer one.
    for inner, outer in reversed(deepest_first):
        for box, _ in find_regions(inner):
            clear_voxels(inner, box, arrays[outer][box] != outer)
