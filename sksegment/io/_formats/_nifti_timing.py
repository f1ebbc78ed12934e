"""The time unit, step and offset of a NIfTI header."""

from typing import Any

import numpy as np

from sksegment.core import Image, TimeSeries

from .._timing import compute_frame_interval, make_frame_times

#: The time units, by their codes in ``xyzt_units``. The other codes are for spectra.
_TIME_UNITS = {8: "s", 16: "ms", 24: "us"}
_TIME_BITS, _SECONDS = 0x38, 8


def has_time_unit(header: Any) -> bool:
    """Return whether the fourth axis has a unit of time."""
    return int(header["xyzt_units"]) & _TIME_BITS in _TIME_UNITS


def read_frame_times(header: Any, frame_count: int) -> np.ndarray | None:
    """Return the times in seconds; None without a time unit, or with the default step of 1 s."""
    unit = _TIME_UNITS.get(int(header["xyzt_units"]) & _TIME_BITS)
    # The shortest decimals that round to the stored float32 values.
    interval, start = float(str(header["pixdim"][4])), float(str(header["toffset"][()]))
    if (interval, unit) == (1, "s"):
        return None
    return make_frame_times(frame_count, interval, unit, start)


def set_timing(header: Any, source: Image | TimeSeries, stored: Any) -> None:
    """Set the timing of a series, as in its `stored` header if it has one. Channels get none."""
    space_unit = int(header["xyzt_units"]) & ~_TIME_BITS
    if isinstance(source, Image):
        if source.n_channels > 1:
            header["xyzt_units"] = space_unit
        return
    if stored is not None and _has_times(stored, source):
        timing = int(stored["xyzt_units"]) & _TIME_BITS, stored["pixdim"][4], stored["toffset"]
    else:
        timing = _SECONDS, compute_frame_interval(source.times) or 1, source[0].time or 0
    time_unit, header["pixdim"][4], header["toffset"] = timing
    header["xyzt_units"] = space_unit | time_unit


def _has_times(header: Any, series: TimeSeries) -> bool:
    times = read_frame_times(header, len(series))
    if times is None or series.times is None:
        return times is series.times
    return np.array_equal(times, series.times)
