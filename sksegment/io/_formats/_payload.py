"""The voxel data after a header, as in NIfTI, NRRD and MetaImage."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sksegment.core import Image

from .._format import FormatError
from .._limits import check_stored_size

_CHUNK_BYTES = 2**18
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_TRUNCATED_MESSAGE = "it is truncated, or its header gives the wrong size; copy or export it again."


def list_data_files(header: Path, default_suffix: str) -> list[Path]:
    """List the data file that a detached header names, and the one that the writer would use."""
    text = os.fsdecode(header.read_bytes()) if header.is_file() else ""
    named = re.findall(r"^(?:data ?file:|ElementDataFile *=) *(.+?)\s*$", text, re.MULTILINE)
    return list({header.with_suffix(default_suffix), *(header.parent / name for name in named)})


def encode_voxels(image: Image) -> bytes:
    """Return an image's values as little-endian bytes in ITK's order, with the channel fastest."""
    return image.channels.astype(image.array.dtype.newbyteorder("<"), copy=False).tobytes("F")


def iter_blocks(
    file: BinaryIO, size: int, count: int, *, deflated: bool, offset: int = 0
) -> Iterator[np.ndarray]:
    """Yield `count` blocks of `size` bytes from the file's position, after `offset` more bytes.

    A gzip stream is read to its end, where its checksum is.
    """
    stored_bytes = os.fstat(file.fileno()).st_size - file.tell()
    check_stored_size(offset + size * count, stored_bytes, deflated=deflated)
    stream = gzip.GzipFile(fileobj=file) if deflated else file
    stream.seek(offset, os.SEEK_CUR)
    for _ in range(count):
        if len(data := stream.read(size)) < size:
            raise FormatError(_TRUNCATED_MESSAGE)
        yield np.frombuffer(bytearray(data), dtype=np.uint8)
    stream.seek(0, os.SEEK_END)


def decompress_stream(file: BinaryIO, size: int, *, padded: bool = False) -> np.ndarray:
    """Return the `size` bytes in the zlib or gzip stream that starts at the file's position.

    With `padded`, more may follow them. The stream is read to its end, where its checksum is.
    """
    check_stored_size(size, os.fstat(file.fileno()).st_size - file.tell(), deflated=True)
    values, filled_bytes = np.empty(size, dtype=np.uint8), 0
    stream = zlib.decompressobj(_ZLIB_OR_GZIP)
    while not (stream.eof and filled_bytes == size):
        pending = stream.unused_data if stream.eof else stream.unconsumed_tail
        if stream.eof:  # Parallel compressors write several members.
            stream = zlib.decompressobj(_ZLIB_OR_GZIP)
        packed = pending or file.read(_CHUNK_BYTES)
        chunk = stream.decompress(packed, 4 * _CHUNK_BYTES)
        is_truncated = not (packed or chunk or stream.eof)
        chunk = chunk[: size - filled_bytes] if padded else chunk
        if is_truncated or filled_bytes + len(chunk) > size:
            raise FormatError(_TRUNCATED_MESSAGE)
        values[filled_bytes : filled_bytes + len(chunk)] = np.frombuffer(chunk, dtype=np.uint8)
        filled_bytes += len(chunk)
    return values
