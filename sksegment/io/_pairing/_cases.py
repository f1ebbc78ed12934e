"""Find the scans or the masks that a path refers to."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sksegment.core import Image, TimeSeries
from sksegment.core._time_series import get_frames

from .._formats._dicom._files import is_one_study
from .._images import DicomSeries, FilePath, is_path, read_image
from ._case_table import is_table
from ._files import InputFile, split_masks
from ._grouping import (
    MAX_CHANNELS,
    find_modal_content_names,
    generate_groupings,
    generate_mask_groupings,
    group_by_directory,
    group_numbered_channels,
)
from ._inputs import (
    InputListing,
    format_skipped_files,
    generate_label_candidates,
    is_single_image,
    list_input,
    list_scan_files,
)
from ._matching import assign_labels, resolve_structure_names
from ._names import is_category_set
from ._records import AmbiguityError, FileRecord, group_by_case, infer_patterns
from ._selection import ScanCandidates, select_best_match
from ._slices import stack_slices
from ._sources import Source, case_name, make_label_source, make_scan_source, sort_channels

RecordsByCase = dict[str, list[FileRecord]]


def find_cases(
    path: FilePath,
    *,
    labels: bool = False,
    series: str | int | None = None,
    n_channels: int | None = None,
    channel_names: Sequence[str] | None = None,
    ndim: int | None = None,
    apart: FilePath | None = None,
) -> dict[str, Source]:
    """Find the scans or the masks that a path refers to, without reading their values.

    A warning names the skipped files that may be scans.

    Parameters
    ----------
    path : path-like
        A file, a directory, a pattern such as ``'{case}/{case}_{channel}.nii.gz'``, or a CSV table
        with a row for each case. Directories that hold the series of one DICOM study are one case.
    labels : bool, default=False
        Whether to look for masks, structure sets and segmentations instead of scans.
    series : str or int, optional
        The DICOM series to take from each patient, as in `read_image`.
    n_channels : int, optional
        The expected number of channels. It determines whether ``a_0000`` and ``a_0001`` are one
        case or two.
    channel_names : sequence of str, optional
        The channels to take from each case's files, in order.
    ndim : int, optional
        The expected number of axes. It determines whether numbered 2D images are a volume.
    apart : path-like, optional
        A directory inside `path` to exclude from the search, such as the output directory.

    Returns
    -------
    dict
        Each case's source by its name: a path, or a list or a dict of its channels' or its
        structures' paths.

    Raises
    ------
    FileNotFoundError
        If `path` does not exist or contains no scans or masks.
    ValueError
        If the files can be grouped in several ways, or two files match one case.
    """
    inputs = list_input(path, labels=labels, exclude_directory=apart)
    if is_single_image(path) and (series is None or isinstance(path, DicomSeries)):
        return {case_name(path): path if isinstance(path, DicomSeries) else Path(path)}
    if labels:
        sources = {
            name: make_label_source(records) for name, records in _group_label_cases(inputs).items()
        }
    elif inputs.records is None and _is_one_patient(inputs.scans):
        # A model suits one of a patient's series, so the others must not be segmented too.
        sources = {case_name(path): path if series is None else DicomSeries(path, series)}
    else:
        cases = _group_scan_cases(inputs, n_channels, channel_names or (), ndim)
        sources = {name: make_scan_source(records, series) for name, records in cases.items()}
    for message in format_skipped_files(inputs.left_out):
        warnings.warn(message, stacklevel=2)
    return dict(sorted(sources.items()))


def list_sources(images: Any) -> list[Any]:
    """Expand an argument that refers to several scans into a list, without reading them.

    Parameters
    ----------
    images : path-like, Image or sequence
        What `find_cases` takes, one Image, or a sequence of anything that `as_image` takes.

    Returns
    -------
    list
        One source for each case.

    Raises
    ------
    ValueError
        If `images` is a single 1D or 2D array, or is not an ordered sequence.
    """
    if is_path(images):
        return list(find_cases(images).values())
    if isinstance(images, Image | TimeSeries):
        return [images]
    if isinstance(images, np.ndarray) and images.dtype.kind in "buif" and images.ndim < 3:
        raise ValueError(
            f"Expected a sequence of images; got one array of shape {images.shape}. Put it in a "
            "list."
        )
    if not isinstance(images, Iterable) or isinstance(images, set | frozenset | dict):
        raise ValueError(
            f"Expected a path or an ordered sequence of images; got {type(images).__name__}."
        )
    sources = list(images)
    if _is_split_path(sources):
        raise ValueError(
            f"Expected a sequence of images; got the single characters {''.join(sources)!r}. "
            "scikit-learn's searches and cross-validation split a path like any sequence: pass "
            "them lists of files, or use sksegment.model_selection.tune_segmenter."
        )
    return sources


def _is_split_path(sources: list[Any]) -> bool:
    """Return whether `sources` are characters of a path, rather than one-character file names."""
    if not all(isinstance(source, str) and len(source) == 1 for source in sources):
        return False
    return sources != ["."] and not all(name.isalnum() and Path(name).exists() for name in sources)


def _is_one_patient(files: list[InputFile]) -> bool:
    are_series = len(files) > 1 and all(file.is_dicom and file.path.is_dir() for file in files)
    return are_series and is_one_study([file.path for file in files])


def _group_label_cases(inputs: InputListing) -> RecordsByCase:
    if inputs.records is not None:
        return group_by_case(inputs.records)
    if not (files := stack_slices(next(generate_label_candidates(inputs)), None)):
        raise inputs.make_empty_error("labels")
    *directory_groupings, file_grouping = map(group_by_case, generate_mask_groupings(files))
    resolved = (
        cases for cases in directory_groupings if resolve_structure_names(cases) == ([], None)
    )
    return next(resolved, None) or _check_unique_files(file_grouping)


def select_scans(
    inputs: InputListing, ndim: int | None = None, channels: Sequence[str] = ()
) -> ScanCandidates:
    """Return an argument's scans, without the masks next to them."""
    if inputs.records is not None:
        records = inputs.records if is_table(inputs.source) else _exclude_masks(inputs.records)
        return ScanCandidates(records, [record.file for record in records])
    if not inputs.scans:
        inputs.scans, inputs.masks = inputs.masks, []
    if not (files := list_scan_files(inputs, ndim, channels)):
        raise inputs.make_empty_error("scans")
    if inputs.masks:
        # A file that is only named like a mask is a scan, or else it is reported as skipped.
        unmatched = _find_unmatched_masks(
            ScanCandidates(None, files), InputListing(inputs.source, masks=inputs.masks)
        )
        files = files + [file for file in unmatched if len(file.names) == 1]
        inputs.exclude_files(
            [file for file in unmatched if file.names[1:]], "named as a mask of no scan"
        )
        unmatched_set = set(unmatched)
        inputs.masks = [file for file in inputs.masks if file not in unmatched_set]
    return ScanCandidates(None, files)


