"""The sources that pairing passes to the readers: one or several paths per case."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from .._format import known_suffixes, list_with_companions, split_name
from .._formats._dicom._files import iter_dicom_files
from .._images import DicomSeries, FilePath, Slices
from ._files import InputFile
from ._grouping import NUMBERED_CHANNEL
from ._names import get_natural_sort_key
from ._records import FileRecord

#: A file or a directory; channels in order, or masks to merge; or channels or structures by name.
Source = FilePath | Sequence["Source"] | Mapping[str, "Source"]


def make_scan_source(records: list[FileRecord], series: str | int | None) -> Source:
    """Combine the records of one scan. Channels that only have numbers get no names."""
    if len(records) == 1 and not records[0].content_name:
        return _to_file_path(records[0].file, series)
    if all(record.content_name.isdecimal() for record in records):
        return [_to_file_path(record.file, series) for record in records]
    return {record.content_name: _to_file_path(record.file, series) for record in records}


def make_label_source(records: list[FileRecord]) -> Source:
    """Combine the records of one case's labels."""
    files: dict[str, list[FilePath]] = {}
    for record in records:
        files.setdefault(record.content_name, []).append(_to_file_path(record.file))
    sources = {name: paths[0] if len(paths) == 1 else paths for name, paths in files.items()}
    return sources.get("", sources)


def sort_channels(records: list[FileRecord]) -> list[FileRecord]:
    """Sort a case's channels by name, so that every case has them in one order."""
    return (
        sorted(records, key=lambda record: get_natural_sort_key(record.content_name))
        if len(records) > 1
        else records
    )


def _to_file_path(file: InputFile, series: str | int | None = None) -> FilePath:
    if isinstance(file.source, DicomSeries):
        return replace(file.source, series=series)
    if file.source is not None:
        return file.source
    if file.slices:
        return Slices(tuple(slice_file.path for slice_file in file.slices))
    return DicomSeries(file.path, series) if file.is_dicom and series is not None else file.path


def _iter_paths(source: Source) -> Iterator[FilePath]:
    if isinstance(source, str | os.PathLike):
        yield source
        return
    for item in source.values() if isinstance(source, Mapping) else source:
        yield from _iter_paths(item)


def first_path(source: Source) -> Path:
    """Return a source's path, or its first channel's, structure's or slice's.

    Parameters
    ----------
    source : path-like, or a list or dict of them
        A source, as `find_cases` returns it.

    Returns
    -------
    Path
        A file or a directory.
    """
    first = next(_iter_paths(source))
    return first.files[0] if isinstance(first, Slices) else Path(first)


def source_files(source: Source) -> list[Path]:
    """List every file that holds a part of a scan or a mask.

    Parameters
    ----------
    source : path-like, or a list or dict of them
        A source, as `find_cases` returns it.

    Returns
    -------
    list of Path
        Its channels or slices, the data files of detached headers, or a directory's files.
    """
    suffixes = known_suffixes()
    files: list[Path] = []
    for item in _iter_paths(source):
        if isinstance(item, Slices | DicomSeries) and item.files:
            files += item.files
        elif not (path := Path(item)).is_dir():
            files += list_with_companions(path, suffixes)
        else:
            files += list(iter_dicom_files(path)) or sorted(filter(Path.is_file, path.rglob("*")))
    return files


def case_name(source: Source) -> str:
    """Return the case name of a single source. Among others, `find_cases` may find a better one.

    Parameters
    ----------
    source : path-like, or a list or dict of them
        A source, as `find_cases` returns it.

    Returns
    -------
    str
        A file's stem, less any channel, or a directory's name.
    """
    path = Path(os.path.abspath(next(_iter_paths(source))))  # noqa: PTH100 - keep a link's name
    stem = split_name(path, known_suffixes())[0]
    if isinstance(source, Mapping):
        before, _, after = stem.rpartition(next(iter(source)))
        return (before + after).strip("_-. ") or path.parent.name
    match = None if isinstance(source, str | os.PathLike) else NUMBERED_CHANNEL.fullmatch(stem)
    return match[1] if match else stem
