"""Batch normalisation, ReLU and a residual sum in one pass, on rows of shape (n_rows, n_channels).

An `affine` array has four rows: each channel's scale, shift, mean and inverse standard deviation.
"""

import numpy as np

from sksegment.core import compiled

EPSILON = 1e-5
#: Channel sums are accumulated over this many rows at once, which gives the compiler long loops.
_ROWS_PER_RUN = 8


@compiled
def compute_affine(
    rows: np.ndarray,
    gain: np.ndarray,
    bias: np.ndarray,
    running_mean: np.ndarray,
    running_variance: np.ndarray,
    momentum: float,
) -> np.ndarray:
    """Return the normalisation, from the rows' statistics if `momentum` is positive.

    The running statistics are then updated in place.
    """
    count, n = rows.shape
    affine = np.empty((4, _ROWS_PER_RUN * n), np.float32)
    sums = np.zeros((2, _ROWS_PER_RUN * n), np.float32)
    for c in range(_ROWS_PER_RUN * n):
        affine[2, c] = rows[count // 2, c % n]  # Subtracted first, against cancellation.
    if momentum:
        _sum_moments(rows.ravel(), affine[2], sums[0], sums[1])
    for c in range(n):
        mean, variance = running_mean[c], running_variance[c]
        if momentum:
            offset = sums[0, c::n].sum() / count
            mean, variance = affine[2, c] + offset, max(sums[1, c::n].sum() / count - offset**2, 0)
            running_mean[c] += momentum * (mean - running_mean[c])
            running_variance[c] += momentum * (variance * count / (count - 1) - running_variance[c])
        inverse_std = 1 / np.sqrt(variance + EPSILON)
        for column in range(c, _ROWS_PER_RUN * n, n):
            affine[0, column] = gain[c] * inverse_std
            affine[1, column] = bias[c] - mean * gain[c] * inverse_std
            affine[2, column], affine[3, column] = mean, inverse_std
    return affine


@compiled(fastmath=True, _nrt=False)
def _sum_moments(
    values: np.ndarray, origin: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> None:
    for start in range(0, len(values), len(origin)):
        run = values[start : start + len(origin)]
        for c in range(len(run)):
            sums[c] += run[c] - origin[c]
            squares[c] += (run[c] - origin[c]) * (run[c] - origin[c])


@compiled(fastmath=True)
def rectify_rows(
    rows: np.ndarray, affine: np.ndarray, residual: np.ndarray, out: np.ndarray
) -> None:
    """Write ``relu(rows * scale + shift) + residual`` to `out`; `residual` may be empty."""
    scale, shift = affine[0], affine[1]
    for start in range(0, len(rows), _ROWS_PER_RUN):
        run = slice(start, start + _ROWS_PER_RUN)
        source, added, target = rows[run].ravel(), residual[run].ravel(), out[run].ravel()
        for c in range(len(source)):
            target[c] = max(source[c] * scale[c] + shift[c], np.float32(0))
        for c in range(len(added)):
            target[c] += added[c]


@compiled(fastmath=True)
def backpropagate_rows(
    rows: np.ndarray, affine: np.ndarray, gradient: np.ndarray, uses_batch: bool, out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Write the rows' gradient to `out`, and return the gain's and the bias's."""
    count, n = rows.shape
    scale, shift, mean, inverse_std = affine[0], affine[1], affine[2], affine[3]
    sums, products = np.zeros(len(scale), np.float32), np.zeros(len(scale), np.float32)
    for start in range(0, count, _ROWS_PER_RUN):
        run = slice(start, start + _ROWS_PER_RUN)
        source, incoming, target = rows[run].ravel(), gradient[run].ravel(), out[run].ravel()
        for c in range(len(source)):
            target[c] = incoming[c] * np.float32(source[c] * scale[c] + shift[c] > 0)
        for c in range(len(source)):
            sums[c] += target[c]
            products[c] += target[c] * (source[c] - mean[c])
    gain_gradient, bias_gradient = np.empty(n, np.float32), np.empty(n, np.float32)
    for c in range(n):
        gain_gradient[c], bias_gradient[c] = products[c::n].sum() * inverse_std[c], sums[c::n].sum()
        for column in range(c, len(scale), n):
            products[column] = uses_batch * gain_gradient[c] * inverse_std[c] / count
            sums[column] = uses_batch * bias_gradient[c] / count - products[column] * mean[c]
    for start in range(0, count, _ROWS_PER_RUN):
        run = slice(start, start + _ROWS_PER_RUN)
        source, target = rows[run].ravel(), out[run].ravel()
        for c in range(len(source)):
            target[c] = scale[c] * (target[c] - sums[c] - source[c] * products[c])
    return gain_gradient, bias_gradient
