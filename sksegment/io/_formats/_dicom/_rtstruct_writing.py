"""Write masks as RT Structure Sets."""

from collections.abc import Mapping
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import Image, Segmentation, StructureInfo

from ..._geometry import FLIP_LPS
from ._derived import (
    MANUFACTURER,
    iter_structure_slices,
    make_derived_dataset,
    make_frame_reference,
    make_item,
    prepare_export,
)
from ._files import RTSTRUCT_CLASS, load_pydicom
from ._polygons import extract_contours
from ._stacking import StackedSeries
from ._structure_codes import ROI_CODES, write_codes

#: The sequences that have an item for each region.
ROI_SEQUENCES = ("StructureSetROISequence", "ROIContourSequence", "RTROIObservationsSequence")
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
_CONTOUR_DATA = 0x30060050
# The maximum length in bytes of a decimal string with explicit VRs.
_MAX_EXPLICIT_BYTES = 0xFFFE


def write_rtstruct(mask: Image, path: Path) -> None:
    """Write a mask's outlines as a structure set that refers to its series."""
    series, labels, structures = prepare_export(mask)
    now = datetime.now()
    dataset = make_derived_dataset(
        series,
        load_pydicom().uid.ImplicitVRLittleEndian,
        SOPClassUID=RTSTRUCT_CLASS,
        Modality="RTSTRUCT",
        OperatorsName="",
        StructureSetLabel=MANUFACTURER,
        StructureSetDate=f"{now:%Y%m%d}",
        StructureSetTime=f"{now:%H%M%S}",
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[_make_frame_of_reference(series)],
        StructureSetROISequence=[],
        ROIContourSequence=[],
        RTROIObservationsSequence=[],
    )
    _mark_encoded(dataset, implicit=True)
    keeps_values = min(structures) > 0 and max(structures) < 2**31
    numbers = {value: value if keeps_values else n for n, value in enumerate(structures, start=1)}
    add_regions(dataset, series, labels, structures, numbers)
    save_rtstruct(dataset, path)


def add_regions(
    dataset: Any,
    series: StackedSeries,
    labels: Segmentation,
    structures: Mapping[int, StructureInfo],
    numbers: Mapping[int, int],
    roi_names: Mapping[int, str] | None = None,
) -> None:
    """Add a region for each structure. `roi_names` are their names in an existing set."""
    implicit = dataset.file_meta.TransferSyntaxUID.is_implicit_VR
    boxes = labels.boxes()
    # The slice's own plane, not the fitted grid's: planning systems match positions exactly.
    get_plane = cache(lambda index: FLIP_LPS @ series.frames[index].get_plane_affine())
    get_reference = cache(lambda index: make_frame_reference(series.frames[index]))
    for value, info in structures.items():
        roi = make_item(
            ROINumber=numbers[value],
            ReferencedFrameOfReferenceUID=series.first.FrameOfReferenceUID,
            ROIName=roi_names[value] if roi_names else info.name,
            ROIGenerationAlgorithm="AUTOMATIC",
        )
        if roi_names:
            roi.update({"ROIDescription": info.name, "ROIGenerationDescription": MANUFACTURER})
        contours = []
        for index, box, region in iter_structure_slices(labels, value, boxes.get(value)):
            plane = get_plane(index)
            for polygon in extract_contours(region):
                points = (polygon + [axis_slice.start for axis_slice in box]) @ plane[
                    :3, :2
                ].T + plane[:3, 3]
                contours.append(_make_contour_item(points, get_reference(index), implicit))
        roi_contour = make_item(
            ReferencedROINumber=numbers[value], ROIDisplayColor=list(info.color or ())
        )
        if contours:
            roi_contour.ContourSequence = contours
        _mark_encoded(roi_contour, implicit)
        observation = make_item(
            ObservationNumber=numbers[value],
            ReferencedROINumber=numbers[value],
            RTROIInterpretedType=info.type.upper(),
            ROIInterpreter="",
        )
        write_codes(observation, ROI_CODES, info.codes)
        for keyword, item in zip(ROI_SEQUENCES, (roi, roi_contour, observation), strict=True):
            dataset[keyword].value.append(item)


def save_rtstruct(dataset: Any, path: Path) -> None:
    """Write a structure set in its own transfer syntax, unless a contour is too long for that."""
    pydicom = load_pydicom()
    syntax = dataset.file_meta.TransferSyntaxUID
    lengths = (
        len(contour.get_item(_CONTOUR_DATA).value or b"")
        for roi_contour in dataset.ROIContourSequence
        for contour in roi_contour.get("ContourSequence") or []
        if _CONTOUR_DATA in contour
    )
    if not syntax.is_implicit_VR and max(lengths, default=0) > _MAX_EXPLICIT_BYTES:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)


def _make_contour_item(points: np.ndarray, reference: Any, implicit: bool) -> Any:
    item = make_item(
        ContourImageSequence=[reference],
        ContourGeometricType="CLOSED_PLANAR",
        NumberOfContourPoints=len(points),
    )
    # Outlines run on a lattice, so few of their coordinates differ.
    levels, ranks = np.unique(np.round(points.ravel(), 6) + 0.0, return_inverse=True)
    text = "\\".join(np.array([*map(repr, levels.tolist())], dtype=object)[ranks]).encode()
    text += b" " * (len(text) % 2)
    pydicom = load_pydicom()
    tag = pydicom.tag.Tag(_CONTOUR_DATA)
    item[tag] = pydicom.dataelem.RawDataElement(tag, "DS", len(text), text, 0, implicit, True)
    _mark_encoded(item, implicit)
    return item


def _mark_encoded(item: Any, implicit: bool) -> None:
    """Have pydicom write raw values as they are. It would make an object of every number."""
    charset = load_pydicom().charset
    character_set = item.get("SpecificCharacterSet")
    encoding = (
        charset.convert_encodings(character_set) if character_set else charset.default_encoding
    )
    item.set_original_encoding(implicit, True, encoding)


def _make_frame_of_reference(series: StackedSeries) -> Any:
    slices = make_item(
        SeriesInstanceUID=series.first.SeriesInstanceUID,
        ContourImageSequence=[make_frame_reference(frame) for frame in series.frames],
    )
    study = make_item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=series.first.StudyInstanceUID,
        RTReferencedSeriesSequence=[slices],
    )
    return make_item(
        FrameOfReferenceUID=series.first.FrameOfReferenceUID, RTReferencedStudySequence=[study]
    )
