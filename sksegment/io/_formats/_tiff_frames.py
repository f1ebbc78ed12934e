"""The time axis of an ImageJ or OME TIFF file."""

from typing import Any
from xml.etree.ElementTree import fromstring

import numpy as np

from .._timing import make_frame_times, to_seconds


class PagedArray:
    """A tifffile series that reads only the pages that an index on its leading axes selects."""

    def __init__(self, series: Any) -> None:
        self._series = series
        self.shape = series.shape
        self._page_shape = series.keyframe.shape
        self._page_indices = np.arange(len(series)).reshape(self.shape[: -len(self._page_shape)])

    def __getitem__(self, key: Any) -> np.ndarray:
        indices = self._page_indices[key]
        values = self._series.asarray(key=np.ravel(indices).tolist())
        return values.reshape(*indices.shape, *self._page_shape)


def rename_time_axis(file: Any, axes: str) -> str:
    """Rename T to Z in an ImageJ stack that has a slice spacing, but no slices or frame timing."""
    fields = file.imagej_metadata or {}
    is_stack = "Z" not in axes and "spacing" in fields and not fields.keys() & {"finterval", "fps"}
    return axes.replace("T", "Z") if is_stack else axes


def read_frame_times(file: Any, frame_count: int) -> np.ndarray | None:
    """Return the frames' times in seconds, from OME's or ImageJ's metadata."""
    if not file.is_ome:
        fields = file.imagej_metadata or {}
        return make_frame_times(frame_count, fields.get("finterval"), fields.get("tunit", "s"))
    pixels: Any = fromstring(file.ome_metadata).find(".//{*}Pixels")
    planes = [plane for plane in pixels.findall("{*}Plane") if "DeltaT" in plane.attrib]
    offsets = {int(plane.get("TheT")): float(plane.get("DeltaT")) for plane in reversed(planes)}
    if len(offsets) == frame_count and "TimeIncrement" not in pixels.attrib:
        values = np.array([offsets[index] for index in sorted(offsets)])
        return to_seconds(values, planes[0].get("DeltaTUnit", "s"))
    unit = pixels.get("TimeIncrementUnit", "s")
    return make_frame_times(frame_count, float(pixels.get("TimeIncrement", 0)), unit)
