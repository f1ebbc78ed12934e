"""Measure the structures of a mask, and format the results as a table or as text."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sksegment._utils.text import format_truncated_list
from sksegment.core import Image, Segmentation
from sksegment.io import write_csv

#: Each unit's column name and display name.
_UNITS = {"ml": ("volume_ml", "mL"), "mm2": ("area_mm2", "mm2"), "voxels": ("voxels", "voxels")}
#: The smallest connected components, up to this fraction of a structure in total, are not counted.
_SMALL_COMPONENT_FRACTION = 0.1


class StructureQuality(NamedTuple):
    """The measurements and estimated quality of one predicted structure in one scan.

    Attributes
    ----------
    label : int
        The label value.
    structure : str
        Its name, or else its value.
    size : float
        Its volume or area.
    unit : {"ml", "mm2", "voxels"}
        The unit of `size`; voxels if the scan has no spacing.
    mean_intensity : tuple of float
        The mean of each of the scan's channels inside it; NaN if it is empty.
    quality : float
        The expected Dice. NaN if it was not estimated, or if the structure is plausibly absent.
    flag : str
        The reasons why it is flagged for review; empty if it is not flagged.
    frame : int or None
        The index of its frame, if the scan is a time series.
    """

    label: int
    structure: str
    size: float
    unit: str
    mean_intensity: tuple[float, ...]
    quality: float = math.nan
    flag: str = ""
    frame: int | None = None


def size_unit(image: Image) -> str:
    """Return the unit in which an image's structures are measured.

    Parameters
    ----------
    image : Image
        A scan or a mask.

    Returns
    -------
    {"ml", "mm2", "voxels"}
        Voxels if the image has no spacing.
    """
    if not image.has_spacing:
        return "voxels"
    return "ml" if image.ndim == 3 else "mm2"


def structure_size(image: Image, inside: np.ndarray, box: Sequence[slice]) -> float:
    """Measure a structure's volume or area, also on unevenly spaced slices.

    Parameters
    ----------
    image : Image
        The scan or its mask.
    inside : ndarray of bool
        The structure's voxels within `box`.
    box : sequence of slice
        A bounding box on the image's grid.

    Returns
    -------
    float
        The size, in the image's `size_unit`.
    """
    if not image.has_spacing:
        return float(np.count_nonzero(inside))
    if image.slice_positions is None:
        n_voxels = np.count_nonzero(inside)
    else:
        n_voxels = inside.sum(axis=(0, 1)) @ np.gradient(image.slice_positions)[box[2]]
    axes = image.affine[:3, : image.ndim]
    size = float(n_voxels) * math.sqrt(np.linalg.det(axes.T @ axes))
    return float(f"{size / 1000 if image.ndim == 3 else size:.12g}")


def format_size(size: float, unit: str = "") -> str:
    """Format a volume or an area for display.

    Parameters
    ----------
    size : float
        The volume or area.
    unit : {"ml", "mm2", "voxels"}, optional
        Its unit. The default is to omit the unit.

    Returns
    -------
    str
        About three significant digits, and the unit.
    """
    text = f"{size:,.0f}" if size >= 100 else f"{size:.3g}"
    return f"{text} {_UNITS[unit][1]}" if unit else text


def count_components(inside: np.ndarray) -> int:
    """Count a structure's connected components, except for the smallest."""
    components, _ = ndimage.label(inside, np.ones((3,) * inside.ndim))
    sizes = np.sort(np.bincount(components[inside]))
    return int(np.count_nonzero(sizes.cumsum() > _SMALL_COMPONENT_FRACTION * sizes.sum()))


def measure_structures(image: Image, mask: Image, labels: Iterable[int]) -> list[StructureQuality]:
    """Measure each structure's size and mean intensity.

    Parameters
    ----------
    image : Image
        The scan.
    mask : Image or Segmentation
        Its mask, on the same grid.
    labels : iterable of int
        The structures' values, without the background.

    Returns
    -------
    list of StructureQuality
        One for each of `labels`, with no quality and no flag.

    Examples
    --------
    >>> scan = Image(np.arange(4).reshape(2, 2), spacing=3)
    >>> measure_structures(scan, scan.with_array([[0, 1], [0, 1]]), [1])[0][2:5]
    (18.0, 'mm2', (2.0,))
    """
    segmentation = Segmentation.of(mask)
    boxes = segmentation.boxes()
    rows = []
    for label in map(int, labels):
        size = 0.0
        means = (math.nan,) * image.n_channels
        if label in boxes:
            inside = segmentation.mask(label, boxes[label])
            size = structure_size(image, inside, boxes[label])
            means = tuple(_compute_finite_mean(c[boxes[label]][inside]) for c in image.channels)
        name = mask.label_names.get(label) or str(label)
        rows.append(StructureQuality(label, name, size, size_unit(image), means, frame=image.frame))
    return rows


