"""Turn a queued series into its result file, or log why it gets none."""

import logging
import shutil
from collections.abc import Mapping
from pathlib import Path

from .. import io
from ..batch._combination import segment_with_models
from ..core import Image
from ..io._formats._dicom._files import read_dataset
from ..segmenter import BaseSegmenter
from ._completeness import read_complete_scan
from ._queue import SeriesQueue, SeriesSnapshot, State
from ._records import RecordStore
from ._results import annotate_result, compute_result_uid, derive_uid, read_result_header

#: The copy that is forwarded, in the series' directory: an importer may move the output file.
RESULT_NAME = ".result.dcm"
#: How long a rejected or incomplete series waits for further instances.
RETENTION_SECONDS = 24 * 3600
_RETRY_SECONDS = 10
_MAX_CRASH_COUNT = 5
_LOGGER = logging.getLogger(__package__)


class SeriesProcessor:
    """Segments queued series. Every step may be repeated after a crash."""

    def __init__(
        self,
        segmenters: Mapping[str, BaseSegmenter],
        queue: SeriesQueue,
        records: RecordStore,
        output_directory: Path,
        *,
        format: str,
        config_hash: str,
    ) -> None:
        self._segmenters = segmenters
        self._queue = queue
        self._records = records
        self._output_directory = output_directory
        self._format = format
        self._config_hash = config_hash

    def process_series(self, series: SeriesSnapshot) -> None:
        """Write the series' result, and move the series to its next state."""
        try:
            series = self._queue.restore_instances(series)
            self._process_counting_crashes(series)
        except OSError as error:
            if self._queue.set_state(series, State.WAITING, _RETRY_SECONDS):
                _LOGGER.error("Series %s is retried in %d s: %s", series.uid, _RETRY_SECONDS, error)
        except Exception as error:
            if self._queue.set_state(series, State.REJECTED, RETENTION_SECONDS):
                cause = error if isinstance(error, ValueError) else repr(error)
                _LOGGER.warning("Series %s gets no contours, because %s", series.uid, cause)
                self._withdraw_outdated_result(series)
        else:
            self._queue.set_state(series, State.SEGMENTED)

    def _process_counting_crashes(self, series: SeriesSnapshot) -> None:
        """Keep a series that exhausts the memory from killing the node after every restart."""
        with self._records.update_record(series.uid) as record:
            record.crash_count += 1
        try:
            if record.crash_count > _MAX_CRASH_COUNT:
                raise ValueError(f"the node died {_MAX_CRASH_COUNT} times while segmenting it.")
            self._update_result(series, read_complete_scan(series, record.instance_uids))
        finally:
            with self._records.update_record(series.uid) as record:
                record.crash_count = 0

    def _get_output_path(self, series: SeriesSnapshot) -> Path:
        return self._output_directory / f"{series.uid}.dcm"

    def _update_result(self, series: SeriesSnapshot, scan: Image) -> None:
        uid = compute_result_uid(scan, self._config_hash)
        output, queued_copy = self._get_output_path(series), series.directory / RESULT_NAME
        if read_result_header(queued_copy).get("SOPInstanceUID") == uid:
            return
        if read_result_header(output).get("SOPInstanceUID") == uid:
            _LOGGER.info("Series %s is unchanged, and already has its result.", series.uid)
            _copy_file(output, queued_copy)
        else:
            self._write_result(series, scan, uid)

    def _write_result(self, series: SeriesSnapshot, scan: Image, uid: str) -> None:
        mask, origins, rejections = segment_with_models(self._segmenters, scan)
        # The node has no option that disables the input check.
        reasons = [
            f"{name}: {reason.partition(' To segment it anyway')[0]}"
            for name, reason in rejections.items()
        ]
        if mask is None:
            raise ValueError(f"no model accepts it. {' '.join(reasons)}")
        output, new_file = self._get_output_path(series), series.directory / f".new{RESULT_NAME}"
        try:
            io.write_labels(mask, new_file, format=self._format)
        except ValueError as error:
            raise ValueError(str(error).removeprefix(f"{new_file}: ")) from error
        dataset = read_dataset(new_file)
        annotate_result(
            dataset,
            origins,
            uid=uid,
            series_uid=derive_uid(series.uid, self._format),
            predecessor=read_result_header(output)
            or read_result_header(_get_outdated_path(output)),
        )
        with io.atomic_write(new_file) as path:
            dataset.save_as(path, enforce_file_format=True)
        if not self._queue.is_current(series):
            return
        with self._records.update_record(series.uid) as record:
            record.instance_uids, record.deliveries = sorted(series.instance_uids), {}
        _copy_file(new_file, output)
        new_file.replace(series.directory / RESULT_NAME)
        _get_outdated_path(output).unlink(missing_ok=True)
        for reason in reasons:
            _LOGGER.info("Series %s was not segmented by %s", series.uid, reason)
        _LOGGER.info("Wrote %s (%s).", output, dataset.SeriesDescription)

    def _withdraw_outdated_result(self, series: SeriesSnapshot) -> None:
        """Rename a result of which a late instance shows that it covers part of the series."""
        output, record = self._get_output_path(series), self._records.read_record(series.uid)
        if output.exists() and not series.instance_uids <= set(record.instance_uids):
            output.replace(_get_outdated_path(output))
            _LOGGER.warning(
                "Series %s has grown since its result, which is renamed to %s. Do not use a copy "
                "that was forwarded.",
                series.uid,
                _get_outdated_path(output).name,
            )


def _get_outdated_path(output: Path) -> Path:
    return output.with_suffix(".outdated")


def _copy_file(source: Path, target: Path) -> None:
    with io.atomic_write(target) as path:
        shutil.copyfile(source, path)
