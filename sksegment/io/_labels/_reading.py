"""Read and validate masks. Every mask passes through `as_labels`."""

from collections.abc import Iterator, Mapping
from typing import Any

from sksegment.core import Segmentation, TimeSeries

from .._frame_axis import require_single_image
from .._images import as_scan
from ._frames import LabelFrames
from ._inventory import LabelInventory
from ._mapping import LabelMapper, Selection
from ._sources import LabelSource, align_labels, apply_label_names


def read_labels(
    path: LabelSource,
    like: Any = None,
    *,
    threshold: float | None = None,
    structures: Selection = None,
    names: Mapping[int, str] | None = None,
    frames: bool | None = None,
) -> Segmentation | TimeSeries[Segmentation]:
    """Read a mask, a segmentation or a structure set.

    Parameters
    ----------
    path : path-like, list of path-like, or dict of str to path-like
        A file; a directory of DICOM objects, of numbered slices, or of a file for each structure;
        several masks to merge; or each structure's file by its name.
    like : Image, TimeSeries or path-like, optional
        The scan, to whose grid the labels are aligned by physical position.
    threshold : float, optional
        Makes the mask binary: 1 where the value is at least this.
    structures : sequence of str or mapping of str to int, optional
        The structures to read, numbered from 1 or as mapped. The default is all.
    names : mapping of int to str, optional
        Names for the values of a label map that has none.
    frames : bool, optional
        Whether the mask's outermost axis is time, as in `read_image`. By default it is if the
        file says so, or if `like` is a time series of that length.

    Returns
    -------
    Segmentation or TimeSeries of Segmentation
        The structures, each complete. Where they overlap, its ``array`` shows the last of
        `structures`, or else the smaller.

    Raises
    ------
    FileNotFoundError
        If `path` does not exist.
    ValueError
        If a file is damaged, or as in `as_labels`.
    """
    scan = None if like is None else as_scan(like, frames=frames)
    opened = LabelFrames(path, scan, threshold, frames)
    masks = _iter_masks(opened, structures, names)
    return next(masks) if opened.series is None else TimeSeries(masks)


def _iter_masks(
    opened: LabelFrames, structures: Selection, names: Mapping[int, str] | None
) -> Iterator[Segmentation]:
    """Yield each frame's mask on its scan's grid, with one numbering for all the frames."""
    inventories = [LabelInventory.from_mask(apply_label_names(mask, names)) for _, mask in opened]
    mapper = LabelMapper(inventories, structures)
    for (scan, mask), inventory in zip(opened, inventories, strict=True):
        labels = mapper.map_labels(apply_label_names(mask, names), inventory)
        yield labels if scan is None else align_labels(labels, scan)


def as_labels(
    obj: Any,
    like: Any = None,
    *,
    threshold: float | None = None,
    structures: Selection = None,
    names: Mapping[int, str] | None = None,
) -> Segmentation:
    """Convert any accepted form of a mask to a Segmentation.

    Parameters
    ----------
    obj : Image, array-like, or what `read_labels` takes
        The mask. A bare array takes the geometry of `like`.
    like : Image or path-like, optional
        The scan, to whose grid the labels are aligned by physical position.
    threshold : float, optional
        Makes the mask binary: 1 where the value is at least this.
    structures : sequence of str or mapping of str to int, optional
        The structures to keep, as in `read_labels`.
    names : mapping of int to str, optional
        Names for the values of a label map that has none.

    Returns
    -------
    Segmentation
        Integer values, with the structures' names in ``label_names``.

    Raises
    ------
    ValueError
        If the values are not labels, the mask is a time series or is not on the grid of `like`, or
        one of `structures` is missing.

    Examples
    --------
    >>> as_labels([[0.0, 0.9999999998], [2.0, 0.0]]).array.tolist()
    [[0, 1], [2, 0]]
    """
    labels = read_labels(obj, like, threshold=threshold, structures=structures, names=names)
    return require_single_image(labels)
