"""A structure's marching cubes mesh: its area, its triangles and its STL file."""

import itertools
from functools import cache
from pathlib import Path

import numpy as np

from sksegment import io

from ._surface import VoxelSurface

_STL_HEADER = b"sksegment SPACE=LPS".ljust(80)
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attributes", "<u2")])
_RAS_TO_LPS = np.array([-1, -1, 1])
#: The corners of a cell of 2 x 2 x 2 voxels. Bit ``i`` of a cell's code is corner ``i``.
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))


def _trace_polygons(code: int) -> list[np.ndarray]:
    """Return a cell's polygons, counterclockwise from outside, with vertices at edge midpoints."""
    successors = {}
    for axis, end in itertools.product(range(3), (0, 1)):
        u, v = 4 >> (axis + 1) % 3, 4 >> (axis + 2) % 3
        ring = [end * (4 >> axis) + corner for corner in (0, u, u + v, v)][:: 2 * end - 1]
        edges = zip(ring, ring[1:] + ring[:1], strict=True)
        crossings = [(a, b) for a, b in edges if (code >> a ^ code >> b) & 1]
        for index, (a, b) in enumerate(crossings):
            if code >> b & 1:  # Where the ring enters the structure; diagonal voxels connect.
                successors[frozenset((a, b))] = frozenset(crossings[index - 1])
    polygons = []
    while successors:
        edge, vertices = next(iter(successors)), []
        while edge in successors:
            vertices.append(_CORNERS[list(edge)].mean(axis=0))
            edge = successors.pop(edge)
        polygons.append(np.array(vertices))
    return polygons


def _triangulate_polygon(polygon: np.ndarray) -> np.ndarray:
    """Return the largest fan, as in Lorensen's table, among those that avoid the cell's faces."""
    count = len(polygon)
    first_fan = np.array([(0, index, index + 1) for index in range(1, count - 1)])
    fans = polygon[(first_fan + np.arange(count)[:, None, None]) % count]
    # A diagonal in a face could coincide with one of the next cell.
    is_in_face = ((fans[:, 1:, 0] + fans[:, 1:, 1]) % 2 == 0).any(axis=(1, 2))
    areas = np.linalg.norm(_compute_area_vectors(fans), axis=-1).sum(axis=1)
    return fans[np.argmax(np.where(is_in_face, 0, areas))]


@cache
def _build_triangle_table() -> tuple[np.ndarray, np.ndarray]:
    """Return every cell code's triangles, in order, and the code of each triangle."""
    triangles, codes = [], []
    for code in range(256):
        for polygon in _trace_polygons(code):
            triangles += list(_triangulate_polygon(polygon))
            codes += [code] * (len(polygon) - 2)
    return np.array(triangles), np.array(codes)


def _find_cells(surface: VoxelSurface) -> tuple[np.ndarray, np.ndarray]:
    """Return the first flat index and the code of each cell that the surface crosses."""
    codes = surface.states.ravel() & 1
    for offset, factor in zip(surface.offsets[::-2], (2, 4, 16), strict=True):
        codes = codes[:-offset] + codes[offset:] * np.uint8(factor)
    indices = np.flatnonzero(codes + np.uint8(1) > 1)
    return indices, codes[indices]


def _compute_area_vectors(triangles: np.ndarray) -> np.ndarray:
    first, second, third = np.moveaxis(triangles, -2, 0)
    return np.cross(second - first, third - first) / 2


def compute_mesh_area(surface: VoxelSurface) -> float:
    """Return the mesh's area in mm², without building it."""
    triangles, codes = _build_triangle_table()
    areas = np.linalg.norm(_compute_area_vectors(triangles @ surface.axes.T), axis=1)
    return float(areas @ np.bincount(_find_cells(surface)[1], minlength=256)[codes])


def build_triangles(surface: VoxelSurface) -> np.ndarray:
    """Return the closed mesh, with shape (n_triangles, 3, 3), as indices in ``surface.states``."""
    table, table_codes = _build_triangle_table()
    indices, codes = _find_cells(surface)
    counts = np.bincount(table_codes, minlength=256)[codes]
    rows = np.repeat(table_codes.searchsorted(codes) - (counts.cumsum() - counts), counts)
    origins = np.column_stack(np.unravel_index(indices, surface.states.shape))
    return table[rows + np.arange(len(rows))] + np.repeat(origins, counts, axis=0)[:, None]


def write_stl(surface: VoxelSurface, origin: np.ndarray, path: Path) -> None:
    """Write a binary STL file in LPS millimetres; `origin` is the RAS position of index 0."""
    triangles = (build_triangles(surface) @ surface.axes.T + origin) * _RAS_TO_LPS
    if np.linalg.det(surface.axes) < 0:
        triangles = triangles[:, ::-1]
    normals = _compute_area_vectors(triangles)
    records = np.zeros(len(triangles), _STL_TRIANGLE)
    records["vertices"] = triangles
    records["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    with io.atomic_write(path) as temporary_path:
        temporary_path.write_bytes(_STL_HEADER + len(records).to_bytes(4, "little") + records.data)
