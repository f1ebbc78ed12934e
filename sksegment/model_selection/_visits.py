"""Read the order of each patient's visits from the table of patients."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

from ..io._csv import normalize_heading
from ._groups import read_case_rows

#: The headings of a column that orders the visits, best first.
_VISIT_HEADINGS = (
    r"(study|scan|visit|acquisition|exam)?date",
    r"(visit|timepoint|session|day|week|month|year)s?(id|no|nr|number)?",
)


def read_visits(
    file: Path, names: list[str], column: str | None, case_column: str | None
) -> list[tuple[float, ...]]:
    """Return a sort key for each case: its date or visit number, or else the index of its row."""
    table, matches, _ = read_case_rows(file, names, column, case_column)
    rows = [matches[name][0] for name in names]
    row_indices = {id(row): index for index, row in enumerate(table.rows)}
    candidates = [
        index
        for pattern in _VISIT_HEADINGS
        for index, heading in enumerate(table.header)
        if re.fullmatch(pattern, normalize_heading(heading))
    ]
    for index in candidates:
        if keys := _parse_visits([row[index] for row in rows]):
            return [(*key, row_indices[id(row)]) for key, row in zip(keys, rows, strict=True)]
    if candidates:
        warnings.warn(
            f"The column {table.header[candidates[0]]!r} of {file} holds neither numbers nor dates "
            "such as 2024-12-31, so each patient's visits are taken in the order of the rows.",
            stacklevel=2,
        )
    return [(row_indices[id(row)],) for row in rows]


def _parse_visits(cells: list[str]) -> list[tuple[float, ...]] | None:
    """Parse numbers, one number within the same text (``V03``), or dates that start with a year."""
    with suppress(ValueError):
        return [(float(cell),) for cell in cells]
    has_one_form = len({re.sub(r"\d+", "0", cell) for cell in cells}) == 1
    if has_one_form and all(re.fullmatch(r"\D*\d+\D*|\d{4}\D.*", cell) for cell in cells):
        return [tuple(map(float, re.findall(r"\d+", cell))) for cell in cells]
    return None
