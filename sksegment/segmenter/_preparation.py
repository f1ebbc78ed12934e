"""Turn loaded cases into a `TrainingSet` on the working grid."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sksegment._cases import LoadedCases, MemmapStore
from sksegment.core import Image, class_title, count_values, map_threads
from sksegment.io._labels._provenance import has_accepted_predictions
from sksegment.preprocessing import ImagePreprocessor

from ._layers import compute_annotated, extract_layer
from ._training_set import BlockPredictor, TrainingSet


def compute_scan_digest(scan: Image) -> str:
    """Return a short hash of a scan's shape and values, from which neither can be recovered."""
    digest = hashlib.sha256(str(scan.shape).encode())
    # Across the last axis, along which most files store contiguous slices.
    for plane in np.moveaxis(scan.array, scan.ndim - 1, 0) if scan.ndim == 3 else [scan.array]:
        digest.update(np.ascontiguousarray(plane.T, np.float32).data)
    return digest.hexdigest()[:16]


def prepare_cases(
    cases: LoadedCases,
    groups: np.ndarray,
    preprocessor: ImagePreprocessor,
    layers: list[np.ndarray],
    store: MemmapStore | None,
) -> tuple[list[Image], list[np.ndarray]]:
    """Return the images on the working grid, and their labels with shape ``(n_layers, *shape)``.

    Each image's header gets its group, from which splitters of rows read the patient. Thick
    slices are stored contiguously, because a 2D crop would otherwise miss the cache at every pixel.
    """

    def prepare_case(index: int) -> tuple[Image, np.ndarray]:
        scan, mask = cases.images[index], cases.labels[index]
        grid = preprocessor.grid(scan)
        image = preprocessor.prepare(scan, grid)
        image.header["group"] = int(groups[index])
        maps = (extract_layer(mask, layer) for layer in layers)
        labels = np.stack([preprocessor.prepare_labels(m, mask.ignore_label, grid) for m in maps])
        if not store:
            return image, labels
        axis = preprocessor.slice_axis_
        labels = store.store_array(labels, None if axis is None else 1 + axis)
        return store.store_image(image, axis), labels

    prepared = map_threads(prepare_case, range(len(cases.images)))
    return [image for image, _ in prepared], [labels for _, labels in prepared]


def build_training_set(
    cases: LoadedCases,
    groups: np.ndarray,
    preprocessor: ImagePreprocessor,
    layers: list[np.ndarray],
    unseen: np.ndarray,
    previous_layers: list[np.ndarray] | None,
    store: MemmapStore,
) -> TrainingSet:
    """Prepare the cases with all their layers. The caller sets ``on_validation``."""
    classes = np.unique(np.hstack(layers))
    images, labels = prepare_cases(cases, groups, preprocessor, layers, store)
    return TrainingSet(
        images=images,
        labels=labels,
        classes=classes,
        layers=layers,
        groups=groups,
        annotated=compute_annotated(cases.labels, classes),
        present=np.array([np.isin(classes, [*count_values(mask)]) for mask in labels]),
        unseen=unseen,
        scorable=np.array([not has_accepted_predictions(mask.name) for mask in cases.labels]),
        unlabelled=map_threads(
            lambda scan: store.store_image(preprocessor.prepare(scan), preprocessor.slice_axis_),
            cases.unlabelled_images,
        ),
        previous_layers=previous_layers,
        on_validation=lambda held_out, predict: None,
    )


def select_layer(
    training: TrainingSet,
    layer_index: int,
    label_names: Mapping[int, str],
    on_validation: Callable[[Sequence[int], BlockPredictor | None], None],
) -> TrainingSet:
    """Restrict a training set to one layer and to the cases in which that layer is annotated.

    `on_validation` receives indices into the unrestricted `training`.
    """
    layer = training.layers[layer_index]
    columns = np.searchsorted(training.classes, layer)
    indices = np.flatnonzero(training.annotated[:, columns].all(axis=1))
    if not len(indices):
        names = ", ".join(class_title(label, label_names) for label in layer[1:].tolist())
        raise ValueError(
            f"No scan is annotated for {names}, so this method would stop predicting it. Add a "
            "scan in which it is annotated."
        )

    def validate_layer(held_out: Sequence[int], predict: BlockPredictor | None) -> None:
        remapped = predict and (lambda index: predict(int(np.searchsorted(indices, index))))
        on_validation(indices[list(held_out)].tolist(), remapped)

    return dataclasses.replace(
        training,
        images=[training.images[index] for index in indices],
        labels=[training.labels[index][layer_index] for index in indices],
        classes=layer,
        layers=[layer],
        groups=training.groups[indices],
        annotated=training.annotated[indices][:, columns],
        present=training.present[indices][:, columns],
        unseen=training.unseen[indices],
        scorable=np.broadcast_to(training.scorable, len(training.images))[indices],
        on_validation=validate_layer,
        fixed_held_out=training.fixed_held_out
        and np.flatnonzero(np.isin(indices, training.fixed_held_out)).tolist(),
    )
