"""Eigenvalues and eigenvectors of many symmetric 2x2 or 3x3 matrices, in closed form.

The cubic's formula alone loses half the digits when two eigenvalues are close. It is therefore used
only for the best-separated eigenvalue; the others come from a 2x2 problem in the plane orthogonal
to its eigenvector. There are no branches or trigonometric calls, so the loop vectorises.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import float32

from sksegment.core import compiled

#: A float32. Compiled, math.sqrt keeps that type, which mypy cannot know.
_Real = Any
_Vector3 = tuple[_Real, _Real, _Real]
_BATCH_SIZE = 256
_TINY = float32(1e-30)
_ZERO = float32(0)
_HALF = float32(0.5)
_ONE = float32(1)
_inline = compiled(forceinline=True, error_model="numpy")


def compute_symmetric_eigen(entries: Sequence[np.ndarray]) -> np.ndarray:
    """Compute eigenvalues and eigenvectors from row-major upper triangles, one array per entry.

    The result's rows are the eigenvalues in descending order and then the
    components of each unit eigenvector in turn. Each vector's largest component is positive.
    """
    ndim = 2 if len(entries) == 3 else 3
    out = np.empty((ndim + ndim**2, len(entries[0])), dtype=np.float32)
    (_solve_2d if ndim == 2 else _solve_3d)(tuple(entries), out)
    return out


def compute_symmetric_eigenvalues(entries: Sequence[np.ndarray]) -> np.ndarray:
    """Compute only the eigenvalues of 2x2 matrices, as `compute_symmetric_eigen` would."""
    out = np.empty((2, len(entries[0])), dtype=np.float32)
    _compute_eigenvalues_2d(*entries, *out)
    return out


@_inline
def _solve_matrix_2d(a: _Real, b: _Real, c: _Real) -> tuple[_Real, _Real, _Real, _Real]:
    """Return the larger and smaller eigenvalue of [[a, b], [b, c]], and the larger's vector."""
    mean = _HALF * (a + c)
    half = _HALF * (a - c)
    magnitude = max(abs(half), abs(b))
    is_isotropic = magnitude < _TINY
    half = _ONE if is_isotropic else half / magnitude
    b = _ZERO if is_isotropic else b / magnitude
    root = math.sqrt(half * half + b * b)
    u = half + root if half >= 0 else b
    v = b if half >= 0 else root - half
    inverse = _ONE / math.sqrt(u * u + v * v)
    return mean + root * magnitude, mean - root * magnitude, u * inverse, v * inverse


@_inline
def _normalize_sign(x: _Real, y: _Real, z: _Real) -> _Vector3:
    largest = y if abs(y) > abs(x) else x
    largest = z if abs(z) > abs(largest) else largest
    sign = -_ONE if largest < 0 else _ONE
    return sign * x, sign * y, sign * z


@_inline
def _select_vector(condition: bool, first: _Vector3, second: _Vector3) -> _Vector3:
    return (
        first[0] if condition else second[0],
        first[1] if condition else second[1],
        first[2] if condition else second[2],
    )


