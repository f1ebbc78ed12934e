"""Identify a result by its inputs, and mark it as automatic, with each structure's quality."""

import hashlib
import math
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from ..batch._combination import StructureOrigin
from ..core import Image
from ..io._formats._dicom._derived import IDENTITY_KEYWORDS, MANUFACTURER, make_instance_reference
from ..io._formats._dicom._files import read_dataset

_AFTER_INSTANCE_UID = range(0x00080019, 2**32)
#: The maximum lengths of the value representations LO and ST.
_MAX_STRING_BYTES, _MAX_TEXT_BYTES = 64, 1024


def derive_uid(*parts: str) -> str:
    """Return a UID that depends only on `parts`."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, repr((MANUFACTURER, *parts))).int}"


def compute_result_uid(scan: Image, config_hash: str) -> str:
    """Derive the result's SOP Instance UID from the decoded scan, whatever its transfer syntax."""
    series = scan.header["dicom"]
    identity = [str(series.first.get(keyword) or "") for keyword in IDENTITY_KEYWORDS]
    hasher = hashlib.sha256(np.ravel(scan.array, "F").data)
    for frame in series.frames:
        hasher.update(f"{frame.dataset.SOPInstanceUID}/".encode())
        hasher.update(np.asarray(frame.get_plane_affine(), dtype=float).tobytes())
    return derive_uid(config_hash, hasher.hexdigest(), *identity)


def read_result_header(path: Path) -> Any:
    """Read a result's SOP class and instance, or return an empty dict if there is no result."""
    try:
        return read_dataset(path, _AFTER_INSTANCE_UID)
    except ValueError:
        return {}


def annotate_result(
    dataset: Any, origins: list[StructureOrigin], *, uid: str, series_uid: str, predecessor: Any
) -> None:
    """Set the UIDs of an RTSTRUCT or SEG, and the descriptions that planning systems display."""
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = uid
    dataset.SeriesInstanceUID = series_uid
    flag_count = sum(bool(origin.quality.flag) for origin in origins)
    summary = f"AUTO, unapproved: {flag_count} of {len(origins)} structures flagged"
    dataset.SeriesDescription = summary
    if dataset.Modality == "SEG":
        dataset.update({"ContentLabel": "AUTO_UNAPPROVED", "ContentDescription": summary})
        for segment, origin in zip(dataset.SegmentSequence, origins, strict=True):
            description = f"{_format_quality(origin)} ({origin.model_name})"
            segment.SegmentDescription = _truncate_text(description, _MAX_TEXT_BYTES)
        return
    dataset.update({"StructureSetLabel": "AUTO UNAPPROVED", "StructureSetName": summary})
    lines = []
    for roi, origin in zip(dataset.StructureSetROISequence, origins, strict=True):
        roi.ROIDescription = _truncate_text(_format_quality(origin), _MAX_TEXT_BYTES)
        generator = f"{MANUFACTURER} {origin.model_name}".replace("\\", "/")
        roi.ROIGenerationDescription = _truncate_text(generator, _MAX_STRING_BYTES)
        lines.append((not origin.quality.flag, f"{roi.ROIName}: {roi.ROIDescription}"))
    # The flagged structures come first, as the text may be truncated.
    text = "; ".join(line for _, line in sorted(lines, key=lambda pair: pair[0]))
    dataset.StructureSetDescription = _truncate_text(text, _MAX_TEXT_BYTES)
    if predecessor and predecessor.SOPClassUID == dataset.SOPClassUID:
        dataset.PredecessorStructureSetSequence = [make_instance_reference(predecessor)]


def _format_quality(origin: StructureOrigin) -> str:
    row = origin.quality
    estimate = "no expected Dice" if math.isnan(row.quality) else f"expected Dice {row.quality:.2f}"
    if not row.flag:
        return estimate
    return f"REVIEW: {row.flag}" if estimate in row.flag else f"REVIEW: {estimate}, {row.flag}"


def _truncate_text(text: str, max_bytes: int) -> str:
    return text.encode(errors="replace")[:max_bytes].decode(errors="ignore")
