"""Apply a box or clicks to a structure, which may have several objects in the slice."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ._blocks import find_block, select_components
from ._buffer import Prompt
from ._marks import Plane
from ._priors import rasterize_box
from ._prompt_segmenter import PromptSegmenter, check_box, check_points
from ._structure import StructureSlices

#: A click belongs to an object if it is within this fraction of the object's size.
_MAX_CLICK_DISTANCE_FRACTION = 0.5
#: A click at this fraction of an object's greatest depth, or deeper, addresses the whole object.
_MIN_CENTER_DEPTH_FRACTION = 0.6
#: A structure is a ring if a hole covers this fraction of its outline.
_MIN_HOLE_FRACTION = 0.03
_MAX_STROKE_POINTS = 3
_SAME_CLICK_PIXELS = 3


def apply_box(
    segmenter: PromptSegmenter, slices: StructureSlices, index: int, box: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the object in `box`, and the slice's mask with it in place of what it redraws."""
    mask = slices.get_mask(index)
    is_in_box = rasterize_box(check_box(box, mask.shape), mask.shape)
    new_object = segmenter.segment_slice(slices.get_image(index), box, spacing=slices.pixel_spacing)
    components, count = ndimage.label(mask)
    sizes, boxed_sizes, overlaps = (
        np.bincount(components[region], minlength=count + 1)
        for region in (mask, is_in_box, new_object)
    )
    is_replaced = (2 * boxed_sizes > sizes) | (2 * overlaps > new_object.sum())
    return new_object, new_object | (mask & ~is_replaced[components])


def apply_clicks(
    segmenter: PromptSegmenter,
    slices: StructureSlices,
    index: int,
    mask: np.ndarray,
    points: np.ndarray,
    is_inside: bool,
) -> tuple[dict[int, np.ndarray], Prompt]:
    """Return the masks by slice after clicks on `mask`, and the prompt that they extend."""
    points, _ = check_points(points, None, mask.shape)
    plane = Plane(slices.axis, index)
    target = _find_clicked_object(mask, points, is_inside)
    if not is_inside and (hole := _find_clicked_hole(slices, index, target, points)).any():
        image, spacing = slices.get_image(index), slices.pixel_spacing
        hole = segmenter.segment_slice(image, points=points, mask=hole, spacing=spacing)
        return {index: mask & ~hole}, Prompt(slices.value, plane, None, (), ())
    prompt = slices.buffer.state.prompt
    if prompt is not None and not is_inside and _is_reverted(prompt, points):
        prompt = None
    if prompt is None or prompt[:2] != (slices.value, plane) or not _is_on_object(prompt, target):
        prompt = Prompt(slices.value, plane, None, (), ())
        if not is_inside and (masks := _remove_object(slices, index, target, points)):
            return masks, prompt
    # The brush may have overruled an earlier click.
    clicks = [c for c in zip(prompt.points, prompt.point_labels) if target[c[0]] == c[1]]  # noqa: B905
    clicks += [(tuple(point), is_inside) for point in points.tolist()]
    all_points, point_labels = zip(*clicks, strict=True)
    new_object = segmenter.segment_slice(
        slices.get_image(index),
        prompt.box,
        all_points,
        point_labels,
        mask=None if is_inside and not target.any() else target,
        spacing=slices.pixel_spacing,
    )
    if not target.any() and slices.find_obstacles(index)[*points.T].all():
        new_object = target  # The clicks have selected another structure, which stays as it is.
    prompt = prompt._replace(points=all_points, point_labels=point_labels)
    return {index: (mask & ~target) | new_object}, prompt


