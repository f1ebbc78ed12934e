"""Choose a directory's series and read it."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from sksegment._utils.text import format_truncated_list
from sksegment.core import Header, Image, TimeSeries

from ..._alignment import TOLERANCE
from ..._format import FormatError
from ..._geometry import from_volume, has_shear
from ..._label_values import COLOR
from ..._limits import check_size
from ._files import (
    CONTOUR_TAGS,
    PARAMETRIC_MAP_CLASS,
    PATIENT_FILES,
    SCAN,
    DicomFiles,
    get_object_kind,
    iter_dicom_files,
    read_dataset,
)
from ._frames import DicomFrame, count_frames, get_pixel_keyword
from ._pixels import discard_pixel_data, read_values
from ._references import SOURCE_PLANES
from ._series_selection import match_series
from ._stacking import NO_VOLUME_MESSAGE, StackedSeries, find_overviews, stack_frames
from ._volumes import split_volumes

REGULAR, TILTED, UNEVEN = "regular", "tilted", "uneven"
_PER_FRAME_GROUPS = "PerFrameFunctionalGroupsSequence"


def read_series(
    path: Path, series: str | int | None = None, frames: bool = False, files: tuple[Path, ...] = ()
) -> Image | TimeSeries:
    """Read a directory's series, or one file, with axes (column, row, slice).

    With `frames`, the planes of an object without positions or timing are frames in time. With
    `files`, only those files of the directory are read.
    """
    planes, left_out = _find_series(files or path, series)
    volumes, times = _stack_volumes(planes, frames)
    if left_out:
        warnings.warn(
            f"{path}: {', '.join(left_out)} left out, as an overview image that is not a slice of "
            "the series.",
            stacklevel=2,
        )
    if len(volumes) == 1:
        image: Image | TimeSeries = _read_channels(volumes[0], files)
    else:
        image = TimeSeries((_read_channels(volume, files) for volume in volumes), times)
    for plane in planes:
        discard_pixel_data(plane.dataset)
    return image


def _stack_volumes(
    planes: list[DicomFrame], frames: bool
) -> tuple[list[list[StackedSeries]], np.ndarray | None]:
    """Return each frame's stacked channels, which all have one grid, and the frames' times."""
    by_frame, times = split_volumes(planes, frames)
    volumes = [list(map(stack_frames, channels)) for channels in by_frame]
    affines = np.array([stacked.affine for channels in volumes for stacked in channels])
    errors = np.linalg.solve(affines[0], affines) - np.eye(4)
    if np.abs(errors).max() > TOLERANCE:
        raise FormatError(
            "its volumes differ in position, orientation or pixel spacing; put each stack in its "
            "own directory."
        )
    return volumes, times


def _read_channels(channels: list[StackedSeries], files: tuple[Path, ...]) -> Image:
    stacked = channels[0]
    first = stacked.frames[0]
    arrays = [read_values(channel.frames) for channel in channels]
    values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)
    planes = (plane for channel in channels for plane in channel.frames)
    header = {
        "dicom": stacked,
        PATIENT_FILES: files,
        "modality": first.dataset.get("Modality"),
        COLOR: len(channels) == 1 and values.shape[-1] == 3,
        SOURCE_PLANES: {(plane.dataset.SOPInstanceUID, plane.index + 1) for plane in planes},
    }
    if first.find_pixel_size(standard_tags_only=True) is None:
        header[Header.FORMAT_1_AFFINE] = stacked.affine / [*first.get_pixel_size(), 1, 1]
    return from_volume(
        values.transpose(2, 1, 0, 3),
        stacked.affine,
        header=header,
        has_spacing=first.find_pixel_size() is not None,
        has_orientation=first.get_plane_affine() is not None,
        slice_positions=stacked.positions,
    )


def detect_series_layout(path: DicomFiles, series: str | int | None = None) -> str:
    """Classify a series' slice geometry from its headers. The reader reports any errors."""
    try:
        volumes, _ = _stack_volumes(_find_series(path, series)[0], frames=False)
    except ValueError, AttributeError, TypeError, OSError:
        return REGULAR
    stacked = volumes[0][0]
    if stacked.positions is not None and len(volumes) == 1:
        return UNEVEN
    return TILTED if has_shear(stacked.affine) else REGULAR


