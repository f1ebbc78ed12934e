"""Fit and warm-start the classifier of rows inside a `Segmenter`."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from sksegment.core import Rows, Voxels, fit_with_metadata, requested_metadata
from sksegment.sampling import Sample


def fit_rows(
    estimator: BaseEstimator, sample: Sample, labels: Sequence[np.ndarray], groups: np.ndarray
) -> BaseEstimator:
    """Fit with metadata routing enabled, computing only the metadata that some step consumes."""
    providers = {
        "groups": lambda: groups[sample.rows.groups],
        "superpixels": lambda: sample.rows,
        "inclusion_weight": lambda: sample.weights,
        "neighbor_labels": lambda: extract_neighbor_labels(
            sample.rows, labels, _get_neighborhood_size(estimator)
        ),
    }
    metadata = {name: providers[name]() for name in requested_metadata(estimator, "fit", providers)}
    return fit_with_metadata(estimator, sample.rows, sample.y, **metadata)


def prepare_warm_start(
    fitted: BaseEstimator, unfitted: BaseEstimator, same_classes: bool
) -> BaseEstimator:
    """Set ``warm_start`` and the parameters of `unfitted` on the classifier of `fitted`."""
    classifier, template = (e[-1] if isinstance(e, Pipeline) else e for e in (fitted, unfitted))
    parameters = template.get_params(deep=False)
    name, module = type(template).__name__, type(template).__module__
    advice = "Set warm_start=False (omit --from) to train from scratch on all the scans."
    # In scikit-learn's ensembles, warm_start adds members and does not update the existing ones.
    is_supported = "warm_start" in parameters and not module.startswith("sklearn.ensemble")
    if not is_supported or type(classifier) is not type(template):
        raise ValueError(f"warm_start=True is not supported for estimator={name}. {advice}")
    if module.startswith("sklearn.") and not same_classes:
        raise ValueError(f"warm_start=True cannot add a class to estimator={name}. {advice}")
    classifier.set_params(**parameters | {"warm_start": True})
    return fitted


def _get_neighborhood_size(estimator: BaseEstimator) -> int:
    params = estimator.get_params().items()
    return max((v for k, v in params if k.split("__")[-1] == "neighborhood_size"), default=3)


def extract_neighbor_labels(rows: Rows, labels: Sequence[np.ndarray], size: int) -> np.ndarray:
    """Return the labels in a cube around each row, in C order, with symmetric padding."""
    if size < 1 or size % 2 == 0:
        raise ValueError(f"neighborhood_size must be a positive odd number; got {size!r}.")
    if not isinstance(rows, Voxels):
        raise ValueError("neighbor_labels exist only for voxels; use a VoxelSampler.")
    ndim, groups = labels[0].ndim, rows.groups
    neighbors = np.empty((len(rows), size**ndim), dtype=np.result_type(*labels))
    for image, row_indices, voxel_indices in rows.by_image():
        padded = np.pad(labels[groups[row_indices[0]]], size // 2, mode="symmetric")
        windows = np.lib.stride_tricks.sliding_window_view(padded, (size,) * ndim)
        neighbors[row_indices] = windows[np.unravel_index(voxel_indices, image.shape)].reshape(
            -1, size**ndim
        )
    return neighbors
