"""Read each case's patient from a table, in the forms that spreadsheets and scripts save."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from .. import io
from .._cases import infer_case_names
from .._utils.text import format_truncated_list
from ..io._table import Table, find_named_column, read_table

_CASE_HEADING = r"(case|file|image|scan)(id|name|path|file)?|path"
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "unknown")
_MAX_TITLE_ROWS = 10
_Row = list[str]


def read_groups(
    path: str | os.PathLike[str],
    cases: Sequence[str] | str | os.PathLike[str],
    *,
    column: str | None = None,
    case_column: str | None = None,
) -> list[str]:
    """Read each case's patient from a CSV file, for ``groups=``.

    Cases may be given as names, file names or paths. Rows of other cases are ignored. A case with
    no patient, or with two, is an error. Title rows above the headings are skipped.

    Parameters
    ----------
    path : path-like
        The table, with commas, semicolons or tabs, in UTF-8 or UTF-16.
    cases : sequence of str or path-like, or a directory
        The cases' names or their scans' paths, in the order in which they will be used.
    column : str, optional
        The heading of the patients' column. The default is one such as "patient" or "Subject ID",
        or the other column of a table that has two and no headings.
    case_column : str, optional
        The heading of the cases' column. The default is one such as "case" or "File name", or
        else the only one that holds their names.

    Returns
    -------
    list of str
        Each case's patient, as written.

    Raises
    ------
    ValueError
        If a column is missing or ambiguous, a case has no patient or several, or one patient has
        two spellings.
    """
    file = Path(path)
    if isinstance(cases, str | os.PathLike):
        cases = list(io.find_cases(cases))
    if not (names := infer_case_names(cases)):
        raise ValueError("cases must be distinct names or paths, and at least one.")
    _, matches, patient_index = read_case_rows(file, names, column, case_column)
    groups = [_get_patient(file, name, matches[name], patient_index) for name in names]
    _check_spellings(file, groups)
    return groups


def read_case_rows(
    file: Path, names: list[str], column: str | None, case_column: str | None
) -> tuple[Table, dict[str, list[_Row]], int]:
    """Return the table, each case's rows, and the index of the patients' column."""
    table = read_table(file, partial(_find_header, file, column, names))
    table.check_row_lengths()
    patient_index = _find_patient_column(file, table.header, column)
    if patient_index is None:
        patient_index = 1 - _find_headless_case_columns(table.rows, names)[0]
    if not case_column:
        case_index = _infer_case_column(table, names, patient_index)
    elif (named_index := find_named_column(file, table.header, case_column)) is not None:
        case_index = named_index
    else:
        raise ValueError(
            f"{file} has no column {case_column!r}; its headings are {io.listing(table.header)}."
        )
    matches = _match_rows(names, table.rows, case_index)
    if missing := [name for name in names if name not in matches]:
        raise ValueError(
            f"{file} has no row for {format_truncated_list([*map(repr, missing)])} in the column "
            f"{table.header[case_index]!r}; add a row for each case, or select another column with "
            "--case-column."
        )
    return table, matches, patient_index


def _find_header(file: Path, column: str | None, names: list[str], rows: list[_Row]) -> int | None:
    """Return the index of the row with the patient heading, or None for a headless table."""
    if len(rows) < 2:
        raise ValueError(f"{file} must have a row of headings, then a row for each case.")
    width = max(map(len, rows))
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        is_title = len(list(filter(None, row))) == 1 < width
        if not is_title and _find_patient_column(file, row, column) is not None:
            return index
    if width == 2 and column is None:
        padded = [[*row, ""][:2] for row in rows]
        if _find_headless_case_columns(padded, names):
            return None
    expected = repr(column) if column else "headed 'patient' or 'subject'"
    headings = next(row for row in rows if len(row) == width)
    raise ValueError(
        f"{file} has no column {expected}; name one of {io.listing(headings)} with --group-column "
        "(column in Python)."
    )


def _find_headless_case_columns(rows: list[_Row], names: list[str]) -> list[int]:
    """Return the columns of a two-column table that name a case in the first row too."""
    columns = [k for k in (0, 1) if _match_rows(names, rows[:1], k)]
    return [k for k in columns if len(_match_rows(names, rows, k)) == len(names)] or columns


def _find_patient_column(file: Path, header: _Row, name: str | None) -> int | None:
    return io.find_column(file, header) if name is None else find_named_column(file, header, name)


def _infer_case_column(table: Table, names: list[str], patient_index: int) -> int:
    """Return the column with a case heading, or else the only one that contains the names."""
    file, header, rows = table
    matches = {k: _match_rows(names, rows, k) for k in range(len(header))}
    candidates = [k for k, matched_rows in matches.items() if matched_rows]
    headed = [k for k in candidates if io.find_column(file, [header[k]], _CASE_HEADING) is not None]
    complete = [k for k in candidates if len(matches[k]) == len(names)]
    first, *others = (
        headed or [k for k in complete if k != patient_index] or complete or candidates or [-1]
    )
    if first < 0:
        raise ValueError(
            f"{file} has none of the scans' names under {io.listing(header)}; "
            "give each row its scan's file name."
        )
    if any(matches[k] != matches[first] for k in others):
        raise ValueError(
            f"{file} could have the cases in any of "
            f"{io.listing(header[k] for k in [first, *others])}; "
            "choose with --case-column (case_column in Python)."
        )
    return first


def _match_rows(names: list[str], rows: list[_Row], column: int) -> dict[str, list[_Row]]:
    """Find each case's rows by its file's name, its directory's name, or a loose spelling."""
    exact_names = {io.exact_key(name) for name in names}
    suffixes = io.known_suffixes()
    by_exact_name, by_directory, by_loose_name = (
        defaultdict(list),
        defaultdict(list),
        defaultdict(list),
    )
    for row in rows:
        path = io.exact_key(row[column]).replace("\\", "/").rstrip("/")
        *_, directory, file = f"/{path}".split("/")
        stem = io.split_name(Path(file), suffixes)[0]
        if stem not in exact_names:
            stem = re.sub(r"_000\d$", "", stem)  # nnU-Net's channel.
        by_exact_name[stem].append(row)
        if stem not in exact_names:
            by_directory[directory].append(row)
            by_loose_name[io.loose_key(stem)].append(row)
    loose_key_counts = Counter(map(io.loose_key, names))
    matches = {}
    for name in names:
        key = io.loose_key(name)
        loose_rows = by_loose_name[key] if key and loose_key_counts[key] == 1 else []
        if (
            matched_rows := by_exact_name[io.exact_key(name)]
            or by_directory[io.exact_key(name)]
            or loose_rows
        ):
            matches[name] = matched_rows
    return matches


def _get_patient(file: Path, name: str, rows: list[_Row], column: int) -> str:
    patients = list(dict.fromkeys(row[column] for row in rows))
    if any(patient.casefold() in _MISSING_VALUES for patient in patients):
        raise ValueError(f"{file} gives the case {name!r} no patient; fill in that cell.")
    if len(patients) > 1:
        raise ValueError(
            f"{file} gives the case {name!r} the patients {io.listing(patients)}; keep one row."
        )
    return patients[0]


def _check_spellings(file: Path, groups: list[str]) -> None:
    """Reject two spellings of one patient, which would leak between training and test sets."""
    first: dict[str, str] = {}
    for group in groups:
        normalized = re.sub(r"(?<!\d)0+(?=\d)|\.0$", "", io.exact_key(group).casefold())
        key = re.sub(r"(?<!\d)[\s_-]+|[\s_-]+(?!\d)", "", normalized)
        if first.setdefault(key, group) != group:
            raise ValueError(
                f"{file} has the patients {first[key]!r} and {group!r}, which differ only in "
                "leading zeros, spacing or case. Spell them identically, or clearly differently."
            )
