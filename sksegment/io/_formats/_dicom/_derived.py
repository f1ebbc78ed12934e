"""Shared by the RTSTRUCT and SEG writers: source series, structure names and common modules."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np

from sksegment.core import Image, Segmentation, StructureInfo

from ..._format import FormatError
from ..._structure_names import as_mask, describe_structures, display_colour
from ._files import load_pydicom
from ._frames import DicomFrame, count_frames
from ._stacking import StackedSeries

MANUFACTURER = "sksegment"
_SERIES_NUMBER = 900
#: The patient and study attributes that every object must have, even if empty.
IDENTITY_KEYWORDS = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
    "FrameOfReferenceUID",
    "PositionReferenceIndicator",
)
_OPTIONAL_KEYWORDS = ("IssuerOfPatientID", "StudyDescription")
MAX_NAME_BYTES = 64


def prepare_export(mask: Image) -> tuple[StackedSeries, Segmentation, dict[int, StructureInfo]]:
    """Return a mask's series, the mask, and its structures, each with a name and a colour."""
    series: Any = mask.header.get("dicom")
    if series is None:
        raise FormatError(
            "RTSTRUCT and SEG refer to a DICOM series, and this mask was not made from one; "
            "write it as NIfTI or NRRD."
        )
    labels, first = as_mask(mask), series.first
    structures = describe_structures(labels) or {1: StructureInfo("Label 1", display_colour(0))}
    shape = (first.Columns, first.Rows, len(series.frames))
    if (*mask.shape, 1)[:3] != shape or not np.allclose(mask.affine, series.affine):
        raise FormatError("the mask is not on its series' grid; write it as NIfTI or NRRD.")
    if series.frames[0].get_plane_affine() is None or not first.get("FrameOfReferenceUID"):
        raise FormatError("its scan has no position in the patient; write it as NIfTI or PNG.")
    for name in (info.name for info in structures.values()):
        if len(name.encode()) > MAX_NAME_BYTES or "\\" in name or not name.isprintable():
            raise FormatError(
                f"DICOM names have at most {MAX_NAME_BYTES} bytes of printable text and no "
                f"backslash; got {name!r}. Rename the structure."
            )
    return series, labels, structures


def iter_structure_slices(
    labels: Segmentation, value: int, box: tuple[slice, ...] | None
) -> Iterator[tuple[int, tuple[slice, ...], np.ndarray]]:
    """Yield each slice that contains a structure: its index, a box, and the mask in that box."""
    if box is None:
        return
    region = np.atleast_3d(labels.mask(value, box))
    first = box[2].start if len(box) == 3 else 0
    for index in np.flatnonzero(region.any(axis=(0, 1))).tolist():
        yield first + index, box[:2], region[:, :, index]


def to_slice_index(z_indices: np.ndarray, grid: Image) -> np.ndarray:
    """Convert z indices under a grid's affine to indices of its slices, which may be uneven."""
    positions = grid.slice_positions
    if positions is None:
        return z_indices
    overshoot = z_indices - np.clip(z_indices, positions[0], positions[-1])
    return np.interp(z_indices, positions, np.arange(len(positions))) + overshoot


def make_item(**attributes: Any) -> Any:
    """Create a pydicom Dataset from keyword attributes."""
    item = load_pydicom().Dataset()
    item.update(attributes)
    return item


def make_derived_dataset(series: StackedSeries, transfer_syntax: str, **attributes: Any) -> Any:
    """Create the only instance of a new series in the study of `series`."""
    pydicom, first = load_pydicom(), series.first
    dataset = make_item(
        SpecificCharacterSet="ISO_IR 192",
        SOPInstanceUID=pydicom.uid.generate_uid(None),
        SeriesInstanceUID=pydicom.uid.generate_uid(None),
        SeriesNumber=_SERIES_NUMBER,
        SeriesDescription=MANUFACTURER,
        Manufacturer=MANUFACTURER,
        SoftwareVersions=get_software_version(),
        InstanceNumber=1,
        **attributes,
    )
    for keyword in (*IDENTITY_KEYWORDS, *filter(first.get, _OPTIONAL_KEYWORDS)):
        setattr(dataset, keyword, str(first.get(keyword) or ""))
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    return dataset


def make_instance_reference(source: Any) -> Any:
    """Create an item that refers to the object `source`."""
    return make_item(
        ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=source.SOPInstanceUID
    )


def make_frame_reference(frame: DicomFrame) -> Any:
    """Create an item that refers to one slice."""
    item = make_instance_reference(frame.dataset)
    if count_frames(frame.dataset) > 1:
        item.ReferencedFrameNumber = frame.index + 1
    return item


def get_software_version() -> str:
    """Return this package's version."""
    return version(MANUFACTURER)
