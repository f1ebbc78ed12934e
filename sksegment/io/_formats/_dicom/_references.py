"""Restrict an RTSTRUCT or SEG to one frame of a time series, by the images that it references."""

from collections.abc import Iterable
from typing import Any

from sksegment.core import Image

from ..._format import FormatError

#: Header key: the SOP instance UID and 1-based frame number of each plane of a frame in time.
SOURCE_PLANES = "source_planes"


def is_on_frame(references: Iterable[Any], scan: Image) -> bool:
    """Return whether image references point to `scan`; always True unless it is a frame in time."""
    if scan.frame is None or SOURCE_PLANES not in scan.header:
        return True
    planes = {
        (item.get("ReferencedSOPInstanceUID"), int(item.get("ReferencedFrameNumber") or 1))
        for item in references
    }
    if not planes:
        raise FormatError(
            f"it does not reference the images on which it was drawn, so its frame of {scan.name} "
            "is unknown; export it with references, or as a 4D NIfTI."
        )
    return not planes.isdisjoint(scan.header[SOURCE_PLANES])
