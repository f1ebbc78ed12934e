"""Filter along one axis of flat buffers, for all orders at once and a vector at a time."""

from collections.abc import Callable

import numpy as np

from sksegment._simd import (
    LANES,
    WIDE_LANES,
    add_vectors,
    flip_lanes,
    load_vector,
    load_wide,
    multiply_add,
    store_vector,
    subtract_vectors,
)
from sksegment.core import compiled, mirror

from ._kernels import MAX_ORDER

_N_ORDERS = MAX_ORDER + 1
# These allocate nothing, and reference counting of their arrays would dominate their run time.
_inline = compiled(forceinline=True, _nrt=False)


@compiled(inline="always")
def _convolve_all_orders(
    load_function: Callable, source: np.ndarray, offset: int, taps: np.ndarray, weights: np.ndarray
) -> tuple:
    # Differences from the centre make every derivative of a flat region exactly zero.
    radius = len(weights) - 1
    order0 = load_function(source, offset + taps[radius])
    twice = add_vectors(order0, order0)
    order1 = order2 = order3 = subtract_vectors(order0, order0)
    for step in range(1, radius + 1):
        after = load_function(source, offset + taps[np.uintp(radius + step)])
        before = load_function(source, offset + taps[np.uintp(radius - step)])
        even = subtract_vectors(add_vectors(after, before), twice)
        odd = subtract_vectors(after, before)
        order0 = multiply_add(weights[np.uintp(step), 0], even, order0)
        order1 = multiply_add(weights[np.uintp(step), 1], odd, order1)
        order2 = multiply_add(weights[np.uintp(step), 2], even, order2)
        order3 = multiply_add(weights[np.uintp(step), 3], odd, order3)
    return order0, order1, order2, order3


@compiled(inline="always")
def _convolve_up_to_order(
    load_function: Callable,
    source: np.ndarray,
    offset: int,
    taps: np.ndarray,
    weights: np.ndarray,
    max_order: int,
) -> tuple:
    # Each branch compiles to a loop without the orders above `max_order`, whose results are not
    # valid.
    if max_order == 0:
        order0 = _convolve_all_orders(load_function, source, offset, taps, weights)[0]
        order1 = order2 = order3 = order0
    elif max_order == 1:
        order0, order1, _, _ = _convolve_all_orders(load_function, source, offset, taps, weights)
        order2 = order3 = order1
    elif max_order == 2:
        order0, order1, order2, _ = _convolve_all_orders(
            load_function, source, offset, taps, weights
        )
        order3 = order2
    else:
        order0, order1, order2, order3 = _convolve_all_orders(
            load_function, source, offset, taps, weights
        )
    return order0, order1, order2, order3


@compiled(_nrt=False)
def convolve_run(
    source: np.ndarray,
    offset: int,
    count: int,
    taps: np.ndarray,
    weights: np.ndarray,
    max_order: int,
    out: np.ndarray,
    out_offsets: tuple[int, int, int, int],
) -> None:
    """Filter at least `LANES` consecutive values; store each order whose offset is not -1."""
    done = 0
    while done + WIDE_LANES <= count:
        _store_orders(
            out,
            out_offsets,
            done,
            _convolve_up_to_order(load_wide, source, offset + done, taps, weights, max_order),
        )
        done += WIDE_LANES
    for start in range(done, count, LANES):
        last = min(start, count - LANES)
        _store_orders(
            out,
            out_offsets,
            last,
            _convolve_up_to_order(load_vector, source, offset + last, taps, weights, max_order),
        )


@_inline
def _store_orders(
    out: np.ndarray, out_offsets: tuple[int, ...], shift: int, results: tuple
) -> None:
    for order in range(_N_ORDERS):
        if out_offsets[order] >= 0:
            store_vector(out, out_offsets[order] + shift, results[order])


@_inline
def get_order_offsets(first: int, step: int, max_order: int) -> tuple[int, int, int, int]:
    """Return the offsets, `step` apart, of the orders up to `max_order`, and -1 for the others."""
    return (
        first,
        first + step if max_order > 0 else -1,
        first + 2 * step if max_order > 1 else -1,
        first + 3 * step if max_order > 2 else -1,
    )


@_inline
def _get_row_offsets(out_rows: tuple[int, ...], row_length: int) -> tuple[int, int, int, int]:
    """Return the offset of each order's output row; negative if the order has none."""
    return (
        out_rows[0] * row_length,
        out_rows[1] * row_length,
        out_rows[2] * row_length,
        out_rows[3] * row_length,
    )


@_inline
def reflect_line_ends(lines: np.ndarray, origin: int, size: int, low: int, high: int) -> None:
    """Reflect-pad the line that starts at `origin` to cover the indices `low` to `high`."""
    if size < LANES:
        for z in range(-1, low - 1, -1):
            lines[np.uintp(origin + z)] = lines[np.uintp(origin + mirror(z, size))]
        for z in range(size, high):
            lines[np.uintp(origin + z)] = lines[np.uintp(origin + mirror(z, size))]
        return
    # Alternate between the ends, since a wide margin reflects the other end's padding.
    for done in range(0, max(-low, high - size), LANES):
        store_vector(lines, origin - done - LANES, flip_lanes(load_vector(lines, origin + done)))
        store_vector(
            lines,
            origin + size + done,
            flip_lanes(load_vector(lines, origin + size - done - LANES)),
        )


@_inline
def find_line_end(indices: np.ndarray, first: int, next_line: int) -> int:
    """Return the first position from `first` on whose index is at least `next_line`."""
    end = min(first + next_line - indices[first], len(indices))
    if indices[end - 1] < next_line:  # The line is full, as in a block.
        return end
    end = first
    while indices[end] < next_line:
        end += 1
    return end


@_inline
def convolve_line(
    lines: np.ndarray,
    offset: int,
    indices: np.ndarray,
    first: int,
    end: int,
    taps: np.ndarray,
    weights: np.ndarray,
    max_order: int,
    out: np.ndarray,
    out_rows: tuple[int, ...],
) -> None:
    """Filter one line at ``indices[first:end]``, into those columns of the rows in `out_rows`."""
    starts = _get_row_offsets(out_rows, out.shape[1])
    if end - first >= LANES and indices[end - 1] - indices[first] < end - first:
        # A row that is absent starts a whole row before 0, so it stays negative.
        out_offsets = (starts[0] + first, starts[1] + first, starts[2] + first, starts[3] + first)
        convolve_run(
            lines, offset + indices[first], end - first, taps, weights, max_order, out, out_offsets
        )
        return
    while first < end:
        stop = min(first + LANES, end)
        while indices[stop - 1] >= indices[first] + LANES:
            stop -= 1
        # Lanes past `stop` are overwritten by the voxels that follow.
        _store_orders(
            out,
            starts,
            first,
            _convolve_up_to_order(
                load_vector, lines, offset + indices[first], taps, weights, max_order
            ),
        )
        if indices[stop - 1] - indices[first] >= stop - first:
            for out_row in out_rows:
                if out_row >= 0:
                    for j in range(first + 1, stop):
                        out[out_row, j] = out[out_row, first + indices[j] - indices[first]]
        first = stop
