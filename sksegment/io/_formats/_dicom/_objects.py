"""Choose the RTSTRUCT or SEG that belongs to a scan, and read it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from sksegment.core import Image, TimeSeries, count_values
from sksegment.core._time_series import get_frames

from ..._format import FormatError
from ..._geometry import UNPLACED, blank
from ..._structures import StructureSet
from ._derived import MANUFACTURER
from ._files import (
    LABEL_KINDS,
    RTSTRUCT,
    contains_scan,
    find_adjacent_scan,
    get_object_kind,
    get_referenced_series,
    list_label_files,
    read_dataset,
)
from ._rtstruct import read_rtstruct
from ._seg import read_seg
from ._series import read_series

#: An image series with more distinct values than this is a scan, not a mask.
_MAX_MASK_VALUES = 64


def read_labels(path: Path, like: Image | None) -> Image | TimeSeries | StructureSet:
    """Read a file, all the objects in a directory that belong to the scan, or a mask series."""
    files = list_label_files(path) if path.is_dir() else [path]
    datasets = [read_dataset(file) for file in files]
    if not datasets or get_object_kind(datasets[0]) not in LABEL_KINDS:
        return read_mask_series(path)
    if like is None:
        if len(datasets) == 1 and get_object_kind(datasets[0]) != RTSTRUCT:
            check_complete(datasets[0])
            return _read_segments(datasets[0], None)
        like = _read_adjacent_scan(path)
    if UNPLACED in like.header:
        raise FormatError(f"{like.title} has no position to align it by; use the DICOM series.")
    scan = like.header["dicom"].first if "dicom" in like.header else None
    if scan is not None and not any(is_same_patient(scan, dataset) for dataset in datasets):
        raise FormatError(
            f"it belongs to another patient than {like.name}: their PatientID or, without one, "
            "their PatientName differs; pair it with its own series."
        )
    if scan is not None and not (datasets := select_matching_objects(scan, datasets)):
        raise FormatError(
            f"it was drawn on another scan than {like.name}: neither its series nor its frame of "
            "reference matches; pair it with its own series."
        )
    grid, structures = blank(like), []
    for dataset in datasets:
        check_complete(dataset)
        if get_object_kind(dataset) == RTSTRUCT:
            structure_set = read_rtstruct(
                dataset, grid, is_referenced_series=_has_series_reference(dataset, scan)
            )
        else:
            structure_set = _read_segments(dataset, grid)
        source = os.path.relpath(dataset.filename, path)
        structures += [replace(structure, source=source) for structure in structure_set.structures]
    return StructureSet(grid, structures)


def read_mask_series(path: Path) -> Image | TimeSeries:
    """Read a mask that is stored as an ordinary image series."""
    if contains_scan(path):
        mask = read_series(path)
        values = get_frames(mask)[0].array
        if values.dtype.kind != "f" and len(count_values(values)) <= _MAX_MASK_VALUES:
            return mask
    raise FormatError("it holds no RTSTRUCT or SEG; give one, or a mask in another format.")


def _read_segments(dataset: Any, grid: Image | None) -> StructureSet:
    """Read a SEG. It has no approval status, so only this package's own count as unreviewed."""
    structure_set = read_seg(dataset, grid)
    generator = MANUFACTURER if dataset.get("Manufacturer") == MANUFACTURER else ""
    structures = [replace(s, generator=generator) for s in structure_set.structures]
    return StructureSet(structure_set.grid, structures)


def _read_adjacent_scan(path: Path) -> Image:
    if not (location := find_adjacent_scan(path)):
        raise FormatError(
            "it has no grid of its own, and its series is not beside it; give the scan with "
            "--images (like in Python)."
        )
    scan = read_series(*location)
    if isinstance(scan, TimeSeries):
        raise FormatError("its scan is a time series; give it with --images (like in Python).")
    scan.name = str(location[0])
    return scan


def select_matching_objects(scan: Any, datasets: list[Any]) -> list[Any]:
    """Select the patient's objects that refer to `scan`'s series, or else share its frame."""
    datasets = [dataset for dataset in datasets if is_same_patient(scan, dataset)]
    referring = [dataset for dataset in datasets if _has_series_reference(dataset, scan)]
    return referring or [
        dataset for dataset in datasets if _has_same_frame_of_reference(dataset, scan)
    ]


def is_same_patient(first: Any, second: Any) -> bool:
    """Compare two objects' PatientID or, where one lacks it, their PatientName."""
    for keyword in ("PatientID", "PatientName"):
        values = {str(item.get(keyword) or "").strip(" ^").casefold() for item in (first, second)}
        if "" not in values:
            return len(values) == 1
    return True


def _has_series_reference(labels: Any, scan: Any) -> bool:
    return scan is not None and scan.get("SeriesInstanceUID") in get_referenced_series(labels)


def _has_same_frame_of_reference(labels: Any, scan: Any) -> bool:
    items = [labels, *labels.get("ReferencedFrameOfReferenceSequence", [])]
    frames = {item.get("FrameOfReferenceUID") for item in items}
    frames |= {
        roi.get("ReferencedFrameOfReferenceUID")
        for roi in labels.get("StructureSetROISequence", [])
    }
    return scan.get("FrameOfReferenceUID") in frames - {None, ""}


def check_complete(dataset: Any) -> None:
    """Reject a truncated file. pydicom reads it silently, which would drop the last contours."""
    last = dataset.get_item(max(dataset.keys()))
    is_truncated = (
        last.is_raw and last.length != 0xFFFFFFFF and len(last.value or b"") < last.length
    )
    if is_truncated or not ("PixelData" in dataset or "ROIContourSequence" in dataset):
        raise FormatError("it is truncated; copy or export it again.")