def _find_unmatched_masks(scans: ScanCandidates, masks: InputListing) -> list[InputFile]:
    """List the masks that match no scan. Common words are trimmed only if all then match."""
    unmatched = select_best_match(scans, masks, trims=[False]).unmatched_labels
    return (
        unmatched
        if unmatched and any(select_best_match(scans, masks, trims=[True]).mismatch_counts)
        else []
    )


def _exclude_masks(records: list[FileRecord]) -> list[FileRecord]:
    """Drop masks that a placeholder matches: ``{case}_{channel}`` also matches ``p1_seg``."""
    masks = set(split_masks([record.file for record in records])[1])
    scans = [record for record in records if record.file not in masks]
    if not (masks and scans):
        return records
    unmatched = set(
        assign_labels(
            group_by_case(scans), [record for record in records if record.file in masks]
        ).unmatched_labels
    )
    return [record for record in records if record.file not in masks or record.file in unmatched]


def _group_scan_cases(
    inputs: InputListing, n_channels: int | None, channels: Sequence[str], ndim: int | None
) -> RecordsByCase:
    scans = select_scans(inputs, ndim, channels)
    if channels:
        for grouping in _generate_channel_groupings(scans, inputs):
            if selected := _select_channels(group_by_case(grouping), channels):
                return selected
    cases = (
        group_by_case(scans.records)
        if scans.records
        else _select_likeliest_grouping(scans, inputs, n_channels, channels)
    )
    is_grouped = scans.records is None and len(cases) < len(scans.files)
    if channels and is_grouped and _has_named_channels(scans.files[0]):
        cases = _select_likeliest_grouping(scans, inputs, 1, ())
    keep_order = is_table(inputs.source)
    return _check_unique_files(
        {case: records if keep_order else sort_channels(records) for case, records in cases.items()}
    )