@_inline
def _compute_dot(u: _Vector3, v: _Vector3) -> _Real:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@_inline
def _solve_matrix_3d(
    xx: _Real, xy: _Real, xz: _Real, yy: _Real, yz: _Real, zz: float
) -> tuple[_Vector3, _Vector3, _Vector3, _Vector3]:
    # Work on the traceless part, scaled so that its eigenvalues are the roots of t^3 - 3t - det.
    mean = (xx + yy + zz) * float32(1 / 3)
    xx, yy = ((xx - yy) + (xx - zz)) * float32(1 / 3), ((yy - xx) + (yy - zz)) * float32(1 / 3)
    magnitude = max(max(max(abs(xx), abs(yy)), max(abs(xy), abs(xz))), abs(yz))
    is_isotropic = magnitude < _TINY
    inverse = _ZERO if is_isotropic else _ONE / magnitude
    xx = _ONE if is_isotropic else xx * inverse
    yy *= inverse
    xy = xy * inverse
    xz = xz * inverse
    yz = yz * inverse
    norm = math.sqrt((xx * xx + xx * yy + yy * yy + xy * xy + xz * xz + yz * yz) * float32(1 / 3))
    inverse = _ONE / norm
    magnitude *= norm
    xx = xx * inverse
    yy = yy * inverse
    xy = xy * inverse
    xz = xz * inverse
    yz = yz * inverse
    zz = -xx - yy

    det = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    root = float32(1.7325) + abs(det) * (float32(0.1604) - float32(0.0135) * abs(det))
    root -= (root * (root * root - float32(3)) - abs(det)) / (float32(3) * (root * root - _ONE))
    is_largest = det >= 0
    isolated = root if is_largest else -root

    # Each column of the adjugate of (matrix - isolated * I) is parallel to that eigenvector.
    a = xx - isolated
    b = yy - isolated
    c = zz - isolated
    aa = b * c - yz * yz
    bb = a * c - xz * xz
    cc = a * b - xy * xy
    ab = xz * yz - xy * c
    ac = xy * yz - xz * b
    bc = xy * xz - a * yz
    w = _select_vector(aa >= bb, (aa, ab, ac), (ab, bb, bc))
    w = _select_vector(max(aa, bb) >= cc, w, (ac, bc, cc))
    inverse = _ONE / math.sqrt(_compute_dot(w, w))
    w = (w[0] * inverse, w[1] * inverse, w[2] * inverse)

    sign = _ONE if w[2] >= 0 else -_ONE
    k = -_ONE / (sign + w[2])
    u = (_ONE + sign * w[0] * w[0] * k, sign * w[0] * w[1] * k, -sign * w[0])
    v = (w[0] * w[1] * k, sign + w[1] * w[1] * k, -w[1])
    image_of_u = (
        _compute_dot((xx, xy, xz), u),
        _compute_dot((xy, yy, yz), u),
        _compute_dot((xz, yz, zz), u),
    )
    uu = _compute_dot(image_of_u, u)
    upper, lower, p, q = _solve_matrix_2d(uu, _compute_dot(image_of_u, v), -isolated - uu)
    upper_vector = (p * u[0] + q * v[0], p * u[1] + q * v[1], p * u[2] + q * v[2])
    lower_vector = (p * v[0] - q * u[0], p * v[1] - q * u[1], p * v[2] - q * u[2])

    values = _select_vector(is_largest, (isolated, upper, lower), (upper, lower, isolated))
    return (
        (mean + magnitude * values[0], mean + magnitude * values[1], mean + magnitude * values[2]),
        _select_vector(is_largest, w, upper_vector),
        _select_vector(is_largest, upper_vector, lower_vector),
        _select_vector(is_largest, lower_vector, w),
    )


@_inline
def _store_vector(batch: np.ndarray, row: int, i: int, triple: _Vector3) -> None:
    batch[row * _BATCH_SIZE + i] = triple[0]
    batch[(row + 1) * _BATCH_SIZE + i] = triple[1]
    batch[(row + 2) * _BATCH_SIZE + i] = triple[2]


@compiled(error_model="numpy")
def _solve_3d(entries: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    # One buffer with constant strides shows the compiler that inputs and outputs never overlap.
    batch = np.zeros(18 * _BATCH_SIZE, dtype=np.float32)
    for start in range(0, out.shape[1], _BATCH_SIZE):
        count = min(_BATCH_SIZE, out.shape[1] - start)
        for k in range(6):
            entry = entries[k]
            for i in range(count):
                batch[np.uintp((12 + k) * _BATCH_SIZE + i)] = entry[np.uintp(start + i)]
        for i in range(_BATCH_SIZE):
            values, first, second, third = _solve_matrix_3d(
                batch[12 * _BATCH_SIZE + i],
                batch[13 * _BATCH_SIZE + i],
                batch[14 * _BATCH_SIZE + i],
                batch[15 * _BATCH_SIZE + i],
                batch[16 * _BATCH_SIZE + i],
                batch[17 * _BATCH_SIZE + i],
            )
            _store_vector(batch, 0, i, values)
            _store_vector(batch, 3, i, _normalize_sign(first[0], first[1], first[2]))
            _store_vector(batch, 6, i, _normalize_sign(second[0], second[1], second[2]))
            _store_vector(batch, 9, i, _normalize_sign(third[0], third[1], third[2]))
        for k in range(len(out)):
            for i in range(count):
                out[k, np.uintp(start + i)] = batch[np.uintp(k * _BATCH_SIZE + i)]


@compiled(error_model="numpy")
def _solve_2d(entries: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    xx, xy, yy = entries
    for i in range(len(xx)):
        out[0, i], out[1, i], p, q = _solve_matrix_2d(xx[i], xy[i], yy[i])
        out[2, i], out[3, i], _ = _normalize_sign(p, q, _ZERO)
        out[4, i], out[5, i], _ = _normalize_sign(-q, p, _ZERO)


@compiled(error_model="numpy")
def _compute_eigenvalues_2d(
    xx: np.ndarray, xy: np.ndarray, yy: np.ndarray, larger: np.ndarray, smaller: np.ndarray
) -> None:
    for i in range(len(xx)):
        larger[i], smaller[i], _, _ = _solve_matrix_2d(xx[i], xy[i], yy[i])
