"""Read a CSV file that has a header row and one row per case."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ._csv import find_column, normalize_heading, read_csv
from ._structure_names import listing


class Table(NamedTuple):
    """A CSV file's header and data rows. Each row has at least as many cells as the header."""

    path: Path
    header: list[str]
    rows: list[list[str]]

    def check_row_lengths(self) -> None:
        """Raise ValueError if a row has a non-empty cell beyond the last heading."""
        if row := next((row for row in self.rows if any(row[len(self.header) :])), None):
            raise ValueError(
                f"{self.path} has a row with more cells than headings, {listing(row)}; quote "
                "the cells that contain the separator."
            )


def read_table(
    path: str | os.PathLike[str], find_header: Callable[[list[list[str]]], int | None]
) -> Table:
    """Read a CSV file, skip the title rows above its header, and pad its short rows.

    `find_header` receives all non-empty rows and returns the index of the header row. It returns
    None if the file has no header; the columns are then named "1", "2" and so on.
    """
    rows = read_csv(path)
    header_index = find_header(rows)
    if header_index is None:
        header = [str(index + 1) for index in range(max(map(len, rows), default=0))]
    else:
        header, rows = rows[header_index], rows[header_index + 1 :]
    return Table(Path(path), header, [row + [""] * (len(header) - len(row)) for row in rows])


def find_named_column(path: Path, header: list[str], name: str) -> int | None:
    """Return the index of the heading `name`; failing that, ignore case and punctuation."""
    if header.count(name) == 1:
        return header.index(name)
    return find_column(path, header, normalize_heading(name))
