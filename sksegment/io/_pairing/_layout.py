"""Pair scans with their labels."""

import json
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from sksegment._utils.text import format_truncated_list

from .._formats._dicom._files import has_only_labels, is_one_study
from .._images import DicomSeries, FilePath
from ._case_table import is_table
from ._cases import select_scans
from ._conventions import get_bids_subject
from ._files import InputFile, SuffixParser
from ._inputs import (
    InputListing,
    format_skipped_files,
    generate_label_candidates,
    get_absolute_path,
    is_same_directory,
    list_colocated_labels,
    list_input,
    list_scan_files,
)
from ._matching import PairingResult
from ._number_ambiguity import check_number_ambiguity
from ._patterns import count_literal_characters, is_pattern
from ._records import FileRecord, infer_patterns
from ._selection import ScanCandidates, select_best_match
from ._slices import stack_slices
from ._sources import Source, case_name, make_label_source, make_scan_source, sort_channels

UnlabeledPolicy = Literal["refuse", "skip", "keep"]


class CaseFiles(NamedTuple):
    """The files of one case, not yet read."""

    name: str
    #: A path, or a list or a dict of its channels' paths.
    image: Source
    #: A path, a list of masks to merge, or a dict of its structures' paths. None if unlabelled.
    labels: Source | None
    patient: str | None


@dataclass(frozen=True)
class Layout:
    """The files of each case of a data set, from `find_layout`. It prints as patterns.

    Attributes
    ----------
    cases : list of CaseFiles
        The cases, sorted by name.
    left_out : dict of Path to str
        The files that may be scans and are not used, each with the reason.
    """

    cases: list[CaseFiles]
    left_out: dict[Path, str]
    _sides: tuple[tuple[FilePath, list[FileRecord]], ...] = field(repr=False)

    @property
    def patients(self) -> list[str] | None:
        """Each case's patient, for ``groups=``, or None if the layout has no patients."""
        if all(case.patient is None for case in self.cases):
            return None
        return [case.patient or case.name for case in self.cases]

    @property
    def notes(self) -> list[str]:
        """Messages that name the skipped files."""
        return format_skipped_files(self.left_out)

    def __str__(self) -> str:
        pattern_lists = [
            [str(source)]
            if is_table(source) or is_pattern(source)
            else infer_patterns(records, placeholder)
            for (source, records), placeholder in zip(
                self._sides, ("{channel}", "{structure}"), strict=True
            )
        ]
        return " with ".join(
            " or ".join(f"'{text}'" for text in patterns) for patterns in pattern_lists
        )


def find_layout(
    images: FilePath,
    labels: FilePath,
    *,
    series: str | int | None = None,
    masks: bool = False,
    unlabelled: UnlabeledPolicy | None = None,
) -> Layout:
    """Determine the files of each case, without reading their values.


    Parameters
    ----------
    images : path-like
        A file, a directory, a pattern or a table, as in `find_cases`.
    labels : path-like
        The same for the labels. It may be the directory or the table of the images.
    series : str or int, optional
        The DICOM series to take from each patient, as in `read_image`.
    masks : bool, default=False
        Whether `images` holds masks too, such as predictions.
    unlabelled : {"refuse", "skip", "keep"}, optional
        How to treat a scan that has no labels. By default it raises an error, unless it is a mask
        or the labels' ``dataset.json`` has ``"partly_labelled": true``; then it is skipped.

    Returns
    -------
    Layout
        The cases, their patients, and the skipped files.

    Raises
    ------
    FileNotFoundError
        If a path does not exist or contains no scans or labels.
    ValueError
        If labels have no scan, a scan has no labels and `unlabelled` is "refuse", or the files can
        be grouped in several ways. The last message has a pattern for each grouping.
    """
    if unlabelled not in (None, "refuse", "skip", "keep"):
        raise ValueError(f"unlabelled must be 'refuse', 'skip' or 'keep'; got {unlabelled!r}.")
    image_inputs = list_input(images, labels=masks, exclude_directory=labels)
    has_shared_directory = not masks and is_same_directory(images, labels)
    label_inputs = (
        list_colocated_labels(image_inputs)
        if has_shared_directory
        else list_input(labels, labels=True, exclude_directory=images)
    )
    _assign_shared_files(image_inputs, label_inputs)
    scans = _get_scan_candidates(
        image_inputs, masks=masks, has_shared_directory=has_shared_directory
    )
    match = _match_single_case(image_inputs, scans, label_inputs) or select_best_match(
        scans, label_inputs
    )
    is_partly_labeled = _is_partly_labeled(label_inputs.path)
    unlabelled = unlabelled or ("skip" if masks or is_partly_labeled else "refuse")
    _check_pairing(match, image_inputs, label_inputs, unlabelled)
    check_number_ambiguity(match, scans, label_inputs)
    if unlabelled == "skip" and not is_partly_labeled:
        image_inputs.exclude_files(
            [match.scans[case][0].file for case in match.unlabeled_cases], "no labels"
        )
    label_records = [record for records in match.labels.values() for record in records]
    if not masks and label_inputs.masks and image_inputs.records is None:
        _exclude_unused_labels(label_inputs, label_records)
    names = sorted(match.scans if unlabelled == "keep" else match.labels)
    cases = [_make_case_files(name, match, images, series, masks=masks) for name in names]
    subjects = [get_bids_subject(match.scans[name][0].file) for name in names]
    has_specified_patients = any(record.patient for record in scans.records or ())
    if all(subjects) and len(set(subjects)) < len(cases) and not has_specified_patients:
        cases = [case._replace(patient=item) for case, item in zip(cases, subjects, strict=True)]
    scan_records = [record for name in names for record in match.scans[name]]
    inputs = (images, scan_records), (labels, label_records)
    return Layout(cases, image_inputs.left_out | label_inputs.left_out, inputs)


