"""Find the DICOM cases under a directory, using their headers."""

from pathlib import Path

from .._format import FormatError, wrap_read_errors
from .._formats._dicom._files import (
    contains_labels,
    contains_scan,
    iter_dicom_files,
    list_dicom_cases,
    list_label_files,
    read_dataset,
)
from .._formats._dicom._objects import read_mask_series
from ._names import LABEL_WORDS, is_generic_directory, split_fields

_AFTER_PATIENT = range(0x00100021, 2**32)
#: A label map may repeat the masks beside it, and is not a scan either.
_LABEL_MAP_WORDS = LABEL_WORDS | {"labelled", "labeled"}


def list_dicom_entries(root: Path, *, labels: bool) -> list[Path]:
    """List the directories and files that are each one case's scan, or its labels."""
    entries = []
    for path in list_dicom_cases(root, labels=labels):
        if path != root and path.is_dir() and _contains_several_cases(path):
            entries += list_dicom_entries(path, labels=labels)
        elif not labels and _list_mask_series(path):
            entries += [c for c in _list_series(path) if not _has_label_word(c, _LABEL_MAP_WORDS)]
        else:
            entries.append(path)
    if entries or not labels:
        return entries
    # Without any RTSTRUCT or SEG, the masks may be image series.
    entries = [masks for case in _list_series(root) for masks in _list_mask_series(case)]
    if not entries and _has_label_word(root.absolute()):
        candidates = list_dicom_entries(root, labels=False)
        return candidates if candidates and _is_mask_series(candidates[0]) else []
    return entries


def _is_mask_series(path: Path) -> bool:
    """Return whether the first series under `path` has the few values of a mask."""
    first = next(iter_dicom_files(path)).parent if path.is_dir() else path
    try:
        with wrap_read_errors(first):
            read_mask_series(first)
    except ValueError:
        return False
    return True


def _has_label_word(path: Path, words: frozenset[str] = LABEL_WORDS) -> bool:
    return not words.isdisjoint(split_fields(path.name))


def _list_series(directory: Path) -> list[Path]:
    return [child for child in sorted(directory.glob("[!.]*/")) if contains_scan(child)]


def _list_mask_series(case: Path) -> list[Path]:
    """List a case's directories of image series that are named as masks, beside its scan's."""
    named = [child for child in sorted(case.glob("[!.]*/")) if _has_label_word(child)]
    masks = [child for child in named if contains_scan(child) and not contains_labels(child)]
    return masks if masks and len(masks) < len(_list_series(case)) else []


def _contains_several_cases(directory: Path) -> bool:
    """Return whether a directory has several patients, or studies that each have labels."""
    if is_generic_directory(directory.name):
        return True
    children = [child for child in directory.iterdir() if child.is_dir() and contains_scan(child)]
    if len(children) < 2:
        return False
    return len(set(map(_read_patient_id, children))) > 1 or all(map(list_label_files, children))


def _read_patient_id(directory: Path) -> str | None:
    try:
        return str(read_dataset(next(iter_dicom_files(directory)), _AFTER_PATIENT).get("PatientID"))
    except FormatError:
        return None  # The reader reports the error.
