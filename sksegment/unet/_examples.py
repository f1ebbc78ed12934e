"""A training image with its labels, and the points at which crops may be sampled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sksegment.core import map_threads
from sksegment.segmenter import TrainingSet

from ._volumes import Volume, VolumeAxes

#: The voxels of each class that are sampled from an image, as candidate crop locations.
POINT_COUNT = 500


class Example(NamedTuple):
    """One prepared training image.

    Each of its `layers` holds class indices from 0, with shape (x, y, z, 1). `annotated` has a
    value for each output of the network, and `structures` some voxels of each foreground class.
    """

    volume: Volume
    layers: list[np.ndarray]
    annotated: np.ndarray
    background: np.ndarray
    structures: list[np.ndarray]
    foreground_size: int
    context: Volume | None = None
    false_positives: np.ndarray = np.empty((0, 3))


def make_training_examples(
    training: TrainingSet, axes: VolumeAxes, seeds: np.ndarray
) -> list[Example]:
    """Make an example of each labelled scan."""
    class_indices = np.searchsorted(training.classes, np.concatenate(training.layers))

    def make_case_example(index: int) -> Example:
        labels = list(map(axes.to_network_axes, training.labels[index]))
        volume, annotated = axes.to_volume(training.images[index]), training.annotated[index]
        return make_example(volume, labels, training.layers, annotated[class_indices], seeds[index])

    return map_threads(make_case_example, range(len(training.images)))


def make_example(
    volume: Volume,
    labels: Sequence[np.ndarray],
    layers: Sequence[np.ndarray],
    annotated: np.ndarray,
    seed: int,
) -> Example:
    """Encode each layer of `labels` as class indices, and sample points of each class."""
    rng = np.random.default_rng(seed)
    encoded_layers = list(map(_encode_classes, labels, layers))
    structures = []
    for encoded, classes in zip(encoded_layers, layers, strict=True):
        boxes = ndimage.find_objects(encoded[..., 0], len(classes) - 1)
        for class_index, box in enumerate(boxes, start=1):
            box = box or (slice(0, 1),) * 3
            points = sample_points(encoded[*box, 0] == class_index, rng)
            structures.append(points + [axis_slice.start for axis_slice in box])
    background = sample_points(encoded_layers[0][..., 0] == 0, rng)
    size = max(int(np.count_nonzero(encoded > 0)) for encoded in encoded_layers)
    return Example(volume, encoded_layers, annotated, background, structures, size)


def sample_points(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the coordinates of some true voxels, plane by plane to avoid indexing them all."""
    counts = np.array([np.count_nonzero(plane) for plane in mask])
    draws = rng.multivariate_hypergeometric(counts, min(POINT_COUNT, counts.sum()))
    flat = [np.empty(0, int)] + [
        plane * mask[0].size + rng.choice(np.flatnonzero(mask[plane]), draws[plane], replace=False)
        for plane in np.flatnonzero(draws)
    ]
    return np.column_stack(np.unravel_index(np.concatenate(flat), mask.shape)).astype(np.int32)


def is_scribbled(layer: np.ndarray) -> bool:
    """Return whether most of the structures' boundary in a label layer meets unknown voxels.

    Labels of whole slices have no such boundary within the slices, so every axis must agree.
    """
    if layer.min() >= 0:
        return False
    for axis in np.flatnonzero(np.greater(layer.shape, 1)):
        lines = np.moveaxis(layer, axis, 0)
        is_boundary = (lines[1:] != lines[:-1]) & (np.maximum(lines[1:], lines[:-1]) > 0)
        meets_unknown = np.minimum(lines[1:], lines[:-1])[is_boundary] < 0
        if len(meets_unknown) and meets_unknown.mean() < 0.5:
            return False
    return True


def _encode_classes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    if np.array_equal(classes, np.arange(len(classes))):
        return labels
    order = np.argsort(classes)
    table = np.append(order, -1).astype(np.min_scalar_type(-len(classes)))
    encoded = np.empty(labels.shape, dtype=table.dtype)
    for plane, values in zip(encoded, labels, strict=True):
        plane[...] = table[classes[order].searchsorted(values, "right") - 1]
    return encoded
