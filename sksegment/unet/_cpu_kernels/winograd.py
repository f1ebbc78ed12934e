"""Winograd convolution F(4, 3) for 3x3 and 3x3x3 kernels on the CPU (Lavin and Gray, 2016).

It needs 1/4 of the multiplications of a direct convolution in 2D, and 1/8 in 3D. Arrays are
contiguous float32 of shape (n_crops, depth, height, width, n_channels), with `n_channels` a
multiple of `LANES`. A 2D convolution has a depth of 1.
"""

import numpy as np

from sksegment._simd import (
    LANES,
    allocate_aligned_zeros,
    load_vector,
    store_vector,
)
from sksegment.core import compiled

from .matrix_product import ZEROS, multiply_strip
from .winograd_transforms import (
    expand_kernel,
    expand_output,
    reduce_kernel,
    transform_input,
    transform_output,
)

#: The side of a tile of outputs, and of the inputs that it needs.
TILE_SIZE, _WINDOW_SIZE = 4, 6
#: The tiles that are transformed together; their transforms fit the L2 cache.
_BLOCK_TILES = 16
#: The distances in the work buffer between a window's columns, rows and planes. As Python integers
#: they would be literals, and numba would compile each transform again for every combination.
_COLUMN, _ROW, _PLANE = LANES * _WINDOW_SIZE ** np.arange(3)

_inlined = compiled(forceinline=True, _nrt=False)
_kernel = compiled(_nrt=False)


@compiled
def transform_kernels(kernels: np.ndarray, out: np.ndarray) -> None:
    """Transform kernels of shape (9 or 27, n_in * n_out) into the 36 or 216 rows of `out`."""
    work, step, is_3d = (
        allocate_aligned_zeros(_WINDOW_SIZE * _PLANE),
        out.shape[1],
        len(kernels) == 27,
    )
    size = kernels.shape[1]
    for column in range(0, size, LANES):
        for z in range(3 if is_3d else 1):
            for y in range(3):
                expand_kernel(
                    kernels,
                    (z * 9 + y * 3) * size + column,
                    size,
                    work,
                    z * _PLANE + y * _ROW,
                    _COLUMN,
                )
            for x in range(_WINDOW_SIZE):
                offset = z * _PLANE + x * LANES
                if is_3d:
                    expand_kernel(work, offset, _ROW, work, offset, _ROW)
                else:
                    expand_kernel(work, offset, _ROW, out, x * step + column, 6 * step)
        for yx in range(36 if is_3d else 0):
            expand_kernel(work, yx * LANES, _PLANE, out, yx * step + column, 36 * step)


@compiled
def restore_kernels(products: np.ndarray, out: np.ndarray) -> None:
    """Apply the transpose of `transform_kernels`."""
    work, step, is_3d = (
        allocate_aligned_zeros(_WINDOW_SIZE * _PLANE),
        products.shape[1],
        len(out) == 27,
    )
    size = out.shape[1]
    for column in range(0, size, LANES):
        for yx in range(36 if is_3d else 0):
            reduce_kernel(products, yx * step + column, 36 * step, work, yx * LANES, _PLANE)
        for z in range(3 if is_3d else 1):
            for x in range(_WINDOW_SIZE):
                offset = z * _PLANE + x * LANES
                if is_3d:
                    reduce_kernel(work, offset, _ROW, work, offset, _ROW)
                else:
                    reduce_kernel(products, x * step + column, 6 * step, work, offset, _ROW)
            for y in range(3):
                reduce_kernel(
                    work, z * _PLANE + y * _ROW, _COLUMN, out, (z * 9 + y * 3) * size + column, size
                )


