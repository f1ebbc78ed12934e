"""Compute the geometry of a series' slices, or report why they do not form a volume."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..._format import FormatError
from ..._geometry import FLIP_LPS
from ._frames import DicomFrame

NO_VOLUME_MESSAGE = (
    "its frames have no positions, so they make no volume; convert it to NIfTI or, if they are "
    "points in time, pass --frames (frames=True in Python)."
)
# The maximum distance, in voxels, of a slice from an even grid. Scanners round positions.
_POSITION_TOLERANCE = np.array([0.25, 0.25, 0.1])
#: A gap that is this many times wider than both adjacent gaps indicates a missing slice.
_MISSING_SLICE_GAP_RATIO = 1.5
#: A series has at least this many slices for each overview that is stored with it.
_SLICES_PER_OVERVIEW = 3
_MAX_OVERVIEWS = 3
#: Planes that are closer than this fraction of a pixel have the same position.
MAX_DUPLICATE_DISTANCE = 0.01


@dataclass(frozen=True)
class StackedSeries:
    """A scan's frames in order, without pixels, so that results can refer to them."""

    frames: list[DicomFrame]
    affine: np.ndarray
    #: If the slices are uneven: each one's position along the affine's third axis.
    positions: np.ndarray | None = None

    @property
    def first(self) -> Any:
        """A dataset with the attributes that the whole series shares."""
        return self.frames[0].dataset


def find_overviews(datasets: list[Any]) -> list[Any]:
    """Find the few overview images that cross the other slices to show their positions."""
    planes = [DicomFrame(dataset, 0).get_plane_affine() for dataset in datasets]
    normals = [
        (d, plane[:3, 2]) for d, plane in zip(datasets, planes, strict=True) if plane is not None
    ]
    if not normals:
        return []
    modal_normal = Counter(tuple(normal.round(2)) for _, normal in normals).most_common(1)[0][0]
    transverse = [
        dataset for dataset, normal in normals if abs(normal @ modal_normal) < np.sqrt(0.5)
    ]
    max_count = min(_MAX_OVERVIEWS, (len(normals) - len(transverse)) // _SLICES_PER_OVERVIEW)
    return transverse if len(transverse) <= max_count else []


def stack_frames(frames: list[DicomFrame]) -> StackedSeries:
    """Sort frames along their normal, and fit the affine, sheared if the gantry was tilted."""
    planes = [frame.get_plane_affine() for frame in frames]
    if len(frames) == 1:
        default_affine = FLIP_LPS @ np.diag([*frames[0].get_pixel_size(), 1, 1])
        affine = default_affine if planes[0] is None else planes[0]
        return StackedSeries(frames, affine * [1, 1, frames[0].get_slice_spacing() or 1, 1])
    if any(plane is None for plane in planes):
        raise FormatError(NO_VOLUME_MESSAGE)
    stack = np.array(planes)
    first = frames[0].dataset
    axis_errors = np.linalg.solve(stack[0, :3, :3], stack[:, :3, :2] - stack[0, :3, :2])
    if np.abs(axis_errors * [first.Columns, first.Rows]).max() > _POSITION_TOLERANCE[0]:
        raise FormatError(
            "its slices differ in orientation or pixel spacing; put each stack in its own "
            "directory."
        )
    offsets = stack[:, :3, 3] @ stack[0, :3, 2]
    order = np.argsort(offsets, kind="stable")
    frames = [frames[index] for index in order]
    origins = stack[order, :3, 3]
    gaps = np.diff(offsets[order])
    if gaps.min() < MAX_DUPLICATE_DISTANCE * min(frames[0].get_pixel_size()):
        raise FormatError(
            f"{_format_adjacent_files(frames, gaps.argmin())} are duplicates at one position, as "
            "with copies of a file; keep one stack in the directory."
        )
    affine = stack[order[0]].copy()
    affine[:3, 2] = (origins[-1] - origins[0]) / len(gaps)
    indices = np.linalg.solve(affine[:3, :3], (origins - origins[0]).T).T
    is_displaced = np.abs(indices - np.outer(range(len(frames)), [0, 0, 1])) > _POSITION_TOLERANCE
    if is_displaced[:, :2].any():
        raise FormatError(
            "its slices are not evenly spaced along one line; put each stack in its own directory."
        )
    if not is_displaced.any():
        return StackedSeries(frames, affine)
    _check_complete(frames, gaps)
    return StackedSeries(frames, affine, indices[:, 2])


def _check_complete(frames: list[DicomFrame], gaps: np.ndarray) -> None:
    """Raise FormatError if uneven gaps come from missing slices, not from a variable spacing."""
    padded_gaps = np.pad(gaps, 1, mode="reflect")
    expected_gaps = np.maximum(padded_gaps[:-2], padded_gaps[2:])
    is_missing = gaps > _MISSING_SLICE_GAP_RATIO * expected_gaps
    spacings = np.abs(np.diff([int(frame.dataset.get("InstanceNumber") or 0) for frame in frames]))
    if not is_missing.any() and spacings.min() == 1:
        # If each skipped instance number accounts for one more gap, the series was even.
        expected_gaps = gaps / spacings
        is_missing = (spacings > 1) & np.allclose(
            expected_gaps, expected_gaps[0], rtol=_POSITION_TOLERANCE[2]
        )
    if is_missing.any():
        index = is_missing.argmax()
        raise FormatError(
            f"its slices are not evenly spaced: {_format_adjacent_files(frames, index)} have a "
            f"gap of {gaps[index]:.4g} mm where others have {expected_gaps[index]:.4g}; add the "
            "missing slices, or resample the series and save it as NIfTI."
        )


def _format_adjacent_files(frames: list[DicomFrame], index: Any) -> str:
    return " and ".join(Path(frame.dataset.filename).name for frame in frames[index : index + 2])
