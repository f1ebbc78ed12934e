"""Affine sampling grids in volumes, and their interpolation on the CPU or on a GPU."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sksegment.augmentation import warp
from sksegment.augmentation._fields import to_tensor

from ._volumes import LINEAR_RANGE, Volume, compress_outliers, compute_grid_mapping


class Windows(NamedTuple):
    """Grids of one shape: voxel ``i`` of window ``n`` lies at ``origins[n] + matrices[n] @ i``.

    `displacements` is added, and broadcasts to (n_windows, *shape, 3).
    """

    shape: tuple[int, ...]
    origins: np.ndarray
    matrices: np.ndarray
    displacements: Tensor | None = None

    @classmethod
    def from_centers(
        cls,
        shape: Sequence[int],
        centers: np.ndarray,
        matrices: np.ndarray,
        displacements: Tensor | None = None,
    ) -> Self:
        """Create windows around the given points."""
        origins = centers - matrices @ (np.subtract(shape, 1) / 2)
        return cls(tuple(shape), origins, matrices, displacements)

    def with_context_slices(self, count: int) -> Self:
        """Add `count` slices at both ends of the last axis."""
        shape = (*self.shape[:2], self.shape[2] + 2 * count)
        return self._replace(shape=shape, origins=self.origins - count * self.matrices[:, :, 2])

    def with_stride(self, stride: Sequence[int], offset: Sequence[float]) -> Self:
        """Keep one point in each block of `stride` voxels, at `offset` within the block."""
        shape = tuple(size // step for size, step in zip(self.shape, stride, strict=True))
        fields = self.displacements
        if fields is not None:
            fields = fields[
                :, *(slice(int(o), None, s) for o, s in zip(offset, stride, strict=True))
            ]
        origins = self.origins + self.matrices @ offset
        return type(self)(shape, origins, self.matrices * stride, fields)

    def to_context_grids(
        self, volumes: Sequence[Volume], contexts: Sequence[Volume], stride: Sequence[int]
    ) -> Self:
        """Map the center of each block of `stride` voxels to the screener's coarser volumes."""
        shape, origins, matrices, fields = self.with_stride(stride, [(s - 1) / 2 for s in stride])
        scales, offsets = np.stack(list(map(compute_grid_mapping, volumes, contexts)), axis=1)
        if fields is not None:
            fields = fields * to_tensor(scales[:, None, None, None], fields.device)
        return type(self)(shape, origins * scales + offsets, scales[:, :, None] * matrices, fields)


class HostInterpolator:
    """Interpolates each window linearly from its own array, which is 0 outside."""

    def interpolate_values(self, arrays: Sequence[np.ndarray], windows: Windows) -> Tensor:
        """Return values of shape (n_windows, *shape, n_channels), with outliers compressed."""
        return torch.from_numpy(compress_outliers(self._warp_arrays(arrays, windows, None)))

    def interpolate_labels(
        self, arrays: Sequence[np.ndarray], windows: Windows, n_classes: int
    ) -> Tensor:
        """Return the interpolated one-hot encoding; unknown voxels belong to no class."""
        return torch.from_numpy(self._warp_arrays(arrays, windows, n_classes))

    def _warp_arrays(
        self, arrays: Sequence[np.ndarray], windows: Windows, n_classes: int | None
    ) -> np.ndarray:
        shape, origins, matrices, fields = windows
        crops = []
        for index, array in enumerate(arrays):
            is_deformed = fields is not None and fields[index, 0, 0, 0].numpy().any()
            field = np.broadcast_to(fields[index].numpy(), (*shape, 3)) if is_deformed else None  # type: ignore[index]
            origin, steps = origins[index, None], matrices[index, None].mT
            crops.append(warp(array, origin, steps, shape, displacement=field, n_classes=n_classes))
        return np.concatenate(crops) if crops[1:] else crops[0]


