"""Change over time: between the frames of a series, and between a patient's visits."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from sksegment.metrics import rms_cv

from ._rows import SIZE_COLUMNS, Row

#: For each size column, the columns of its extremes in a series: the largest and the smallest
#: size, and their frames.
SERIES_COLUMNS = {
    "volume_ml": ("max_volume_ml", "min_volume_ml", "max_volume_frame", "min_volume_frame"),
    "area_mm2": ("max_area_mm2", "min_area_mm2", "max_area_frame", "min_area_frame"),
    "voxels": ("max_voxels", "min_voxels", "max_voxels_frame", "min_voxels_frame"),
}
#: For each column that is compared between visits, those of its absolute change, its relative
#: change and its RMS-CV.
VISIT_COLUMNS = {
    "volume_ml": ("volume_change_ml", "volume_change_percent", "volume_rms_cv"),
    "area_mm2": ("area_change_mm2", "area_change_percent", "area_rms_cv"),
    "voxels": ("voxels_change", "voxels_change_percent", "voxels_rms_cv"),
    "mean_thickness_mm": ("thickness_change_mm", "thickness_change_percent", "thickness_rms_cv"),
}


def group_rows(rows: Iterable[Row], *columns: str) -> dict[tuple[Hashable, ...], list[Row]]:
    """Group rows by their values in `columns`, keeping their order."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row.get(column) for column in columns)].append(row)
    return groups


def get_size_column(row: Row) -> str:
    """Return the name of the row's size column."""
    return next(column for column in SIZE_COLUMNS if column in row)


def add_series_columns(rows: Sequence[Row], ndim: int) -> None:
    """Add each structure's extremes to the rows of one case, if it is a time series.

    Frames without the structure are left out: a missing contour is not a volume of 0.
    """
    for frames in group_rows((row for row in rows if row["frame"] is not None), "label").values():
        column = get_size_column(frames[0])
        sizes = {row["frame"]: row[column] for row in frames if row[column] > 0}
        values = [math.nan] * 5
        if len(sizes) > 1:
            largest, smallest = max(sizes, key=sizes.__getitem__), min(sizes, key=sizes.__getitem__)
            percent = 100 * (1 - sizes[smallest] / sizes[largest])
            values = [sizes[largest], sizes[smallest], largest, smallest, percent]
        ratio_column = "ejection_fraction" if ndim == 3 else "fractional_area_change"
        for row in frames:
            row.update(zip((*SERIES_COLUMNS[column], ratio_column), values, strict=True))


def add_visit_columns(rows: Sequence[Row], visit_order: Sequence[str]) -> None:
    """Compare each scan with its patient's first in `visit_order`, a list of the case names.

    A time series is represented by each structure's largest frame.
    """
    ranks = {case: rank for rank, case in enumerate(visit_order)}
    scans = group_rows(rows, "case", "label")
    largest_frames = [max(frames, key=_get_known_size) for frames in scans.values()]
    known_rows = [row for row in largest_frames if row["patient"] is not None]
    known_rows.sort(key=lambda row: ranks[row["case"]])
    for structure_rows in group_rows(known_rows, "label").values():
        patients = [x for x in group_rows(structure_rows, "patient").values() if len(x) > 1]
        for column, (change, percent, repeatability) in VISIT_COLUMNS.items():
            histories = [visits for visits in patients if column in visits[0]]
            if not histories:
                continue
            cv = _compute_rms_cv([[row.get(column, math.nan) for row in x] for x in histories])
            for row in structure_rows:
                for frame in scans[row["case"], row["label"]]:
                    frame[repeatability] = cv
            for baseline, *visits in histories:
                for visit in visits:
                    difference = visit.get(column, math.nan) - baseline[column]
                    values = {
                        change: difference,
                        percent: 100 * difference / (baseline[column] or math.nan),
                    }
                    for frame in scans[visit["case"], visit["label"]]:
                        frame.update(values, baseline_case=baseline["case"])


def _get_known_size(row: Row) -> float:
    size = row[get_size_column(row)]
    return -1 if math.isnan(size) else size


def _compute_rms_cv(histories: Iterable[Sequence[float]]) -> float:
    """Return the RMS-CV over the pairs of each patient's consecutive known values."""
    known = ([value for value in values if not math.isnan(value)] for values in histories)
    pairs = [pair for values in known for pair in itertools.pairwise(values)]
    return rms_cv(*zip(*pairs, strict=True)) if pairs else math.nan
