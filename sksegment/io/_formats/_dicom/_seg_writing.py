"""Write masks as binary Segmentation objects."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import Image, Segmentation, StructureInfo

from ..._structure_names import GENERAL_CODES
from ._colors import convert_rgb_to_lab
from ._derived import (
    MANUFACTURER,
    get_software_version,
    iter_structure_slices,
    make_derived_dataset,
    make_frame_reference,
    make_instance_reference,
    make_item,
    prepare_export,
)
from ._files import load_pydicom
from ._frames import DicomFrame
from ._stacking import StackedSeries
from ._standard_codes import find_standard_codes
from ._structure_codes import SEG_CODES, make_concept, write_codes

#: The attribute and the functional group of each dimension, the slowest first.
_DIMENSIONS = (
    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
    ("ImagePositionPatient", "PlanePositionSequence"),
)
_BINARY_PIXEL_ATTRIBUTES = {
    "ImageType": ["DERIVED", "PRIMARY"],
    "SegmentationType": "BINARY",
    "SamplesPerPixel": 1,
    "PhotometricInterpretation": "MONOCHROME2",
    "PixelRepresentation": 0,
    "BitsAllocated": 1,
    "BitsStored": 1,
    "HighBit": 0,
}


def write_seg(mask: Image, path: Path) -> None:
    """Write a mask as a binary segmentation that refers to its series."""
    series, labels, structures = prepare_export(mask)
    frame_keys = []

    def iter_frames() -> Iterator[np.ndarray]:
        for number, index, pixels in _iter_segment_frames(labels, structures):
            frame_keys.append((number, index))
            yield pixels

    dataset = _make_dataset(series)
    dataset.add_new("PixelData", "OB", _pack_frames(iter_frames()))
    dataset.NumberOfFrames = len(frame_keys)
    dataset.SharedFunctionalGroupsSequence = [_make_shared_group(series)]
    dataset.PerFrameFunctionalGroupsSequence = _make_frame_groups(series, frame_keys)
    dataset.SegmentSequence = [
        _describe_segment(number, info) for number, info in enumerate(structures.values(), start=1)
    ]
    dataset.SegmentsOverlap = "YES" if labels.overlapping else "NO"
    _add_dimensions(dataset)
    dataset.save_as(path, enforce_file_format=True)


def _make_dataset(series: StackedSeries) -> Any:
    uid, now = load_pydicom().uid, datetime.now()
    sources = {frame.dataset.SOPInstanceUID: frame.dataset for frame in series.frames}.values()
    is_lossy = any(source.get("LossyImageCompression") == "01" for source in sources)
    referenced_series = make_item(
        SeriesInstanceUID=series.first.SeriesInstanceUID,
        ReferencedInstanceSequence=[make_instance_reference(source) for source in sources],
    )
    return make_derived_dataset(
        series,
        uid.ExplicitVRLittleEndian,
        SOPClassUID=uid.SegmentationStorage,
        Modality="SEG",
        ManufacturerModelName=MANUFACTURER,
        DeviceSerialNumber="0",
        ContentLabel="SEGMENTATION",
        ContentDescription="",
        ContentCreatorName="",
        ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}",
        ReferencedSeriesSequence=[referenced_series],
        LossyImageCompression="01" if is_lossy else "00",
        Rows=series.first.Rows,
        Columns=series.first.Columns,
        **_BINARY_PIXEL_ATTRIBUTES,
    )


def _add_dimensions(dataset: Any) -> None:
    """Describe the frames' order. No Dimension Organization Type: "3D" means a single stack."""
    uid = load_pydicom().uid.generate_uid(None)
    dataset.DimensionOrganizationSequence = [make_item(DimensionOrganizationUID=uid)]
    dataset.DimensionIndexSequence = [
        make_item(
            DimensionOrganizationUID=uid,
            DimensionIndexPointer=keyword,
            FunctionalGroupPointer=group,
            DimensionDescriptionLabel=keyword,
        )
        for keyword, group in _DIMENSIONS
    ]


def _format_decimals(values: Any) -> list[str]:
    return [load_pydicom().valuerep.format_number_as_ds(float(value)) for value in values]


