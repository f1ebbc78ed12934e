"""Decide whether a series is complete. DICOM has no message that says so."""

from collections.abc import Collection

from .. import io
from ..core import Image
from ._queue import SeriesSnapshot


def read_complete_scan(series: SeriesSnapshot, previous_uids: Collection[str]) -> Image:
    """Read a series, or raise ValueError with the evidence that it is incomplete or unreadable.

    `previous_uids` are the instances from which the series' last result was computed.
    """
    count = len(series.instance_uids)
    if series.failure_count:
        raise _make_error(f"{series.failure_count} of its instances got a failure status")
    if deleted_count := len(set(previous_uids) - series.instance_uids):
        raise _make_error(
            f"{deleted_count} of its instances were deleted after an earlier delivery"
        )
    interruption = _make_error(f"its transfer was interrupted after {count} instances")
    is_uncertain = series.is_interrupted and series.instance_uids != set(previous_uids)
    try:
        scan = io.as_image(series.directory)
    except ValueError as error:
        if is_uncertain:
            raise interruption from error
        raise ValueError(str(error).removeprefix(f"{series.directory}: ")) from error
    frames = scan.header["dicom"].frames
    stated_count, image_count = _get_stated_count(scan), max(count, len(frames))
    if image_count < stated_count:
        raise _make_error(f"it has {image_count} of the {stated_count} images that it states")
    is_multi_frame = count == 1 < len(frames)
    if is_uncertain and not (is_multi_frame or 1 < stated_count == image_count):
        raise interruption
    scan.name = "the series"
    return scan


def _make_error(evidence: str) -> ValueError:
    return ValueError(f"it is incomplete: {evidence}. Send the whole series again.")


def _get_stated_count(scan: Image) -> int:
    """Return the number of images that the headers state, or 0. Few scanners state it."""
    dataset = scan.header["dicom"].first
    keywords = ["NumberOfSeriesRelatedInstances"]
    if "ORIGINAL" in (dataset.get("ImageType") or ()):  # A reformat inherits its source's count.
        keywords.append("ImagesInAcquisition")
    return max((value for value in map(dataset.get, keywords) if isinstance(value, int)), default=0)
