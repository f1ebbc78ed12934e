"""Map a scan's axes to the screen's."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from sksegment.core import Image

#: The RAS+ axes of the slider, the rows and the columns in a sagittal, a coronal and an axial view.
_VIEWS = ([0, 2, 1], [1, 2, 0], [2, 1, 0])
#: Above this ratio of slice thickness to pixel size, the acquisition plane is shown.
_THICK_SLICE_RATIO = 1.5
#: A direction gets the letter of each axis with which its cosine exceeds this.
_MIN_COSINE = 0.4


class ScreenAxes(NamedTuple):
    """The array's axes in the order slider, rows, columns; and each array axis's signed step."""

    order: tuple[int, ...]
    scale: tuple[float, ...]


def compute_screen_axes(image: Image, slider_axis: int | None = None) -> ScreenAxes:
    """Select the plane, unless `slider_axis` does, and the flips of the radiological convention."""
    spacing = np.array(image.spacing)
    is_thick = image.ndim == 3 and spacing.max() > _THICK_SLICE_RATIO * np.median(spacing)
    if slider_axis is None and is_thick:
        slider_axis = int(spacing.argmax())
    if not image.has_orientation:
        order = dict.fromkeys([slider_axis or 0, *range(image.ndim)])
        return ScreenAxes(tuple(order), image.spacing)
    directions = image.affine[:3, : image.ndim] / spacing
    if image.ndim == 2:
        normal = np.cross(*directions.T)
    else:
        normal = np.array([0, 0, 1]) if slider_axis is None else directions[:, slider_axis]
    view = _VIEWS[np.abs(normal).argmax()]
    # In the radiological convention, screen axes point left, posterior and inferior (LPI).
    cosines = -directions[view[-image.ndim :]]
    scores = np.abs(cosines)
    if slider_axis is not None:
        scores[0, slider_axis] = image.ndim
    screen_indices, axes = linear_sum_assignment(scores, maximize=True)
    spacing[axes[cosines[screen_indices, axes] < 0]] *= -1
    return ScreenAxes(tuple(axes.tolist()), tuple(spacing.tolist()))


def format_plane_name(image: Image, axis: int) -> str:
    """Return the anatomical name of the slices along `axis`, or else the axis's index."""
    if not image.has_orientation:
        return f"Axis {axis}"
    return ("Sagittal", "Coronal", "Axial")[np.abs(image.affine[:3, axis]).argmax()]


def format_direction(vector: np.ndarray) -> str:
    """Return the letters of a direction in RAS+ coordinates; several if it is oblique."""
    cosines = vector / np.linalg.norm(vector)
    axes = [axis for axis in np.argsort(-np.abs(cosines)) if abs(cosines[axis]) > _MIN_COSINE]
    return "".join(("RAS" if cosines[axis] > 0 else "LPI")[axis] for axis in axes)
