"""Segment each scan, in this process or on a worker."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .. import io
from .._cases import SpecifiedGeometry
from ..core import Image, TimeSeries
from ..core._time_series import get_frames
from ..io._frame_axis import make_blank_scan, match_channel_count
from ..measurement._predictions import measure_prediction, to_structure_quality
from ..measurement._rows import Row
from ..model_selection import absolute, check_visible, is_parallel, map_jobs
from ..segmenter import BaseSegmenter, Prediction
from ._journal import compute_content_hash


@dataclass(frozen=True)
class PredictionRequest:
    """The segmenter and the options that apply to every scan."""

    segmenter: BaseSegmenter
    #: A hash of the model and of the options that affect a mask.
    config_hash: str
    probabilities: bool
    check_input: bool
    quality: bool
    #: Whether to measure the structures for a table, even if their quality is not estimated.
    measure: bool
    geometry: SpecifiedGeometry

    @property
    def checks(self) -> list[str]:
        """The enabled checks. A mask that was made without one of them is not complete."""
        return [name for name in ("check_input", "quality") if getattr(self, name)]

    def read_scan(self, source: io.Source) -> Image | TimeSeries:
        """Read a scan, with the requested geometry and the time axis that the model needs."""
        scan = self.geometry.read_scan(source, self.segmenter.channel_axis)
        return match_channel_count(scan, self.segmenter.preprocessor_.n_channels_)


class JobResult(NamedTuple):
    """One scan's prediction, the hash of its model, options and scan, and its enabled checks."""

    prediction: Prediction
    job_hash: str
    checks: list[str]
    #: The case's rows of the table, if it was requested.
    rows: list[Row]


def segment_scans(
    request: PredictionRequest, sources: Sequence[io.Source], n_jobs: int | None
) -> Generator[JobResult | Exception]:
    """Yield each scan's result or error. Workers write nothing: they may outlive the batch."""
    if is_parallel(n_jobs):
        return map_jobs(_segment_on_worker, ((request, absolute(s)) for s in sources), n_jobs)
    return map_jobs(_segment_scan, ((request, source) for source in sources), n_jobs)


def _segment_on_worker(request: PredictionRequest, source: io.Source) -> JobResult:
    check_visible(source)
    return _segment_scan(request, source)


def _segment_scan(request: PredictionRequest, source: io.Source) -> JobResult:
    job_hash = compute_content_hash(source, request.config_hash)
    segmenter = request.segmenter
    scan = request.read_scan(source)
    prediction = segmenter.segment(
        scan,
        probabilities=request.probabilities,
        check_input=request.check_input,
        quality=request.quality,
    )
    if not request.measure:
        return JobResult(prediction, job_hash, request.checks, [])
    rows = measure_prediction(segmenter, scan, get_frames(prediction.mask))
    if not request.quality:
        prediction = prediction._replace(quality=list(map(to_structure_quality, rows)))
    return JobResult(prediction, job_hash, request.checks, rows)


def measure_saved_mask(request: PredictionRequest, source: io.Source, mask_path: Path) -> list[Row]:
    """Measure the mask that a previous run wrote to `mask_path`, and that may have been edited."""
    scan, segmenter = request.read_scan(source), request.segmenter
    grid = make_blank_scan(scan) if isinstance(scan, TimeSeries) else io.blank(scan)
    pairs = io.load_mask_pairs([mask_path], [grid], [grid], label_names=segmenter.label_names_)
    return measure_prediction(segmenter, scan, (mask for mask, _ in pairs))
