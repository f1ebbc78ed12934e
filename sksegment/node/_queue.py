"""The durable queue of received series, with a directory for each series.

Only the instances and an interruption marker are stored. After a restart every series is
processed again, and its `SeriesRecord` prevents a second result or delivery.
"""

import errno
import math
import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

#: Instances are rejected below this much free space, which remains for writing the results.
RESERVED_BYTES = 256 * 10**6
_MARKER_NAME = ".interrupted"
_UID = re.compile(r"[0-9]+(\.[0-9]+)*")
_MAX_UID_LENGTH = 64


def is_valid_uid(uid: str) -> bool:
    """Return whether `uid` has only digits and dots, which makes it a safe file name."""
    return len(uid) <= _MAX_UID_LENGTH and _UID.fullmatch(uid) is not None


class State(Enum):
    """The next step for a series, once its `due_time` has passed."""

    WAITING = auto()  # Segmentation.
    SEGMENTED = auto()  # Delivery.
    REJECTED = auto()  # Deletion.


class SeriesSnapshot(NamedTuple):
    """A series at one revision. An update that is based on an outdated snapshot is ignored."""

    uid: str
    directory: Path
    revision: int
    instance_uids: frozenset[str]
    failure_count: int
    is_interrupted: bool


@dataclass
class _Series:
    directory: Path
    due_time: float
    state: State = State.WAITING
    revision: int = 0
    instance_sizes: dict[str, int] = field(default_factory=dict)
    #: The instances that got a failure status, and have not been stored since.
    failed_uids: set[str] = field(default_factory=set)
    open_transfer_count: int = 0
    #: The last activity of an interrupted transfer, and the last start of a completed one.
    interruption_time: float = -math.inf
    completion_time: float = -math.inf

    @property
    def is_interrupted(self) -> bool:
        return self.interruption_time > self.completion_time


