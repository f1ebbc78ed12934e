"""Smooth random fields for a batch of crops, drawn on the host and expanded on any device."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

#: The control points of a field along each axis.
_KNOT_COUNT = 4
#: The fraction of the augmented crops that are deformed.
_ELASTIC_PROBABILITY = 0.5
_CPU = torch.device("cpu")


def to_tensor(values: ArrayLike, device: torch.device) -> Tensor:
    """Copy values to a device without waiting for its queue; floats become float32."""
    array = np.asarray(values)
    array = array.astype(np.float32 if array.dtype.kind == "f" else array.dtype, order="C")
    return torch.from_numpy(array).to(device, non_blocking=True)


def draw_smooth_fields(
    rng: np.random.Generator,
    stds: np.ndarray,
    shape: Sequence[int],
    is_free: np.ndarray,
    device: torch.device,
) -> Tensor:
    """Draw a field for each standard deviation in `stds`, of shape (n_crops, n_fields).

    The result has shape (n_crops, *shape, n_fields), with length 1 along axes that are not free.
    """
    knot_shape = (len(stds), *np.where(is_free, _KNOT_COUNT, 1), stds.shape[1])
    fields = to_tensor(rng.standard_normal(knot_shape) * stds[:, None, None, None], device)
    for axis in np.flatnonzero(is_free)[::-1].tolist():
        fields = multiply_along_axis(_get_knot_weights(shape[axis], device), fields, 1 + axis)
    return fields


def multiply_along_axis(matrix: Tensor, values: Tensor, axis: int) -> Tensor:
    """Apply a linear map to every line of `values` along `axis`."""
    leading_shape, trailing_shape = values.shape[:axis], values.shape[axis + 1 :]
    lines = values.reshape(leading_shape.numel(), values.shape[axis], -1)
    # Contiguous rows make one large product, in place of many that are only a few columns wide.
    product = matrix @ lines if lines.shape[2] >= 16 else (lines.mT.contiguous() @ matrix.mT).mT
    return product.reshape(*leading_shape, -1, *trailing_shape)


def draw_displacements(
    rng: np.random.Generator,
    count: int,
    shape: Sequence[int],
    is_free: np.ndarray,
    probability: float,
    magnitude: float,
    device: torch.device = _CPU,
) -> Tensor | None:
    """Draw elastic deformations in voxels, or return None if no crop is deformed."""
    is_deformed = rng.random((count, 1)) < probability * _ELASTIC_PROBABILITY
    stds = magnitude * np.multiply(shape, is_free) * is_deformed
    return draw_smooth_fields(rng, stds, shape, is_free, device) if stds.any() else None


@cache
def _get_knot_weights(size: int, device: torch.device) -> Tensor:
    """Return the weights that spread the knots over an axis and preserve their variance."""
    distances = np.linspace(0, _KNOT_COUNT - 1, size)[:, None] - np.arange(_KNOT_COUNT)
    weights = np.exp(-(distances**2))
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return torch.tensor(weights, dtype=torch.float32, device=device)
