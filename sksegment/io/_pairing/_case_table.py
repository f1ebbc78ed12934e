"""Read a table that has a row for each case."""

import os
import re
from collections import Counter
from pathlib import Path

from sksegment._utils.text import format_truncated_list

from .._csv import find_column
from .._table import read_table
from ._files import InputFile, SuffixParser
from ._grouping import group_by_file
from ._names import LABEL_WORDS, ROLE_WORDS, split_fields
from ._records import FileRecord, make_case_names_unique

_CASE_HEADING = r"case(id|name|no|nr|number)?"
#: Words in a heading that indicate a file column, rather than what the files contain.
_FILE_WORDS = ROLE_WORDS | {"file", "filename", "path", "folder", "channel"}


def is_table(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` has the suffix of a case table."""
    return os.fspath(path).lower().endswith((".csv", ".tsv"))


def read_table_records(path: str | os.PathLike[str], *, labels: bool) -> list[FileRecord]:
    """List the scans or the labels that a table names."""
    table = _CaseTable(Path(path))
    columns = table.label_columns if labels else table.scan_columns
    if not columns:
        raise ValueError(
            f"{table.path} has no column of {'labels' if labels else 'scans'} among "
            f"{format_truncated_list(table.header, 20)}; add the heading "
            f"{'label' if labels else 'image'}."
        )
    content_names = {
        column: _parse_content_name(table.header[column], is_only_column=len(columns) == 1)
        for column in columns
    }
    records = [
        case._replace(file=table.resolve_file(row[column]), content_name=content_names[column])
        for row, case in zip(table.rows, table.list_cases(), strict=True)
        for column in columns
        if row[column] or not labels
    ]
    if missing := [record.file.path for record in records if not record.file.path.exists()]:
        raise FileNotFoundError(
            f"{table.path} names {format_truncated_list(missing)}, which cannot be found; paths "
            "are relative to the table's directory."
        )
    return records


def list_table_labels(path: str | os.PathLike[str]) -> list[Path]:
    """List the paths in a table's label columns, whether or not they exist."""
    table = _CaseTable(Path(path))
    cells = (row[column] for row in table.rows for column in table.label_columns)
    return [table.resolve_file(cell).path for cell in cells if cell]


class _CaseTable:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._suffixes = SuffixParser()
        table = read_table(path, self._find_header)
        table.check_row_lengths()
        self.header, self.rows = table.header, table.rows
        self._case_column = find_column(path, self.header, _CASE_HEADING)
        self._patient_column = find_column(path, self.header)
        files = [column for column in range(len(self.header)) if self._contains_files(column)]
        self.label_columns = [
            column
            for column in files
            if LABEL_WORDS.intersection(_split_heading(self.header[column]))
        ]
        self.scan_columns = [column for column in files if column not in self.label_columns]
        for column in (*self.scan_columns, self._case_column, self._patient_column):
            if column is not None:
                self._check_filled(column)

    def resolve_file(self, cell: str) -> InputFile:
        path = Path(cell.replace("\\", "/"))
        if path.is_absolute():
            return self._suffixes.make_file(Path(path.anchor), path.parts[1:])
        return self._suffixes.make_file(self.path.parent, path.parts)

    def list_cases(self) -> list[FileRecord]:
        """Return each row's case and patient. Without a case column, the files name the cases."""
        column = (self.scan_columns or self.label_columns)[0]
        files = [self.resolve_file(row[column]) for row in self.rows]
        names = [record.case for record in group_by_file(files)]
        patients = [
            None if self._patient_column is None else row[self._patient_column] for row in self.rows
        ]
        if self._case_column is not None:
            names = [row[self._case_column] for row in self.rows]
        elif self._patient_column is not None and len(set(patients)) == len(patients):
            names = [row[self._patient_column] for row in self.rows]
        if unsafe := [name for name in [*names, *patients] if re.search(r"[/\\]", name or "")]:
            raise ValueError(f"{self.path}: {unsafe[0]!r} will name a file; remove its slashes.")
        records = make_case_names_unique(
            [
                FileRecord(file, name, "", patient)
                for file, name, patient in zip(files, names, patients, strict=True)
            ]
        )
        name, count = Counter(record.case for record in records).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{self.path} has {count} rows for the case {name!r}; keep one.")
        return records

    def _find_header(self, rows: list[list[str]]) -> int:
        """Return the index of the row above the first one that names a file."""
        start = next((index for index, row in enumerate(rows) if any(map(self._is_file, row))), 0)
        if start == 0:
            raise ValueError(
                f"{self.path} must have headings such as case,patient,image,label, and below them "
                "file paths relative to the table's directory."
            )
        return start - 1

    def _is_file(self, cell: str) -> bool:
        is_path = "/" in cell or "\\" in cell
        return bool(self._suffixes.split(cell)[1]) or (is_path and self._is_existing_path(cell))

    def _is_existing_path(self, cell: str) -> bool:
        # Unlike Path.exists, this never raises.
        return bool(cell) and os.path.exists(self.resolve_file(cell).path)  # noqa: PTH110

    def _contains_files(self, column: int) -> bool:
        cell = next((row[column] for row in self.rows if row[column]), "")
        if column in (self._case_column, self._patient_column) or not cell:
            return False
        has_role_heading = not ROLE_WORDS.isdisjoint(_split_heading(self.header[column]))
        return self._is_file(cell) or (has_role_heading and self._is_existing_path(cell))

    def _check_filled(self, column: int) -> None:
        if incomplete_row := next((row for row in self.rows if not row[column]), None):
            raise ValueError(
                f"{self.path} has no {self.header[column]!r} in the row "
                f"{','.join(incomplete_row)}; fill in that cell."
            )


def _split_heading(heading: str) -> list[str]:
    return split_fields(heading.replace(":", " "))


def _parse_content_name(heading: str, *, is_only_column: bool) -> str:
    """Read ``t1`` from ``image_t1``, and ``left lung`` from ``label: left lung``."""
    if ":" in heading:
        return heading.partition(":")[2].strip()
    if is_only_column:
        return ""
    words = [word for word in re.split(r"[_ ]", heading) if word.casefold() not in _FILE_WORDS]
    return "_".join(words) or heading
