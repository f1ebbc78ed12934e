"""List the scans or the labels that one argument refers to."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sksegment._utils.text import format_truncated_list

from .._format import detect_format
from .._images import DicomSeries, FilePath
from ._case_table import is_table, read_table_records
from ._conventions import find_auxiliary_files
from ._files import DirectoryListing, InputFile, SuffixParser, list_directory, split_masks
from ._flat_export import list_export_records
from ._grouping import find_time_series
from ._patterns import is_pattern, match_pattern
from ._records import FileRecord
from ._slices import stack_slices


@dataclass
class InputListing:
    """The files of one argument: a pattern's or a table's records, or a directory's files."""

    source: FilePath
    records: list[FileRecord] | None = None
    #: A directory's files, classified by their names and headers.
    scans: list[InputFile] = field(default_factory=list)
    masks: list[InputFile] = field(default_factory=list)
    dicom_labels: list[InputFile] = field(default_factory=list)
    #: Files in a DICOM case's directory that are not named as masks.
    files_in_dicom_cases: list[InputFile] = field(default_factory=list)
    left_out: dict[Path, str] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        return Path(self.source)

    def exclude_files(self, files: Sequence[InputFile], reason: str) -> None:
        self.left_out |= {file.path: reason for file in files}

    def make_empty_error(self, description: str) -> FileNotFoundError:
        skipped = "".join(f" {message}" for message in format_skipped_files(self.left_out))
        return FileNotFoundError(
            f"{self.path} holds no {description}; give a directory of DICOM or of files that end "
            f"in {', '.join(sorted(SuffixParser().formats))}.{skipped}"
        )


def format_skipped_files(left_out: dict[Path, str]) -> list[str]:
    """Format the skipped files, with one message per reason."""
    by_reason: dict[str, list[Path]] = {}
    for path, reason in left_out.items():
        by_reason.setdefault(reason, []).append(path)
    return [
        f"Left out {format_truncated_list(paths)}: {reason}." for reason, paths in by_reason.items()
    ]


def list_input(
    source: FilePath, *, labels: bool, exclude_directory: FilePath | None = None
) -> InputListing:
    """List an argument's files, except those in `exclude_directory`, the other argument."""
    path = Path(source)
    if is_pattern(source):
        return InputListing(source, match_pattern(source, "structure" if labels else "channel"))
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist; check the path.")
    if is_table(path) and path.is_file():
        return InputListing(source, read_table_records(path, labels=labels))
    if is_single_image(source):
        return InputListing(source, scans=[SuffixParser().make_file(path, ())])
    other = (
        Path(exclude_directory)
        if exclude_directory is not None and not is_same_directory(source, exclude_directory)
        else None
    )
    return _classify_directory_files(source, list_directory(path, other), other, labels=labels)


def is_single_image(source: FilePath) -> bool:
    """Return whether a path is itself one scan or mask."""
    path = Path(source)
    if isinstance(source, DicomSeries):
        return True
    return not is_table(path) and (path.is_file() or _is_zarr_group(path))


def _is_zarr_group(path: Path) -> bool:
    return path.is_dir() and detect_format(path) == "zarr"


def is_same_directory(first: FilePath, second: FilePath) -> bool:
    """Return whether two arguments are one directory of files."""
    path = Path(first)
    is_same = path.is_dir() and Path(second).is_dir() and path.samefile(second)
    return is_same and not _is_zarr_group(path)


def _classify_directory_files(
    source: FilePath, listing: DirectoryListing, exclude_directory: Path | None, *, labels: bool
) -> InputListing:
    inputs = InputListing(source, left_out=listing.left_out)
    auxiliary_files: set[InputFile] = set()
    for files, reason in find_auxiliary_files(listing.files, labels=labels):
        inputs.exclude_files(files, reason)
        auxiliary_files.update(files)
    listing.files = [file for file in listing.files if file not in auxiliary_files]
    dicom = listing.list_dicom_cases(labels=labels, exclude_directory=exclude_directory)
    case_directories = {file.relative for file in dicom}
    inside = (
        {file for file in listing.files if _is_inside(file, case_directories)}
        if case_directories
        else set()
    )
    non_masks, inputs.masks = split_masks(listing.files, beside_scans=bool(dicom) and not labels)
    inputs.scans = [file for file in non_masks if file not in inside]
    inputs.files_in_dicom_cases = [file for file in non_masks if file in inside]
    if labels:
        inputs.dicom_labels = dicom
        inputs.masks = [file for file in inputs.masks if file not in inside]
    else:
        inputs.scans += dicom
    if not (inputs.masks if labels else non_masks):
        inputs.records = list_export_records(dicom, labels=labels)
    return inputs


def _is_inside(file: InputFile, directories: set[str]) -> bool:
    return any("/".join(file.names[:n]) in directories for n in range(len(file.names)))


def list_colocated_labels(scans: InputListing) -> InputListing:
    """Return the labels of a directory that contains the scans too."""
    has_dicom = any(file.is_dicom for file in scans.scans)
    dicom = DirectoryListing(scans.path, has_dicom=has_dicom).list_dicom_cases(labels=True)
    case_directories = {file.relative for file in dicom}
    masks = [
        file
        for file in scans.masks
        if not (case_directories and _is_inside(file, case_directories))
    ]
    if not (masks or dicom):
        masks, scans.files_in_dicom_cases = scans.files_in_dicom_cases, []
        masks = masks or [file for file in scans.scans if _has_zarr_labels(file)]
    records = None if masks else list_export_records(dicom, labels=True)
    return InputListing(scans.source, records, masks=masks, dicom_labels=dicom)


def _has_zarr_labels(file: InputFile) -> bool:
    # bioformats2raw puts the image, with its labels, in the group 0.
    return any((file.path / group).is_dir() for group in ("labels", "0/labels") if file.suffix)


def list_scan_files(
    inputs: InputListing, ndim: int | None = None, channels: Sequence[str] = ()
) -> list[InputFile]:
    """Return a directory's scans, with slices stacked and without time series."""
    inputs.exclude_files(inputs.files_in_dicom_cases, "beside a DICOM series")
    requested_names = [*channels, *{mask.names[-1] for mask in inputs.masks}]
    time_series = set(find_time_series(inputs.scans, requested_names))
    inputs.exclude_files(
        [file for file in inputs.scans if file in time_series], "4D, among 3D scans"
    )
    files = [file for file in inputs.scans if file not in time_series]
    return stack_slices(files, ndim, allow_root=ndim == 3)


def generate_label_candidates(inputs: InputListing) -> Iterator[list[InputFile]]:
    """Yield the files that may be a directory's labels: first those that are named as masks."""
    # Masks that were exported from polygons take precedence over them.
    rasters = [file for file in inputs.masks if not file.has_polygons]
    if 0 < len(rasters) < len(inputs.masks):
        yield rasters + inputs.dicom_labels
    if inputs.masks:
        yield inputs.masks + inputs.dicom_labels
        top_level = [file for file in inputs.masks if len(file.names) == 1]
        if 0 < len(top_level) < len(inputs.masks):
            yield top_level + inputs.dicom_labels
    if inputs.scans or not inputs.masks:
        yield inputs.scans + inputs.masks + inputs.dicom_labels


def get_absolute_path(file: InputFile) -> str:
    """Return a file's absolute path, which is the same whichever argument found it."""
    return os.path.abspath(os.path.join(file.root, file.relative))  # noqa: PTH100, PTH118
