"""Detect thick slices, and the coarsest grid that resolves every class of the training set."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from sksegment.core import Image, map_threads

from ._slice_alignment import THICK_SLICE_RATIO, find_thick_axis

#: The minimum volume-to-surface ratio of a class, in working voxels: a disc of radius 6, or a ball
#: of radius 11.
_MIN_DEPTH_VOXELS = 2.5
#: In 3D, a structure of this depth about fills a training crop. The grid is coarsened towards it
#: until the thinnest class has `_MIN_COARSE_DEPTH_VOXELS`.
_MAX_DEPTH_VOXELS, _MIN_COARSE_DEPTH_VOXELS = 3.5, 1.0
#: Coarsening stops at this image width, as a training crop then spans the image.
_MIN_WIDTH_VOXELS = {2: 140, 3: 64}
#: A smaller factor saves little time and blurs the image.
_MIN_COARSENING = 1.3
_MAX_IMAGES = 16


def find_slice_axis(images: Sequence[Image]) -> int | None:
    """Return the axis normal to thick slices, if most of the images have one."""
    if images[0].ndim == 2:
        return None
    spacing = np.median([image.spacing for image in images], axis=0)
    if np.ptp(spacing) == 0 and spacing[0] == 1:  # The placeholder for an unknown spacing.
        sample = images[:: -(-len(images) // _MAX_IMAGES)]
        thick_fractions = np.mean(map_threads(_detect_thick_axes, sample), axis=0)
        return int(thick_fractions.argmax()) if thick_fractions.max() > 0.5 else None
    return find_thick_axis(spacing)


def _detect_thick_axes(image: Image) -> list[bool]:
    """Return for each axis whether one step changes the image more than several along others."""
    center_box = tuple(slice(max(0, size // 2 - 48), size // 2 + 48) for size in image.shape)
    values = image.channels[0][center_box].astype(np.float32)

    def compute_mean_difference(axis: int, steps: int) -> float:
        axis_first = np.moveaxis(values, axis, 0)
        return (
            float(np.abs(axis_first[steps:] - axis_first[:-steps]).mean())
            if len(axis_first) > steps
            else np.nan
        )

    one_step = np.array([compute_mean_difference(axis, 1) for axis in range(3)])
    several_steps = np.array(
        [compute_mean_difference(axis, THICK_SLICE_RATIO - 1) for axis in range(3)]
    )
    # In noise or fine texture, the difference does not depend on the number of steps.
    return [
        bool(one_step[axis] > np.delete(np.maximum(several_steps, 1.5 * one_step), axis).max())
        for axis in range(3)
    ]


def compute_max_coarsening(
    labels: Sequence[Image],
    ignore_label: int | None,
    finest_spacing: float,
    slice_axis: int | None = None,
) -> float:
    """Return the largest factor on the finest spacing that still resolves the thinnest class.

    The background counts as a class, and a border with unknown voxels as surface, so membranes
    between cells and scribbles both keep the full resolution. In 3D, context matters more than
    resolution if a crop would lie within the thickest structure, so the factor is then larger.
    """
    axes = [axis for axis in range(labels[0].ndim) if axis != slice_axis]
    depths = summarize_class_depths(
        map_threads(
            lambda mask: compute_class_depths(mask.array, {a: mask.spacing[a] for a in axes}),
            labels,
        )
    )
    depths = {label: depth for label, depth in depths.items() if label != ignore_label}
    thinnest = min(depths.values(), default=0)
    spacing = thinnest / _MIN_DEPTH_VOXELS
    if len(axes) == 3:
        thickest = max((depth for label, depth in depths.items() if label), default=0)
        spacing = max(
            spacing, min(thickest / _MAX_DEPTH_VOXELS, thinnest / _MIN_COARSE_DEPTH_VOXELS)
        )
    width = np.median([np.multiply(mask.shape, mask.spacing)[axes].max() for mask in labels])
    spacing = min(spacing, width / _MIN_WIDTH_VOXELS[len(axes)])
    factor = float(spacing / finest_spacing)
    return round(factor, 1) if factor >= _MIN_COARSENING else 1.0


def summarize_class_depths(mask_depths: Iterable[Mapping[int, float]]) -> dict[int, float]:
    """Return the lower quartile of each class's depth, over the masks that contain it."""
    depths = defaultdict(list)
    for depth_by_label in mask_depths:
        for label, depth in depth_by_label.items():
            depths[label].append(depth)
    return {label: float(np.quantile(values, 0.25)) for label, values in depths.items()}


def compute_class_depths(
    labels: np.ndarray, spacing: Mapping[int, float], unknown_label: int | None = None
) -> dict[int, float]:
    """Divide each class's volume by the area of its voxels' outer faces.

    Faces count along the axes that `spacing` has, unless they border on `unknown_label`.
    """
    values, counts = np.unique(labels, return_counts=True)
    surface = np.zeros(len(values))
    for axis, step in spacing.items():
        axis_first = np.moveaxis(labels, axis, 0)
        is_boundary = axis_first[1:] != axis_first[:-1]
        pairs = np.stack([axis_first[1:][is_boundary], axis_first[:-1][is_boundary]])
        if unknown_label is not None:
            pairs = pairs[:, (pairs != unknown_label).all(axis=0)]
        surface += np.bincount(values.searchsorted(pairs.ravel()), minlength=len(values)) / step
    rows = zip(values.tolist(), counts, surface, strict=True)
    return {value: count / area for value, count, area in rows if area}
