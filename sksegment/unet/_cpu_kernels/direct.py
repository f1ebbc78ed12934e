"""Direct convolutions and their gradients, as indirect matrix products (Dukhan, 2019).

Features have shape (n_crops, *shape, n_channels), and kernels (n_out, *kernel, n_in).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sksegment._simd import LANES

from .matrix_product import Operand, allocate_array, multiply_matrices


class PatchTable(NamedTuple):
    """The flat offset of each patch of an array, and of each value within a patch."""

    patches: np.ndarray
    taps: np.ndarray
    #: The number of crops, and of patches along each axis.
    grid_shape: tuple[int, ...]


@lru_cache(maxsize=128)
def get_patch_table(
    shape: tuple[int, ...], kernel: tuple[int, ...], stride: tuple[int, ...]
) -> PatchTable:
    """Tabulate the patches that a kernel covers in a contiguous array of `shape`."""
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    sizes = zip(shape[1:-1], kernel, stride, strict=True)
    grid_shape = (shape[0], *((size - width) // step + 1 for size, width, step in sizes))
    patches = _compute_offsets(grid_shape, np.multiply(steps[:-1], (1, *stride)).tolist())
    return PatchTable(patches, _compute_offsets((*kernel, shape[-1]), steps[1:]), grid_shape)


def convolve_patches(features: np.ndarray, table: PatchTable, kernels: np.ndarray) -> np.ndarray:
    """Multiply each patch by the kernels; the result has shape (*grid_shape, n_out)."""
    out = _multiply_operands(
        _view_patches(features, table), _transpose_operand(_view_matrix(kernels, 1))
    )
    return out.reshape(*table.grid_shape, -1)


def backpropagate_patches(gradient: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Compute the input's gradient for a stride of 1, from the output's padded gradient."""
    n_out, *kernel, n_in = kernels.shape
    table = get_patch_table(gradient.shape, tuple(kernel), (1,) * len(kernel))
    flipped = (
        kernels.ravel(),
        _get_flipped_rows(n_out, math.prod(kernel), n_in),
        _get_range(n_in, 1),
    )
    out = _multiply_operands(_view_patches(gradient, table), flipped)
    return out.reshape(*table.grid_shape, n_in)


def correlate_patches(features: np.ndarray, table: PatchTable, gradient: np.ndarray) -> np.ndarray:
    """Compute the kernels' gradient from the output's, as a matrix of shape (n_out, n_taps)."""
    patches, rows = _view_patches(features, table), _view_matrix(gradient, -1)
    if features.shape[-1] % LANES:  # Too few channels to read the patches as vectors.
        return _multiply_operands(_transpose_operand(patches), rows).T.copy()
    return _multiply_operands(_transpose_operand(rows), patches)


def scatter_patches(
    features: np.ndarray, kernels: np.ndarray, table: PatchTable, out: np.ndarray
) -> None:
    """Write each position's ``features @ kernels`` to its patch of `out`; none may overlap."""
    multiply_matrices(
        _view_matrix(features, -1), _view_matrix(kernels, 1), _view_patches(out, table)
    )


def _multiply_operands(left: Operand, right: Operand) -> np.ndarray:
    column_count = len(right[2])
    out = allocate_array(len(left[1]), column_count + -column_count % LANES)
    multiply_matrices(left, right, _view_matrix(out, 1))
    return np.ascontiguousarray(out[:, :column_count])


def _view_patches(array: np.ndarray, table: PatchTable) -> Operand:
    return array.ravel(), table.patches, table.taps


def _view_matrix(array: np.ndarray, first_column_axis: int) -> Operand:
    column_count = math.prod(array.shape[first_column_axis:])
    rows = _get_range(array.size // column_count, column_count)
    return array.ravel(), rows, _get_range(column_count, 1)


def _transpose_operand(operand: Operand) -> Operand:
    return operand[0], operand[2], operand[1]


@lru_cache(maxsize=256)
def _get_range(count: int, step: int) -> np.ndarray:
    return np.arange(count) * step


@lru_cache(maxsize=64)
def _get_flipped_rows(n_out: int, tap_count: int, n_in: int) -> np.ndarray:
    return _compute_offsets((tap_count, n_out), [-n_in, tap_count * n_in]) + (tap_count - 1) * n_in


def _compute_offsets(shape: tuple[int, ...], steps: list[int]) -> np.ndarray:
    return np.ravel(sum(np.ix_(*map(_get_range, shape, steps))))