class SeriesQueue:
    """The series that are not yet delivered. All methods are thread-safe."""

    def __init__(
        self, directory: Path, archive: Path | None, *, series_timeout: float, max_bytes: float
    ) -> None:
        self._directory = directory / "queue"
        self._temporary_directory = directory / "temporary"
        self._archive = archive
        self._series_timeout = series_timeout
        self._max_bytes = max_bytes
        self._lock = threading.RLock()
        self._revision = 0
        shutil.rmtree(self._temporary_directory, ignore_errors=True)
        self._temporary_directory.mkdir(exist_ok=True)
        self._directory.mkdir(exist_ok=True)
        paths = sorted(self._directory.iterdir(), key=lambda path: path.stat().st_mtime)
        self._series = {p.name: self._load_series(p) for p in paths if is_valid_uid(p.name)}
        self._byte_count = sum(sum(s.instance_sizes.values()) for s in self._series.values())

    def _load_series(self, directory: Path) -> _Series:
        series = _Series(directory, time.monotonic() + self._series_timeout)
        series.instance_sizes = {file.stem: file.stat().st_size for file in _list_files(directory)}
        if (directory / _MARKER_NAME).exists():
            series.interruption_time = time.monotonic()
        return series

    def open_transfer(self, uid: str) -> None:
        """Hold a series until `close_transfer`. If the process dies first, it is interrupted."""
        with self._lock:
            series = self._series.setdefault(uid, _Series(self._directory / uid, 0))
            series.open_transfer_count += 1
            self._reset_series(series)
            with suppress(OSError):  # `add_instance` tries again, and reports the error.
                _create_marker(series.directory)

    def close_transfer(self, uid: str, *, is_complete: bool, timestamp: float) -> None:
        """End a transfer. `timestamp` is its start if `is_complete`, or else its last activity."""
        with self._lock:
            series = self._series[uid]
            series.open_transfer_count -= 1
            self._reset_series(series)
            if is_complete:
                series.completion_time = max(series.completion_time, timestamp)
            else:
                series.interruption_time = max(series.interruption_time, timestamp)
            if series.open_transfer_count or series.is_interrupted or series.failed_uids:
                return
            (series.directory / _MARKER_NAME).unlink(missing_ok=True)
            _sync_directory(series.directory)

    def _reset_series(self, series: _Series) -> None:
        self._revision += 1
        series.revision, series.state = self._revision, State.WAITING
        series.due_time = time.monotonic() + self._series_timeout

    def add_instance(self, uid: str, instance_uid: str, data: bytes) -> None:
        """Write an instance of a series with an open transfer to disk, or raise OSError."""
        series = self._series[uid]
        try:
            with self._write_temporary_file(data) as path, self._lock:
                growth = len(data) - series.instance_sizes.get(instance_uid, 0)
                if growth > 0 and self._byte_count + growth > self._max_bytes:
                    reason = f"the queue is at its limit of {self._max_bytes / 1e9:g} GB"
                    raise OSError(errno.EDQUOT, reason)
                _create_marker(series.directory)
                self._insert_file(series, instance_uid, path)
            _sync_directory(series.directory)
        except OSError:
            self.record_failure(uid, instance_uid)
            raise

    def has_instance(self, uid: str, instance_uid: str) -> bool:
        """Return whether an instance is in the queue."""
        with self._lock:
            return uid in self._series and instance_uid in self._series[uid].instance_sizes

    def record_failure(self, uid: str, instance_uid: str) -> None:
        """Record that a series with an open transfer lacks an instance."""
        with self._lock:
            self._series[uid].failed_uids.add(instance_uid)

    def _insert_file(self, series: _Series, instance_uid: str, path: Path) -> None:
        size = path.stat().st_size
        path.replace(series.directory / f"{instance_uid}.dcm")
        self._byte_count += size - series.instance_sizes.get(instance_uid, 0)
        series.instance_sizes[instance_uid] = size
        series.failed_uids.discard(instance_uid)

    @contextmanager
    def _write_temporary_file(self, data: bytes) -> Iterator[Path]:
        if shutil.disk_usage(self._directory).free - len(data) < RESERVED_BYTES:
            raise OSError(errno.ENOSPC, f"the disk has under {RESERVED_BYTES // 10**6} MB free")
        path = self._temporary_directory / secrets.token_hex(8)
        try:
            with path.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            yield path
        finally:
            path.unlink(missing_ok=True)

    def list_due_series(self, state: State) -> list[SeriesSnapshot]:
        """List the series in `state` whose time has come, in order of arrival."""
        with self._lock:
            now = time.monotonic()
            return [
                self._make_snapshot(uid)
                for uid, series in self._series.items()
                if series.state is state
                and series.due_time <= now
                and not series.open_transfer_count
            ]

    def _make_snapshot(self, uid: str) -> SeriesSnapshot:
        series = self._series[uid]
        return SeriesSnapshot(
            uid,
            series.directory,
            series.revision,
            frozenset(series.instance_sizes),
            len(series.failed_uids),
            series.is_interrupted,
        )

    def is_current(self, snapshot: SeriesSnapshot) -> bool:
        """Return whether the series is still queued, and no transfer has touched it since."""
        with self._lock:
            series = self._series.get(snapshot.uid)
            return series is not None and series.revision == snapshot.revision

    def set_state(self, snapshot: SeriesSnapshot, state: State, delay: float = 0) -> bool:
        """Make the series due in `state` after `delay` seconds; return whether it was current."""
        with self._lock:
            if is_current := self.is_current(snapshot):
                series = self._series[snapshot.uid]
                series.state, series.due_time = state, time.monotonic() + delay
            return is_current

    def restore_instances(self, snapshot: SeriesSnapshot) -> SeriesSnapshot:
        """Copy back the archived instances that the series lacks, as after a late instance."""
        if self._archive is None:
            return snapshot
        series = self._series[snapshot.uid]
        files = _list_files(self._archive / snapshot.uid)
        for file in (file for file in files if file.stem not in snapshot.instance_uids):
            with self._write_temporary_file(file.read_bytes()) as path, self._lock:
                if self.is_current(snapshot):
                    self._insert_file(series, file.stem, path)
        with self._lock:
            return snapshot._replace(instance_uids=frozenset(series.instance_sizes))

    def remove_series(self, snapshot: SeriesSnapshot) -> bool:
        """Delete or archive the series' instances; return whether the snapshot was current."""
        removed_path = self._temporary_directory / secrets.token_hex(8)
        with self._lock:
            if not self.is_current(snapshot):
                return False
            if self._archive is not None:
                for file in _list_files(snapshot.directory):
                    (self._archive / snapshot.uid).mkdir(parents=True, exist_ok=True)
                    shutil.move(file, self._archive / snapshot.uid / file.name)
            with suppress(FileNotFoundError):
                snapshot.directory.rename(removed_path)
            self._byte_count -= sum(self._series.pop(snapshot.uid).instance_sizes.values())
        shutil.rmtree(removed_path, ignore_errors=True)
        return True


def _list_files(directory: Path) -> list[Path]:
    return [file for file in directory.glob("*.dcm") if is_valid_uid(file.stem)]


def _create_marker(directory: Path) -> None:
    if not directory.exists():
        directory.mkdir()
        _sync_directory(directory.parent)
    (directory / _MARKER_NAME).touch()


def _sync_directory(directory: Path) -> None:
    """Make a directory's entries survive a power failure. Windows cannot open a directory."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
