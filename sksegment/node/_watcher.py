"""Copy the DICOM files that appear in a directory to the queue. The originals are not changed."""

import hashlib
import json
import logging
import os
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from .. import io
from ..io._format import has_dicom_signature
from ..io._formats._dicom._files import is_hidden, read_dataset
from ._queue import SeriesQueue
from ._transfer import TAGS_AFTER_UIDS, Transfer, get_uids

_LOGGER = logging.getLogger(__package__)
_RETRY_SECONDS = 10
#: The waiting time between two listings, relative to the time that one takes.
_IDLE_RATIO = 10


class DirectoryWatcher:
    """Polls a directory, which also works on a network share.

    Paths may hold patients' names, so they are neither logged nor stored.
    """

    def __init__(
        self,
        directory: Path,
        queue: SeriesQueue,
        index_path: Path,
        *,
        exclude_directory: Path,
        interval: float,
        max_instance_bytes: int,
    ) -> None:
        self._directory = directory.resolve()
        self._queue = queue
        self._index_path = index_path
        self._exclude_directory = exclude_directory.resolve()
        self._interval = interval
        self._max_instance_bytes = max_instance_bytes
        #: The series and instance UIDs of each file that was read, by its fingerprint.
        self._index: dict[str, list[str]] = (
            json.loads(index_path.read_bytes()) if index_path.exists() else {}
        )
        self._previous_fingerprints: set[str] = set()

    def poll_directory(self) -> float:
        """Queue the new files that are no longer changing; return the seconds to the next poll."""
        start_time = time.monotonic()
        files = self._list_files()
        delay = max(self._interval, _IDLE_RATIO * (time.monotonic() - start_time))
        stable_files = {key: files[key] for key in files if key in self._previous_fingerprints}
        self._previous_fingerprints = set(files)
        try:
            if not stable_files.keys() <= self._index.keys():
                self._queue_new_files(stable_files, files)
        except OSError as error:
            _LOGGER.error("A watched file cannot be queued, and is retried: %s.", error.strerror)
            return _RETRY_SECONDS
        return delay

    def _list_files(self) -> dict[str, Path]:
        files = {}
        for directory, directory_names, names in self._directory.walk():
            directory_names[:] = [
                name
                for name in sorted(directory_names)
                if not is_hidden(Path(name)) and directory / name != self._exclude_directory
            ]
            for file in (directory / name for name in sorted(names)):
                with suppress(OSError):
                    if not is_hidden(file) and file.is_file():
                        files[_compute_fingerprint(file)] = file
        return files

    def _queue_new_files(self, stable_files: dict[str, Path], files: dict[str, Path]) -> None:
        self._index = {key: uids for key, uids in self._index.items() if key in files}
        new_uids = {k: _read_uids(file) for k, file in stable_files.items() if k not in self._index}
        # The new files of a series come first, as their transfer keeps it in the queue.
        all_uids = new_uids | self._index
        keys_by_series: dict[str, list[str]] = {uids[0]: [] for uids in new_uids.values() if uids}
        for key, uids in all_uids.items():
            if uids and uids[0] in keys_by_series:
                keys_by_series[uids[0]].append(key)
        self._index |= {key: [] for key, uids in new_uids.items() if not uids}
        for keys in keys_by_series.values():
            transfer = Transfer(self._queue, self._max_instance_bytes)
            try:
                for key in keys:
                    # The earlier files are queued again if a late one follows their delivery.
                    if key in new_uids or not self._queue.has_instance(*all_uids[key]):
                        self._queue_file(transfer, files[key], *all_uids[key])
                transfer.close(is_complete=True)
            finally:
                transfer.close(is_complete=False)
            self._index |= {key: all_uids[key] for key in keys}
        with io.atomic_write(self._index_path) as path:
            path.write_text(json.dumps(self._index))

    def _queue_file(self, transfer: Transfer, file: Path, uid: str, instance_uid: str) -> None:
        try:
            transfer.begin_instance(uid, instance_uid, file.stat().st_size)
        except ValueError as error:
            _log_skipped_file(file, str(error))
        else:
            self._queue.add_instance(uid, instance_uid, file.read_bytes())


def _compute_fingerprint(file: Path) -> str:
    status = file.stat()
    identity = os.fsencode(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]


def _read_uids(file: Path) -> list[str]:
    """Return a file's series and instance UIDs, or nothing if it is not a DICOM instance."""
    try:
        if file.name != "DICOMDIR" and (file.suffix.lower() == ".dcm" or has_dicom_signature(file)):
            return list(get_uids(read_dataset(file, TAGS_AFTER_UIDS)))
    except io.FormatError:
        _log_skipped_file(file, "its header is damaged")
    except PermissionError as error:
        if os.name == "nt":  # The writer still holds it open.
            raise
        _log_skipped_file(file, str(error.strerror))
    return []


def _log_skipped_file(file: Path, reason: str) -> None:
    status = file.stat()
    modified = f"{datetime.fromtimestamp(status.st_mtime):%Y-%m-%d %H:%M:%S}"
    _LOGGER.error(
        "Skipped a watched file of %d bytes, modified %s: %s.", status.st_size, modified, reason
    )