def pair_cases(
    images: FilePath,
    labels: FilePath,
    *,
    series: str | int | None = None,
    masks: bool = False,
    unlabelled: UnlabeledPolicy | None = None,
) -> list[tuple[str, Source, Source | None]]:
    """Pair scans with labels as `find_layout` does, and warn about skipped files.

    Parameters
    ----------
    images : path-like
        A file, a directory, a pattern or a table, as in `find_cases`.
    labels : path-like
        The same for the labels. It may be the directory or the table of the images.
    series : str or int, optional
        The DICOM series to take from each patient, as in `read_image`.
    masks : bool, default=False
        Whether `images` holds masks too, such as predictions.
    unlabelled : {"refuse", "skip", "keep"}, optional
        How to treat a scan that has no labels, as in `find_layout`.

    Returns
    -------
    list of (str, source, source)
        Each case's name, scan and labels, sorted by name.

    Raises
    ------
    FileNotFoundError, ValueError
        As in `find_layout`.
    """
    layout = find_layout(images, labels, series=series, masks=masks, unlabelled=unlabelled)
    for message in layout.notes:
        warnings.warn(message, stacklevel=2)
    return [(case.name, case.image, case.labels) for case in layout.cases]


def _assign_shared_files(image_inputs: InputListing, label_inputs: InputListing) -> None:
    """Assign a file that both arguments match to the more specific one."""
    if not (is_pattern(image_inputs.source) or is_pattern(label_inputs.source)):
        return
    less_specific, more_specific = sorted(
        (image_inputs, label_inputs),
        key=lambda inputs: (inputs.records is not None, count_literal_characters(inputs.source)),
    )
    claimed_paths = {
        get_absolute_path(record.file)
        for record in more_specific.records or ()
        if not record.file.slices
    }
    claimed_paths |= {
        get_absolute_path(slice_file)
        for record in more_specific.records or ()
        for slice_file in record.file.slices
    }
    if less_specific.records is None:
        less_specific.scans = [
            file
            for file in less_specific.scans
            if file.is_dicom or get_absolute_path(file) not in claimed_paths
        ]
    else:
        less_specific.records = [
            record
            for record in less_specific.records
            if get_absolute_path(record.file) not in claimed_paths
        ] or less_specific.records


def _get_scan_candidates(
    inputs: InputListing, *, masks: bool, has_shared_directory: bool
) -> ScanCandidates:
    if not (masks or has_shared_directory):
        return select_scans(inputs)
    if inputs.records is not None:
        return ScanCandidates(
            inputs.records, [record.file for record in inputs.records], are_masks=True
        )
    if masks:
        all_files = inputs.scans + inputs.masks + inputs.dicom_labels
        is_mixed = 0 < len(inputs.scans) <= len(inputs.masks)
        files = stack_slices(
            next(generate_label_candidates(inputs)) if is_mixed else all_files, None
        )
    else:
        files = list_scan_files(inputs)
    if not files:
        raise inputs.make_empty_error("labels" if masks else "scans")
    return ScanCandidates(None, files, are_masks=masks)


