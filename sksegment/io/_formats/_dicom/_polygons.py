"""Convert between polygons and pixels. Pixel centres have whole coordinates."""

from collections.abc import Iterator

import numpy as np

# Vertices this close to a pixel's centre are on it: files round their millimetres.
_SNAP_DISTANCE = 0.02


def rasterize_polygons(
    polygons: list[np.ndarray], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the pixels whose centres lie inside an odd number of polygons."""
    start = np.concatenate(polygons)
    end = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    low = np.clip(np.floor(start.min(axis=0)), 0, shape).astype(int)
    size = np.clip(np.ceil(start.max(axis=0)) + 1, 0, shape).astype(int) - low
    start, end = start - low, end - low
    ends = np.sort(np.clip(np.ceil([start[:, 0], end[:, 0]]), 0, size[0]).astype(int), axis=0)
    edge, rank = _expand_counts(ends[1] - ends[0])
    rows, step = ends[0, edge] + rank, (end - start)[edge]
    crossings = start[edge, 1] + (rows - start[edge, 0]) * step[:, 1] / step[:, 0]
    toggles = np.zeros((size[0], size[1] + 1), dtype=np.uint8)
    np.bitwise_xor.at(toggles, (rows, np.clip(np.ceil(crossings), 0, size[1]).astype(int)), 1)
    inside = np.bitwise_xor.accumulate(toggles, axis=1)[:, :-1]
    if np.abs(start - np.rint(start)).max() < _SNAP_DISTANCE:
        _draw_path(inside, np.rint(start).astype(int), np.rint(end).astype(int))
    rows, columns = np.nonzero(inside)
    return rows + low[0], columns + low[1]


def _draw_path(inside: np.ndarray, start: np.ndarray, end: np.ndarray) -> None:
    """Add the pixels on a path through their centres, which the standard counts as inside."""
    counts = np.gcd(*(end - start).T)
    edge, rank = _expand_counts(np.clip(counts, 1, 4 * max(inside.shape) + 1))
    points = start[edge] + (end - start)[edge] * rank[:, None] // np.maximum(counts, 1)[edge, None]
    inside[tuple(points[((points >= 0) & (points < inside.shape)).all(axis=1)].T)] = 1


def _expand_counts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List each (i, j) with j under ``counts[i]``."""
    indices = np.repeat(np.arange(len(counts)), counts)
    return indices, np.arange(len(indices)) - (np.cumsum(counts) - counts)[indices]


def extract_contours(mask: np.ndarray) -> Iterator[np.ndarray]:
    """Outline each component of a 2D mask halfway between pixel centres, with holes as keyholes.

    A keyhole reads the same in systems that combine contours by XOR and in those that unite them.
    """
    from contourpy import contour_generator

    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return
    box = np.pad(mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    components = contour_generator(z=box.T.astype(float), fill_type="OuterOffset").filled(0.5, 2.0)
    for points, offsets in zip(*components, strict=True):
        outline, *holes = (
            _remove_collinear_points(ring[:-1]) for ring in np.split(points, offsets[1:-1])
        )
        # From the left, so that a channel meets only what is already joined.
        for hole in sorted(holes, key=lambda hole: hole[:, 0].min()):
            outline = _join_hole(outline, hole)
        yield outline + np.array([rows[0] - 1, columns[0] - 1])


def _remove_collinear_points(ring: np.ndarray) -> np.ndarray:
    before, after = ring - np.roll(ring, 1, axis=0), np.roll(ring, -1, axis=0) - ring
    return ring[before[:, 0] * after[:, 1] != before[:, 1] * after[:, 0]]


def _join_hole(outline: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Cut a channel of no width from a hole to the outline, clear of vertices and centres."""
    level = hole[hole[:, 0] == hole[:, 0].min(), 1].min() + 0.25
    edges, crossings = _find_crossings(hole, level)
    inner, hole_point = edges[crossings.argmin()] + 1, [crossings.min(), level]
    edges, crossings = _find_crossings(outline, level)
    nearest = np.where(crossings < hole_point[0], crossings, -np.inf).argmax()
    outer, outline_point = edges[nearest] + 1, [crossings[nearest], level]
    keyhole = [outline_point, hole_point, *np.roll(hole, -inner, axis=0), hole_point, outline_point]
    return np.concatenate([outline[:outer], np.array(keyhole), outline[outer:]])


def _find_crossings(ring: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    following = np.roll(ring, -1, axis=0)
    edges = np.flatnonzero((ring[:, 1] < level) != (following[:, 1] < level))
    step = following[edges] - ring[edges]
    return edges, ring[edges, 0] + (level - ring[edges, 1]) * step[:, 0] / step[:, 1]
