"""Weighted sums of Gaussian kernels in single precision, in one pass that stays in the cache.

A BLAS matrix product would write every product to memory, and the exponential and the sum would
read it again. Here each SIMD lane is one query, so no sum crosses lanes.
"""

import numpy as np

from sksegment._simd import (
    WIDE_LANES,
    allocate_aligned_zeros,
    load_wide,
    multiply_add,
    store_vector,
    subtract_vectors,
)
from sksegment.core import compiled

#: The numbers of vectors whose products fit in the registers, and in the L1 cache.
_GROUP_SIZE = 6
_STRIP_SIZE = 8 * _GROUP_SIZE
#: The number of vectors that all queries process before the next block; they fit in the L2 cache.
_BLOCK_SIZE = 16 * _STRIP_SIZE


@compiled(fastmath=True)
def add_kernel_sums(
    left: np.ndarray, right: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Add ``2 ** (left @ right.T) @ weights.T`` to `sums`."""
    panels = _transpose_panels(left)
    strip = allocate_aligned_zeros(_STRIP_SIZE * WIDE_LANES)
    totals = allocate_aligned_zeros(len(weights) * WIDE_LANES)
    for block in range(0, len(right), _BLOCK_SIZE):
        for panel in range(len(panels)):
            totals[:] = 0
            for first in range(block, min(block + _BLOCK_SIZE, len(right)), _STRIP_SIZE):
                count = min(_STRIP_SIZE, len(right) - first)
                _compute_products(panels[panel], right, first, count, strip)
                apply_exp2_inplace(strip)
                _add_weighted(strip, weights, first, count, totals)
            start = panel * WIDE_LANES
            for lane in range(min(WIDE_LANES, len(left) - start)):
                for output in range(len(weights)):
                    sums[start + lane, output] += totals[output * WIDE_LANES + lane]


@compiled
def _transpose_panels(left: np.ndarray) -> np.ndarray:
    """Transpose each panel of `WIDE_LANES` queries to feature-major order."""
    n_panels = -(-len(left) // WIDE_LANES)
    panel_size = left.shape[1] * WIDE_LANES
    panels = allocate_aligned_zeros(n_panels * panel_size).reshape(n_panels, panel_size)
    for row in range(len(left)):
        panel = panels[row // WIDE_LANES]
        for feature in range(left.shape[1]):
            panel[np.uintp(feature * WIDE_LANES + row % WIDE_LANES)] = left[row, feature]
    return panels


@compiled(_nrt=False)
def _compute_products(
    panel: np.ndarray, right: np.ndarray, first: int, count: int, strip: np.ndarray
) -> None:
    last = first + count - 1
    for group in range(0, count, _GROUP_SIZE):
        # A group that is not full repeats the last vector.
        row0 = right[first + group]
        row1 = right[min(first + group + 1, last)]
        row2 = right[min(first + group + 2, last)]
        row3 = right[min(first + group + 3, last)]
        row4 = right[min(first + group + 4, last)]
        row5 = right[min(first + group + 5, last)]
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = subtract_vectors(
            load_wide(panel, 0), load_wide(panel, 0)
        )
        for feature in range(right.shape[1]):
            queries = load_wide(panel, feature * WIDE_LANES)
            sum0 = multiply_add(row0[feature], queries, sum0)
            sum1 = multiply_add(row1[feature], queries, sum1)
            sum2 = multiply_add(row2[feature], queries, sum2)
            sum3 = multiply_add(row3[feature], queries, sum3)
            sum4 = multiply_add(row4[feature], queries, sum4)
            sum5 = multiply_add(row5[feature], queries, sum5)
        store_vector(strip, group * WIDE_LANES, sum0)
        store_vector(strip, (group + 1) * WIDE_LANES, sum1)
        store_vector(strip, (group + 2) * WIDE_LANES, sum2)
        store_vector(strip, (group + 3) * WIDE_LANES, sum3)
        store_vector(strip, (group + 4) * WIDE_LANES, sum4)
        store_vector(strip, (group + 5) * WIDE_LANES, sum5)


@compiled(_nrt=False)
def _add_weighted(
    strip: np.ndarray, weights: np.ndarray, first: int, count: int, totals: np.ndarray
) -> None:
    for output in range(len(weights)):
        total = load_wide(totals, output * WIDE_LANES)
        for vector in range(count):
            kernels = load_wide(strip, vector * WIDE_LANES)
            total = multiply_add(weights[output, np.uintp(first + vector)], kernels, total)
        store_vector(totals, output * WIDE_LANES, total)


@compiled(fastmath=True)
def apply_exp2_inplace(values: np.ndarray) -> None:
    """Compute ``2 ** values`` in place in float32; positive values are clipped to 0."""
    # Unlike a call of exp, this vectorises: 2^n by its bits, times a polynomial for the fraction.
    for i in range(len(values)):
        # The lower clip avoids subnormal numbers in later products, which are slow.
        x = min(max(values[i], np.float32(-80)), np.float32(0))
        exponent = np.rint(x)
        f = x - exponent
        p = np.float32(0.00132647273) * f + np.float32(0.00967151305)
        p = p * f + np.float32(0.0555073375)
        p = p * f + np.float32(0.240222421)
        p = p * f + np.float32(0.693146978)
        p = p * f + np.float32(1)
        values[i] = p * np.int32((np.int32(exponent) + 127) << 23).view(np.float32)