def _make_shared_group(series: StackedSeries) -> Any:
    frame = series.frames[0]
    plane: Any = frame.get_plane_affine()
    step = round(abs(plane[:3, 2] @ series.affine[:3, 2]), 6)
    thickness: Any = frame.get_decimals("PixelMeasuresSequence", "SliceThickness")
    measures = make_item(
        PixelSpacing=_format_decimals(frame.get_pixel_size()[::-1]),
        SliceThickness=_format_decimals(np.abs(thickness) if np.any(thickness) else [step]),
    )
    if series.positions is None:
        measures.SpacingBetweenSlices = _format_decimals([step])
    cosines = frame.get_decimals("PlaneOrientationSequence", "ImageOrientationPatient")
    return make_item(
        PixelMeasuresSequence=[measures],
        PlaneOrientationSequence=[make_item(ImageOrientationPatient=_format_decimals(cosines))],
    )


def _make_frame_groups(series: StackedSeries, frame_keys: list[tuple[int, int]]) -> list[Any]:
    """Create the functional groups for each frame's segment number and slice index."""
    # Index values count from 1 without gaps, also if a segment or a slice has no frame.
    ranks = [np.unique(column, return_inverse=True)[1] + 1 for column in np.transpose(frame_keys)]
    slice_indices = {index for _, index in frame_keys}
    slice_groups = {index: _make_slice_groups(series.frames[index]) for index in slice_indices}
    return [
        make_item(
            FrameContentSequence=[make_item(DimensionIndexValues=values)],
            SegmentIdentificationSequence=[make_item(ReferencedSegmentNumber=number)],
            **slice_groups[index],
        )
        for (number, index), values in zip(frame_keys, np.transpose(ranks).tolist(), strict=True)
    ]


def _make_slice_groups(frame: DicomFrame) -> dict[str, list[Any]]:
    source = make_frame_reference(frame)
    source.SpatialLocationsPreserved = "YES"
    source.PurposeOfReferenceCodeSequence = [
        make_concept("121322", "DCM", "Source image for image processing operation")
    ]
    derivation = make_item(
        DerivationCodeSequence=[make_concept("113076", "DCM", "Segmentation")],
        SourceImageSequence=[source],
    )
    position = frame.get_decimals("PlanePositionSequence", "ImagePositionPatient")
    return {
        "DerivationImageSequence": [derivation],
        "PlanePositionSequence": [make_item(ImagePositionPatient=_format_decimals(position))],
    }


def _iter_segment_frames(
    labels: Segmentation, values: Iterable[int]
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield each frame's segment number, slice index, and pixels as (rows, columns)."""
    boxes = labels.boxes()
    if not boxes:  # An object needs at least one frame.
        yield 1, 0, np.zeros(labels.shape[1::-1], dtype=bool)
    for number, value in enumerate(values, start=1):
        for index, box, region in iter_structure_slices(labels, value, boxes.get(value)):
            pixels = np.zeros(labels.shape[1::-1], dtype=bool)
            pixels.T[box] = region
            yield number, index, pixels


def _pack_frames(frames: Iterable[np.ndarray]) -> bytes:
    """Pack frames into bits, with no padding between them."""
    packed, remainder = [], np.empty(0, dtype=bool)
    for pixels in frames:
        bits = np.concatenate([remainder, pixels.ravel()])
        full_bytes, remainder = np.split(bits, [len(bits) - len(bits) % 8])
        packed.append(np.packbits(full_bytes, bitorder="little").tobytes())
    data = b"".join([*packed, np.packbits(remainder, bitorder="little").tobytes()])
    return data + b"\0" * (len(data) % 2)


def _describe_segment(number: int, info: StructureInfo) -> Any:
    algorithm = make_item(
        AlgorithmFamilyCodeSequence=[make_concept("123110", "DCM", "Artificial Intelligence")],
        AlgorithmName=MANUFACTURER,
        AlgorithmVersion=get_software_version(),
    )
    segment = make_item(
        SegmentNumber=number,
        SegmentLabel=info.name,
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName=MANUFACTURER,
        SegmentationAlgorithmIdentificationSequence=[algorithm],
        RecommendedDisplayCIELabValue=convert_rgb_to_lab(info.color or ()),
    )
    defaults = GENERAL_CODES if "type" in info.codes else find_standard_codes(info.name)
    write_codes(segment, SEG_CODES, {**defaults, **info.codes})
    return segment
