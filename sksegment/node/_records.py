"""What the node remembers of each series after its scans are deleted. It holds only UIDs."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .. import io


@dataclass
class SeriesRecord:
    """The history of one series."""

    #: The instances from which the last result was computed.
    instance_uids: list[str] = field(default_factory=list)
    #: The SOP Instance UID of the last result that each destination acknowledged.
    deliveries: dict[str, str] = field(default_factory=dict)
    #: How many times in succession the process died while it segmented this series.
    crash_count: int = 0


class RecordStore:
    """A JSON file for each series."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.RLock()

    def read_record(self, uid: str) -> SeriesRecord:
        """Return a series' record, which is empty for a new series."""
        with self._lock:
            try:
                return SeriesRecord(**json.loads((self._directory / f"{uid}.json").read_bytes()))
            except FileNotFoundError:
                return SeriesRecord()

    @contextmanager
    def update_record(self, uid: str) -> Iterator[SeriesRecord]:
        """Yield a series' record, and write it back atomically."""
        with self._lock:
            yield (record := self.read_record(uid))
            with io.atomic_write(self._directory / f"{uid}.json") as path:
                path.write_text(json.dumps(asdict(record)))
