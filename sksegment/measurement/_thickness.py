"""Local thickness: the distance from a surface to the opposite one, along its normal.

A ray starts on each face and crosses the voxels exactly. One ray's length is quantised by the
grid, but the rays' area-weighted mean is unbiased, so a local mean has sub-voxel accuracy.
"""

import math
from typing import NamedTuple

import numpy as np

from sksegment.core import compiled

from ._surface import BEYOND_GRID, INSIDE, VoxelSurface, find_face

#: A ray runs along a sheet, and is discarded, if the width at its middle is below this fraction of
#: its length.
_MIN_WIDTH_FRACTION = 0.85
#: A face casts four rays instead of one if the structure is thinner than this many voxels there.
_MAX_SUPERSAMPLED_VOXELS = 12


class LocalThickness(NamedTuple):
    """The thickness in millimetres at each of a surface's `faces`, and each one's weight."""

    faces: np.ndarray
    values: np.ndarray
    weights: np.ndarray

    def compute_mean(self) -> float:
        """Return the mean over the surface; NaN if no ray reached an opposite surface."""
        return float(np.average(self.values, weights=self.weights)) if len(self.faces) else math.nan

    def compute_percentile(self, percent: float) -> float:
        """Return the thickness below which `percent` of the surface lies."""
        if not len(self.faces):
            return math.nan
        return float(
            np.percentile(self.values, percent, weights=self.weights, method="inverted_cdf")
        )


def compute_local_thickness(surface: VoxelSurface) -> LocalThickness:
    """Cast the rays, and average their lengths locally."""
    spacing = surface.spacing[3 - surface.ndim :]
    sums = _cast_rays(
        surface.states,
        surface.offsets,
        surface.keys,
        surface.row_starts,
        *surface.compute_ray_normals(),
        np.linalg.inv(surface.axes),
        1.001 * spacing.min(),
        _MAX_SUPERSAMPLED_VOXELS * spacing.max(),
    )
    totals, weights, _ = surface.smooth_values(sums).T
    faces = np.flatnonzero(weights > 1e-6 * weights.max())
    return LocalThickness(faces, totals[faces] / weights[faces], weights[faces].astype(float))


def make_thickness_map(surface: VoxelSurface, thickness: LocalThickness) -> np.ndarray:
    """Give each voxel in the structure's box the thickness at the nearest face, or 0 outside."""
    states = surface.states
    values = np.zeros(states.shape, np.float32)
    if len(thickness.faces):
        voxels, inverse = np.unique(surface.keys[thickness.faces] >> 3, return_inverse=True)
        totals = np.bincount(inverse, thickness.values * thickness.weights)
        values.ravel()[voxels] = totals / np.bincount(inverse, thickness.weights)
        distances = np.where(values > 0, np.float32(0), np.float32(np.inf))
        _propagate_nearest(values.ravel(), distances.ravel(), states.shape, surface.spacing)
    values = (values * (states == INSIDE))[1:-1, 1:-1, 1:-1]
    return values if surface.ndim == 3 else values[0]


@compiled
def _propagate_nearest(
    values: np.ndarray, distances: np.ndarray, shape: tuple[int, int, int], spacing: np.ndarray
) -> None:
    """Give each voxel the value of the nearest one at distance 0, in the separable L1 metric."""
    stride = len(values)
    for axis in range(3):
        block_size, stride, step = stride, stride // shape[axis], np.float32(spacing[axis])
        for start in range(0, len(values), block_size):
            for i in range(start + stride, start + block_size):
                if distances[i - stride] + step < distances[i]:
                    distances[i], values[i] = distances[i - stride] + step, values[i - stride]
            for i in range(start + block_size - stride - 1, start - 1, -1):
                if distances[i + stride] + step < distances[i]:
                    distances[i], values[i] = distances[i + stride] + step, values[i + stride]


