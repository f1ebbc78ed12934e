"""The labels around each row, which the context term of the loss uses."""

import numpy as np
from numpy.typing import ArrayLike


def find_edge_length(n_neighbors: int, ndim: int) -> int | None:
    """Return the odd edge length of a cube of `n_neighbors` voxels, or None if there is none."""
    size = round(n_neighbors ** (1 / ndim))
    return size if size**ndim == n_neighbors and size % 2 else None


def crop_neighborhoods(labels: ArrayLike | None, n_rows: int, size: int, ndim: int) -> np.ndarray:
    """Return the centre of each row's neighbourhood; another step may have requested more."""
    if labels is None:
        raise ValueError(
            "SCCNN needs neighbor_labels unless beta is 0: fit it inside Segmenter, or pass "
            "to fit what sample_voxels(..., neighborhood_size=3) returns."
        )
    labels = np.asarray(labels)
    input_size = find_edge_length(labels.shape[1], ndim) if labels.ndim == 2 else None
    if input_size is None or input_size < size or len(labels) != n_rows:
        raise ValueError(
            f"neighbor_labels must have shape {(n_rows, size**ndim)}; got {labels.shape}. If a "
            "resampling step is not directly before the network, fit the pipeline with "
            "sksegment.core.fit_with_metadata."
        )
    center = slice((input_size - size) // 2, (input_size + size) // 2)
    return labels.reshape(n_rows, *[input_size] * ndim)[:, *[center] * ndim]


def compute_class_fractions(
    neighbors: np.ndarray, classes: np.ndarray, class_indices: np.ndarray
) -> np.ndarray:
    """Compute equation 7.3 over the known neighbours; a row with none uses its own class."""
    counts = (neighbors.reshape(len(neighbors), -1, 1) == classes).sum(axis=1)
    counts[np.arange(len(neighbors)), class_indices] += ~counts.any(axis=1)
    return counts / counts.sum(axis=1, keepdims=True)
