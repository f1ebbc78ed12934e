"""A simulated user, who sees the reference mask. Each box, click, stroke or end mark is one
interaction.
"""

from functools import partial

import numpy as np
from scipy import ndimage

from sksegment.labelling import CaseEditor

BOX_JITTER = 0.05
#: Below this Dice in a slice, the user draws a new box instead of clicking.
REDRAW_DICE = 0.7
#: The share of a drawing's interactions, after end marks, that are boxes instead of clicks.
BOX_FRACTION = 0.75
STROKE_RADIUS, STROKE_LENGTH = 2, 40


def compute_dice(first, second):
    """Return the Dice of two boolean masks; 1 if both are empty."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return 2 * np.count_nonzero(first & second) / total if total else 1.0


def draw_box(mask, rng):
    """Return a 2D mask's bounding box, with each side moved by up to 5% of its size."""
    pixels = np.argwhere(mask)
    box = np.concatenate([pixels.min(axis=0), pixels.max(axis=0) + 1])
    return tuple(box + rng.uniform(-BOX_JITTER, BOX_JITTER, 4) * np.tile(box[2:] - box[:2], 2))


def compute_depths(mask):
    """Return each pixel's distance to the outside of a 2D mask."""
    depths = np.zeros(mask.shape)
    for block in ndimage.find_objects(mask.view(np.uint8)):
        depths[block] = ndimage.distance_transform_edt(np.pad(mask[block], 1))[1:-1, 1:-1]
    return depths


def select_click(mask, y_true):
    """Return the deepest pixel of the errors in a slice, and whether it is in the structure."""
    depths = np.maximum(compute_depths(mask & ~y_true), compute_depths(y_true & ~mask))
    point = np.unravel_index(depths.argmax(), depths.shape)
    return point, bool(y_true[point])


def draw_stroke(region):
    """Return an error-free stroke through the deepest pixel of a 2D region, along its long axis."""
    center = np.unravel_index(compute_depths(region).argmax(), region.shape)
    components, _ = ndimage.label(region)
    offsets = np.argwhere(components == components[center]) - center
    direction = np.linalg.eigh(offsets.T @ offsets)[1][:, -1]
    along, across = np.abs(offsets @ direction), np.abs(offsets @ [-direction[1], direction[0]])
    stroke = np.zeros_like(region)
    stroke[*(offsets[(along <= STROKE_LENGTH / 2) & (across <= STROKE_RADIUS)] + center).T] = True
    return stroke


def find_largest_component(mask):
    """Return the largest connected component of a non-empty mask."""
    components, _ = ndimage.label(mask)
    return components == np.bincount(components[mask]).argmax()


def find_largest_error(mask, y_true):
    """Return the largest connected region of missed or of spurious voxels."""
    largest = np.zeros_like(mask)
    for block in ndimage.find_objects((mask | y_true).view(np.uint8)):
        for errors in ((y_true & ~mask)[block], (mask & ~y_true)[block]):
            components, count = ndimage.label(errors)
            sizes = np.bincount(components[errors], minlength=count + 1)
            if sizes.max() > largest[block].sum():
                largest[block] = components == sizes.argmax()
    return largest


def select_stroke(values, y_true, value):
    """Return a stroke in the largest error of a structure, in one slice, and its true value."""
    error = find_largest_error(values == value, y_true == value)
    where = (..., error.sum(axis=(0, 1)).argmax()) if error.ndim == 3 else ...
    true_value = np.bincount(y_true[where][error[where]], minlength=1).argmax()
    stroke = np.zeros_like(error)
    if error.any():
        stroke[where] = draw_stroke(error[where] & (y_true[where] == true_value))
    return stroke, int(true_value)


def select_correction(values, y_true, value, boxed_indices, rng):
    """Return the editor's method and its arguments for a structure's largest error.

    That is an end mark if the error lies mostly beyond the structure's ends, and a box if the slice
    is mostly wrong and not in the set `boxed_indices`, to which it is then added. Otherwise it is a
    click, or a stroke where another structure, which clicks leave alone, is in the way.
    """
    mask, expected = values == value, y_true == value
    areas = find_largest_error(mask, expected).sum(axis=(0, 1))
    occupied = np.flatnonzero(expected.any(axis=(0, 1))).tolist()
    for name, end, beyond in (
        ("first", occupied[:1], np.less),
        ("last", occupied[-1:], np.greater),
    ):
        if end and 2 * areas[beyond(np.arange(len(areas)), end)].sum() > areas.sum():
            return CaseEditor.mark_end, value, name, end[0], 2
    # The slice that halves the error's volume.
    index = int(np.searchsorted(areas.cumsum(), areas.sum() / 2))
    mask, expected = mask[..., index], expected[..., index]
    components, _ = ndimage.label(expected)
    missed = np.bincount(components[expected & ~mask], minlength=1)
    if missed.any() and compute_dice(mask, expected) < REDRAW_DICE and index not in boxed_indices:
        boxed_indices.add(index)
        return CaseEditor.add_box, value, draw_box(components == missed.argmax(), rng), index, 2
    point, is_inside = select_click(mask, expected)
    if is_inside and values[*point, index]:
        stroke = np.zeros(values.shape, bool)
        stroke[..., index] = draw_stroke(expected & ~mask)
        return CaseEditor.paint, stroke, value
    return partial(CaseEditor.add_click, is_inside=is_inside), value, point, index, 2


