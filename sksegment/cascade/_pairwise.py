"""Blockwise squared distances and Gaussian kernels, computed as matrix products."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from sksegment.core import compiled, map_threads, n_threads

from ._kernel_sums import add_kernel_sums, apply_exp2_inplace

if TYPE_CHECKING:
    import torch

FLOAT_DTYPES = (np.float64, np.float32)

# A block of products must stay in the CPU cache until it is exponentiated.
_BLOCK_ROWS = 512
_BLOCK_COLUMNS = 1024
_DEVICE_BLOCK = 8192


def to_lifted(X: np.ndarray, center: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Append two columns so that inner products of the lifted rows are ``-scale |x - z|^2``.

    The right operand must pass through `to_right_operand`. The result has the dtype of `center`.
    Centring keeps the norms, and so the rounding error, small.
    """
    lifted = np.empty((len(X), X.shape[1] + 2), dtype=center.dtype)
    points = np.subtract(X, center, out=lifted[:, :-2], casting="same_kind")
    points *= math.sqrt(2 * scale)
    lifted[:, -2] = np.einsum("ij,ij->i", points, points) / -2
    lifted[:, -1] = 1
    if not np.isfinite(lifted[:, -2]).all():
        raise ValueError(
            f"X has values too large to square in {center.dtype}. Scale it with StandardScaler."
        )
    return lifted


def to_lifted_for_kernel(X: np.ndarray, center: np.ndarray, gamma: float) -> np.ndarray:
    """Lift rows so that their products are the base-2 logarithm of the Gaussian kernel."""
    return to_lifted(X, center, gamma / math.log(2))


def to_right_operand(lifted: np.ndarray) -> np.ndarray:
    """Convert lifted rows in place to the right operand of a product."""
    lifted[:, -2:] = lifted[:, [-1, -2]]
    return lifted


def split_rows(n_rows: int, max_size: int) -> list[slice]:
    """Split rows into equal slices of at most `max_size`; if many, equally many per thread."""
    slice_count = math.ceil(n_rows / max_size)
    if n_rows >= _BLOCK_ROWS * n_threads():
        slice_count = math.ceil(slice_count / n_threads()) * n_threads()
    return [
        slice(i * n_rows // slice_count, (i + 1) * n_rows // slice_count)
        for i in range(slice_count)
    ]


def iter_device_blocks(
    left: np.ndarray, right: np.ndarray, device: str
) -> Iterator[tuple[slice, slice, torch.Tensor]]:
    """Yield the rows, columns and values of each block of ``left @ right.T`` on a torch device."""
    import torch

    try:
        device_right = torch.tensor(right, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(
            f"device must be 'cpu' or a torch device of this machine; got {device!r} ({error})."
        ) from error
    for rows in split_rows(len(left), _DEVICE_BLOCK):
        queries = torch.tensor(left[rows], device=device)
        for columns in split_rows(len(right), _DEVICE_BLOCK):
            yield rows, columns, queries @ device_right[columns].T


def fill_kernel_matrix(lifted: np.ndarray, device: str, out: np.ndarray) -> None:
    """Fill `out` with the pairwise kernel of the lifted rows."""
    right = to_right_operand(lifted.copy())
    if device != "cpu":
        for rows, columns, block in iter_device_blocks(lifted, right, device):
            out[rows, columns] = block.clamp_(max=0).exp2_().cpu().numpy()
        return
    bands = split_rows(len(lifted), _BLOCK_ROWS)

    def fill_band(band_index: int) -> None:
        rows = bands[band_index]
        for columns in bands[band_index:]:
            out[rows, columns] = block = _compute_exp2(lifted[rows] @ right[columns].T)
            _write_transpose(block, out, columns.start, rows.start)

    map_threads(fill_band, range(len(bands)))


def compute_kernel_sums(
    left: np.ndarray, right: np.ndarray, weights: np.ndarray, device: str
) -> np.ndarray:
    """Compute ``kernel(left, right) @ weights.T`` without materialising the kernel matrix."""
    sums = np.zeros((len(left), len(weights)))
    if device != "cpu":
        for rows, columns, block in iter_device_blocks(left, right, device):
            kernel = block.clamp_(max=0).exp2_()
            sums[rows] += (kernel @ kernel.new_tensor(weights[:, columns]).T).cpu().numpy()
        return sums
    if left.dtype == np.float32:
        float32_weights = np.ascontiguousarray(weights, dtype=np.float32)
        bands = split_rows(len(left), _BLOCK_ROWS)
        map_threads(
            lambda rows: add_kernel_sums(left[rows], right, float32_weights, sums[rows]), bands
        )
        return sums
    column_blocks = [
        (right[columns].T, np.ascontiguousarray(weights[:, columns].T, dtype=left.dtype))
        for columns in split_rows(len(right), _BLOCK_COLUMNS)
    ]

    def accumulate_sums(rows: slice) -> None:
        for vectors, coefficients in column_blocks:
            sums[rows] += _compute_exp2(left[rows] @ vectors) @ coefficients

    map_threads(accumulate_sums, split_rows(len(left), _BLOCK_ROWS))
    return sums


def _compute_exp2(block: np.ndarray) -> np.ndarray:
    """Compute ``2 ** block`` in place. Positive values are rounding errors, and clipped to 0."""
    if block.dtype == np.float32:
        apply_exp2_inplace(block.reshape(-1))
        return block
    return np.exp2(np.clip(block, -500, 0, out=block), out=block)


@compiled
def _write_transpose(block: np.ndarray, out: np.ndarray, top: int, left: int) -> None:
    """Write a block's transpose to `out`, in strips that stay in the cache."""
    height, width = block.shape
    for start in range(0, height, 64):
        strip = block[start : start + 64]
        for j in range(width):
            target = out[top + j, left + start :]
            for i in range(len(strip)):
                target[i] = strip[i, j]
