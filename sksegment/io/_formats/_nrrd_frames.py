"""The time axis of an NRRD file: the kind "time", or a 3D Slicer sequence."""

import re
from typing import Any

import numpy as np

from sksegment.core import TimeSeries

from .._timing import make_frame_times, to_seconds

_AXIS_FIELDS = ("kinds", "space directions", "spacings", "units")


def find_time_axis(fields: dict[str, Any]) -> int | None:
    """Return the index of the axis that holds two or more frames, or None."""
    sizes = fields["sizes"]
    kinds, labels = (fields.get(key) or [""] * len(sizes) for key in ("kinds", "labels"))
    axes = [
        axis
        for axis, (kind, label) in enumerate(zip(kinds, labels, strict=False))
        if kind == "time" or str(label).casefold() in ("time", "frame")
    ]
    if not axes and _get_index_values(fields):
        axes = [axis for axis, kind in enumerate(kinds) if kind == "list"]
    return axes[-1] if axes and sizes[axes[-1]] > 1 else None


def drop_axis(fields: dict[str, Any], axis: int) -> dict[str, Any]:
    """Return the fields that describe one frame."""
    return fields | {
        key: [value for index, value in enumerate(fields[key]) if index != axis]
        for key in _AXIS_FIELDS
        if key in fields
    }


def read_frame_times(fields: dict[str, Any], axis: int) -> np.ndarray | None:
    """Return the frames' times in seconds, if the axis has a unit of time."""
    frame_count, values = fields["sizes"][axis], _get_index_values(fields)
    unit = fields["units"][axis] if "units" in fields else None
    if len(values) == frame_count and _is_numeric_index(fields):
        return to_seconds(np.array(values, dtype=float), unit)
    interval = fields["spacings"][axis] if "spacings" in fields else None
    return make_frame_times(frame_count, interval, unit)


def _is_numeric_index(fields: dict[str, Any]) -> bool:
    return all(fields[key] == "numeric" for key in fields if key.endswith(" index type"))


def _get_index_values(fields: dict[str, Any]) -> list[str]:
    # Slicer's versions number the axis in this key differently.
    keys = (key for key in fields if re.fullmatch(r"axis \d+ index values", key))
    return fields.get(next(keys, ""), "").split()


def format_time_fields(series: TimeSeries, axis: int) -> list[str]:
    """Describe the last axis, whose index is `axis`, as a Slicer sequence."""
    label, unit = ("frame", "") if series.times is None else ("time", "s")
    values = range(len(series)) if series.times is None else series.times.tolist()
    return [
        "labels:" + ' ""' * axis + f' "{label}"',
        "units:" + ' ""' * axis + f' "{unit}"',
        f"axis {axis} index type:=numeric",
        f"axis {axis} index values:={' '.join(map(repr, values))}",
    ]