@compiled(error_model="numpy")
def _cast_rays(
    states: np.ndarray,
    offsets: np.ndarray,
    keys: np.ndarray,
    row_starts: np.ndarray,
    normals: np.ndarray,
    areas: np.ndarray,
    to_indices: np.ndarray,
    min_width: float,
    max_supersampled_length: float,
) -> np.ndarray:
    """Return each face's weighted thickness and its weight, in the first two of three columns.

    No structure is narrower than `min_width`, so a ray up to that length always counts.
    """
    sums = np.zeros((len(keys), 3), np.float32)
    flat = states.ravel()
    start, step, center = np.empty(3), np.empty(3), np.empty(3)
    for face in range(len(keys)):
        voxel, axis, sign = keys[face] >> 3, (keys[face] & 7) >> 1, (keys[face] & 1) * 2 - 1
        if flat[voxel + sign * offsets[2 * axis + 1]] == BEYOND_GRID or areas[face] == 0:
            continue
        for i in range(3):
            step[i] = -_multiply_rows(to_indices, i, normals, face)
        ray_count = 4
        for ray in range(5):
            # The first ray starts at the face's centre, and the others in its quarters.
            start[axis] = sign / 2
            start[(axis + 1) % 3] = (ray > 0) * ((ray & 1) / 2 - 0.25)
            start[(axis + 2) % 3] = (ray > 0) * ((ray & 2) / 4 - 0.25)
            length, last, direction = _trace_ray(flat, offsets, voxel, start, step)
            if ray == 0:
                if length < max_supersampled_length:
                    continue
                ray_count = 1
            center[0], center[1] = voxel // offsets[1], voxel % offsets[1] // offsets[3]
            center[2] = voxel % offsets[3]
            for i in range(3):
                center[i] += start[i] + step[i] * length / 2
            radius = _MIN_WIDTH_FRACTION * length / 2
            if flat[last + offsets[direction]] != BEYOND_GRID and (
                length <= min_width
                or not _is_narrow(states, center, normals[face], to_indices, radius)
            ):
                opposite = find_face(keys, row_starts, last // offsets[3], last * 8 + direction)
                cosine = max(0.0, -_multiply_rows(normals, opposite, normals, face))
                # Near a sheet's rim the normals tilt, so such rays count less. Either end may be
                # the tilted one, so they get half of the correction for an oblique ray.
                weight = areas[face] * cosine**4 / ray_count
                sums[face, 0] += weight * length * math.sqrt(cosine)
                sums[face, 1] += weight
            if ray_count == 1:
                break
    return sums


@compiled(inline="always")
def _multiply_rows(first: np.ndarray, i: int, second: np.ndarray, j: int) -> float:
    return first[i, 0] * second[j, 0] + first[i, 1] * second[j, 1] + first[i, 2] * second[j, 2]


@compiled(error_model="numpy")
def _trace_ray(
    states: np.ndarray, offsets: np.ndarray, voxel: int, start: np.ndarray, step: np.ndarray
) -> tuple[float, int, int]:
    """Return a ray's length, its last voxel and the direction in which it leaves that voxel.

    `start` is relative to the centre of `voxel`, and `step` is one millimetre, both in voxels.
    """
    dx, dy, dz = 1 / abs(step[0]), 1 / abs(step[1]), 1 / abs(step[2])
    x = (0.5 - np.sign(step[0]) * start[0]) * dx
    y = (0.5 - np.sign(step[1]) * start[1]) * dy
    z = (0.5 - np.sign(step[2]) * start[2]) * dz
    x_direction, y_direction, z_direction = 0 + (step[0] > 0), 2 + (step[1] > 0), 4 + (step[2] > 0)
    while True:
        if x <= y and x <= z:
            length, direction, x = x, x_direction, x + dx
        elif y <= z:
            length, direction, y = y, y_direction, y + dy
        else:
            length, direction, z = z, z_direction, z + dz
        if states[voxel + offsets[direction]] != INSIDE:
            return length, voxel, direction
        voxel += offsets[direction]


@compiled
def _is_narrow(
    states: np.ndarray,
    center: np.ndarray,
    normal: np.ndarray,
    to_indices: np.ndarray,
    radius: float,
) -> bool:
    """Return whether both ends of some diameter around `normal` lie outside the structure."""
    x, y, z = normal[0], normal[1], normal[2]
    # An orthonormal basis of the plane (Duff et al., 2017).
    sign = math.copysign(1.0, z)
    a = -1 / (sign + z)
    u = 1 + sign * x * x * a, sign * x * y * a, -sign * x
    v = x * y * a, sign + y * y * a, -y
    for c, s in (1.0, 0.0), (0.0, 1.0), (0.7071, 0.7071), (0.7071, -0.7071):
        dx, dy, dz = c * u[0] + s * v[0], c * u[1] + s * v[1], c * u[2] + s * v[2]
        i = radius * (to_indices[0, 0] * dx + to_indices[0, 1] * dy + to_indices[0, 2] * dz)
        j = radius * (to_indices[1, 0] * dx + to_indices[1, 1] * dy + to_indices[1, 2] * dz)
        k = radius * (to_indices[2, 0] * dx + to_indices[2, 1] * dy + to_indices[2, 2] * dz)
        if _is_outside(states, center[0] + i, center[1] + j, center[2] + k) and _is_outside(
            states, center[0] - i, center[1] - j, center[2] - k
        ):
            return True
    return False


@compiled(inline="always")
def _is_outside(states: np.ndarray, x: float, y: float, z: float) -> bool:
    nx, ny, nz = states.shape
    i, j = min(max(int(x + 0.5), 0), nx - 1), min(max(int(y + 0.5), 0), ny - 1)
    return states[i, j, min(max(int(z + 0.5), 0), nz - 1)] == 0