def _has_named_channels(file: InputFile) -> bool:
    """Return whether a file names its own channels, as OME files do, and so is a whole scan."""
    if not file.suffix.endswith((".tif", ".tiff", ".zarr")):
        return False
    try:
        return get_frames(read_image(file.path))[0].channel_names is not None
    except ValueError:
        return False  # The error is reported when the case is read.


def _generate_channel_groupings(
    scans: ScanCandidates, inputs: InputListing
) -> Iterable[list[FileRecord]]:
    """Yield the candidate groupings, then the one in which the directory itself is the case."""
    yield from scans.generate_groupings()
    if scans.records is None:
        yield [FileRecord(file, case_name(inputs.source), file.names[-1]) for file in scans.files]


def _select_channels(cases: RecordsByCase, channels: Sequence[str]) -> RecordsByCase | None:
    """Select `channels` from each case, or return None if no case has them all."""
    order = {name.casefold(): index for index, name in enumerate(channels)}
    selected = {}
    for case, records in cases.items():
        requested = [record for record in records if record.content_name.casefold() in order]
        # A case that lacks one is kept, so that it is rejected by name when it is read.
        selected[case] = (
            sorted(requested, key=lambda record: order[record.content_name.casefold()]) or records
        )
    case_channels = (
        [record.content_name.casefold() for record in records] for records in selected.values()
    )
    return selected if list(order) in case_channels else None


def _select_likeliest_grouping(
    scans: ScanCandidates, inputs: InputListing, n_channels: int | None, channels: Sequence[str]
) -> RecordsByCase:
    """Group a directory's scans by the masks next to them, or else by their repeating names."""
    if inputs.masks:
        match = select_best_match(scans, InputListing(inputs.source, masks=inputs.masks))
        if match.ambiguity_error is None and not match.mismatch_counts[0]:
            return _check_channel_count(match.scans, n_channels)
    for grouping in (
        generate_groupings(scans.files) if channels else group_by_directory(scans.files)
    ):
        cases = group_by_case(grouping)
        common_names, n_common = find_modal_content_names(cases)
        if len(common_names) == 1 and n_common == len(cases) and len(channels) < 2:
            return cases
        if len(common_names) == 1 or 2 * n_common <= len(cases):
            continue
        if all(map(str.isdecimal, common_names)):
            count = n_channels or min(len(common_names), MAX_CHANNELS)
            if common_names == tuple(f"{index:04}" for index in range(count)):
                return cases
        elif not is_category_set(set(cases)) and (channels or n_channels is None):
            return cases
    return group_by_case(group_numbered_channels(scans.files, n_channels or MAX_CHANNELS))


def _check_channel_count(cases: RecordsByCase, n_channels: int | None) -> RecordsByCase:
    common_names, _ = find_modal_content_names(cases)
    if n_channels is None or len(common_names) <= n_channels:
        return cases
    records = [record for records in cases.values() for record in records]
    patterns = {
        name: infer_patterns([record for record in records if record.content_name == name], name)[0]
        for name in dict.fromkeys(record.content_name for record in records)
    }
    subject = f"For a model of fewer channels, the scans in {records[0].file.root}"
    raise AmbiguityError(subject, patterns)


def _check_unique_files(cases: RecordsByCase) -> RecordsByCase:
    for name, records in cases.items():
        seen: dict[str, FileRecord] = {}
        for record in records:
            if (other := seen.setdefault(record.content_name, record)) is not record:
                raise ValueError(
                    f"{other.file.path} and {record.file.path} are two candidates for the case "
                    f"{name!r}; move or rename one."
                )
    return cases
