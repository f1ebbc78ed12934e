"""The one-dimensional transforms of Winograd's F(4, 3), on vectors of channels.

Each reads vectors that are `step` apart from `start`, and may write over them.
"""

import numpy as np

from sksegment._simd import add_vectors, load_vector, multiply_add, store_vector, subtract_vectors
from sksegment.core import compiled

from .matrix_product import ZEROS

_inlined = compiled(forceinline=True, _nrt=False)


@_inlined
def transform_input(
    source: np.ndarray,
    start: int,
    step: int,
    target: np.ndarray,
    target_start: int,
    target_step: int,
) -> None:
    """Multiply six vectors by the matrix B^T."""
    d0, d1 = load_vector(source, start), load_vector(source, start + step)
    d2, d3 = load_vector(source, start + 2 * step), load_vector(source, start + 3 * step)
    d4, d5 = load_vector(source, start + 4 * step), load_vector(source, start + 5 * step)
    even, odd = subtract_vectors(d4, d2), subtract_vectors(d3, d1)
    first, last = (
        multiply_add(4, subtract_vectors(d0, d2), even),
        multiply_add(-4, odd, subtract_vectors(d5, d3)),
    )
    even4, odd4 = multiply_add(-4, d2, d4), multiply_add(-4, d1, d3)
    store_vector(target, target_start, first)
    store_vector(target, target_start + target_step, add_vectors(even4, odd4))
    store_vector(target, target_start + 2 * target_step, subtract_vectors(even4, odd4))
    store_vector(target, target_start + 3 * target_step, multiply_add(2, odd, even))
    store_vector(target, target_start + 4 * target_step, multiply_add(-2, odd, even))
    store_vector(target, target_start + 5 * target_step, last)


@_inlined
def transform_output(
    source: np.ndarray,
    start: int,
    step: int,
    target: np.ndarray,
    target_start: int,
    target_step: int,
) -> None:
    """Multiply six vectors by the matrix A^T, giving four."""
    m1, m2 = load_vector(source, start + step), load_vector(source, start + 2 * step)
    m3, m4 = load_vector(source, start + 3 * step), load_vector(source, start + 4 * step)
    sum12, difference12 = add_vectors(m1, m2), subtract_vectors(m1, m2)
    sum34, difference34 = add_vectors(m3, m4), subtract_vectors(m3, m4)
    first = add_vectors(load_vector(source, start), add_vectors(sum12, sum34))
    last = add_vectors(
        load_vector(source, start + 5 * step), multiply_add(8, difference34, difference12)
    )
    store_vector(target, target_start, first)
    store_vector(target, target_start + target_step, multiply_add(2, difference34, difference12))
    store_vector(target, target_start + 2 * target_step, multiply_add(4, sum34, sum12))
    store_vector(target, target_start + 3 * target_step, last)


@_inlined
def expand_output(
    source: np.ndarray,
    start: int,
    step: int,
    target: np.ndarray,
    target_start: int,
    target_step: int,
) -> None:
    """Multiply four vectors by the matrix A, giving six."""
    y0, y1 = load_vector(source, start), load_vector(source, start + step)
    y2, y3 = load_vector(source, start + 2 * step), load_vector(source, start + 3 * step)
    even, odd = add_vectors(y0, y2), add_vectors(y1, y3)
    even4, odd4 = multiply_add(4, y2, y0), multiply_add(4, y3, y1)
    store_vector(target, target_start, y0)
    store_vector(target, target_start + target_step, add_vectors(even, odd))
    store_vector(target, target_start + 2 * target_step, subtract_vectors(even, odd))
    store_vector(target, target_start + 3 * target_step, multiply_add(2, odd4, even4))
    store_vector(target, target_start + 4 * target_step, multiply_add(-2, odd4, even4))
    store_vector(target, target_start + 5 * target_step, y3)


@_inlined
def expand_kernel(
    source: np.ndarray,
    start: int,
    step: int,
    target: np.ndarray,
    target_start: int,
    target_step: int,
) -> None:
    """Multiply three vectors by the matrix G, giving six."""
    g0, g1, g2 = (
        load_vector(source, start),
        load_vector(source, start + step),
        load_vector(source, start + 2 * step),
    )
    zeros = load_vector(ZEROS, 0)
    even = multiply_add(-1 / 6, add_vectors(g0, g2), zeros)
    even4 = multiply_add(1 / 24, multiply_add(4, g2, g0), zeros)
    store_vector(target, target_start, multiply_add(1 / 4, g0, zeros))
    store_vector(target, target_start + target_step, multiply_add(-1 / 6, g1, even))
    store_vector(target, target_start + 2 * target_step, multiply_add(1 / 6, g1, even))
    store_vector(target, target_start + 3 * target_step, multiply_add(1 / 12, g1, even4))
    store_vector(target, target_start + 4 * target_step, multiply_add(-1 / 12, g1, even4))
    store_vector(target, target_start + 5 * target_step, g2)


@_inlined
def reduce_kernel(
    source: np.ndarray,
    start: int,
    step: int,
    target: np.ndarray,
    target_start: int,
    target_step: int,
) -> None:
    """Multiply six vectors by the matrix G^T, giving three."""
    m1, m2 = load_vector(source, start + step), load_vector(source, start + 2 * step)
    m3, m4 = load_vector(source, start + 3 * step), load_vector(source, start + 4 * step)
    zeros = load_vector(ZEROS, 0)
    sum12, sum34 = multiply_add(-1 / 6, add_vectors(m1, m2), zeros), add_vectors(m3, m4)
    first = multiply_add(1 / 4, load_vector(source, start), multiply_add(1 / 24, sum34, sum12))
    middle = multiply_add(
        1 / 12, subtract_vectors(m3, m4), multiply_add(1 / 6, subtract_vectors(m2, m1), zeros)
    )
    last = add_vectors(load_vector(source, start + 5 * step), multiply_add(1 / 6, sum34, sum12))
    store_vector(target, target_start, first)
    store_vector(target, target_start + target_step, middle)
    store_vector(target, target_start + 2 * target_step, last)
