"""The voxel faces that bound a structure, with normals that are smoothed along the surface."""

from functools import cached_property

import numpy as np

from sksegment.core import compiled

#: The values of `VoxelSurface.states`.
OUTSIDE, INSIDE, BEYOND_GRID = 0, 1, 2
#: Diffusion steps on cubic voxels. Thick slices leave wider terraces, so the count is multiplied
#: by the ratio of the largest spacing to the smallest, up to `_MAX_SPACING_RATIO`.
_STEP_COUNT = 6
_MAX_SPACING_RATIO = 12
#: Steps in each cycle of accelerated diffusion, which need grow only with that ratio's square root.
_CYCLE_STEP_COUNT = 4.5
#: The mean direction of the faces of any plane has an L1 norm of 1. Below this norm, the faces
#: are those of a structure that is thinner than the smoothing, and cancel each other.
_MIN_COHERENCE = 0.5
#: The weight of each of a face's four neighbours in a step; below 1/4, so that nothing oscillates.
_DIFFUSION_RATE = 0.2


class VoxelSurface:
    """The faces between a structure's voxels and all others.

    Face ``i`` belongs to the voxel with the flat index ``keys[i] // 8`` in `states`, and points in
    direction ``keys[i] % 8``: twice the axis, plus 1 if it points towards higher indices.

    Parameters
    ----------
    inside : ndarray of bool
        The structure's voxels in its bounding box. A 2D structure becomes one slice of 1 mm, at
        index 1 of the first axis, without faces along that axis.
    axes : ndarray of shape (3, ndim)
        Each axis's step in millimetres.
    is_at_border : ndarray of bool, of shape (ndim, 2)
        Whether the box's start and stop are the grid's, for each axis.
    """

    def __init__(self, inside: np.ndarray, axes: np.ndarray, is_at_border: np.ndarray) -> None:
        self.ndim = inside.ndim
        if self.ndim == 2:
            normal = np.cross(*axes.T)
            axes = np.column_stack([normal / np.linalg.norm(normal), axes])
            inside, is_at_border = inside[None], np.vstack([[True, True], is_at_border])
        self.axes = np.ascontiguousarray(axes, dtype=float)
        self.spacing = np.linalg.norm(axes, axis=0)
        self.states = np.zeros(np.add(inside.shape, 2), np.uint8)
        self.states[1:-1, 1:-1, 1:-1] = inside
        for axis, end in np.argwhere(is_at_border):
            np.moveaxis(self.states, axis, 0)[-end] = BEYOND_GRID
        #: The change of the flat index in each direction.
        self.offsets = np.outer(self.states.strides, [-1, 1]).ravel()
        #: For each voxel in `voxel_indices`, one bit for each direction in which it has a face.
        bits = _find_face_bits(self.states.ravel(), self.offsets, 63 if self.ndim == 3 else 60)
        self.voxel_indices = np.flatnonzero(bits != 0)
        self.face_bits = bits[self.voxel_indices]

    @cached_property
    def keys(self) -> np.ndarray:
        """Each face's voxel and direction, in ascending order."""
        bits = np.flatnonzero(np.unpackbits(self.face_bits, bitorder="little").view(bool))
        return self.voxel_indices[bits >> 3] * 8 + (bits & 7)

    @cached_property
    def row_starts(self) -> np.ndarray:
        """The index of the first face in each row along the last axis, for `find_face`."""
        return self.keys.searchsorted(np.arange(0, self.states.size + 1, self.offsets[3]) * 8)

    def compute_area(self) -> float:
        """Return the smooth surface's area in mm², or in 2D the outline's length in mm."""
        return float(self._project_faces(self._smoothed_normals)[1].sum(dtype=float))

    def compute_ray_normals(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each face's outward unit normal, and its area projected along that normal.

        They are smoothed further than for the area: normals that follow the terraces focus rays.
        """
        # Each cycle of fast semi-iterative diffusion acts as a box filter.
        steps = np.arange(round(_CYCLE_STEP_COUNT * self._spacing_ratio**0.5), dtype=np.float32)
        vectors = self._smoothed_normals
        for _ in range(2):
            vectors = _diffuse_values(vectors, *self._neighbors, (4 * steps + 2) / (2 * steps + 3))
        return self._project_faces(_restore_cancelled(vectors, self._smoothed_normals))

    def smooth_values(self, values: np.ndarray) -> np.ndarray:
        """Diffuse float32 values of shape (n_faces, 3) along the surface, preserving their sum.

        Unlike a filter on the grid, this does not mix the two sides of a thin sheet.
        """
        factors = np.ones(round(_STEP_COUNT * self._spacing_ratio), np.float32)
        return _diffuse_values(values, *self._neighbors, factors)

    def _project_faces(self, index_normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        area_vectors = np.linalg.inv(self.axes) * abs(np.linalg.det(self.axes))
        return _project_faces(index_normals, self.keys, area_vectors.astype(np.float32))

    @property
    def _spacing_ratio(self) -> float:
        spacing = self.spacing[3 - self.ndim :]
        return min(spacing.max() / spacing.min(), _MAX_SPACING_RATIO)

    @cached_property
    def _smoothed_normals(self) -> np.ndarray:
        """The local mean of the faces' directions, in voxels."""
        directions = np.kron(np.eye(3), [[-1], [1]]).astype(np.float32).take(self.keys & 7, axis=0)
        return _restore_cancelled(self.smooth_values(directions), directions)

    @cached_property
    def _neighbors(self) -> tuple[np.ndarray, np.ndarray]:
        spacing = self.spacing[3 - self.ndim :]
        # Parallel faces exchange less along a coarse axis, so that diffusion is isotropic in space.
        rates = (_DIFFUSION_RATE * (spacing.min() / self.spacing) ** 2).astype(np.float32)
        return _find_neighbors(self.states.ravel(), self.offsets, self.keys, self.row_starts, rates)

    def get_points(self, flat_indices: np.ndarray) -> np.ndarray:
        """Convert flat indices in `states` to millimetres from its first voxel."""
        return np.column_stack(np.unravel_index(flat_indices, self.states.shape)) @ self.axes.T


@compiled
def _find_face_bits(states: np.ndarray, offsets: np.ndarray, direction_bits: int) -> np.ndarray:
    bits = np.zeros(len(states), np.uint8)
    x, y, stop = offsets[1], offsets[3], len(states) - offsets[1]
    # Shifted views, because numba does not vectorise a loop whose indices might be negative.
    center, target = states[x:stop], bits[x:stop]
    x0, x1, y0, y1 = states, states[2 * x :], states[x - y :], states[x + y :]
    z0, z1 = states[x - 1 :], states[x + 1 :]
    for i in range(len(center)):
        inner = (x0[i] & 1) | (x1[i] & 1) << 1 | (y0[i] & 1) << 2 | (y1[i] & 1) << 3
        inner |= (z0[i] & 1) << 4 | (z1[i] & 1) << 5
        target[i] = (center[i] & 1) * (~inner & direction_bits)
    return bits


@compiled(inline="always")
def find_face(keys: np.ndarray, row_starts: np.ndarray, row: int, key: int) -> int:
    """Return the index of the face with `key`, whose voxel lies in `row`."""
    low, high = row_starts[row], row_starts[row + 1] - 1
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@compiled
def _find_neighbors(
    states: np.ndarray,
    offsets: np.ndarray,
    keys: np.ndarray,
    row_starts: np.ndarray,
    axis_rates: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the face across each edge, and its rate. Faces on the grid's border have none."""
    neighbors = np.empty((len(keys), 4), np.uint32)
    rates = np.empty((len(keys), 4), np.float32)
    row_offsets = offsets // offsets[3] * (np.arange(6) < 4)
    row = 0
    for face in range(len(keys)):
        while row_starts[row + 1] <= face:
            row += 1
        voxel, direction = keys[face] >> 3, keys[face] & 7
        outer = voxel + offsets[direction]
        for edge in range(4):
            lateral = edge + 2 * (edge >= (direction & 6))
            offset, next_row = offsets[lateral], row + row_offsets[lateral]
            rates[face, edge] = _DIFFUSION_RATE
            if states[outer] == BEYOND_GRID or states[voxel + offset] == BEYOND_GRID:
                neighbors[face, edge] = face
                continue
            if states[outer + offset] == INSIDE:
                key, next_row = (
                    (outer + offset) * 8 + (lateral ^ 1),
                    next_row + row_offsets[direction],
                )
            elif states[voxel + offset] == INSIDE:
                key = (voxel + offset) * 8 + direction
                rates[face, edge] = axis_rates[lateral >> 1]
            else:
                key, next_row = voxel * 8 + lateral, row
            neighbors[face, edge] = find_face(keys, row_starts, next_row, key)
    return neighbors, rates


@compiled(fastmath=True)
def _diffuse_values(
    values: np.ndarray, neighbors: np.ndarray, rates: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    """Take a step for each factor; one above 1 extrapolates from the step before the last."""
    source, target = values.copy(), values.copy()
    for factor in factors:
        for face in range(len(source)):
            x, y, z = source[face, 0], source[face, 1], source[face, 2]
            new_x, new_y, new_z = x, y, z
            for edge in range(4):
                neighbor, rate = neighbors[face, edge], rates[face, edge]
                new_x += rate * (source[neighbor, 0] - x)
                new_y += rate * (source[neighbor, 1] - y)
                new_z += rate * (source[neighbor, 2] - z)
            target[face, 0] += factor * (new_x - target[face, 0])
            target[face, 1] += factor * (new_y - target[face, 1])
            target[face, 2] += factor * (new_z - target[face, 2])
        source, target = target, source
    return source


@compiled(fastmath=True)
def _restore_cancelled(smoothed: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Blend the `original` normals into those `smoothed` ones that have cancelled, in place."""
    for face in range(len(smoothed)):
        coherence = abs(smoothed[face, 0]) + abs(smoothed[face, 1]) + abs(smoothed[face, 2])
        weight = max(0.0, 1 - coherence / _MIN_COHERENCE)
        for axis in range(3):
            smoothed[face, axis] += weight * original[face, axis]
    return smoothed


@compiled(fastmath=True)
def _project_faces(
    index_normals: np.ndarray, keys: np.ndarray, area_vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit normals in space, and the faces' areas projected along them."""
    normals, areas = np.empty_like(index_normals), np.empty(len(keys), np.float32)
    for face in range(len(keys)):
        i, j, k = index_normals[face, 0], index_normals[face, 1], index_normals[face, 2]
        x = i * area_vectors[0, 0] + j * area_vectors[1, 0] + k * area_vectors[2, 0]
        y = i * area_vectors[0, 1] + j * area_vectors[1, 1] + k * area_vectors[2, 1]
        z = i * area_vectors[0, 2] + j * area_vectors[1, 2] + k * area_vectors[2, 2]
        scale = 1 / np.sqrt(x * x + y * y + z * z + 1e-30)
        normals[face, 0], normals[face, 1], normals[face, 2] = x * scale, y * scale, z * scale
        axis, sign = (keys[face] & 7) >> 1, (keys[face] & 1) * 2 - 1
        area = x * area_vectors[axis, 0] + y * area_vectors[axis, 1] + z * area_vectors[axis, 2]
        areas[face] = max(0.0, sign * scale * area)
    return normals, areas
