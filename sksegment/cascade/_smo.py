"""Sequential minimal optimisation on a kernel matrix that is held in memory."""

import numpy as np

from sksegment.core import compiled

#: A row's index is packed into the low bits of its score, which limits the number of rows.
MAX_ROWS = 1 << 14
_INDEX_MASK = MAX_ROWS - 1
_INFEASIBLE = 1e30


@compiled(inline="always")
def _pack_key(score: float, index: int) -> np.int32:
    """Pack a score and an index, so that argmax is an integer maximum, which vectorises."""
    bits = np.float32(score).view(np.int32)
    ordered = np.int32(bits ^ (np.int32(bits >> 31) & 0x7FFFFFFF))
    return np.int32((ordered & ~_INDEX_MASK) | index)


@compiled(fastmath=True, error_model="numpy")
def run_smo(
    kernel: np.ndarray,
    residuals: np.ndarray,
    coefficients: np.ndarray,
    bounds: np.ndarray,
    tol: float,
    max_steps: int,
) -> int:
    """Optimise pairs of coefficients in place, and return the number of steps.

    Pairs are chosen by second-order gain (Fan, Chen and Lin, JMLR 6, 2005), as LIBSVM does.
    `residuals` have the kernel's dtype and exclude the intercept; `coefficients` lie between 0
    and the signed `bounds`.
    """
    n = len(residuals)
    real = residuals.dtype.type
    lower = np.minimum(bounds, 0)
    upper = np.maximum(bounds, 0)
    increase_barrier = np.where(coefficients < upper, real(0), real(_INFEASIBLE))
    decrease_barrier = np.where(coefficients > lower, real(0), real(_INFEASIBLE))
    i = j = 0
    change = real(0)
    for step in range(max_steps + 1):
        row_i = kernel[i]
        row_j = kernel[j]
        # Keys have under three digits of precision, so scores are relative to a near-maximum.
        origin = residuals[j] - change * (row_i[j] - row_j[j]) if step else real(0)
        best_key = np.int32(-(2**31))
        for t in range(n):
            residual = residuals[t] - change * (row_i[t] - row_j[t])
            residuals[t] = residual
            best_key = max(
                best_key,
                _pack_key(min(residual - origin, real(_INFEASIBLE / 2) - increase_barrier[t]), t),
            )
        i = int(best_key & _INDEX_MASK)

        row_i = kernel[i]
        max_residual = residuals[i]
        best_key = gap = np.int32(0)
        for t in range(n):
            slope = max(
                max_residual - max(residuals[t], decrease_barrier[t] - real(_INFEASIBLE / 2)),
                real(0),
            )
            gap = max(gap, np.float32(slope).view(np.int32))
            best_key = max(
                best_key, _pack_key(slope * slope / max(real(1) - row_i[t], real(1e-7)), t)
            )
        j = int(best_key & _INDEX_MASK)
        if step == max_steps or increase_barrier[i] or np.int32(gap).view(np.float32) <= tol:
            break

        max_increase = upper[i] - coefficients[i]
        max_decrease = coefficients[j] - lower[j]
        step_size = min(
            (max_residual - residuals[j]) / max(2 - 2 * row_i[j], 1e-12), max_increase, max_decrease
        )
        coefficients[i] = upper[i] if step_size == max_increase else coefficients[i] + step_size
        coefficients[j] = lower[j] if step_size == max_decrease else coefficients[j] - step_size
        change = real(step_size)
        for t in (i, j):
            increase_barrier[t] = 0 if coefficients[t] < upper[t] else _INFEASIBLE
            decrease_barrier[t] = 0 if coefficients[t] > lower[t] else _INFEASIBLE
    return step