@_inlined
def _locate_tile(tile: int, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
    """Return a tile's crop and the coordinates of its first output."""
    _, depth, height, width, _ = shape
    rest, x = divmod(tile, (width + 3) // TILE_SIZE)
    rest, y = divmod(rest, (height + 3) // TILE_SIZE)
    crop, z = divmod(rest, (depth + 3) // TILE_SIZE)
    return crop, z * TILE_SIZE, y * TILE_SIZE, x * TILE_SIZE


@_kernel
def _gather_tile(
    array: np.ndarray,
    tile: int,
    is_3d: bool,
    is_window: bool,
    work: np.ndarray,
    block: np.ndarray,
    start: int,
    step: int,
) -> None:
    """Transform a tile into `block`: its window with B^T, or its own values with A."""
    _, depth, height, width, n_channels = array.shape
    crop, z0, y0, x0 = _locate_tile(tile, array.shape)
    size = _WINDOW_SIZE if is_window else TILE_SIZE
    if is_window:
        z0, y0, x0 = z0 - is_3d, y0 - 1, x0 - 1
    is_inside = x0 >= 0 and x0 + size <= width
    zeros = load_vector(ZEROS, 0)
    for channel in range(0, n_channels, LANES):
        for z in range(size if is_3d else 1):
            for y in range(size):
                row = z * _PLANE + y * _ROW
                if not (0 <= z0 + z < depth and 0 <= y0 + y < height):
                    for x in range(_WINDOW_SIZE):
                        store_vector(work, row + x * LANES, zeros)
                    continue
                offset = (
                    ((crop * depth + z0 + z) * height + y0 + y) * width + x0
                ) * n_channels + channel
                if is_inside:
                    _transform_line(is_window, array, offset, n_channels, work, row, _COLUMN)
                    continue
                for x in range(size):
                    values = (
                        load_vector(array, offset + x * n_channels)
                        if 0 <= x0 + x < width
                        else zeros
                    )
                    store_vector(work, row + x * LANES, values)
                _transform_line(is_window, work, row, _COLUMN, work, row, _COLUMN)
            for x in range(_WINDOW_SIZE):
                offset = z * _PLANE + x * LANES
                if is_3d:
                    _transform_line(is_window, work, offset, _ROW, work, offset, _ROW)
                else:
                    _transform_line(
                        is_window, work, offset, _ROW, block, start + channel + x * step, 6 * step
                    )
        for yx in range(36 if is_3d else 0):
            _transform_line(
                is_window, work, yx * LANES, _PLANE, block, start + channel + yx * step, 36 * step
            )


@_inlined
def _transform_line(
    is_window: bool,
    source: np.ndarray,
    start: int,
    step: int,
    target: np.ndarray,
    target_start: int,
    target_step: int,
) -> None:
    if is_window:
        transform_input(source, start, step, target, target_start, target_step)
    else:
        expand_output(source, start, step, target, target_start, target_step)


@_kernel
def _scatter_tile(
    block: np.ndarray,
    start: int,
    step: int,
    is_3d: bool,
    work: np.ndarray,
    out: np.ndarray,
    tile: int,
) -> None:
    """Transform one tile's products with A^T, and write them to `out`."""
    _, depth, height, width, n_channels = out.shape
    crop, z0, y0, x0 = _locate_tile(tile, out.shape)
    for channel in range(0, n_channels, LANES):
        for yx in range(36 if is_3d else 0):
            transform_output(
                block, start + channel + yx * step, 36 * step, work, yx * LANES, _PLANE
            )
        for z in range(min(TILE_SIZE, depth - z0)):
            for x in range(_WINDOW_SIZE):
                offset = z * _PLANE + x * LANES
                if is_3d:
                    transform_output(work, offset, _ROW, work, offset, _ROW)
                else:
                    transform_output(
                        block, start + channel + x * step, 6 * step, work, offset, _ROW
                    )
            for y in range(min(TILE_SIZE, height - y0)):
                row = z * _PLANE + y * _ROW
                offset = (
                    ((crop * depth + z0 + z) * height + y0 + y) * width + x0
                ) * n_channels + channel
                if x0 + TILE_SIZE <= width:
                    transform_output(work, row, _COLUMN, out, offset, n_channels)
                    continue
                transform_output(work, row, _COLUMN, work, row, _COLUMN)
                for x in range(width - x0):
                    store_vector(out, offset + x * n_channels, load_vector(work, row + x * LANES))


@compiled
def convolve_tiles(
    values: np.ndarray,
    kernels: np.ndarray,
    out: np.ndarray,
    other: np.ndarray,
    products: np.ndarray,
    part_index: int,
    part_count: int,
) -> None:
    """Convolve `values` with transformed `kernels` of shape (36 or 216, n_in * n_out) into `out`.

    Unless `products` is empty, it receives the transformed correlation of `values` with `other`. If
    `values` is the output's gradient and `other` the layer's input, one pass gives both gradients.
    It covers one of `part_count` parts of the tiles, which must not be empty if `products` is not.
    """
    n_crops, depth, height, width, n = values.shape
    is_3d = len(kernels) == _WINDOW_SIZE**3
    tile_count = n_crops * ((depth + 3) // 4) * ((height + 3) // 4) * ((width + 3) // 4)
    step = _BLOCK_TILES * n + LANES  # Padded, so that the positions fall into different cache sets.
    windows, results = (
        allocate_aligned_zeros(len(kernels) * step),
        allocate_aligned_zeros(len(kernels) * step),
    )
    work = allocate_aligned_zeros(_WINDOW_SIZE * _PLANE)
    channels, row_starts = np.arange(n), np.arange(max(n, _BLOCK_TILES)) * n
    start_tile = part_index * _BLOCK_TILES
    for first in range(start_tile, tile_count, part_count * _BLOCK_TILES):
        tiles = row_starts[: min(_BLOCK_TILES, tile_count - first)]
        for index, start in enumerate(tiles):
            _gather_tile(values, first + index, is_3d, np.True_, work, windows, start, step)
            if len(products):
                _gather_tile(other, first + index, is_3d, np.False_, work, results, start, step)
        for position in range(len(kernels)):
            left, result = windows[position * step :], results[position * step :]
            for column in range(0, n if len(products) else 0, LANES):
                sums = products[position, column:]
                multiply_strip(
                    left, channels, tiles, result[column:], n, sums, row_starts, first > start_tile
                )
            for column in range(0, n, LANES):
                right = kernels[position, column:]
                multiply_strip(left, tiles, channels, right, n, result[column:], tiles, np.False_)
        for index, start in enumerate(tiles):
            _scatter_tile(results, start, step, is_3d, work, out, first + index)
