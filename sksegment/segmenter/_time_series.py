"""Segment a time series, one frame at a time."""

from collections.abc import Callable, Iterator
from typing import Any

from sksegment.core import Segmentation, TimeSeries, progress
from sksegment.core._frame_store import FrameStore
from sksegment.quality import StructureQuality, UnexpectedScanError

from ._prediction import Prediction


def segment_frames(
    segment: Callable[..., Prediction], series: TimeSeries, check_input: bool
) -> Prediction[TimeSeries, TimeSeries]:
    """Apply ``segment(frame, check_input=...)`` to every frame, and collect the results."""
    checked = _segment_checked_frame(segment, series) if check_input else {}
    probabilities = FrameStore()
    rows: list[StructureQuality] = []

    def iter_masks() -> Iterator[Segmentation]:
        for index in progress(range(len(series)), "Frames"):
            prediction = checked.pop(index, None) or segment(series[index], check_input=False)
            if prediction.probabilities is not None:
                probabilities.append(prediction.probabilities)
            rows.extend(prediction.quality)
            yield prediction.mask

    masks = TimeSeries(iter_masks())
    frames = map(probabilities.read_frame, range(len(probabilities)))
    return Prediction(masks, TimeSeries(frames) if probabilities else None, rows)


def _segment_checked_frame(
    segment: Callable[..., Prediction], series: TimeSeries
) -> dict[int, Any]:
    """Return the prediction of one frame that passes the input check, by its index.

    A series is rejected only if its middle, first and last frames all fail, because single frames
    may be blank or lack the contrast agent.
    """
    errors = []
    for index in dict.fromkeys([len(series) // 2, 0, len(series) - 1]):
        try:
            return {index: segment(series[index], check_input=True)}
        except UnexpectedScanError as error:
            errors.append(error)
    raise errors[0]