def sample_stroke_points(stroke: np.ndarray) -> np.ndarray:
    """Return a few voxels along a stroke's centre line, of shape (n_points, ndim)."""
    depths = ndimage.distance_transform_edt(np.pad(np.atleast_1d(stroke.squeeze()), 1))
    depths = depths[(slice(1, -1),) * depths.ndim].reshape(stroke.shape)
    points = np.argwhere(depths >= 0.75 * depths.max())
    points = points[np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")]
    fractions = (np.arange(_MAX_STROKE_POINTS) + 0.5) / _MAX_STROKE_POINTS
    return points[np.unique((fractions * len(points)).astype(int))]


def _find_clicked_object(mask: np.ndarray, points: np.ndarray, is_inside: bool) -> np.ndarray:
    """Return the components at the points or, to add to, the nearest one relative to its size."""
    if not (is_inside and mask.any()):
        return select_components(mask, points)
    components, _ = ndimage.label(mask)
    boxes = ndimage.find_objects(components)
    sizes = np.array([max(components[box].shape) for box in boxes])
    pixels = np.argwhere(mask)
    distances = KDTree(points).query(pixels)[0] / sizes[components[mask] - 1]
    component = components == components[mask][distances.argmin()]
    return component & (distances.min() <= _MAX_CLICK_DISTANCE_FRACTION)


def _find_clicked_hole(
    slices: StructureSlices, index: int, target: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Return the hole of a ring, if it is nearer to the points than the ring's outer border."""
    hole = np.zeros_like(target)
    if block := find_block(target, margin=1):
        outline = ndimage.binary_fill_holes(target[block])
        hole[block] = outline & (~target | slices.find_obstacles(index))[block]
        components, _ = ndimage.label(hole)
        hole &= (np.bincount(components.ravel()) >= _MIN_HOLE_FRACTION * outline.sum())[components]
        if hole.any():
            pixels = np.argwhere(hole)
            distances, nearest = KDTree(pixels).query(points)
            depths = np.zeros(target.shape)
            depths[block] = ndimage.distance_transform_edt(outline)
            return select_components(hole, pixels[nearest[distances < depths[*points.T]]])
    return hole


def _is_reverted(prompt: Prompt, points: np.ndarray) -> bool:
    """Return whether removing at `points` takes back the click that selected an object."""
    if prompt.box is not None or not any(prompt.point_labels[:1]):
        return False
    return bool(np.abs(points - prompt.points[0]).max() <= _SAME_CLICK_PIXELS)


def _is_on_object(prompt: Prompt, target: np.ndarray) -> bool:
    if prompt.box is None:
        return any(target[point] for point in prompt.points)
    is_in_box = rasterize_box(check_box(prompt.box, target.shape), target.shape)
    return bool(2 * (target & is_in_box).sum() > target.sum())


def _remove_object(
    slices: StructureSlices, index: int, target: np.ndarray, points: np.ndarray
) -> dict[int, np.ndarray]:
    """Return the masks without a spurious 3D component, if the points are at its centre."""
    block = find_block(target, margin=1)
    if block is None:
        return {}
    depths = np.zeros(target.shape)
    depths[block] = ndimage.distance_transform_edt(target[block])
    if depths[*points.T].max() < _MIN_CENTER_DEPTH_FRACTION * depths.max():
        return {}
    volume = slices.get_volume()
    block = find_block(volume) or ()
    seeds = np.zeros_like(volume)
    seeds[index] = target
    removed = np.zeros_like(volume)
    removed[block] = select_components(volume[block], seeds[block])
    indices = np.flatnonzero(removed.any(axis=(1, 2))).tolist()
    keys = slices.buffer.get_marks(slices.value).get_key_indices(slices.axis)
    rest = volume[index] & ~target
    is_minor_in_slice = rest.sum() > target.sum()
    if index in keys and not is_minor_in_slice:
        return {}
    is_main_part = 2 * removed.sum() > volume.sum() and not set(keys) - {index}
    if len(indices) > 1 and (is_main_part or set(keys) & set(indices) - {index}):
        # Of an object that is attached to the structure's main part, only this slice is removed.
        return {index: rest} if is_minor_in_slice else {}
    return {other: volume[other] & ~removed[other] for other in indices}
