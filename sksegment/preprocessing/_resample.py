"""Resample values and labels between grids that share their axes and their centre."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sksegment.core import UNKNOWN, compiled, map_threads, n_threads

#: The weight of an unknown voxel when labels are resampled; low, so that scribbles are preserved.
_UNKNOWN_WEIGHT = 0.3


class AxisResampling(NamedTuple):
    """One axis of a resampling; the new spacing and the new centre's offset are in old voxels.

    If either grid is non-uniform, `positions` holds the new voxels' centres, in old voxels.
    """

    size: int
    new_size: int
    step: float
    offset: float = 0
    positions: np.ndarray | None = None

    @property
    def is_identity(self) -> bool:
        """Whether the new voxels are the old ones."""
        return self.step == 1 and self.positions is None

    def _get_centers(self) -> np.ndarray:
        if self.positions is not None:
            return self.positions
        centers = (np.arange(self.new_size) - (self.new_size - 1) / 2) * self.step
        return centers + (self.size - 1) / 2 + self.offset

    def crop_to_source(self, source_slice: slice) -> tuple[slice, AxisResampling]:
        """Return the new voxels that depend only on `source_slice`, and their resampling."""
        positions = self._get_centers().clip(0, self.size - 1)
        start = int(positions.searchsorted(source_slice.start))
        stop = int(positions.searchsorted(source_slice.stop - 1, "right"))
        offset = (start + stop - self.new_size) * self.step - (
            source_slice.start + source_slice.stop - self.size
        )
        cropped_positions = (
            None if self.positions is None else positions[start:stop] - source_slice.start
        )
        cropped = AxisResampling(
            source_slice.stop - source_slice.start,
            stop - start,
            self.step,
            offset / 2,
            cropped_positions,
        )
        return slice(start, stop), cropped

    def crop_to_target(self, target_slice: slice) -> tuple[slice, AxisResampling]:
        """Return the old voxels that the new ones in `target_slice` need, and their resampling."""
        new_size = target_slice.stop - target_slice.start
        if self.is_identity:
            return target_slice, AxisResampling(new_size, new_size, 1)
        positions = self._get_centers()[target_slice].clip(0, self.size - 1)
        start, stop = int(positions[0]), math.ceil(positions[-1]) + 1
        cropped = AxisResampling(stop - start, new_size, self.step, 0, positions - start)
        return slice(start, stop), cropped

    def compute_taps(self, antialias: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each new voxel's old voxels and their weights, for linear interpolation.

        Antialiasing averages the interpolant over a box, which shifts nothing at any step.
        """
        box_width = max(0.0, self.step - 1) if antialias else 0.0
        centers = self._get_centers()
        sources = np.floor(centers - box_width / 2)[:, None] + np.arange(math.ceil(box_width) + 2)
        offsets = sources - centers[:, None]
        if box_width:
            ends = np.clip([offsets - box_width / 2, offsets + box_width / 2], -1, 1)
            weights = np.diff(ends - ends * np.abs(ends) / 2, axis=0)[0] / box_width
        else:
            weights = 1 - np.abs(offsets)
        return sources.clip(0, self.size - 1).astype(np.uintp), weights.astype(np.float32)


def plan_axis_resampling(
    size: int, step: float, positions: np.ndarray | None
) -> tuple[AxisResampling, AxisResampling]:
    """Return an axis's resampling and its inverse; `positions` locates non-uniform voxels."""
    extent = size if positions is None else positions[-1] - positions[0] + 1
    new_size = max(1, round(extent / step))
    if positions is None:
        return AxisResampling(size, new_size, step), AxisResampling(new_size, size, 1 / step)
    offsets = (positions - (positions[0] + positions[-1]) / 2) / step + (new_size - 1) / 2
    source_positions = np.interp(np.arange(new_size), offsets, np.arange(size))
    return AxisResampling(size, new_size, step, 0, source_positions), AxisResampling(
        new_size, size, 1 / step, 0, offsets
    )


def resample_labels(
    labels: np.ndarray, axes: Sequence[AxisResampling], ignore_label: int | None
) -> np.ndarray:
    """Resample labels by weighted majority, to signed integers with -1 for unknown."""
    label_values = np.unique(labels)
    values = np.array([UNKNOWN if v == ignore_label else v for v in label_values.tolist()])
    class_indices = np.empty(labels.shape, dtype=np.uint16)
    for plane, source in zip(class_indices, labels, strict=True):
        plane[...] = np.searchsorted(label_values, source)
    class_weights = np.diag(np.where(values == UNKNOWN, _UNKNOWN_WEIGHT, 1))
    class_indices = resample_argmax(class_indices, axes, class_weights, per_voxel=False)
    return values.astype(np.min_scalar_type(-max(values.max(), 0) - 1))[class_indices]


