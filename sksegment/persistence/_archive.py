"""The container: an uncompressed zip that ends with the SHA-256 of all preceding bytes."""

import hashlib
import json
import math
import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

#: The version of the model file that this release writes, and the newest that it reads.
FORMAT_VERSION = 3
MAX_JSON_BYTES = 2**28

_HEADER_MEMBER = "sksegment.json"
_OBJECTS_MEMBER = "objects.json"
_FIRST_NAME_OFFSET = 30  # The size of a zip member's fixed header.
_DIGEST_BYTES = 64
_CHUNK_BYTES = 2**20


class ModelFileError(ValueError):
    """A file is not a model, is damaged, is too new, or holds something that is not trusted."""


def _compute_digest(file: BinaryIO) -> bytes:
    """Hash everything before the stored digest, and leave the file position at that digest."""
    remaining = file.seek(0, os.SEEK_END) - _DIGEST_BYTES
    file.seek(0)
    digest = hashlib.sha256()
    for start in range(0, remaining, _CHUNK_BYTES):
        digest.update(file.read(min(_CHUNK_BYTES, remaining - start)))
    return digest.hexdigest().encode()


def write_archive(
    path: Path, header: dict[str, Any], objects: list[Any], arrays: Sequence[np.ndarray]
) -> None:
    """Write a model's zip members. They have no timestamps, so the file is reproducible."""
    documents = {
        _HEADER_MEMBER: json.dumps({"format_version": FORMAT_VERSION} | header, indent=1),
        _OBJECTS_MEMBER: json.dumps(objects, separators=(",", ":"), allow_nan=False),
    }
    if len(documents[_OBJECTS_MEMBER]) > MAX_JSON_BYTES:
        raise ValueError(
            f"The model's lists and settings take over {MAX_JSON_BYTES} bytes; "
            "keep large state in NumPy arrays."
        )
    with path.open("w+b") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = bytes(_DIGEST_BYTES)
            for name, text in documents.items():
                archive.writestr(zipfile.ZipInfo(name), text)
            for index, array in enumerate(arrays):
                entry = zipfile.ZipInfo(f"arrays/{index}.npy")
                entry.file_size = array.nbytes  # Lets zipfile choose 64-bit sizes.
                with archive.open(entry, "w") as member:
                    np.lib.format.write_array(member, array, (2, 0), allow_pickle=False)
        file.write(_compute_digest(file))


class Archive:
    """A reader for the members of a model file whose checksum and sizes are valid."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._zip = archive
        self.header = self._read_json(_HEADER_MEMBER)

    def _read_json(self, name: str) -> Any:
        if self._zip.getinfo(name).file_size > MAX_JSON_BYTES:
            raise ValueError(f"{name} is over the limit of {MAX_JSON_BYTES} bytes")
        return json.loads(self._zip.read(name))

    def read_objects(self) -> list[Any]:
        """Read the table of objects."""
        return self._read_json(_OBJECTS_MEMBER)

    def read_array(self, index: int) -> np.ndarray:
        """Read an array, after checking that its declared shape matches the member's size."""
        entry = self._zip.getinfo(f"arrays/{index}.npy")
        with self._zip.open(entry) as member:
            version = np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_2_0(member)
            size = entry.file_size - member.tell()
            if version != (2, 0) or dtype.itemsize == 0 or dtype.hasobject:
                raise ValueError(f"array {index} is not of plain numbers or text")
            if math.prod(shape) * dtype.itemsize != size:
                raise ValueError(f"array {index} claims the shape {shape} but has {size} bytes")
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Open a model file, converting any error in its content to a `ModelFileError`."""
    with path.open("rb") as file:
        start = file.read(_FIRST_NAME_OFFSET + len(_HEADER_MEMBER))
        if not (start.startswith(b"PK") and start.endswith(_HEADER_MEMBER.encode())):
            raise ModelFileError(
                f"{path} is not a sksegment model; pass a file that `sksegment train` or "
                "save_model wrote."
            )
        if _compute_digest(file) != file.read():
            raise ModelFileError(
                f"{path} is truncated or altered: its checksum does not match. "
                "Copy it again from its source, or retrain the model."
            )
        size = file.tell()
        try:
            with zipfile.ZipFile(file) as members:
                _check_sizes(members.infolist(), size)
                archive = Archive(members)
                if (version := archive.header["format_version"]) < 1:
                    raise ValueError(f"there is no format {version}")
                if version > FORMAT_VERSION:
                    raise ModelFileError(
                        f"{path} has format {version}, and this sksegment reads up to "
                        f"{FORMAT_VERSION}: upgrade sksegment from where you installed it."
                    )
                yield archive
        except ModelFileError, ImportError, MemoryError:
            raise
        except Exception as error:  # Malformed content can fail in any way.
            raise ModelFileError(
                f"{path} cannot be loaded: {str(error).rstrip('.') or type(error).__name__}. "
                "Use the versions that `sksegment info` shows for it, or retrain the model."
            ) from error


def _check_sizes(entries: list[zipfile.ZipInfo], size: int) -> None:
    # With no compression and no overlap, nothing read can be larger than the file.
    compressed = any(entry.compress_type != zipfile.ZIP_STORED for entry in entries)
    if compressed or sum(entry.file_size for entry in entries) > size:
        raise ValueError("its members are compressed, or claim more bytes than it has")
