"""Keep a data set on disk, so that memory does not grow with the number of scans."""

import mmap
import tempfile
import threading
import weakref
from typing import IO

import numpy as np

from sksegment.core import Image

#: Arrays share files of this size, since each mapping holds a file descriptor.
_FILE_BYTES = 2**28
_ALIGNMENT = 64
#: Once a store holds this many bytes, resident pages are released periodically.
_RESIDENT_BYTES = 2**25
_RELEASE_SECONDS = 0.1

#: All live mappings. Their arrays may outlive the `MemmapStore` that stored them.
_mappings: list[weakref.ref[mmap.mmap]] = []


class MemmapStore:
    """Memory-mapped storage in temporary files that only their owner can read.

    The files are unnamed, so the system removes them when their last array is freed, even if the
    process is killed.
    """

    _file: IO[bytes]

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._capacity = 0
        self._used_bytes = 0
        self._total_bytes = 0
        self._closed = threading.Event()

    def __enter__(self) -> MemmapStore:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        if self._capacity:
            self._file.close()

    def store_array(self, array: np.ndarray, outer_axis: int | None = None) -> np.ndarray:
        """Copy an array to disk in its memory order, except that `outer_axis` comes first."""
        axes = sorted(range(array.ndim), key=lambda a: (a != outer_axis, -abs(array.strides[a])))
        contiguous = np.ascontiguousarray(array.transpose(axes))
        with self._lock:
            try:
                offset = self._reserve_bytes(contiguous.nbytes)
                # Written, not assigned: through a mapping, a full disk would kill the process.
                self._file.seek(offset)
                self._file.write(contiguous.data)
                self._file.flush()
            except OSError as error:
                raise OSError(
                    f"Cannot write the scans to the temporary directory {tempfile.gettempdir()} "
                    f"({error.strerror}). Set TMPDIR to a directory with more free space."
                ) from error
            stored = np.ndarray(contiguous.shape, contiguous.dtype, self._mapping, offset)
        return stored.transpose(np.argsort(axes))

    def ensure_stored(self, array: np.ndarray) -> np.ndarray:
        """Copy an array to disk, unless it is a view of an array that is already stored."""
        buffer: object = array
        while isinstance(buffer, np.ndarray):
            buffer = buffer.base
        is_stored = isinstance(buffer, mmap.mmap) and weakref.ref(buffer) in _mappings.copy()
        return array if is_stored else self.store_array(array)

    def store_image(self, image: Image, outer_axis: int | None = None) -> Image:
        """Copy an image's values to disk, as `store_array` does."""
        stored = object.__new__(type(image))
        vars(stored).update(vars(image), array=self.store_array(image.array, outer_axis))
        return stored

    def _reserve_bytes(self, size: int) -> int:
        if self._used_bytes + size > self._capacity:
            if self._capacity:
                self._file.close()
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed in __exit__
            self._capacity = max(size, _FILE_BYTES)
            self._file.truncate(self._capacity)
            self._mapping = mmap.mmap(self._file.fileno(), self._capacity)
            _mappings.append(weakref.ref(self._mapping, _mappings.remove))
            self._used_bytes = 0
        if self._total_bytes <= _RESIDENT_BYTES < self._total_bytes + size and hasattr(
            mmap, "MADV_DONTNEED"
        ):
            threading.Thread(target=self._release_pages, daemon=True).start()
        self._total_bytes += size
        offset = self._used_bytes
        self._used_bytes += size + -size % _ALIGNMENT
        return offset

    def _release_pages(self) -> None:
        """Keep mapped pages from counting as the process's memory; the file cache retains them."""
        while not self._closed.wait(_RELEASE_SECONDS):
            for reference in _mappings.copy():
                if (mapping := reference()) is not None:
                    mapping.madvise(mmap.MADV_DONTNEED)
