"""Convert between the frame times of a `TimeSeries` and the timing fields of files."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_SECONDS_PER_UNIT = {
    **dict.fromkeys(["day", "d"], 86400.0),
    **dict.fromkeys(["hour", "hr", "h"], 3600.0),
    **dict.fromkeys(["minute", "min"], 60.0),
    **dict.fromkeys(["second", "seconds", "sec", "s"], 1.0),
    **dict.fromkeys(["millisecond", "msec", "ms"], 1e-3),
    **dict.fromkeys(["microsecond", "usec", "\u03bcs", "us"], 1e-6),
    **dict.fromkeys(["nanosecond", "ns"], 1e-9),
}


def to_seconds(values: np.ndarray, unit: str | None) -> np.ndarray | None:
    """Convert frame times to seconds; None unless `unit` is one of time and `values` increase."""
    factor = _SECONDS_PER_UNIT.get(str(unit).strip().casefold())
    is_valid = np.isfinite(values).all() and (np.diff(values) > 0).all()
    return values * factor if factor and is_valid else None


def make_frame_times(
    frame_count: int, interval: float | None, unit: str | None, start: float = 0.0
) -> np.ndarray | None:
    """Return evenly spaced times in seconds, or None without a valid `interval` and `unit`."""
    return to_seconds(float(start) + float(interval or 0) * np.arange(frame_count), unit)


def select_frame_times(
    metadata: Mapping[str, Any], frame_count: int, stated_times: np.ndarray | None
) -> np.ndarray | None:
    """Prefer the exact times in decoded `metadata`, unless an editor changed the frame count."""
    return metadata["frame_times"] if metadata.get("frames") == frame_count else stated_times


def compute_frame_interval(times: np.ndarray | None) -> float | None:
    """Return the mean number of seconds between frames, or None if it is unknown."""
    if times is None or times[-1] <= times[0]:
        return None
    return float(f"{(times[-1] - times[0]) / (len(times) - 1):.12g}")
