"""Vectors of float32 values that stay in registers, for numba kernels."""

from ._vectors import (
    LANES,
    WIDE_LANES,
    add_vectors,
    allocate_aligned_zeros,
    flip_lanes,
    load_vector,
    load_wide,
    multiply_add,
    store_vector,
    subtract_vectors,
)

__all__ = [
    "LANES",
    "WIDE_LANES",
    "add_vectors",
    "allocate_aligned_zeros",
    "flip_lanes",
    "load_vector",
    "load_wide",
    "multiply_add",
    "store_vector",
    "subtract_vectors",
]
