"""Measure a segmenter's masks, and join the rows with its quality estimates."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from sksegment.core import Image, Segmentation, TimeSeries
from sksegment.io._frame_axis import get_frame
from sksegment.quality import StructureQuality
from sksegment.quality._measurements import _UNITS
from sksegment.segmenter import BaseSegmenter

from ._changes import add_series_columns, get_size_column
from ._reading import name_structures
from ._rows import MEASURES, SIZE_COLUMNS, Row, measure_frame
from ._table import MeasurementTable

#: The columns of `write_measurements` come first, so that their indices are the same.
_LEADING_COLUMNS = "case", "structure", *SIZE_COLUMNS, "mean_intensity", "quality", "flag"


def measure_prediction(
    segmenter: BaseSegmenter,
    scan: Image | TimeSeries,
    masks: Iterable[Segmentation],
    measures: Collection[str] = MEASURES,
) -> list[Row]:
    """Return one case's rows: for each frame, the segmenter's classes and any others in it."""
    background, *classes = segmenter.classes_.tolist()
    rows = []
    for mask in masks:
        values = {*classes, *mask.values} - {background}
        names = name_structures(values, segmenter.label_names_ | mask.label_names)
        rows += measure_frame(mask, get_frame(scan, mask.frame), names, measures)
    add_series_columns(rows, mask.ndim)
    return rows


def to_structure_quality(row: Row) -> StructureQuality:
    """Convert a row to a structure without a quality estimate."""
    column = get_size_column(row)
    unit = next(unit for unit, (name, _) in _UNITS.items() if name == column)
    means = tuple(value for name, value in row.items() if name.startswith("mean_intensity"))
    size = float(row[column])
    return StructureQuality(row["label"], row["structure"], size, unit, means, frame=row["frame"])


def build_prediction_table(
    rows: Mapping[str, Sequence[Row]], estimates: Mapping[str, Sequence[StructureQuality]]
) -> MeasurementTable:
    """Return the rows of the cases in `estimates`, with each structure's quality and flag."""
    joined = []
    for case, structures in estimates.items():
        known = {(s.frame, s.label): (round(s.quality, 3), s.flag) for s in structures}
        for row in rows[case]:
            quality, flag = known.get((row["frame"], row["label"]), (math.nan, ""))
            joined.append(row | {"case": case, "quality": quality, "flag": flag})
    return MeasurementTable(joined, _LEADING_COLUMNS)
