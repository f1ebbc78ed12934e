"""Matrix products whose operands lie at tabulated offsets, which makes them convolutions."""

import math

import numpy as np
import torch

from sksegment._simd import LANES, allocate_aligned_zeros, load_vector, multiply_add, store_vector
from sksegment.core import compiled

from .threads import get_kernel_thread_count, run_parts

#: The rows and the inner length of a block, whose operands fit the L2 and the L1 cache.
_BLOCK_ROWS, _BLOCK_INNER = 256, 144
#: Fewer multiplications than this take less time than passing them to a thread.
_MIN_PART_PRODUCTS = 2**23
#: A matrix as a flat array, its rows' offsets and its columns': ``array[rows[r] + columns[c]]``.
type Operand = tuple[np.ndarray, np.ndarray, np.ndarray]
ZEROS = np.zeros(LANES, np.float32)


@compiled(_nrt=False)
def multiply_strip(
    left: np.ndarray,
    rows: np.ndarray,
    inner: np.ndarray,
    right: np.ndarray,
    right_step: int,
    out: np.ndarray,
    out_rows: np.ndarray,
    accumulate: bool,
) -> None:
    """Compute `LANES` columns of a product, four rows at a time, in flat arrays.

    ``out[out_rows[r] + c]`` becomes the sum over ``i`` of
    ``left[rows[r] + inner[i]] * right[i * right_step + c]``, added to its value if `accumulate`.
    """
    last = len(rows) - 1
    for r0 in range(0, len(rows), 4):
        r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
        if accumulate:
            sum0, sum1 = load_vector(out, out_rows[r0]), load_vector(out, out_rows[r1])
            sum2, sum3 = load_vector(out, out_rows[r2]), load_vector(out, out_rows[r3])
        else:
            sum0 = sum1 = sum2 = sum3 = load_vector(ZEROS, 0)
        row0, row1, row2, row3 = (
            left[rows[r0] :],
            left[rows[r1] :],
            left[rows[r2] :],
            left[rows[r3] :],
        )
        for i in range(len(inner)):
            values, offset = load_vector(right, i * right_step), np.uintp(inner[i])
            sum0 = multiply_add(row0[offset], values, sum0)
            sum1 = multiply_add(row1[offset], values, sum1)
            sum2 = multiply_add(row2[offset], values, sum2)
            sum3 = multiply_add(row3[offset], values, sum3)
        store_vector(out, out_rows[r0], sum0)
        store_vector(out, out_rows[r1], sum1)
        store_vector(out, out_rows[r2], sum2)
        store_vector(out, out_rows[r3], sum3)


def multiply_matrices(left: Operand, right: Operand, out: Operand) -> None:
    """Write ``left @ right`` to `out`, whose columns must be contiguous in runs of `LANES`."""
    row_count, column_count = len(left[1]), len(right[2])
    product_count = row_count * len(left[2]) * column_count
    part_count = max(1, min(get_kernel_thread_count(), product_count // _MIN_PART_PRODUCTS))
    part_size = LANES * math.ceil(max(row_count, column_count) / part_count / LANES)

    def multiply_part(index: int) -> None:
        part, whole = slice(index * part_size, (index + 1) * part_size), slice(None)
        rows, columns = (part, whole) if row_count >= column_count else (whole, part)
        _multiply_blocks(
            (left[0], left[1][rows], left[2]),
            (right[0], right[1], right[2][columns]),
            (out[0], out[1][rows], out[2][columns]),
        )

    run_parts(multiply_part, part_count)


@compiled
def _multiply_blocks(left: Operand, right: Operand, out: Operand) -> None:
    left_values, rows, inner = left
    right_values, right_rows, columns = right
    out_values, out_rows, out_columns = out
    strip = allocate_aligned_zeros(_BLOCK_INNER * LANES)
    for first_row in range(0, len(rows), _BLOCK_ROWS):
        row_block = slice(first_row, first_row + _BLOCK_ROWS)
        for first in range(0, len(inner), _BLOCK_INNER):
            inner_block = slice(first, first + _BLOCK_INNER)
            for column in range(0, len(columns), LANES):
                _pack_strip(right_values, right_rows[inner_block], columns[column:][:LANES], strip)
                multiply_strip(
                    left_values,
                    rows[row_block],
                    inner[inner_block],
                    strip,
                    np.intp(LANES),
                    out_values[out_columns[column] :],
                    out_rows[row_block],
                    first > 0,
                )


@compiled(_nrt=False)
def _pack_strip(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Copy up to `LANES` columns, whose offsets increase, into consecutive rows of `out`."""
    if len(columns) == LANES and columns[-1] - columns[0] == LANES - 1:
        for i in range(len(rows)):
            store_vector(out, i * LANES, load_vector(values, rows[i] + columns[0]))
        return
    for c in range(len(columns)):
        column_values = values[columns[c] :]
        for i in range(len(rows)):
            out[np.uintp(i * LANES + c)] = column_values[np.uintp(rows[i])]


def allocate_array(*shape: int) -> np.ndarray:
    """Return an uninitialised float32 array that starts on a cache line, unlike NumPy's own."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()
