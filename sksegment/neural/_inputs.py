"""The classifiers' inputs: extracted patches, and the rows' targets."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import _check_sample_weight

from ._extraction import ONE_PLANE, THREE_PLANES
from ._layout import Planes
from ._neighborhoods import compute_class_fractions

_PLANES_OF_EXTRACTED_PATCHES: dict[int | str, Planes] = {
    "all": THREE_PLANES,
    "volume": ((0, 1, 2),),
}


@dataclass(frozen=True)
class Targets:
    """What the loss needs of each training row."""

    classes: np.ndarray
    class_indices: np.ndarray
    #: The rows' weights, with a mean of 1.
    weights: np.ndarray | None = None
    #: The labels around each row, if the loss has a context term.
    neighbors: np.ndarray | None = None

    def compute_fractions(self, rows: np.ndarray) -> np.ndarray | None:
        """Compute the class fractions in the neighbourhoods of `rows`."""
        if self.neighbors is None:
            return None
        return compute_class_fractions(self.neighbors[rows], self.classes, self.class_indices[rows])


def compute_row_weights(
    y: np.ndarray, class_weight: Any, sample_weight: ArrayLike | None
) -> np.ndarray | None:
    """Multiply both kinds of weights, and scale them to a mean of 1. None if there are none."""
    if class_weight is None and sample_weight is None:
        return None
    weights = _check_sample_weight(sample_weight, y, dtype=np.float64, ensure_non_negative=True)
    if class_weight is not None:
        weights = weights * compute_sample_weight(class_weight, y)
    if not (weights.min() >= 0 and 0 < weights.mean() < math.inf):
        raise ValueError(
            "class_weight times sample_weight must be finite, non-negative and not zero for all "
            f"rows; got class_weight={class_weight!r}."
        )
    return (weights / weights.mean()).astype(np.float32)


def get_patch_planes(plane: int | str) -> Planes:
    """Convert a `plane` parameter to the planes of extracted patches."""
    return _PLANES_OF_EXTRACTED_PATCHES.get(plane, ONE_PLANE)


def as_patches(X: np.ndarray, planes: Planes, size: int | None) -> np.ndarray:
    """Reshape extracted patches to (n_rows, n_planes, n_channels, *patch_shape)."""
    ndim = len(planes[0])
    if X.ndim > ndim:
        size = size or X.shape[-1]
    if (
        size is None
        or (X.ndim > 2 and X.shape[1:][-ndim:] != (size,) * ndim)
        or math.prod(X.shape[1:]) % (len(planes) * size**ndim)
    ):
        patch_shape = ", ".join([str(size or "size")] * ndim)
        raise ValueError(
            f"X must be Voxels, or patches of shape (n_rows, {len(planes)}, n_channels, "
            f"{patch_shape}), which may be flat if patch_size is an integer; "
            f"got shape {X.shape}."
        )
    return X.reshape(len(X), len(planes), -1, *[size] * ndim)
