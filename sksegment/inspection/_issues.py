"""Rules that find annotation errors and outliers in a data set. Each rule yields messages."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from .. import io
from .._cases import LoadedCases
from .._utils.text import format_truncated_list
from ..core import class_title
from ..io._labels._sparse import describe_sparse_slices
from ..quality import InputCheck, format_size, size_unit
from ._measurements import SMALL_COMPONENT_FRACTION, MeasurementTable

#: Fewer cases have no majority to differ from.
_MIN_CASE_COUNT = 3
#: A property of at most this fraction of the cases is an exception.
_MAX_EXCEPTION_FRACTION = 1 / 3
_MAX_TINY_VOXEL_COUNT = 30
#: An outlier is this many robust standard deviations from the median, and also differs from it by
#: one of the minimum differences below.
_OUTLIER_Z_SCORE = 5
_MIN_LOG_SIZE_DIFFERENCE = np.log(3)
_MIN_LOG_SPACING_DIFFERENCE = np.log(2.5)
_MIN_INTENSITY_RANK_DIFFERENCE = 0.3


def find_dataset_issues(
    cases: LoadedCases, table: MeasurementTable, input_check: InputCheck
) -> list[str]:
    """Apply every rule."""
    issues = [
        *_find_duplicate_scans(cases),
        *_find_dimension_outliers(cases),
        *_find_spacing_outliers(cases),
        *_find_missing_structures(cases),
        *describe_sparse_slices(cases.labels),
        *_find_tiny_structures(cases, table),
        *_find_isolated_components(cases, table),
        *_find_swapped_structures(cases, table),
        *_find_structure_outliers(cases, table),
    ]
    for index, reasons in input_check.outliers().items():
        issues.append(f"{cases.names[index]}: out of distribution: {'; '.join(reasons)}.")
    return issues


def format_class_name(cases: LoadedCases, label: int) -> str:
    """Return a class's value, followed by its name if any case names it."""
    names = {value: name for mask in cases.labels for value, name in mask.label_names.items()}
    return class_title(label, names)


def _format_case_names(cases: LoadedCases, indices: Iterable[int]) -> str:
    return format_truncated_list([cases.names[index] for index in indices])


def _format_prefix(cases: LoadedCases, indices: Iterable[int], label: int) -> str:
    return f"{_format_case_names(cases, indices)}: class {format_class_name(cases, label)}"


def _find_duplicate_scans(cases: LoadedCases) -> Iterator[str]:
    for copies in cases.find_duplicate_samples():
        yield f"{_format_case_names(cases, copies)}: duplicate scans."


def _find_dimension_outliers(cases: LoadedCases) -> Iterator[str]:
    kinds = [f"{scan.ndim}D with {scan.n_channels} channel(s)" for scan in cases.images]
    majority, *minorities = (kind for kind, _ in Counter(kinds).most_common())
    for minority in minorities:
        names = _format_case_names(cases, (i for i, kind in enumerate(kinds) if kind == minority))
        yield f"{names}: {minority}, but most scans are {majority}."


def _find_spacing_outliers(cases: LoadedCases) -> Iterator[str]:
    specified = [i for i, scan in enumerate(cases.images) if scan.has_spacing]
    if 0 < len(specified) < len(cases.images):
        missing = (i for i, scan in enumerate(cases.images) if not scan.has_spacing)
        yield f"{_format_case_names(cases, missing)}: no spacing, but the other scans have one."
    finest = np.array([min(cases.images[i].spacing) for i in specified])
    for k in _find_outliers(np.log(finest), _MIN_LOG_SPACING_DIFFERENCE):
        yield (
            f"{cases.names[specified[k]]}: voxels of {finest[k]:.3g} mm, but the median is "
            f"{np.median(finest):.3g} mm."
        )


def _find_missing_structures(cases: LoadedCases) -> Iterator[str]:
    for gap in io.label_gaps(cases.labels):
        state = "not annotated" if gap.unannotated else "missing, though most cases have it"
        yield f"{_format_prefix(cases, gap.cases, gap.value)} is {state}."


