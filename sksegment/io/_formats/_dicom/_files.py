"""Find DICOM files, classify them, and follow their references."""

import math
import os
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from sksegment.core import require

from ..._format import FormatError, has_dicom_signature

#: A directory, a file, or one patient's files in a flat export.
type DicomFiles = Path | tuple[Path, ...]
#: The header key of the files among which a scan was selected, if they are not its whole directory.
PATIENT_FILES = "dicom_patient_files"
SCAN, RTSTRUCT, SEG, OTHER, DAMAGED = "scan", "RTSTRUCT", "SEG", "other", "damaged"
LABEL_KINDS = (RTSTRUCT, SEG)
RTSTRUCT_CLASS = "1.2.840.10008.5.1.4.1.1.481.3"
PARAMETRIC_MAP_CLASS = "1.2.840.10008.5.1.4.1.1.30"
#: The tags of a structure set's own content, which can take seconds to parse.
CONTOUR_TAGS = range(0x30060000, 0x30070000)
_AFTER_POSITION, _AFTER_REFERENCES = range(0x00200033, 2**32), range(0x30060011, 2**32)
_DICOMDIR_CLASS = "1.2.840.10008.1.3.10"
_KINDS_BY_SOP_CLASS = {
    RTSTRUCT_CLASS: RTSTRUCT,
    "1.2.840.10008.5.1.4.1.1.66.4": SEG,
    "1.2.840.10008.5.1.4.1.1.66.7": SEG,  # Label maps.
    PARAMETRIC_MAP_CLASS: SCAN,
}


def load_pydicom() -> Any:
    """Import pydicom."""
    return require("pydicom", "Reading and writing DICOM")


def is_hidden(path: Path) -> bool:
    """Return whether `path` is a hidden file of an operating system or an editor."""
    return path.name.startswith(".") or path.name == "__MACOSX"


def iter_dicom_files(path: DicomFiles, *, depth: float = math.inf) -> Iterator[Path]:
    """List a directory's DICOM files in order of name, or the files themselves."""
    if isinstance(path, tuple):
        yield from path
        return
    if not path.is_dir():
        yield path
    visited = set()
    for directory, directories, names in os.walk(path, followlinks=True):
        if (real_path := Path(directory).resolve()) in visited:
            directories.clear()
            continue
        visited.add(real_path)
        should_descend = len(Path(directory).parts) - len(path.parts) < depth
        directories[:] = sorted(
            name for name in directories if should_descend and not is_hidden(Path(name))
        )
        for file in (Path(directory, name) for name in sorted(names)):
            if is_hidden(file) or not file.is_file():
                continue
            if file.suffix.lower() == ".dcm" or has_dicom_signature(file):
                yield file


def read_dataset(file: Path, stop_at: Container[int] = (), **options: Any) -> Any:
    """Read one file, with or without its preamble, up to the first tag in `stop_at`."""
    pydicom = load_pydicom()
    try:
        with file.open("rb") as stream:
            dataset = pydicom.filereader.read_partial(
                stream, lambda tag, *_: int(tag) in stop_at, force=True, **options
            )
        is_index = dataset.file_meta.get("MediaStorageSOPClassUID") == _DICOMDIR_CLASS
        if not (is_index or (dataset.get("SOPClassUID") and "SOPInstanceUID" in dataset)):
            raise ValueError("it has no SOP class and instance")
    except PermissionError:
        raise
    except Exception as error:
        raise FormatError(
            f"{file.name} is damaged or is not DICOM ({error}); export it again or remove it."
        ) from error
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, uid = dataset.original_encoding[0], pydicom.uid
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def get_object_kind(dataset: Any) -> str:
    """Classify a DICOM object. A truncated slice is still a scan, so that it is reported."""
    sop_class = dataset.get("SOPClassUID") or dataset.file_meta.MediaStorageSOPClassUID
    if sop_class in _KINDS_BY_SOP_CLASS:
        return _KINDS_BY_SOP_CLASS[sop_class]
    return SCAN if "Image Storage" in sop_class.name else OTHER


