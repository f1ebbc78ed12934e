"""Extract a scan's orthogonal planes, oriented in the radiological convention."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from nibabel.orientations import io_orientation

from ..core import Image, Segmentation
from ..io import UNPLACED
from ._slice_selection import SliceSelector

# Each view's normal, rows and columns, as RAS axes. Rows and columns run opposite to their axis: up
# is anterior or superior, and left is the patient's right or anterior.
_VIEWS = {"axial": (2, 1, 0), "coronal": (1, 2, 0), "sagittal": (0, 2, 1)}


class Plane(NamedTuple):
    """One slice of a scan and of its masks, with rows from top to bottom.

    Attributes
    ----------
    title : str
        "axial", "coronal" or "sagittal"; the axis, if the scan has no orientation.
    position : tuple of int
        The voxel of the scan that all the planes pass through.
    axis : int or None
        The scan's axis that is normal to the plane. None for a 2D image.
    size : (float, float)
        The width and the height in millimetres.
    sides : str
        The directions at the left and at the top, such as "RA", if they are known.
    grey : ndarray of shape (n_rows, n_columns)
        The scan's values.
    window : (float, float)
        The values to show as black and as white.
    y_pred : ndarray of shape (n_rows, n_columns)
        The prediction's label map, in which structures that overlap hide each other.
    y_true : ndarray of shape (n_rows, n_columns) or None
        The ground truth's label map.
    predicted_masks : dict of int to ndarray of bool
        The full mask of each predicted structure in the plane, by label value, largest first.
    true_masks : dict of int to ndarray of bool
        The same for the ground truth. Empty if there is none.
    extra : ndarray of shape (n_rows, n_columns) or None
        The plane of the array that was given as `extra`.
    """

    title: str
    position: tuple[int, ...]
    axis: int | None
    size: tuple[float, float]
    sides: str
    grey: np.ndarray
    window: tuple[float, float]
    y_pred: np.ndarray
    y_true: np.ndarray | None
    predicted_masks: dict[int, np.ndarray]
    true_masks: dict[int, np.ndarray]
    extra: np.ndarray | None


class _PlaneView(NamedTuple):
    title: str
    sides: str
    normal: int | None
    rows: int
    columns: int
    steps: Sequence[int]

    def extract_plane(
        self, array: np.ndarray, box: Sequence[slice], position: Sequence[int]
    ) -> np.ndarray:
        return self._reorient_slab(array[self._get_slab(box, position)])

    def extract_structures(
        self, mask: Image, labels: Sequence[int], box: Sequence[slice], position: Sequence[int]
    ) -> dict[int, np.ndarray]:
        structures, slab = Segmentation.of(mask), self._get_slab(box, position)
        planes = [(label, self._reorient_slab(structures.mask(label, slab))) for label in labels]
        planes.sort(key=lambda item: -np.count_nonzero(item[1]))
        return {label: plane for label, plane in planes if plane.any()}

    def _get_slab(self, box: Sequence[slice], position: Sequence[int]) -> tuple[slice, ...]:
        return tuple(
            slice(index, index + 1) if axis == self.normal else axis_slice
            for axis, (index, axis_slice) in enumerate(zip(position, box, strict=True))
        )

    def _reorient_slab(self, slab: np.ndarray) -> np.ndarray:
        plane = slab if self.normal is None else slab.squeeze(self.normal)
        plane = plane if self.rows < self.columns else plane.T
        return plane[:: self.steps[self.rows], :: self.steps[self.columns]]


def _iter_views(image: Image) -> Iterator[_PlaneView]:
    if image.ndim == 2:
        yield _PlaneView("", "", None, 0, 1, (1, 1))
    elif UNPLACED in image.header:  # Without an orientation, anatomical names do not apply.
        for normal, rows, columns in ((0, 1, 2), (1, 0, 2), (2, 0, 1)):
            yield _PlaneView(f"axis {normal}", "", normal, rows, columns, (1, 1, 1))
    else:
        orientation = io_orientation(image.affine).astype(int)
        array_axes = np.argsort(orientation[:, 0])
        for title, world_axes in _VIEWS.items():
            normal, rows, columns = array_axes[list(world_axes)].tolist()
            sides = "RAS"[world_axes[2]] + "RAS"[world_axes[1]]
            yield _PlaneView(title, sides, normal, rows, columns, (-orientation[:, 1]).tolist())


def cut_planes(
    image: Image,
    y_pred: Image,
    y_true: Image | None,
    labels: Sequence[int],
    *,
    position: Sequence[int] | None = None,
    zoom: bool = False,
    channel: int = 0,
    window: tuple[float, float] | None = None,
    extra: np.ndarray | None = None,
) -> list[Plane]:
    """Extract three orthogonal planes of a volume, or the single plane of a 2D image.

    Parameters
    ----------
    image : Image
        The scan.
    y_pred : Image
        The prediction, on the scan's grid.
    y_true : Image or None
        The ground truth, on the same grid.
    labels : sequence of int
        The values of the structures to show.
    position : sequence of int, optional
        The voxel that the planes pass through. The default shows the most structures and errors.
    zoom : bool, default=False
        Whether to crop the planes to the surroundings of the structures.
    channel : int, default=0
        The channel of the image to show.
    window : (float, float), optional
        The values shown as black and white. The default is the planes' percentiles 1 and 99.5.
    extra : ndarray, optional
        An additional array on the scan's grid to extract planes from, such as an uncertainty map.

    Returns
    -------
    list of Plane
        The planes that `OverlayDisplay` and the report draw. Those of the scan and of the label
        maps are views, not copies.

    Raises
    ------
    ValueError
        If `channel`, `position` or `window` is out of range.

    Examples
    --------
    >>> mask = Image(np.ones((8, 6, 4), dtype=int), spacing=(1, 1, 5))
    >>> [(plane.title, plane.size) for plane in cut_planes(mask, mask, None, [1])]
    [('axial', (8.0, 6.0)), ('coronal', (8.0, 20.0)), ('sagittal', (6.0, 20.0))]
    """
    if not 0 <= channel < image.n_channels:
        raise ValueError(
            f"{image.title}: channel must be 0 to {image.n_channels - 1}; got {channel}."
        )
    if window is not None and not -np.inf < window[0] < window[1] < np.inf:
        raise ValueError(f"window must be two finite values, the lower first; got {window}.")
    selector = SliceSelector(y_pred, y_true or y_pred, labels)
    voxel = selector.select_position() if position is None else tuple(map(int, position))
    if len(voxel) != image.ndim or np.floor_divide(voxel, image.shape).any():
        raise ValueError(f"position must be a voxel of the grid {image.shape}; got {position}.")
    box = selector.compute_zoom_box() if zoom else [slice(0, size) for size in image.shape]
    lengths = [(s.stop - s.start) * step for s, step in zip(box, image.spacing, strict=True)]
    views = list(_iter_views(image))
    intensity_planes = [view.extract_plane(image.channels[channel], box, voxel) for view in views]
    window = window or _compute_window(intensity_planes)
    return [
        Plane(
            view.title,
            voxel,
            view.normal,
            (lengths[view.columns], lengths[view.rows]),
            view.sides,
            grey,
            window,
            view.extract_plane(y_pred.array, box, voxel),
            None if y_true is None else view.extract_plane(y_true.array, box, voxel),
            view.extract_structures(y_pred, labels, box, voxel),
            {} if y_true is None else view.extract_structures(y_true, labels, box, voxel),
            None if extra is None else view.extract_plane(extra, box, voxel),
        )
        for view, grey in zip(views, intensity_planes, strict=True)
    ]


def _compute_window(intensity_planes: list[np.ndarray]) -> tuple[float, float]:
    finite = np.concatenate([grey[np.isfinite(grey)] for grey in intensity_planes], dtype=float)
    low, high = np.percentile(finite, [1, 99.5]) if finite.size else (0, 0)
    if low == high:  # A constant image, except perhaps for a few bright voxels.
        high = finite.max(initial=low)
    return float(low), float(high if high > low else low + max(1, abs(low)))


def outline(inside: np.ndarray) -> np.ndarray:
    """Compute the contour of a 2D mask, as line segments along pixel edges.

    Parameters
    ----------
    inside : ndarray of bool of shape (n_rows, n_columns)
        The mask.

    Returns
    -------
    ndarray of int of shape (n_segments, 2, 2)
        Both end points of each segment, as the (column, row) of a pixel's upper left corner.

    Examples
    --------
    >>> outline(np.array([[True, True]])).tolist()
    [[[0, 0], [2, 0]], [[0, 1], [2, 1]], [[0, 0], [0, 1]], [[2, 0], [2, 1]]]
    """

    def find_horizontal_edges(mask: np.ndarray) -> np.ndarray:
        edges = np.diff(np.pad(mask, 1), axis=0)
        return np.argwhere(np.diff(edges, axis=1)).reshape(-1, 2, 2)

    return np.concatenate(
        [find_horizontal_edges(inside)[..., ::-1], find_horizontal_edges(inside.T)]
    )
