"""Track which series one association, or one pass over a watched directory, leaves unfinished."""

import time
from typing import Any

from ._queue import SeriesQueue, is_valid_uid

#: The tags after Series Instance UID, at which parsing stops.
TAGS_AFTER_UIDS = range(0x0020000F, 2**32)


def get_uids(header: Any) -> tuple[str, str]:
    """Return an instance's series and instance UIDs, not yet validated."""
    return str(header.get("SeriesInstanceUID", "")), str(header.get("SOPInstanceUID", ""))


class Transfer:
    """A sequence of instances from one source. It is used by one thread at a time.

    A sender that moves on to another series has finished the previous one, unless it alternates
    between series. An interruption therefore affects the last series, or else all of them.
    """

    def __init__(self, queue: SeriesQueue, max_instance_bytes: float) -> None:
        self._queue = queue
        self._max_instance_bytes = max_instance_bytes
        self._start_time = self._activity_time = time.monotonic()
        self._seen_uids: set[str] = set()
        self._open_uids: set[str] = set()
        self._is_interleaved = False

    def begin_instance(self, uid: str, instance_uid: str, size: int) -> None:
        """Open an instance's series for `SeriesQueue.add_instance`, or raise ValueError."""
        if not is_valid_uid(uid):
            raise ValueError("its SeriesInstanceUID is missing, or is not a valid UID")
        self._activity_time = time.monotonic()
        if uid not in self._open_uids:
            self._switch_series(uid)
        if not is_valid_uid(instance_uid):
            reason = "its SOPInstanceUID is missing, or is not a valid UID"
        elif size > self._max_instance_bytes:
            reason = f"it is over the limit of {self._max_instance_bytes / 1e6:g} MB"
        else:
            return
        self._queue.record_failure(uid, instance_uid)
        raise ValueError(f"{reason} (series {uid})")

    def _switch_series(self, uid: str) -> None:
        self._is_interleaved |= uid in self._seen_uids
        self._seen_uids.add(uid)
        if not self._is_interleaved:
            self.close(is_complete=True)
        for other_uid in self._seen_uids - self._open_uids if self._is_interleaved else [uid]:
            self._queue.open_transfer(other_uid)
            self._open_uids.add(other_uid)

    def close(self, *, is_complete: bool) -> None:
        """Release the open series, either as complete or as interrupted."""
        timestamp = self._start_time if is_complete else self._activity_time
        while self._open_uids:
            uid = self._open_uids.pop()
            self._queue.close_transfer(uid, is_complete=is_complete, timestamp=timestamp)