def _iter_headers(path: DicomFiles, *, depth: float = math.inf) -> Iterator[tuple[Path, str, Any]]:
    """Read just enough of each file to classify it. Damage is left for the reader to report."""
    for file in iter_dicom_files(path, depth=depth):
        try:
            dataset = read_dataset(file, _AFTER_POSITION)
            yield file, get_object_kind(dataset), dataset
        except FormatError:
            yield file, DAMAGED, None


def contains_scan(path: Path, *, depth: float = math.inf) -> bool:
    """Return whether a file or directory has any image slice."""
    return any(kind == SCAN for _, kind, _ in _iter_headers(path, depth=depth))


def list_label_files(path: Path) -> list[Path]:
    """List the structure sets and segmentations in a file or directory."""
    return [file for file, kind, _ in _iter_headers(path) if kind in LABEL_KINDS]


def contains_labels(path: Path) -> bool:
    """Return whether a file or directory has any structure set or segmentation."""
    return any(kind in LABEL_KINDS for _, kind, _ in _iter_headers(path))


def has_only_labels(path: Path) -> bool:
    """Return whether a path has DICOM labels without their scan."""
    return not contains_scan(path) and bool(list_label_files(path))


def list_dicom_cases(root: Path, *, labels: bool) -> list[Path]:
    """List the cases under `root`: itself if it is a series, or else its files and directories."""
    expected_kinds = (*LABEL_KINDS, DAMAGED) if labels else (SCAN, DAMAGED)
    files, series = [], set()
    for file, kind, dataset in _iter_headers(root, depth=0):
        if kind == SCAN and "ImagePositionPatient" in dataset:
            if (uid := dataset.get("SeriesInstanceUID")) in series:
                return [root] if not labels or list_label_files(root) else []
            series.add(uid)
        if kind in expected_kinds:
            files.append(file)
    directories = [path for path in sorted(root.iterdir()) if path.is_dir() and not is_hidden(path)]
    return files + [
        path for path in directories if any(k in expected_kinds for _, k, _ in _iter_headers(path))
    ]


def is_one_study(directories: list[Path]) -> bool:
    """Return whether directories hold series of one patient's study, and are not each labelled."""
    studies = set()
    for directory in directories:
        first: Any = next((d for _, kind, d in _iter_headers(directory) if kind == SCAN), {})
        studies.add((str(first.get("PatientID")), first.get("StudyInstanceUID")))
        if len(studies) > 1 or not first.get("StudyInstanceUID"):
            return False
    return not all(map(list_label_files, directories))


def get_referenced_series(labels: Any) -> set[str]:
    """Return the UIDs of the series on which a structure set or segmentation was drawn."""
    items = [*labels.get("ReferencedSeriesSequence", [])]
    for frame in labels.get("ReferencedFrameOfReferenceSequence", []):
        for study in frame.get("RTReferencedStudySequence", []):
            items += study.get("RTReferencedSeriesSequence", [])
    return {item.get("SeriesInstanceUID") for item in items} - {None, ""}


def find_referenced_series(
    directory: DicomFiles, labels: Path, *, depth: float = math.inf
) -> dict[str, Path]:
    """Find the series in `directory` that `labels` refer to, and the directory of each."""
    if not labels.is_dir() and not (labels.is_file() and has_dicom_signature(labels)):
        return {}
    expected_uids: set[str] = set()
    for file in list_label_files(labels):
        expected_uids |= get_referenced_series(read_dataset(file, _AFTER_REFERENCES))
    series_directories: dict[str, Path] = {}
    for file, kind, dataset in _iter_headers(directory, depth=depth) if expected_uids else ():
        if kind == SCAN and dataset.get("SeriesInstanceUID") in expected_uids:
            series_directories.setdefault(str(dataset.SeriesInstanceUID), file.parent)
            if len(series_directories) == len(expected_uids):
                break
    return series_directories


def find_adjacent_scan(labels: Path) -> tuple[Path, str | None] | None:
    """Find the directory and series of the scan that is stored next to `labels`."""
    directory, depth = (labels, math.inf) if labels.is_dir() else (labels.parent, 1)
    if len(series_directories := find_referenced_series(directory, labels, depth=depth)) == 1:
        series, series_directory = series_directories.popitem()
        return series_directory, series
    return (directory, None) if contains_scan(directory, depth=depth - 1) else None
