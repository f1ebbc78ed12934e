"""The table of measurements."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from sksegment.io import write_csv
from sksegment.quality._measurements import _to_csv_value

from ._changes import SERIES_COLUMNS, VISIT_COLUMNS
from ._rows import INTENSITY_COLUMNS, SHAPE_COLUMNS, SIZE_COLUMNS, Row

KEY_COLUMNS = "case", "patient", "frame", "structure", "label"
_COLUMN_ORDER = [
    *KEY_COLUMNS,
    *SIZE_COLUMNS,
    "voxel_count",
    *SHAPE_COLUMNS,
    "component_count",
    *INTENSITY_COLUMNS,
    *("quality", "flag", "truncated", "unlabelled_fraction"),
    *chain(*SERIES_COLUMNS.values()),
    *("ejection_fraction", "fractional_area_change", "baseline_case"),
    *chain(*VISIT_COLUMNS.values()),
]
_TEXT_COLUMNS = "case", "patient", "structure", "flag", "baseline_case"


def get_column_rank(column: str, leading_columns: Sequence[str] = ()) -> tuple[int, int]:
    """Return a column's sort key. A channel's number follows the name of an intensity column."""
    name, channel = re.split(r"(?:_(?=\d+$)|$)", column, maxsplit=1)
    return [*leading_columns, *_COLUMN_ORDER].index(name), int(channel or 0)


class MeasurementTable:
    """The result of `measure_masks`: a row for each case, frame and structure.

    ``table[column]`` returns a column as an array, and ``pandas.DataFrame(table.rows)`` a data
    frame. A number that is unknown or not applicable is NaN.

    Parameters
    ----------
    rows : iterable of dict
        Each row's values by column name. A missing value is unknown.
    leading_columns : sequence of str, optional
        The columns to put first, in this order.

    Attributes
    ----------
    columns : list of str
        The column names.
    rows : list of dict
        Each row's values, for all of `columns`.
    """

    def __init__(self, rows: Iterable[Row], leading_columns: Sequence[str] = ()) -> None:
        partial_rows = list(rows)
        names = set(KEY_COLUMNS).union(*partial_rows)
        self.columns = sorted(names, key=lambda name: get_column_rank(name, leading_columns))
        defaults = {c: None if c in (*_TEXT_COLUMNS, "frame") else math.nan for c in self.columns}
        self.rows: list[Row] = [defaults | row for row in partial_rows]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, column: str) -> np.ndarray:
        if column not in self.columns:
            raise KeyError(f"There is no column {column!r}; choose from {', '.join(self.columns)}.")
        values = [row[column] for row in self.rows]
        return np.array(values, dtype=object if column in _TEXT_COLUMNS else float)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the table atomically, with an empty cell for each unknown value.

        Parameters
        ----------
        path : path-like
            The file to write.
        """
        cells = ([_format_cell(value) for value in row.values()] for row in self.rows)
        write_csv([self.columns, *cells], path)

    def __repr__(self) -> str:
        return f"MeasurementTable({len(self)} rows; columns {', '.join(self.columns)})"


def _format_cell(value: Any) -> Any:
    return _to_csv_value(value) if isinstance(value, float) else value