class DeviceInterpolator:
    """The same interpolation for arrays that are copied to a device once."""

    def __init__(self, arrays: Iterable[np.ndarray], device: torch.device) -> None:
        #: The arrays are referenced, so that their ids stay unique.
        self._arrays = list(arrays)
        self._device = device
        self._locations: dict[int, tuple[Tensor, int]] = {}
        for _, group in itertools.groupby(sorted(self._arrays, key=_get_kind), _get_kind):
            members = list(group)
            starts = np.cumsum([0, *(math.prod(array.shape[:3]) for array in members)]).tolist()
            dtype = torch.float32 if members[0].dtype.kind == "f" else torch.int16
            rows = torch.empty((starts[-1], members[0].shape[3]), dtype=dtype, device=device)
            for array, start, stop in zip(members, starts, starts[1:], strict=False):
                rows[start:stop] = torch.from_numpy(np.array(array, order="C")).flatten(0, 2)
                self._locations[id(array)] = rows, start

    def interpolate_values(self, arrays: Sequence[np.ndarray], windows: Windows) -> Tensor:
        """Return values of shape (n_windows, *shape, n_channels), with outliers compressed."""
        values = torch.zeros((len(arrays), *windows.shape, arrays[0].shape[3]), device=self._device)
        for corner_values, weights in self._iterate_corners(arrays, windows):
            values.addcmul_(corner_values, weights)
        excess = (values.abs() - LINEAR_RANGE).clamp_(min=0)
        return values.clamp(-LINEAR_RANGE, LINEAR_RANGE) + excess.log1p_().copysign_(values)

    def interpolate_labels(
        self, arrays: Sequence[np.ndarray], windows: Windows, n_classes: int
    ) -> Tensor:
        """Return the interpolated one-hot encoding; unknown voxels belong to no class."""
        targets = torch.zeros((len(arrays), *windows.shape, n_classes), device=self._device)
        for labels, weights in self._iterate_corners(arrays, windows):
            targets.scatter_add_(-1, labels.clamp(min=0).long(), weights * (labels >= 0))
        return targets

    def _iterate_corners(
        self, arrays: Sequence[np.ndarray], windows: Windows
    ) -> Iterable[tuple[Tensor, Tensor]]:
        """Yield the values at each corner around the windows' points, and their weights."""
        shape, origins, matrices, fields = windows

        def broadcast_over_window(values: np.ndarray) -> Tensor:
            return to_tensor(values[:, None, None, None], self._device)

        points = broadcast_over_window(origins)
        for axis, size in enumerate(shape):
            indices = torch.arange(size, device=self._device).view(-1, *[1] * (3 - axis))
            points = points + indices * broadcast_over_window(matrices[:, :, axis])
        if fields is not None:
            points = points + fields
        sizes = np.array([array.shape[:3] for array in arrays])
        strides = np.column_stack(
            [sizes[:, 1] * sizes[:, 2], sizes[:, 2], np.ones(len(sizes), int)]
        )
        limits, steps = broadcast_over_window(sizes - 1), broadcast_over_window(strides)
        floors = points.floor()
        fractions, low = points - floors, floors.long()
        taps = []
        for indices, weights in (low, 1 - fractions), (low + 1, fractions):
            clamped = indices.clamp(min=0).minimum(limits)
            taps.append((clamped * steps, weights * (clamped == indices)))
        rows = self._locations[id(arrays[0])][0]
        starts = broadcast_over_window(np.array([self._locations[id(a)][1] for a in arrays]))
        is_on_slices = not (origins[:, 2] % 1).any() and not (matrices[:, 2] % 1).any()
        is_planar = is_on_slices and (fields is None or fields.shape[3] == 1)
        for x, y, z in itertools.product(taps, taps, taps[:1] if is_planar else taps):
            weights = x[1][..., 0] * y[1][..., 1] * z[1][..., 2]
            yield rows[starts + x[0][..., 0] + y[0][..., 1] + z[0][..., 2]], weights[..., None]


def _get_kind(array: np.ndarray) -> tuple[bool, int]:
    """Arrays of one kind share a tensor, from which one indexing operation reads."""
    return array.dtype.kind == "f", array.shape[3]
