"""Read CSV files, and write ones in which users' names stay text."""

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

from ._atomic import atomic_write

_PATIENT_HEADING = r"(patient|subject|participant|person|pat)(id|no|nr|number)?|mrn|pid"
#: In order of precedence, since cells often contain commas and rarely tabs.
_DELIMITERS = "\t;,"


def read_text(path: Path) -> str:
    """Read UTF-8, or the encoding that a byte order mark specifies; otherwise raise ValueError."""
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not text in the encoding UTF-8 or UTF-16 (byte {error.start}). It may be "
            "in Windows-1252, or a workbook; save it as UTF-8, which Excel calls 'CSV UTF-8'."
        ) from error


def read_csv(path: str | os.PathLike[str]) -> list[list[str]]:
    """Read a CSV file whose delimiter is a comma, a semicolon or a tab.

    Parameters
    ----------
    path : path-like
        The file, in UTF-8 or UTF-16.

    Returns
    -------
    list of list of str
        The rows that are not empty, with no spaces around their cells.

    Raises
    ------
    ValueError
        If the file has another encoding, or an unmatched quote.
    """
    text = read_text(Path(path))
    try:
        # csv.Sniffer fails on title rows, short rows and a single column.
        delimiter = max(_DELIMITERS, key=lambda item: _count_aligned_rows(_parse_rows(text, item)))
        return _parse_rows(text, delimiter, strict=True)
    except csv.Error as error:
        raise ValueError(f"{path} is not valid CSV ({error}); check its quotes.") from error


def _parse_rows(text: str, delimiter: str, *, strict: bool = False) -> list[list[str]]:
    lines = StringIO(text, newline="")
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return [cells for row in rows if any(cells := [cell.strip() for cell in row])]


def _count_aligned_rows(rows: list[list[str]]) -> int:
    """Count the rows that have the most common number of cells, if that is at least 2."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def find_column(path: Path, header: Sequence[str], heading: str = _PATIENT_HEADING) -> int | None:
    """Find a table's column by its heading, ignoring case and punctuation.

    Parameters
    ----------
    path : Path
        The table, which an error names.
    header : sequence of str
        Its headings.
    heading : str, optional
        A regular expression for the heading's letters and digits. The default finds the patients.

    Returns
    -------
    int or None
        The column's index, or None if no heading matches.

    Raises
    ------
    ValueError
        If several headings match.
    """
    headings = [normalize_heading(cell) for cell in header]
    indices = [index for index, cell in enumerate(headings) if re.fullmatch(heading, cell)]
    if len(indices) > 1:
        names = ", ".join(repr(header[index]) for index in indices)
        raise ValueError(
            f"{path} could mean any of {names}; rename all but one or, in a table for --groups, "
            "choose with --group-column and --case-column (column and case_column in Python)."
        )
    return indices[0] if indices else None


def normalize_heading(heading: str) -> str:
    """Return the letters and digits of `heading`, case-folded."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def write_csv(rows: Iterable[Iterable[Any]], path: str | os.PathLike[str]) -> None:
    """Write a table atomically, quoting text that a spreadsheet would run as a formula.

    Parameters
    ----------
    rows : iterable of iterable
        The cells, headings first. None is an empty cell.
    path : path-like
        The file to write.
    """
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        csv.writer(file).writerows(
            [_escape_formulas(cell) if isinstance(cell, str) else cell for cell in row]
            for row in rows
        )


def _escape_formulas(name: str) -> str:
    # A spreadsheet runs a cell that starts with one of these signs, unless a quote comes first.
    # Some split cells at semicolons or tabs too, so a sign after one of those gets a quote as well.
    name = "".join(c if c.isprintable() else " " for c in name)
    formula_prefixes = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
    return ";".join(
        f"'{segment}" if segment.lstrip(' "').startswith(formula_prefixes) else segment
        for segment in name.split(";")
    )
