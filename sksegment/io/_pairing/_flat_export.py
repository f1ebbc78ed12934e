"""Group a flat DICOM export, with several patients' files in one directory, by patient."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from .._format import FormatError, wrap_read_errors
from .._formats._dicom._files import (
    LABEL_KINDS,
    SCAN,
    get_object_kind,
    iter_dicom_files,
    read_dataset,
)
from .._images import DicomSeries
from ._files import InputFile
from ._records import FileRecord

_AFTER_PATIENT = range(0x00100021, 2**32)


@dataclass(frozen=True)
class ExportedLabels:
    """An RTSTRUCT or SEG in a flat export, with the files among which its scan is."""

    path: Path
    scan: DicomSeries

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)


def list_export_records(entries: list[InputFile], *, labels: bool) -> list[FileRecord] | None:
    """Return each patient's scan or labels, if `entries` is one directory of several patients."""
    if len(entries) != 1 or not (entry := entries[0]).path.is_dir():
        return None
    kinds_by_patient = _classify_files(entry.path)
    if len(kinds_by_patient) < 2:
        return None
    records = []
    for patient, name in _make_case_names(kinds_by_patient).items():
        kinds = kinds_by_patient[patient]
        scan = DicomSeries(entry.path, None, tuple(kinds))
        label_sources = [ExportedLabels(f, scan) for f, kind in kinds.items() if kind != SCAN]
        records += [
            FileRecord(replace(entry, names=(name,), source=source), name)
            for source in (label_sources if labels else [scan])
        ]
    return records


def _classify_files(directory: Path) -> dict[str, dict[Path, str]]:
    """Return the kind of each scan and label file, for each patient who has a scan."""
    kinds_by_patient: dict[str, dict[Path, str]] = defaultdict(dict)
    errors = []
    for file in iter_dicom_files(directory):
        try:
            dataset = read_dataset(file, _AFTER_PATIENT)
        except FormatError as error:
            errors.append(error)
            continue
        if (kind := get_object_kind(dataset)) in (SCAN, *LABEL_KINDS):
            kinds_by_patient[str(dataset.get("PatientID") or "").strip()][file] = kind
    scanned = {key: kinds for key, kinds in kinds_by_patient.items() if SCAN in kinds.values()}
    if errors and len(scanned) > 1:  # The file could be the last slice of any patient.
        with wrap_read_errors(directory):
            raise errors[0]
    return scanned


def _make_case_names(patient_ids: Iterable[str]) -> dict[str, str]:
    """Turn patient IDs into file names that differ also on a case-insensitive file system."""
    names = {key: re.sub(r"[^\w-]", "_", key)[:64] or "unidentified" for key in patient_ids}
    counts = Counter(name.casefold() for name in names.values())
    return {
        key: name if counts[name.casefold()] == 1 else f"{name}_{zlib.crc32(key.encode()):08x}"
        for key, name in names.items()
    }
