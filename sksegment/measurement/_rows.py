"""Measure the structures of one frame, as rows of the table."""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from sksegment.core import Image, Segmentation, map_threads
from sksegment.core._completeness import (
    MIN_UNLABELLED_FRACTION,
    compute_truncation,
    compute_unlabelled_fraction,
)
from sksegment.quality import size_unit, structure_size
from sksegment.quality._measurements import _UNITS

from ._extent import compute_feret_diameter, count_connected_components
from ._mesh import compute_mesh_area
from ._structure import StructureGeometry, has_complete_spacing

#: One row by column name. A value that is unknown or not applicable is NaN or None.
type Row = dict[str, Any]

#: The groups of columns that can be left out to save time.
MEASURES = "surface", "diameter", "thickness", "components", "intensity"
SIZE_COLUMNS = tuple(column for column, _ in _UNITS.values())
INTENSITY_COLUMNS = (
    "mean_intensity",
    "stdev_intensity",
    "min_intensity",
    "median_intensity",
    "max_intensity",
)
#: Each column in millimetres: its group, the numbers of axes that have it, and its function.
SHAPE_COLUMNS: dict[str, tuple[str, Collection[int], Callable[[StructureGeometry], float]]] = {
    "surface_area_mm2": ("surface", [3], lambda s: s.surface.compute_area()),
    "mesh_surface_area_mm2": ("surface", [3], lambda s: compute_mesh_area(s.surface)),
    "perimeter_mm": ("surface", [2], lambda s: s.surface.compute_area()),
    "feret_diameter_mm": ("diameter", [2, 3], lambda s: compute_feret_diameter(s.surface)),
    "mean_thickness_mm": ("thickness", [2, 3], lambda s: s.thickness.compute_mean()),
    "p5_thickness_mm": ("thickness", [2, 3], lambda s: s.thickness.compute_percentile(5)),
}


def resolve_measures(measures: str | Iterable[str] | None) -> tuple[str, ...]:
    """Validate the `measures` parameter; None is all of them."""
    if measures is None:
        return MEASURES
    names = (measures,) if isinstance(measures, str) else tuple(measures)
    if unknown := [name for name in names if name not in ("size", *MEASURES)]:
        raise ValueError(f"measures must be among size, {', '.join(MEASURES)}; got {unknown[0]!r}.")
    return names


def measure_frame(
    mask: Segmentation,
    scan: Image | None,
    names: Mapping[int, str],
    measures: Collection[str] = MEASURES,
    on_measured: Callable[[StructureGeometry], None] | None = None,
) -> list[Row]:
    """Return a row for each label value in `names`.

    `on_measured` receives each structure whose shape was measured, on a worker thread.
    """
    if mask.has_spacing and not has_complete_spacing(mask):
        mask = copy.copy(mask)
        mask.has_spacing = False
    boxes = mask.boxes()
    size_column = _UNITS[size_unit(mask)][0]
    functions = {
        column: function
        for column, (group, ndims, function) in SHAPE_COLUMNS.items()
        if mask.has_spacing and group in measures and mask.ndim in ndims
    }
    if "components" in measures:
        functions["component_count"] = lambda s: count_connected_components(s.surface)
    channels = list(scan.channels) if scan is not None and "intensity" in measures else []

    def measure_structure(label: int) -> Row:
        box = boxes.get(label)
        structure = box and StructureGeometry(mask, label, box)
        fraction = compute_unlabelled_fraction(mask, label, box)
        row: Row = {"frame": mask.frame, "structure": names[label], "label": label}
        row |= dict.fromkeys([size_column, "voxel_count", *functions, "truncated"], math.nan)
        row["unlabelled_fraction"] = fraction
        for index, channel in enumerate(channels):
            values = structure.select_values(channel) if structure else np.empty(0)
            suffix = f"_{index + 1}" if len(channels) > 1 else ""
            statistics = zip(INTENSITY_COLUMNS, _compute_statistics(values), strict=True)
            row |= {column + suffix: value for column, value in statistics}
        is_complete = fraction < MIN_UNLABELLED_FRACTION
        if not structure:
            counts = row.keys() & {size_column, "voxel_count", "component_count", "truncated"}
            return row | dict.fromkeys(counts if is_complete else (), 0)
        inside = structure.inside
        row["voxel_count"] = int(np.count_nonzero(inside))
        row["truncated"] = int(compute_truncation(mask, inside, structure.box, scan) > 0)
        if is_complete:
            row[size_column] = structure_size(mask, inside, structure.box)
            row |= {column: function(structure) for column, function in functions.items()}
            if on_measured is not None:
                on_measured(structure)
        return row

    return map_threads(measure_structure, names)


def _compute_statistics(values: np.ndarray) -> list[float]:
    """Return the `INTENSITY_COLUMNS` of the finite values, which are reordered in place."""
    if values.dtype.kind == "f":
        values = values[np.isfinite(values)]
    if not len(values):
        return [math.nan] * len(INTENSITY_COLUMNS)
    middle = len(values) // 2
    values.partition(middle)
    lower = values[middle] if len(values) % 2 else values[:middle].max()
    deviations = values.astype(float)
    deviations -= (mean := deviations.mean())
    stdev = math.sqrt(deviations @ deviations / (len(values) - 1)) if len(values) > 1 else math.nan
    median = (float(lower) + float(values[middle])) / 2
    return [float(mean), stdev, float(values.min()), median, float(values.max())]