def _find_tiny_structures(cases: LoadedCases, table: MeasurementTable) -> Iterator[str]:
    """Find a few voxels of a value that is otherwise unused, or otherwise far larger."""
    all_counts = [item.voxel_count for by_case in table.values() for item in by_case.values()]
    for label, by_case in table.items():
        if len(by_case) <= _MAX_EXCEPTION_FRACTION * len(cases.names):
            reference_count = 5 * np.median(all_counts)
        else:
            reference_count = np.median([item.voxel_count for item in by_case.values()])
        max_count = min(SMALL_COMPONENT_FRACTION * reference_count, _MAX_TINY_VOXEL_COUNT)
        for index, item in by_case.items():
            if item.voxel_count <= max_count:
                yield (
                    f"{_format_prefix(cases, [index], label)} has only {item.voxel_count} "
                    "voxel(s). Was this value painted by accident?"
                )


def _find_isolated_components(cases: LoadedCases, table: MeasurementTable) -> Iterator[str]:
    for label, by_case in table.items():
        voxels = {i: item.isolated_voxel for i, item in by_case.items() if item.isolated_voxel}
        if len(voxels) <= _MAX_EXCEPTION_FRACTION * len(by_case):
            for index, voxel in voxels.items():
                prefix = _format_prefix(cases, [index], label)
                yield f"{prefix} has a small isolated component at voxel {voxel}."


def _find_swapped_structures(cases: LoadedCases, table: MeasurementTable) -> Iterator[str]:
    """Find two structures of similar size whose relative position is reversed in a few cases."""
    counts = {v: np.median([item.voxel_count for item in table[v].values()]) for v in table}
    for first, second in itertools.combinations(table, 2):
        indices = sorted(table[first].keys() & table[second].keys())
        if len(indices) < _MIN_CASE_COUNT or not 0.5 < counts[first] / counts[second] < 2:
            continue
        offsets = np.array([table[first][i].center - table[second][i].center for i in indices])
        median_offset = np.median(offsets, axis=0)
        radius = np.linalg.norm(median_offset) / 2
        is_typical = np.linalg.norm(offsets - median_offset, axis=1) < radius
        is_reversed = np.linalg.norm(offsets + median_offset, axis=1) < radius
        if is_reversed.any() and (~is_typical).mean() <= _MAX_EXCEPTION_FRACTION:
            is_lateral = cases.images[0].has_orientation and np.abs(median_offset).argmax() == 0
            yield (
                f"{_format_prefix(cases, np.compress(is_reversed, indices), first)} and class "
                f"{format_class_name(cases, second)} are in reversed positions compared with the "
                f"other cases. Are {'left and right' if is_lateral else 'they'} swapped?"
            )


def _find_structure_outliers(cases: LoadedCases, table: MeasurementTable) -> Iterator[str]:
    """Find structures with an atypical size or intensity."""
    units = [size_unit(scan) for scan in cases.images]
    for label, unit in itertools.product(table, sorted(set(units))):
        items = [(index, item) for index, item in table[label].items() if units[index] == unit]
        sizes = np.array([item.size for _, item in items])
        for k in _find_outliers(np.log(sizes), _MIN_LOG_SIZE_DIFFERENCE):
            index, item = items[k]
            if item.voxel_count > _MAX_TINY_VOXEL_COUNT and cases.ignore_label is None:
                yield (
                    f"{_format_prefix(cases, [index], label)} has {format_size(sizes[k], unit)}, "
                    f"but the median is {format_size(np.median(sizes), unit)}."
                )
        ranks = np.array([item.intensity_rank for _, item in items])
        for k in _find_outliers(ranks, _MIN_INTENSITY_RANK_DIFFERENCE):
            kind = "brighter" if ranks[k] > np.median(ranks) else "darker"
            yield (
                f"{_format_prefix(cases, [items[k][0]], label)} lies on much {kind} tissue than "
                "in the other cases. Are the labels aligned with the scan?"
            )


def _find_outliers(values: np.ndarray, min_difference: float) -> list[int]:
    if len(values) < _MIN_CASE_COUNT:
        return []
    distances = np.abs(values - np.median(values))
    robust_std = 1.4826 * np.median(distances)
    return np.flatnonzero(distances > max(min_difference, _OUTLIER_Z_SCORE * robust_std)).tolist()
