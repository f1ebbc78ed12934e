"""Keep the frames of a time series outside memory."""

import copy
import pickle
import tempfile
import threading
import weakref
import zlib
from typing import Any, NamedTuple

import numpy as np

from ._image import Image

#: A store of up to this size stays in memory, and so needs no file descriptor.
_MAX_MEMORY_BYTES = 2**22
#: Arrays with at most this fraction of non-zero values, such as masks, are compressed.
_MAX_SPARSE_FRACTION = 0.25


class _Record(NamedTuple):
    offset: int
    size: int
    is_compressed: bool
    #: Not serialized, because it may refer to the datasets of a whole DICOM series.
    header: dict[str, Any]


class FrameStore:
    """An append-only list of images in an unnamed temporary file that only its owner can read."""

    def __init__(self, records: list[_Record] | None = None, data: bytes = b"") -> None:
        self._records = records or []
        self._lock = threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.write(data)

    def __len__(self) -> int:
        return len(self._records)

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            self._file.seek(0)
            return FrameStore, (self._records, self._file.read())

    def append(self, image: Image) -> None:
        """Store a copy of `image`."""
        headerless = copy.copy(image)
        headerless.header = {}
        data = pickle.dumps(headerless)
        is_sparse = bool(np.count_nonzero(image.array) <= _MAX_SPARSE_FRACTION * image.array.size)
        data = zlib.compress(data, level=1) if is_sparse else data
        self._records.append(_Record(self._file.tell(), len(data), is_sparse, image.header))
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot write the frames to the temporary directory {tempfile.gettempdir()} "
                f"({error.strerror}). Set TMPDIR to a directory with more free space.",
            ) from error

    def read_frame(self, index: int) -> Image:
        """Return a new copy of the image at `index`."""
        record = self._records[index]
        with self._lock:
            self._file.seek(record.offset)
            data = self._file.read(record.size)
        image = pickle.loads(zlib.decompress(data) if record.is_compressed else data)
        image.header = dict(record.header)
        return image