def _find_series(path: DicomFiles, series: str | int | None) -> tuple[list[DicomFrame], list[str]]:
    """Return a series' planes, and the names of its files that are not slices."""
    datasets_by_series = defaultdict(list)
    for file in iter_dicom_files(path):
        # Deferred, so that other series cost only their headers.
        dataset = read_dataset(file, CONTOUR_TAGS, defer_size=2**14)
        if get_object_kind(dataset) == SCAN:
            if get_pixel_keyword(dataset) is None:
                raise FormatError(f"{file.name} has no pixels; copy or export it again.")
            key = _get_patient_id(dataset), dataset.get("SeriesInstanceUID")
            datasets_by_series[key].append(dataset)
    selected = _select_series(list(datasets_by_series.values()), series)
    slices = [dataset for dataset in selected if not _is_auxiliary_image(dataset)] or selected
    slice_ids = set(map(id, slices)) - set(map(id, find_overviews(slices)))
    datasets = [dataset for dataset in slices if id(dataset) in slice_ids]
    _check_slices_match(datasets)
    return [DicomFrame(d, i) for d in datasets for i in range(count_frames(d))], [
        Path(dataset.filename).name for dataset in selected if id(dataset) not in slice_ids
    ]


def _check_slices_match(datasets: list[Any]) -> None:
    first = datasets[0]
    if "MOSAIC" in (first.get("ImageType") or ()):
        raise FormatError("it is a Siemens mosaic; convert it to NIfTI with dcm2niix.")
    if len({(d.Rows, d.Columns, d.get("SamplesPerPixel", 1)) for d in datasets}) > 1:
        raise FormatError("its slices differ in size; put each stack in its own directory.")
    count = sum(map(count_frames, datasets))
    check_size((first.Columns, first.Rows, count, first.get("SamplesPerPixel", 1)))
    counts = [(count_frames(d), len(d.get(_PER_FRAME_GROUPS, [0]))) for d in datasets]
    is_clip = len(datasets) == 1 and _PER_FRAME_GROUPS not in first
    if not is_clip and any(frame_count > described for frame_count, described in counts):
        raise FormatError(NO_VOLUME_MESSAGE)


def _is_auxiliary_image(dataset: Any) -> bool:
    """Detect a scout view or a screen capture, such as a dose report, or a parametric map."""
    if dataset.SOPClassUID == PARAMETRIC_MAP_CLASS:
        return True
    capture = "Secondary Capture" in dataset.SOPClassUID.name
    if capture and "ImagePositionPatient" not in dataset:
        return True
    return "LOCALIZER" in (dataset.get("ImageType") or ())


def _get_patient_id(dataset: Any) -> str:
    return str(dataset.get("PatientID") or "").strip()


def _select_series(candidates: list[list[Any]], series: str | int | None) -> list[Any]:
    if not candidates:
        raise FormatError(
            "it holds no DICOM image slices; give the directory of a series, or a file."
        )
    volumes = [stack for stack in candidates if not all(map(_is_auxiliary_image, stack))]
    if series is None:
        matches = volumes or candidates
    else:
        matches = match_series(volumes, series) or match_series(candidates, series)
    if len(matches) == 1:
        return matches[0]
    files_by_patient = {_get_patient_id(stack[0]): stack[0].filename for stack in matches}
    if len(files_by_patient) > 1:
        raise FormatError(
            f"it holds the scans of {len(files_by_patient)} patients, by the PatientID of "
            f"{format_truncated_list([*files_by_patient.values()])}; give each patient a directory."
        )
    cause = f"holds {len(matches)} series" + ("" if series is None else f" that match {series!r}")
    choices = "; ".join(
        f"number {first.get('SeriesNumber')}, {first.get('Modality')!r}, "
        f"{first.get('SeriesDescription', '')!r}, {len(others) + 1} files, "
        f"UID {first.get('SeriesInstanceUID')}"
        for first, *others in matches or candidates
    )
    raise FormatError(f"it {cause}; choose one with --series (series in Python): {choices}.")