def resample_values(
    values: np.ndarray, axes: Sequence[AxisResampling], antialias: bool
) -> np.ndarray:
    """Interpolate along an array's leading axes, one at a time, to float32."""
    values = np.ascontiguousarray(values, dtype=np.float32)
    for axis_index, axis in enumerate(axes):
        if not axis.is_identity:
            leading_shape, trailing_shape = (
                values.shape[:axis_index],
                values.shape[axis_index + 1 :],
            )
            stacked = values.reshape(math.prod(leading_shape), axis.size, -1)
            values = _interpolate_axis(stacked, *axis.compute_taps(antialias)).reshape(
                *leading_shape, -1, *trailing_shape
            )
    return values


@compiled
def _interpolate_axis(values: np.ndarray, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
    out = np.zeros((values.shape[0], len(sources), values.shape[2]), dtype=np.float32)
    for outer in range(values.shape[0]):
        for target in range(len(sources)):
            for tap in range(sources.shape[1]):
                source, weight = sources[target, tap], weights[target, tap]
                if values.shape[2] == 1:
                    out[outer, target, 0] += weight * values[outer, source, 0]
                else:
                    for inner in range(values.shape[2]):
                        out[outer, target, inner] += weight * values[outer, source, inner]
    return out


def resample_argmax(
    class_indices: np.ndarray, axes: Sequence[AxisResampling], scores: np.ndarray, per_voxel: bool
) -> np.ndarray:
    """Return the argmax of the interpolated scores, without materialising them.

    `class_indices` holds each old voxel's argmax. `scores` has one row for each old voxel if
    `per_voxel`, and otherwise one for each class, which applies to all voxels of that class.
    """
    if all(axis.is_identity for axis in axes):
        return class_indices
    shape = [axis.new_size for axis in axes]
    padded = [axes[0], AxisResampling(1, 1, 1), axes[1]] if len(axes) == 2 else axes
    sources, weights = zip(*(axis.compute_taps(antialias=False) for axis in padded), strict=True)
    volume = np.ascontiguousarray(class_indices).reshape([axis.size for axis in padded])
    out = np.empty([axis.new_size for axis in padded], dtype=class_indices.dtype)
    rows = np.ascontiguousarray(scores, dtype=np.float32).reshape(-1, scores.shape[-1])
    map_threads(
        lambda planes: _interpolate_argmax(volume, rows, per_voxel, sources, weights, planes, out),
        np.array_split(np.arange(len(out)), n_threads()),
    )
    return out.reshape(shape)


@compiled
def _interpolate_argmax(
    class_indices: np.ndarray,
    scores: np.ndarray,
    per_voxel: bool,
    sources: tuple[np.ndarray, ...],
    weights: tuple[np.ndarray, ...],
    planes: np.ndarray,
    out: np.ndarray,
) -> None:
    xs, ys, zs = sources
    x_weights, y_weights, z_weights = weights
    _, ny, nz = class_indices.shape
    totals = np.empty(scores.shape[1], dtype=np.float32)
    common_class = np.empty(nz, dtype=np.int32)
    for x in planes:
        for y in range(out.shape[1]):
            x0, x1, y0, y1 = xs[x, 0], xs[x, 1], ys[y, 0], ys[y, 1]
            for z in range(nz):
                first = class_indices[x0, y0, z]
                is_same = (first == class_indices[x0, y1, z]) & (first == class_indices[x1, y0, z])
                common_class[z] = first if is_same & (first == class_indices[x1, y1, z]) else -1
            for z in range(out.shape[2]):
                # A class that is the argmax at all eight corners is the argmax between them.
                if common_class[zs[z, 0]] == common_class[zs[z, 1]] >= 0:
                    out[x, y, z] = common_class[zs[z, 0]]
                    continue
                totals[:] = 0
                for corner in range(8):
                    a, b, c = corner >> 2, (corner >> 1) & 1, corner & 1
                    i, j, k = np.intp(xs[x, a]), np.intp(ys[y, b]), np.intp(zs[z, c])
                    row = (i * ny + j) * nz + k if per_voxel else np.intp(class_indices[i, j, k])
                    weight = x_weights[x, a] * y_weights[y, b] * z_weights[z, c]
                    for label in range(len(totals)):
                        totals[label] += weight * scores[row, label]
                out[x, y, z] = totals.argmax()
