"""Derive the network's levels and the training crops' shape from the images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

#: The channels on each level of the pretrained networks, below any full-resolution level.
DEFAULT_WIDTHS = 32, 48, 64, 96, 128
#: The first level's positions in a crop, by number of axes and stem stride. They set a step's cost.
_CROP_POSITIONS = {(2, 2): 4096, (3, 2): 16384, (2, 1): 9216, (3, 1): 65536}
#: An axis is downsampled once its spacing is within this factor of the finest.
_DOWNSAMPLING_RATIO = 2
#: Kernels span an axis whose spacing is within this factor of the finest.
_KERNEL_RATIO = 3
_MIN_SIZE_TO_DOWNSAMPLE = 6
_MIN_POSITIONS_TO_DOWNSAMPLE = {2: 36, 3: 200}


class Layout(NamedTuple):
    """The specification from which a network for `UNetSegmenter` is built.

    Attributes
    ----------
    n_channels : int
        The input's channels, including those of neighbouring slices.
    n_context : int
        The channels of the screener's probabilities; 0 without a screener.
    n_outputs : int
        The number of logits at each voxel.
    strides : list of tuple of int
        The downsampling factors into each level. Their length is the number of axes.
    kernels : list of tuple of int
        The size of each level's kernels.
    widths : sequence of int
        The channels on each level.
    batch_norm : bool
        Whether to use batch normalisation.
    """

    n_channels: int
    n_context: int
    n_outputs: int
    strides: list[tuple[int, ...]]
    kernels: list[tuple[int, ...]]
    widths: Sequence[int]
    batch_norm: bool


class LevelPlan(NamedTuple):
    """Each level's strides and kernels, and the crops' shape."""

    strides: list[tuple[int, ...]]
    kernels: list[tuple[int, ...]]
    crop_shape: tuple[int, ...]


def get_level_widths(widths: Sequence[int], stem_stride: int) -> tuple[int, ...]:
    """Return the levels' widths; a stem of stride 1 adds a narrow level in place of the last."""
    if stem_stride == 2:
        return tuple(widths)
    return (-(-widths[0] // 2), *widths[: max(1, len(widths) - 1)])


def plan_levels(
    spacing: Sequence[float],
    shape: Sequence[float],
    max_levels: int,
    crop_shape: Sequence[int] | None,
    stem_stride: int = 2,
) -> LevelPlan:
    """Plan for images of a typical spacing and shape, along the axes that the network spans."""
    steps, max_sizes = np.array([spacing, shape], dtype=float)
    ndim = len(steps)
    stem_volume = np.minimum(_select_strides(steps, max_sizes), stem_stride).prod()
    voxel_count = _CROP_POSITIONS[ndim, stem_stride] * stem_volume
    crop = _find_cubic_box(steps, max_sizes, voxel_count)
    if crop_shape is not None:
        crop = np.array(crop_shape, float)
    strides, kernels, sizes = [], [], crop
    for level in range(max_levels):
        stride = np.minimum(_select_strides(steps, sizes), 2 if level else stem_stride)
        if level and (stride.max() == 1 or sizes.prod() < _MIN_POSITIONS_TO_DOWNSAMPLE[ndim]):
            break
        steps = steps * stride
        sizes = sizes / stride
        is_spanned = (steps <= _KERNEL_RATIO * steps.min()) & (sizes > 1)
        strides.append(tuple(stride.tolist()))
        kernels.append(tuple(np.where(is_spanned, 3, 1).tolist()))
    unit = np.prod(strides, axis=0)
    rounded = np.maximum(1, np.round(crop / unit)) * unit
    while crop_shape is None and rounded.prod() > 1.15 * voxel_count:
        axis = np.argmax(np.where(rounded > unit, rounded / max_sizes + rounded / crop, 0))
        rounded[axis] -= unit[axis]
    return LevelPlan(strides, kernels, tuple(rounded.astype(int).tolist()))


def estimate_crop_cost(crop_shape: Sequence[int], first_stride: Sequence[int]) -> float:
    """Return the time that a crop takes, as a fraction of a full-sized one's."""
    positions = math.prod(crop_shape) / math.prod(first_stride)
    return positions / _CROP_POSITIONS[len(first_stride), max(first_stride)]


def get_crop_scale(first_stride: Sequence[int]) -> np.ndarray:
    """Return, for a volume's axes, how much larger a crop would be with a stem of stride 2."""
    ndim = len(first_stride)
    ratio = (_CROP_POSITIONS[ndim, 2] / _CROP_POSITIONS[ndim, 1]) ** (1 / ndim) * 2
    return np.where((np.arange(3) < ndim) & (max(first_stride) == 1), ratio, 1)


def _select_strides(steps: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    is_long = sizes >= _MIN_SIZE_TO_DOWNSAMPLE
    finest = steps.min(initial=np.inf, where=is_long)
    return np.where(is_long & (steps < _DOWNSAMPLING_RATIO * finest), 2, 1)


def _find_cubic_box(steps: np.ndarray, max_sizes: np.ndarray, voxel_count: int) -> np.ndarray:
    """Find the box of `voxel_count` voxels that is nearest a cube in space, within `max_sizes`."""
    lengths = np.geomspace(steps.min(), (steps * max_sizes).max(), 400)
    boxes = np.clip(lengths[:, None] / steps, 1, max_sizes)
    return boxes[max(0, np.searchsorted(boxes.prod(axis=1), voxel_count) - 1)]