def _match_single_case(
    image_inputs: InputListing, scans: ScanCandidates, label_inputs: InputListing
) -> PairingResult | None:
    """Pair a single case regardless of names, if the user named both files or DICOM links them."""
    label_files = [] if label_inputs.records else next(generate_label_candidates(label_inputs))
    if scans.records or not label_files:
        return None
    files = scans.files
    if (
        is_same_directory(image_inputs.source, label_inputs.source)
        and not scans.are_masks
        and _is_one_patient(files, label_files)
    ):
        files = label_files = [SuffixParser().make_file(image_inputs.path, ())]
    if not files[0].relative and not files[1:]:
        label_files = (
            stack_slices(label_files, 3, allow_root=True) if label_files[1:] else label_files
        )
    if files[1:] or label_files[1:]:
        return None
    scan_file, label_file = files[0], label_files[0]
    if (
        scans.are_masks
        and label_file.is_dicom
        and scan_file.names[-1] == case_name(label_inputs.source)
    ):
        label_file = SuffixParser().make_file(
            label_inputs.path, ()
        )  # One patient's mask, named after its directory.
    elif (scan_file.relative or label_file.relative) and not (
        scan_file.is_dicom and label_file.is_dicom
    ):
        return None
    name = scan_file.names[-1]
    return PairingResult(
        {name: [FileRecord(scan_file, name)]},
        {name: [FileRecord(label_file, name, name_parts=label_file.names[-1:])]},
    )


def _is_one_patient(scans: list[InputFile], label_files: list[InputFile]) -> bool:
    """Detect one directory per series, with the structure sets next to them."""
    if not all(
        label_file.is_dicom and has_only_labels(label_file.path) for label_file in label_files
    ):
        return False
    return len(label_files) == 1 or is_one_study([scan.path for scan in scans])


def _is_partly_labeled(directory: Path) -> bool:
    try:
        return json.loads((directory / "dataset.json").read_bytes())["partly_labelled"] is True
    except OSError, ValueError, KeyError, TypeError:
        return False


def _check_pairing(
    match: PairingResult,
    image_inputs: InputListing,
    label_inputs: InputListing,
    unlabelled: UnlabeledPolicy,
) -> None:
    unlabeled_files = [match.scans[case][0].file for case in match.unlabeled_cases]
    if match.mismatch_counts[0]:
        problems = [f"{file} has no partner" for file in unlabeled_files + match.unmatched_labels]
        problems = list(dict.fromkeys(match.errors[:5] + problems + match.errors[5:]))
        advice = (
            "Rename, add or move files so that each case has one partner, or give patterns such "
            "as 'images/{case}.png' and 'labels/{case}_mask.png'."
        )
    elif match.ambiguity_error is not None:
        raise match.ambiguity_error
    elif unlabeled_files and unlabelled == "refuse":
        problems = [f"{file} has no partner" for file in unlabeled_files]
        advice = (
            "Add their labels, or pass --skip-unlabelled to continue without those scans "
            "(find_layout(..., unlabelled='skip') in Python)."
        )
    else:
        return
    raise ValueError(
        f"{image_inputs.path} and {label_inputs.path} do not pair by name: "
        f"{format_truncated_list(problems, 10, '; ')}. {advice}"
    )


def _exclude_unused_labels(labels: InputListing, records: list[FileRecord]) -> None:
    used = {file for record in records for file in (record.file, *record.file.slices)}
    unused = [file for file in labels.scans + labels.masks if file not in used]
    labels.exclude_files(unused, "not among the masks")


def _make_case_files(
    name: str, match: PairingResult, images: FilePath, series: str | int | None, *, masks: bool
) -> CaseFiles:
    records = match.scans[name]
    label_files = match.labels.get(name)
    if isinstance(images, DicomSeries):
        image: Source = images
    elif masks:
        image = make_label_source(records)
    else:
        image = make_scan_source(records if is_table(images) else sort_channels(records), series)
    patient = records[0].patient or (label_files[0].patient if label_files else None)
    return CaseFiles(name, image, make_label_source(label_files) if label_files else None, patient)
