"""Read a data set as training would, and describe it."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np

from .. import io
from .._cases import CaseSources, LabelOptions, LoadedCases, MemmapStore
from ..core import Image, progress
from ..metrics._caveats import PARTLY_LABELLED, TRUNCATED
from ..quality import InputCheck, format_size, size_unit
from ._issues import find_dataset_issues, format_class_name
from ._measurements import MeasurementTable, measure_case


@dataclass(frozen=True)
class DatasetCheck:
    """The result of `check_dataset`, as text.

    Parameters
    ----------
    facts : list of [str, str]
        Summary rows: the cases, how their files were paired, their shapes and spacings.
    structures : list of list of str
        A table, headings first, of each structure's cases and sizes. Empty without labels.
        Partly labelled cases have no size; they and those that the field of view cuts are counted.
    findings : list of str
        A message for each likely annotation error or outlier. It starts with the cases' names.
    """

    facts: list[list[str]]
    structures: list[list[str]]
    findings: list[str]


def check_dataset(
    images: Any,
    labels: Any = None,
    *,
    groups: Sequence[Hashable] | None = None,
    series: str | int | None = None,
    spacing: float | Sequence[float] | None = None,
    orientation: str | None = None,
    channel_axis: int | None = None,
    frames: bool | None = None,
    **reading: Any,
) -> DatasetCheck:
    """Describe scans and their labels, and find likely annotation errors and outliers.

    It reports duplicate scans, missing structures, tiny structures, small isolated components,
    swapped structures, and outlying scans, spacings and structures.

    Parameters
    ----------
    images : path-like, Layout, sequence or dict
        The scans, as in `Segmenter.fit`.
    labels : path-like or sequence, optional
        Their labels, as in `Segmenter.fit`. If any scan has labels, the others are skipped.
    groups : sequence, optional
        Each case's patient. The default is the layout's ``{patient}``.
    series : str or int, optional
        The DICOM series to select for each patient of a directory, as in `read_image`.
    spacing : float or sequence of float, optional
        The voxel size in millimetres, for scans that have none.
    orientation : str, optional
        The axis directions, such as "RAS", for scans that have none.
    channel_axis : int, optional
        The axis that holds channels in bare arrays.
    frames : bool, optional
        Whether the files' outermost axis is time, as in `read_image`.
    **reading
        Further arguments of `load_cases`, such as ``label_threshold`` and ``ignore_label``.

    Returns
    -------
    DatasetCheck
        ``facts``, ``structures`` and ``findings``.

    Raises
    ------
    ValueError
        For input that training would reject, such as a damaged file.

    Examples
    --------
    >>> scans = np.random.default_rng(0).random((3, 8, 8))[[0, 1, 2, 1]]
    >>> check_dataset(dict(zip("abcd", scans))).findings
    ['b, d: duplicate scans.']
    """
    if isinstance(images, LoadedCases):
        return _check_cases(images, None)
    sources = CaseSources.from_inputs(
        images,
        labels,
        groups,
        series=series,
        spacing=spacing,
        orientation=orientation,
        frames=frames,
        unlabelled="keep",
        warn_unused=False,
    )
    if [*map(str, sources.keys)] == sources.names and sources.keys == [*range(len(sources))]:
        sources = replace(sources, names=[f"case {index}" for index in sources.keys])
    if sources.labelled_indices:
        sources = sources.select_labelled()
    numbering = {name: reading.pop(name) for name in ("label_names", "extend") if name in reading}
    options = LabelOptions.from_io_arguments(channel_axis=channel_axis, **reading)
    with MemmapStore() as store:
        return _check_cases(sources.load_cases(options, store, **numbering), sources.layout)


def _check_cases(cases: LoadedCases, layout: io.Layout | None) -> DatasetCheck:
    input_check = InputCheck()
    table: MeasurementTable = {}
    for index in progress(range(len(cases.images)), "Checking"):
        input_check.partial_fit(cases.images[index])
        if cases.labels:
            for label, item in measure_case(cases.images[index], cases.labels[index]).items():
                table.setdefault(label, {})[index] = item
    table = dict(sorted(table.items()))
    facts = [["cases", str(len(set(cases.get_case_indices())))]]
    if frame_count := sum(image.frame is not None for image in cases.images):
        facts.append(["labelled frames" if cases.labels else "frames", str(frame_count)])
    facts += [["patients", str(len(set(cases.groups)))]] if cases.groups else []
    facts += _summarize_layout(layout) if layout else []
    facts += _summarize_scans(cases.images, input_check.modality)
    structures = _summarize_structures(cases, table) if cases.labels else []
    return DatasetCheck(facts, structures, find_dataset_issues(cases, table, input_check))


def _summarize_layout(layout: io.Layout) -> list[list[str]]:
    facts = [["paired as", str(layout)]]
    if unlabelled := [case.name for case in layout.cases if case.labels is None]:
        facts.append(["without labels", f"{len(unlabelled)} more, such as {unlabelled[0]}"])
    return facts + [["left out", note] for note in layout.notes]


def _summarize_scans(scans: Sequence[Image], modality: str) -> list[list[str]]:
    facts = [["modality", modality]] if modality else []
    for ndim, n_channels in sorted({(scan.ndim, scan.n_channels) for scan in scans}):
        matching_scans = [
            scan for scan in scans if (scan.ndim, scan.n_channels) == (ndim, n_channels)
        ]
        spacings = [scan.spacing for scan in matching_scans if scan.has_spacing]
        channels = f", {n_channels} channels" if n_channels > 1 else ""
        facts.append(
            ["shapes", _format_ranges([scan.shape for scan in matching_scans], "d") + channels]
        )
        facts.append(
            ["spacings", f"{_format_ranges(spacings, '.3g')} mm" if spacings else "not stated"]
        )
    return facts


def _format_ranges(rows: Sequence[Sequence[float]], spec: str) -> str:
    """Format the minimum and the maximum along each axis."""
    ends = (
        dict.fromkeys([format(min(v), spec), format(max(v), spec)]) for v in zip(*rows, strict=True)
    )
    return " x ".join("-".join(pair) for pair in ends)


def _summarize_structures(cases: LoadedCases, table: MeasurementTable) -> list[list[str]]:
    units = [size_unit(scan) for scan in cases.images]
    unit = Counter(units).most_common(1)[0][0]
    has_frames = any(image.frame is not None for image in cases.images)
    rows = [["class", "frames" if has_frames else "cases", "median", "smallest", "largest"]]
    for label, by_case in table.items():
        sizes = [
            item.size
            for index, item in by_case.items()
            if units[index] == unit and not item.is_partly_labelled
        ]
        cells = [format_size(s, unit) for s in np.quantile(sizes, [0.5, 0, 1])] if sizes else "---"
        rows.append([format_class_name(cases, label), str(len(by_case)), *cells])
    for heading, is_counted in (
        (PARTLY_LABELLED, attrgetter("is_partly_labelled")),
        (TRUNCATED, attrgetter("is_truncated")),
    ):
        counts = [sum(map(is_counted, by_case.values())) for by_case in table.values()]
        if any(counts):
            rows = [[*row, str(cell)] for row, cell in zip(rows, [heading, *counts], strict=True)]
    return rows
