"""Gaussian derivatives at selected voxels, with the separable passes shared between them.

One sweep along an axis yields orders 0 to 3 from the same loads, so all 20 derivatives take 15
sweeps. Work goes plane by plane and line by line, in cache, and skips planes, lines and runs that
contain no requested voxel. A voxel's result never depends on which others are requested.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from sksegment._simd import (
    LANES,
    allocate_aligned_zeros,
)
from sksegment.core import compiled, mirror

from ._convolution import (
    convolve_line,
    convolve_run,
    find_line_end,
    get_order_offsets,
    reflect_line_ends,
)
from ._kernels import MAX_ORDER, compute_half_kernels

_N_ORDERS = MAX_ORDER + 1
_IDENTITY_KERNEL = np.zeros((1, _N_ORDERS), dtype=np.float32)


def compute_gaussian_derivatives(
    values: np.ndarray,
    indices: np.ndarray,
    scale: float,
    spacing: Sequence[float],
    orders: Sequence[tuple[int, ...]],
) -> np.ndarray:
    """Filter a reflect-padded 2D or 3D array at sorted, unique flat indices.

    The result has one row for each of the distinct `orders` and one column for each index.
    """
    weights = [compute_half_kernels(scale, step) for step in spacing]
    if values.ndim == 2:
        values = values[:, None]
        weights.insert(1, _IDENTITY_KERNEL)
    depth = values.shape[2]
    if depth < LANES:
        values = np.pad(values, ((0, 0), (0, 0), (0, LANES - depth)))
    volume = np.ascontiguousarray(values, dtype=np.float32).view()
    volume.flags.writeable = False  # Read-only input then needs no second compilation.
    out = np.empty((len(orders), len(indices) + LANES), dtype=np.float32)
    _filter_volume(volume, depth, indices, tuple(weights), *_plan_orders(tuple(orders)), out)
    return out[:, :-LANES]


@lru_cache(maxsize=256)
def _plan_orders(orders: tuple[tuple[int, ...], ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each order's output row, and the max y order per x and z order per (x, y), or -1."""
    out_rows = np.full((_N_ORDERS,) * 3, -1)
    y_max_orders = out_rows[0, 0].copy()
    z_max_orders = out_rows[0].copy()
    for out_row, order in enumerate(orders):
        a, b, c = order if len(order) == 3 else (order[0], 0, order[1])
        out_rows[a, b, c] = out_row
        y_max_orders[a] = max(y_max_orders[a], b)
        z_max_orders[a, b] = max(z_max_orders[a, b], c)
    return out_rows, y_max_orders, z_max_orders


@compiled
def _filter_volume(
    volume: np.ndarray,
    nz: int,
    indices: np.ndarray,
    weights: tuple[np.ndarray, ...],
    out_rows: np.ndarray,
    y_max_orders: np.ndarray,
    z_max_orders: np.ndarray,
    out: np.ndarray,
) -> None:
    nx, ny, row = volume.shape
    x_weights, y_weights, z_weights = weights
    x_radius = len(x_weights) - 1
    y_radius = len(y_weights) - 1
    z_radius = len(z_weights) - 1
    is_2d = y_radius == 0
    x_max_order = _N_ORDERS - 1
    while y_max_orders[x_max_order] < 0 < x_max_order:
        x_max_order -= 1
    margin = (z_radius // LANES + 1) * LANES
    width = (row // LANES + 2) * LANES
    length = width + 2 * margin
    planes = allocate_aligned_zeros(_N_ORDERS * ny * width)
    lines = allocate_aligned_zeros(_N_ORDERS * _N_ORDERS * length)
    x_taps = np.empty(2 * x_radius + 1, dtype=np.intp)
    y_taps = np.empty(2 * y_radius + 1, dtype=np.intp)
    z_taps = np.empty(2 * z_radius + 1, dtype=np.intp)
    for tap in range(len(z_taps)):
        z_taps[tap] = tap
    line_ends = np.empty(ny, dtype=np.intp)

    first = 0
    while first < len(indices):
        # Find this plane's lines of requested voxels, and the range of z that they span.
        x = indices[first] // (ny * nz)
        n_lines = z_max = 0
        z_min = nz
        end = first
        while end < len(indices) and indices[end] < (x + 1) * ny * nz:
            origin = indices[end] // nz * nz
            z_min = min(z_min, indices[end] - origin)
            end = find_line_end(indices, end, origin + nz)
            z_max = max(z_max, indices[end - 1] - origin)
            line_ends[n_lines] = end
            n_lines += 1

        for tap in range(len(x_taps)):
            x_taps[tap] = mirror(x + tap - x_radius, nx) * ny * row
        y_low = max(0, indices[first] // nz % ny - y_radius)
        y_high = min(ny, indices[end - 1] // nz % ny + y_radius + 1)
        z_low = min(max(0, z_min - z_radius), row - LANES)
        run_length = max(min(nz, z_max + z_radius + 1) - z_low, LANES)
        for y in range(y_low, y_high):
            # A 2D image has no y to filter along, so its lines are ready after this sweep.
            if is_2d:
                out_offsets = get_order_offsets(margin + z_low, _N_ORDERS * length, x_max_order)
            else:
                out_offsets = get_order_offsets(y * width + z_low, ny * width, x_max_order)
            target = lines if is_2d else planes
            convolve_run(
                volume,
                y * row + z_low,
                run_length,
                x_taps,
                x_weights,
                x_max_order,
                target,
                out_offsets,
            )

        for line in range(n_lines):
            end = line_ends[line]
            origin = indices[first] // nz * nz
            y = origin // nz % ny
            for tap in range(len(y_taps)):
                y_taps[tap] = mirror(y + tap - y_radius, ny) * width
            low = indices[first] - origin - z_radius
            high = indices[end - 1] - origin + z_radius + 1
            z_low = max(0, low)
            run_length = max(min(nz, high) - z_low, LANES)
            for a in range(_N_ORDERS):
                max_order = y_max_orders[a]
                if max_order < 0:
                    continue
                if not is_2d:
                    offset = a * ny * width + z_low
                    out_offsets = get_order_offsets(
                        a * _N_ORDERS * length + margin + z_low, length, max_order
                    )
                    convolve_run(
                        planes, offset, run_length, y_taps, y_weights, max_order, lines, out_offsets
                    )
                for b in range(max_order + 1):
                    reflect_line_ends(lines, (a * _N_ORDERS + b) * length + margin, nz, low, high)

            for a in range(_N_ORDERS):
                for b in range(_N_ORDERS):
                    max_order = z_max_orders[a, b]
                    if max_order < 0:
                        continue
                    offset = (a * _N_ORDERS + b) * length + margin - z_radius - origin
                    line_out_rows = (
                        out_rows[a, b, 0],
                        out_rows[a, b, 1],
                        out_rows[a, b, 2],
                        out_rows[a, b, 3],
                    )
                    convolve_line(
                        lines,
                        offset,
                        indices,
                        first,
                        end,
                        z_taps,
                        z_weights,
                        max_order,
                        out,
                        line_out_rows,
                    )
            first = end
