"""Add structures to a copy of a patient's own structure set."""

import itertools
import os
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any

from sksegment.core import Image

from ..._format import FormatError, wrap_read_errors
from ..._structure_names import normalize_name, parse_placeholder_value
from ._derived import IDENTITY_KEYWORDS, MAX_NAME_BYTES, make_item, prepare_export
from ._files import (
    PATIENT_FILES,
    RTSTRUCT,
    get_object_kind,
    get_referenced_series,
    iter_dicom_files,
    load_pydicom,
    read_dataset,
)
from ._objects import check_complete, is_same_patient, select_matching_objects
from ._rtstruct import read_rtstruct
from ._rtstruct_writing import ROI_SEQUENCES, add_regions, save_rtstruct

_FROM_CONTOURS = range(0x30060039, 2**32)
# Attributes that approve or sign the original, and so must not be copied.
_APPROVAL_KEYWORDS = (
    "ReviewDate",
    "ReviewTime",
    "ReviewerName",
    "DigitalSignaturesSequence",
    "MACParametersSequence",
)
_UTF8 = "ISO_IR 192"


def find_structure_set(scan: Image, where: str | os.PathLike[str] | None = None) -> Path | None:
    """Find the RTSTRUCT that was drawn on a scan.

    Parameters
    ----------
    scan : Image
        A DICOM series, or a mask on its grid.
    where : path-like, optional
        A file or directory to search. The default is the scan's directory, and then the files
        beside it.

    Returns
    -------
    Path or None
        The file, or None if there is none.

    Raises
    ------
    FileNotFoundError
        If `where` does not exist.
    ValueError
        If the scan is not DICOM, or has several structure sets.
    """
    if "dicom" not in scan.header:
        raise ValueError(f"{scan.title} is not DICOM, so it has no structure set to append to.")
    series = scan.header["dicom"]
    scan_files = {Path(frame.dataset.filename) for frame in series.frames}
    search_path = Path(where or scan.name or "")
    if not search_path.exists():
        raise FileNotFoundError(f"{search_path} does not exist; check the path.")
    if where is None and scan.header.get(PATIENT_FILES):
        searches = [iter_dicom_files(scan.header[PATIENT_FILES])]
    else:
        searches = [
            iter_dicom_files(search_path),
            *([] if where else [iter_dicom_files(search_path.parent, depth=0)]),
        ]
    for files in searches:
        with wrap_read_errors(search_path):
            datasets = [
                read_dataset(file, _FROM_CONTOURS) for file in files if file not in scan_files
            ]
        matches = _select_matching_sets(
            series.first, [d for d in datasets if get_object_kind(d) == RTSTRUCT]
        )
        if len(matches) > 1:
            names = ", ".join(str(dataset.filename) for dataset in matches)
            raise ValueError(f"{scan.title} has several structure sets ({names}); name one.")
        if matches:
            return Path(matches[0].filename)
    return None


def _select_matching_sets(scan: Any, datasets: list[Any]) -> list[Any]:
    """Select the matching sets, except those of another series in the same frame of reference."""
    return select_matching_objects(
        scan,
        [
            dataset
            for dataset in datasets
            if not (uids := get_referenced_series(dataset)) or scan.get("SeriesInstanceUID") in uids
        ],
    )


def append_to_rtstruct(mask: Image, original: Path, path: Path) -> None:
    """Write a new, unapproved structure set with the original's regions and the mask's."""
    series, labels, structures = prepare_export(mask)
    with wrap_read_errors(original):
        dataset = read_dataset(original)
        if get_object_kind(dataset) != RTSTRUCT:
            raise FormatError("it is not an RTSTRUCT, so nothing can be appended to it.")
        check_complete(dataset)
        if not is_same_patient(series.first, dataset):
            raise FormatError("it belongs to another patient; append to this scan's own.")
        if not _select_matching_sets(series.first, [dataset]):
            raise FormatError("it was drawn on another scan; append to this scan's own.")
        if not get_referenced_series(dataset):
            # Only its contours identify its series: rasterizing raises if they miss the slices.
            for region in read_rtstruct(dataset, mask, is_referenced_series=False).structures:
                region.voxels()
    texts = [repr((info.name, info.codes)) for info in structures.values()]
    if not all(map(str.isascii, texts)) and dataset.get("SpecificCharacterSet") != _UTF8:
        dataset.decode()
        dataset.SpecificCharacterSet = _UTF8
    _reset_identity(dataset)
    # Planning systems and anonymisers leave out some of what the standard requires.
    for keyword in IDENTITY_KEYWORDS:
        dataset.setdefault(keyword, str(series.first.get(keyword) or ""))
    dataset.setdefault("OperatorsName", "")
    used_names = {
        normalize_name(str(roi.get("ROIName", ""))) for roi in dataset.StructureSetROISequence
    }
    renamed = [
        value for value, info in structures.items() if normalize_name(info.name) in used_names
    ]
    # "Label 1" would be read back as the value 1, which one of the set's own regions has.
    used_names |= {
        normalize_name(info.name)
        for info in structures.values()
        if parse_placeholder_value(info.name)
    }
    roi_names = {}
    for value, info in structures.items():
        roi_names[value] = make_unique_name(info.name, used_names)
        used_names.add(normalize_name(roi_names[value]))
    if renamed:
        warnings.warn(
            f"{original} has structures of the same names, so the new ones are called "
            f"{', '.join(repr(roi_names[value]) for value in renamed)}.",
            stacklevel=3,
        )
    numbers = dict(zip(structures, itertools.count(_find_max_roi_number(dataset) + 1)))
    add_regions(dataset, series, labels, structures, numbers, roi_names)
    save_rtstruct(dataset, path)


def _reset_identity(dataset: Any) -> None:
    """Assign new UIDs and dates, so that no archive mistakes the copy for the original."""
    new_uid, now = load_pydicom().uid.generate_uid, datetime.now()
    dataset.PredecessorStructureSetSequence = [
        make_item(
            ReferencedSOPClassUID=dataset.SOPClassUID,
            ReferencedSOPInstanceUID=dataset.SOPInstanceUID,
        )
    ]
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = new_uid(None)
    dataset.SeriesInstanceUID = new_uid(None)
    dataset.StructureSetDate = dataset.InstanceCreationDate = f"{now:%Y%m%d}"
    dataset.StructureSetTime = dataset.InstanceCreationTime = f"{now:%H%M%S}"
    dataset.ApprovalStatus = "UNAPPROVED"
    for keyword in _APPROVAL_KEYWORDS:
        dataset.pop(keyword, None)
    for keyword in ROI_SEQUENCES:
        dataset.setdefault(keyword, [])


def make_unique_name(name: str, used_names: set[str]) -> str:
    """Return `name`, with a suffix if it is used: planning systems require unique names."""
    stem = name.encode()[: MAX_NAME_BYTES - len("_auto99")].decode(errors="ignore")
    others = (f"{stem}_auto{number if number > 1 else ''}" for number in itertools.count(1))
    return next(
        candidate
        for candidate in itertools.chain([name], others)
        if normalize_name(candidate) not in used_names
    )


def _find_max_roi_number(dataset: Any) -> int:
    items = [item for keyword in ROI_SEQUENCES for item in dataset[keyword]]
    keywords = ("ROINumber", "ReferencedROINumber", "ObservationNumber")
    return max((int(item.get(key) or 0) for item in items for key in keywords), default=0)
