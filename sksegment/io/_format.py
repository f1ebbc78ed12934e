"""The file format plugin interface, and format detection."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sksegment import plugins
from sksegment.core import Image, TimeSeries

from ._structures import StructureSet

_ZARR_METADATA = (".zattrs", ".zarray", "zarr.json")
ARCHIVE_SUFFIX = re.compile(r"\.(zip|7z|rar|tar|tgz|tar\.(gz|bz2|xz|zst))$", re.IGNORECASE)
#: Suffixes that other programs use too, so that in a directory only the content identifies a file.
SHARED_SUFFIXES = {".json": "polygons"}


class FormatError(ValueError):
    """A format rejects a file. The message has cause and fix; the caller adds the file's name."""


@dataclass(frozen=True)
class Format:
    """A file format: the object that an entry point in ``sksegment.formats`` refers to.

    Parameters
    ----------
    suffixes : tuple of str
        The suffixes of its files in lower case, the preferred one first.
    read : callable, optional
        ``read(path)`` returns an Image, a TimeSeries if the file states a time axis, or a bare
        array if the file has no geometry.
    write : callable, optional
        ``write(image, path)`` writes the file, and any companions beside it.
    read_labels : callable, optional
        ``read_labels(path, like)`` returns an Image or a StructureSet, where masks are not read
        as `read` reads scans. `like` is the scan, or None.
    mask_format : str, optional
        The format of the masks of such scans, if it is not this one.
    probabilities_format : str, optional
        The format of their probabilities, if this one cannot hold channels of floats.
    companions : callable, optional
        ``companions(path)`` lists the other files that reading or writing `path` would use.
    keeps_overlaps : bool, default=False
        Whether `write` takes a Segmentation whose structures overlap. In other formats each
        structure then gets a file.
    holds_frames : bool, default=False
        Whether `write` takes a TimeSeries too.
    """

    suffixes: tuple[str, ...]
    read: Callable[[Path], Image | TimeSeries | np.ndarray] | None = None
    write: Callable[[Image, Path], None] | None = None
    read_labels: Callable[[Path, Image | None], Image | TimeSeries | StructureSet] | None = None
    mask_format: str | None = None
    probabilities_format: str | None = None
    companions: Callable[[Path], list[Path]] | None = None
    keeps_overlaps: bool = False
    holds_frames: bool = False


def known_suffixes() -> dict[str, str]:
    """Map each suffix to its format's name, longest first so that ``.nii.gz`` beats ``.gz``.

    Returns
    -------
    dict of str to str
        The formats' names by suffix, those of plugins included.
    """
    formats = plugins.load_all("formats")
    format_names: dict[str, str] = {}
    packages = plugins.providers("formats")
    for name in sorted(formats, key=lambda name: (packages[name] != "sksegment", name)):
        for suffix in formats[name].suffixes:
            format_names.setdefault(suffix, name)
    return dict(sorted(format_names.items(), key=lambda item: -len(item[0])))


def split_name(path: Path, suffixes: dict[str, str]) -> tuple[str, str]:
    """Split a file's name into its stem and its format's suffix, which is empty if unknown.

    Parameters
    ----------
    path : Path
        The file, which need not exist.
    suffixes : dict of str to str
        The result of `known_suffixes`.

    Returns
    -------
    stem : str
        The name without the suffix.
    suffix : str
        The suffix, in lower case.
    """
    for suffix in suffixes:
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)], suffix
    return path.name, ""


def list_with_companions(path: Path, suffixes: dict[str, str]) -> list[Path]:
    """List `path` and its companion data files."""
    suffix = "" if path.is_dir() else split_name(path, suffixes)[1]
    companions = suffix and plugins.load("formats", suffixes[suffix]).companions
    return [path, *(companions(path) if companions else [])]


def has_dicom_signature(path: Path) -> bool:
    """Detect a DICOM file by its content, since scanners use arbitrary file names."""
    with path.open("rb") as file:
        start = file.read(512)
    # Older planning systems omit the preamble, and begin with group 0008 and its class's UID.
    return start[128:132] == b"DICM" or (start[:2] == b"\x08\0" and b"1.2.840.10008." in start)


def detect_format(path: Path) -> str:
    """Return the format name of an existing file or directory."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist; check the path.")
    if path.is_dir():
        is_zarr = any((path / name).is_file() for name in _ZARR_METADATA)
        return "zarr" if is_zarr or path.suffix.lower() == ".zarr" else "dicom"
    suffixes = known_suffixes()
    if suffix := split_name(path, suffixes)[1]:
        return suffixes[suffix]
    if path.suffix.lower() in SHARED_SUFFIXES:
        return SHARED_SUFFIXES[path.suffix.lower()]
    if ARCHIVE_SUFFIX.search(path.name):
        raise ValueError(f"{path} is an archive; extract it, and pass the extracted files.")
    if has_dicom_signature(path):
        return "dicom"
    if path.suffix.lower() == ".img" and path.with_suffix(".hdr").is_file():
        return "nibabel"
    raise ValueError(
        f"{path} is in no known format; convert it to one of {', '.join(sorted(suffixes))}."
    )


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert a reader's exception into a one-line ValueError that names `path`."""
    try:
        yield
    except FormatError as error:
        raise ValueError(f"{path}: {error}") from error
    except ImportError, MemoryError, FileNotFoundError, PermissionError, Warning:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[-300:] or type(error).__name__
        raise ValueError(
            f"{path} is damaged or does not match its suffix ({cause}); copy or export it again."
        ) from error