def _compute_finite_mean(values: np.ndarray) -> float:
    values = values[np.isfinite(values)]
    return float(values.mean(dtype=float)) if len(values) else math.nan


def scan_quality(rows: Iterable[StructureQuality]) -> float:
    """Return one scan's expected mean Dice.

    Parameters
    ----------
    rows : iterable of StructureQuality
        Its structures.

    Returns
    -------
    float
        The mean of their qualities; NaN if none has one.
    """
    known = [row.quality for row in rows if not math.isnan(row.quality)]
    return sum(known) / len(known) if known else math.nan


def doubtful_cases[Key](cases: Mapping[Key, Sequence[StructureQuality]]) -> list[Key]:
    """Return the flagged cases: those with at least one flagged structure.

    Parameters
    ----------
    cases : mapping of str to sequence of StructureQuality
        Each case's structures.

    Returns
    -------
    list of str
        The case names, in ascending order of their lowest flagged expected Dice.
    """
    flagged = {case: [row.quality for row in rows if row.flag] for case, rows in cases.items()}
    return sorted(filter(flagged.get, flagged), key=lambda case: min(flagged[case]))


def describe_doubts(cases: Mapping[str, Sequence[StructureQuality]]) -> list[str]:
    """Format the quality flags of each flagged case as one line.

    Parameters
    ----------
    cases : mapping of str to sequence of StructureQuality
        Each case's structures.

    Returns
    -------
    list of str
        A line for each of the `doubtful_cases`.
    """
    return [f"{case}: {'; '.join(_format_flags(cases[case]))}" for case in doubtful_cases(cases)]


def _format_flags(rows: Iterable[StructureQuality]) -> Iterator[str]:
    """Describe each flagged structure once, with its frames and the first of their flags."""
    flagged: dict[int, list[StructureQuality]] = {}
    for row in rows:
        if row.flag:
            flagged.setdefault(row.label, []).append(row)
    for first, *others in flagged.values():
        name = f"class {first.label}" if first.structure == str(first.label) else first.structure
        if first.frame is not None:
            frames = format_truncated_list([str(row.frame) for row in (first, *others)])
            name += f" in {'frames' if others else 'frame'} {frames}"
        yield f"{name} ({first.flag})"


def write_measurements(
    path: str | os.PathLike[str], cases: Mapping[str, Sequence[StructureQuality]]
) -> None:
    """Write a CSV table with a row for each case and structure.

    The columns are ``case``, ``structure``, the size (``volume_ml``, ``area_mm2`` or ``voxels``),
    ``mean_intensity`` (numbered, for several channels), ``quality`` and ``flag``.

    Parameters
    ----------
    path : path-like
        The file to write.
    cases : mapping of str to sequence of StructureQuality
        Each case's structures.
    """
    rows = [(case, row) for case, structures in cases.items() for row in structures]
    units = [unit for unit in _UNITS if any(row.unit == unit for _, row in rows)] or ["ml"]
    n_channels = max((len(row.mean_intensity) for _, row in rows), default=1)
    suffixes = [f"_{index + 1}" for index in range(n_channels)] if n_channels > 1 else [""]
    size_columns = [_UNITS[unit][0] for unit in units]
    intensity_columns = [f"mean_intensity{suffix}" for suffix in suffixes]
    table: list[list[object]] = [
        ["case", "structure", *size_columns, *intensity_columns, "quality", "flag"]
    ]
    for case, row in rows:
        values = [row.size if row.unit == unit else math.nan for unit in units]
        values += [*row.mean_intensity, round(row.quality, 3)]
        table.append([case, row.structure, *map(_to_csv_value, values), row.flag])
    write_csv(table, path)


def _to_csv_value(value: float) -> float | int | None:
    if math.isnan(value):
        return None
    return int(value) if value == int(value) else float(f"{value:.7g}")
