"""The page's measurements: those of `measure_masks`, for the predicted and reference masks."""

import math
from collections.abc import Iterator
from itertools import groupby
from statistics import median
from typing import NamedTuple

import numpy as np

from ..core import Segmentation
from ..measurement._changes import SERIES_COLUMNS, add_series_columns, get_size_column
from ..measurement._reading import name_structures
from ..measurement._rows import Row, measure_frame
from ..measurement._structure import has_complete_spacing
from ..metrics import Scores

#: The title and unit of each column that is shown if the masks have it.
_HEADINGS = {
    "surface_area_mm2": ("Surface area", "mm²"),
    "perimeter_mm": ("Perimeter", "mm"),
    "feret_diameter_mm": ("Longest diameter", "mm"),
    "mean_thickness_mm": ("Mean thickness", "mm"),
    "p5_thickness_mm": ("Thickness, 5th percentile", "mm"),
}
_SIZE_UNITS = {"volume_ml": "mL", "area_mm2": "mm²", "voxels": "voxels"}
_MEASURES = "surface", "diameter", "thickness"


class SeriesSummary(NamedTuple):
    """One structure's extremes in one time series; the percentages are of the largest size."""

    case: str
    column: int
    unit: str
    largest: float
    smallest: float
    largest_frame: int
    smallest_frame: int
    predicted_percent: float
    true_percent: float


class MeasurementSection:
    """Collects the measurements of each row of `scores`, in the order of its structures."""

    def __init__(self, scores: Scores, ndim: int, *, has_reference: bool) -> None:
        self._scores, self._ndim, self._has_reference = scores, ndim, has_reference
        self._names = name_structures(scores.labels, scores.label_names)
        #: The rows of each prediction and of its reference, which is the prediction without one.
        self._predicted: list[list[Row]] = []
        self._true: list[list[Row]] = []

    def add_masks(
        self, predicted: Segmentation, reference: Segmentation, *, is_drawn: bool
    ) -> np.ndarray | None:
        """Measure the next row's masks; return the predicted thickness map if it is drawn."""
        has_map = is_drawn and has_complete_spacing(predicted)
        thickness = np.zeros_like(predicted.array, np.float32) if has_map else None
        on_measured = None if thickness is None else lambda x: x.scatter_thickness(thickness)
        rows = measure_frame(predicted, None, self._names, _MEASURES, on_measured)
        self._predicted.append(rows)
        self._true.append(
            measure_frame(reference, None, self._names, _MEASURES) if self._has_reference else rows
        )
        return thickness

    def get_headings(self) -> dict[str, tuple[str, str]]:
        """Return the title and unit of each measure; there are none without a spacing."""
        present = {name for rows in self._predicted for row in rows[:1] for name in row}
        return {name: heading for name, heading in _HEADINGS.items() if name in present}

    def get_value(self, name: str, index: int, column: int) -> float:
        """Return a measure of the predicted structure in a row and column of the scores."""
        return self._predicted[index][column].get(name, math.nan)

    def compute_medians(self, name: str, column: int) -> list[float]:
        """Return a structure's predicted and true median, over the rows that have both values."""
        pairs = [
            (predicted[column].get(name, math.nan), true[column].get(name, math.nan))
            for predicted, true in zip(self._predicted, self._true, strict=True)
        ]
        known = [pair for pair in pairs if not math.isnan(sum(pair))]
        return [*map(median, zip(*known, strict=True))] or [math.nan] * 2

    def iter_series(self) -> Iterator[SeriesSummary]:
        """Yield each time series' structures that were predicted in at least two frames."""
        ratio_name = "ejection_fraction" if self._ndim == 3 else "fractional_area_change"
        cases = self._scores.cases
        for case, group in groupby(range(len(cases)), cases.__getitem__):
            indices = list(group)
            for table in self._predicted, self._true:
                add_series_columns([row for index in indices for row in table[index]], self._ndim)
            pairs = zip(self._predicted[indices[0]], self._true[indices[0]], strict=True)
            for column, (predicted, true) in enumerate(pairs):
                if not math.isnan(percent := predicted.get(ratio_name, math.nan)):
                    size_name = get_size_column(predicted)
                    extremes = (predicted[name] for name in SERIES_COLUMNS[size_name])
                    values = _SIZE_UNITS[size_name], *extremes, percent, true[ratio_name]
                    yield SeriesSummary._make([case, column, *values])
