"""Derive the network, the training budget and the augmentation's strength from the data.

Nothing here depends on the machine or on the clock.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

from sksegment.augmentation import Augmentation
from sksegment.core import map_threads
from sksegment.preprocessing._thickness import compute_class_depths, summarize_class_depths

from ._examples import Example
from ._layout import get_level_widths, plan_levels
from ._volumes import VolumeAxes

_MIN_SCANS_FOR_CONTEXT_SLICES = 20
#: A stem of stride 1 is used if the median class's volume over its surface is below this many
#: voxels, as for a disc or a ball of radius 3.
_MAX_FINE_DEPTH = {2: 1.2, 3: 0.65}
_MAX_MEASURED_SCANS = 32
#: The default batch size, the factor on the steps, and their maximum, by number of axes.
DEFAULT_BATCH_SIZES = {2: 8, 3: 4}
_STEP_FACTORS = {2: 2.6, 3: 1.4}
_MIN_STEPS, _MAX_STEPS = 100, {2: 2600, 3: 1250}
#: Small structures in large crops have few voxels, but need no fewer steps.
_MIN_FINE_STEPS = 250
#: Small images have small crops, but part of a step's time is the same for any crop.
_MIN_CROP_COST = 0.5
#: The passes over the training voxels at which the augmentation's strength is 1. It reaches
#: `_MAX_STRENGTH` at 10 times as many, and the reciprocal at a tenth.
_NEUTRAL_PASS_COUNTS, _MAX_STRENGTH = {2: 20, 3: 250}, 1.6
#: A shorter run cannot fit the strongest augmentation, however few its labels.
_MIN_STEPS_FOR_MAX_STRENGTH = 1500
#: The fraction of crops with random convolutions, at these strengths.
_RANDOM_CONVOLUTION_CURVE = (1.3, _MAX_STRENGTH), (0, 0.5)
_MAGNITUDES = "contrast", "gamma", "bias_field", "remap", "noise", "rotation", "zoom", "elastic"


class NetworkPlan(NamedTuple):
    """The network's levels, the crops' shape along an image's axes, and the 2.5D context."""

    strides: list[tuple[int, ...]]
    kernels: list[tuple[int, ...]]
    widths: tuple[int, ...]
    crop_shape: tuple[int, ...]
    n_context_slices: int


def plan_network(
    examples: Sequence[Example],
    axes: VolumeAxes,
    widths: Sequence[int],
    stem_stride: int | str,
    crop_shape: Sequence[int] | None,
    n_context_slices: int | str,
) -> NetworkPlan:
    """Resolve the estimator's parameters of these names for a training set."""
    ndim = len(axes.convolved_axes)
    if isinstance(stem_stride, str):
        stem_stride = select_stem_stride(examples, ndim)
    widths = get_level_widths(widths, stem_stride)
    strides, kernels, crop = plan_levels(
        examples[0].volume.spacing[:ndim].tolist(),
        np.median([example.volume.shape for example in examples], axis=0)[:ndim].tolist(),
        len(widths),
        None if crop_shape is None else [crop_shape[axis] for axis in axes.convolved_axes],
        stem_stride,
    )
    if isinstance(n_context_slices, str):
        n_context_slices = len(examples) >= _MIN_SCANS_FOR_CONTEXT_SLICES
    n_context_slices = 0 if axes.slice_axis is None else int(n_context_slices)
    widths = tuple(map(int, widths[: len(strides)]))
    return NetworkPlan(strides, kernels, widths, axes.to_image_shape(crop), n_context_slices)


def select_stem_stride(examples: Sequence[Example], ndim: int) -> int:
    """Return 1 if the structures are too small or thin for half resolution, else 2."""
    spacing = dict.fromkeys(range(ndim), 1.0)
    sample = examples[:: -(-len(examples) // _MAX_MEASURED_SCANS)]
    depths: list[float] = []
    for layers in zip(*(example.layers for example in sample), strict=True):
        layer_depths = map_threads(lambda layer: compute_class_depths(layer, spacing, -1), layers)
        depths += [depth for index, depth in summarize_class_depths(layer_depths).items() if index]
    return 1 if depths and np.median(depths) < _MAX_FINE_DEPTH[ndim] else 2


def compute_crop_count(
    examples: Sequence[Example], first_stride: Sequence[int], crop_cost: float
) -> float:
    """Return the default number of training crops, which grows slowly with the amount of labels."""
    ndim, is_fine = len(first_stride), max(first_stride) == 1 and crop_cost >= _MIN_CROP_COST
    min_steps = _MIN_FINE_STEPS if is_fine else _MIN_STEPS
    voxel_count = sum(math.prod(example.volume.shape) for example in examples)
    foreground_count = sum(example.foreground_size for example in examples)
    step_count = _STEP_FACTORS[ndim] * (float(voxel_count) * float(foreground_count)) ** 0.25
    max_steps = _MAX_STEPS[ndim] / float(np.clip(crop_cost, _MIN_CROP_COST, 1))
    return min(max(step_count, min_steps), max_steps) * DEFAULT_BATCH_SIZES[ndim]


def select_augmentation_strength(
    examples: Sequence[Example], crop_shape: Sequence[int], crop_count: float, ndim: int
) -> float:
    """Return a factor that grows with how often training passes over the same voxels."""
    voxel_count = sum(math.prod(example.volume.shape) for example in examples)
    pass_count = crop_count * math.prod(crop_shape) / voxel_count
    max_exponent = min(crop_count / DEFAULT_BATCH_SIZES[ndim] / _MIN_STEPS_FOR_MAX_STRENGTH, 1)
    # Only a short run underfits in 2D, however many labels there are.
    min_exponent = max_exponent - 1 if ndim == 2 else -1
    exponent = math.log10(pass_count / _NEUTRAL_PASS_COUNTS[ndim])
    exponent = min(max(exponent, min_exponent), max_exponent)
    return round(_MAX_STRENGTH**exponent, 2)


def scale_augmentation(augmentation: Augmentation, strength: float) -> Augmentation:
    """Return a copy in which the magnitudes that are at their defaults follow `strength`."""
    defaults, settings = Augmentation().get_params(), augmentation.get_params()
    scaled = {name: defaults[name] * strength for name in _MAGNITUDES}
    scaled["random_convolution"] = float(np.interp(strength, *_RANDOM_CONVOLUTION_CURVE))
    return clone(augmentation).set_params(
        **{name: value for name, value in scaled.items() if settings[name] == defaults[name]}
    )