def draw_structures(editor, y_true, outlines, interaction_count, rng):
    """Draw a scan's structures from scratch, and return the number of interactions.

    `outlines` maps each value to the values that its box encloses. Each structure gets two end
    marks, and boxes on evenly spaced slices. The remaining interactions are
    clicks in the largest error of the key slice with the lowest Dice.
    """
    masks = {v: mask for v, values in outlines.items() if (mask := np.isin(y_true, values)).any()}
    extents = {v: np.flatnonzero(mask.any(axis=(0, 1))) for v, mask in masks.items()}
    box_count = max(1, round(BOX_FRACTION * (interaction_count / len(masks) - 2)))
    keys, count = [], 0
    for value, indices in extents.items():
        editor.defer_spreading.set()  # The user waits for the gaps only after each structure.
        positions = (np.arange(box_count) + 0.4) / (box_count - 0.2) * len(indices)
        max_shift = len(indices) / box_count / 4
        for index in np.unique(indices[positions.astype(int)]).tolist():
            # The user boxes several structures on one slice, which shares its embedding.
            shared = [i for _, i in keys if abs(i - index) <= max_shift and i in indices]
            index = min(shared, key=lambda i: abs(i - index), default=index)
            largest = find_largest_component(masks[value][..., index])
            editor.add_box(value, draw_box(largest, rng), index, 2)
            keys.append((value, index))
        editor.mark_end(value, "first", int(indices[0]), 2)
        editor.defer_spreading.clear()
        editor.mark_end(value, "last", int(indices[-1]), 2)
        count += 2

    click_count = interaction_count - count - len(keys)
    click_key_slices(editor, masks, outlines, keys, click_count)
    editor.accept_all()
    return count + len(keys) + max(click_count, 0)


def draw_slices(editor, y_true, outlines, interaction_count, rng, offset):
    """Draw all structures on a few slices, accept only those, and return the interaction count.

    The slices are evenly spaced, from `offset` times their spacing. The empty slice beyond each end
    is accepted as background, which counts as one interaction. The remaining ones are clicks.
    """
    masks = {v: np.isin(y_true, values) for v, values in outlines.items()}
    indices = np.flatnonzero(y_true.any(axis=(0, 1))).tolist()
    empty_indices = [i for i in (indices[0] - 1, indices[-1] + 1) if i in range(y_true.shape[2])]
    slice_count = max(1, int(BOX_FRACTION * interaction_count / len(masks)))
    positions = (np.arange(slice_count) + offset) / slice_count * len(indices)
    key_indices = sorted({indices[int(position)] for position in positions})
    editor.defer_spreading.set()
    keys = [(value, i) for value, mask in masks.items() for i in key_indices if mask[..., i].any()]
    for value, index in keys:
        editor.add_box(
            value, draw_box(find_largest_component(masks[value][..., index]), rng), index, 2
        )
    click_count = max(interaction_count - len(keys) - len(empty_indices), 0)
    click_key_slices(editor, masks, outlines, keys, click_count)
    for index in key_indices + empty_indices:
        editor.accept_slice(index, 2)
    return len(keys) + len(empty_indices) + click_count


def click_key_slices(editor, masks, outlines, keys, click_count):
    """Click in the largest error of the key, a (value, index) pair, with the lowest Dice."""

    def get_slices(key):
        value, index = key
        drawn = editor.get_mask(np.s_[:, :, index : index + 1])[..., 0]
        # A click cannot take another structure's pixels, unless one of the two encloses the other.
        others = [v for v in outlines if v not in outlines[value] and value not in outlines[v]]
        return np.isin(drawn, outlines[value]), masks[value][..., index] & ~np.isin(drawn, others)

    editor.defer_spreading.set()
    click_counts = dict.fromkeys(keys, 0)
    for _ in range(click_count):
        key = max(keys, key=lambda k: (1 - compute_dice(*get_slices(k))) / (1 + click_counts[k]))
        point, is_inside = select_click(*get_slices(key))
        editor.add_click(key[0], point, key[1], 2, is_inside=is_inside)
        click_counts[key] += 1
    editor.defer_spreading.clear()
