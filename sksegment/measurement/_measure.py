"""Measure the masks of a data set."""

import os
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

from sksegment import io
from sksegment._cases import LabelOptions
from sksegment.core import Image, progress
from sksegment.io._pairing._names import get_natural_sort_key

from ._changes import add_series_columns, add_visit_columns
from ._outputs import CaseOutputs
from ._reading import MaskReader, find_mask_sources
from ._rows import MEASURES, Row, measure_frame, resolve_measures
from ._table import MeasurementTable


def measure_masks(
    masks: Any,
    images: Any = None,
    *,
    groups: Sequence[Hashable] | None = None,
    visits: Sequence[Any] | None = None,
    measures: Sequence[str] | None = None,
    csv: str | os.PathLike[str] | None = None,
    thickness_maps: str | os.PathLike[str] | None = None,
    meshes: str | os.PathLike[str] | None = None,
    label_threshold: float | None = None,
    ignore_label: int | None = None,
    structures: Sequence[str] | Mapping[str, int] | None = None,
    names: Mapping[int, str] | None = None,
    missing: str = "auto",
    series: str | int | None = None,
    spacing: float | Sequence[float] | None = None,
    orientation: str | None = None,
    frames: bool | None = None,
    channel_axis: int | None = None,
    force: bool = True,
) -> MeasurementTable:
    """Measure each structure's size, surface, thickness and intensity, in every case and frame.

    Nothing is given in millimetres where the spacing is unknown. Cases are read one at a time.

    Parameters
    ----------
    masks : path-like, Layout, Image, sequence or dict
        The masks, in any form that `read_labels` takes. A Layout also supplies the scans.
    images : path-like, Image, sequence or dict, optional
        The scans, for the intensities and for masks without geometry. Directories are paired by
        name, and sequences in their order.
    groups : sequence, optional
        Each case's patient. The default is the layout's. Repeated scans of a patient add the
        change from the first, and the scan-rescan RMS-CV.
    visits : sequence, optional
        Each case's date or visit number, by which a patient's scans are ordered. The default is
        the order of a sequence or dict, or the natural order of a directory's case names.
    measures : sequence of str, optional
        The groups of columns to compute, beside the sizes: any of "surface", "diameter",
        "thickness", "components" and "intensity". The default is all.
    csv : path-like, optional
        A file to which to write the table.
    thickness_maps : path-like, optional
        A directory for ``CASE_thickness.nii.gz``: each voxel's local thickness in millimetres.
    meshes : path-like, optional
        A directory for ``CASE/STRUCTURE.stl``: each surface in LPS patient coordinates.
    label_threshold : float, optional
        Makes the masks binary: 1 where the value is at least this.
    ignore_label : int, optional
        The value of unlabelled voxels.
    structures : sequence of str or mapping of str to int, optional
        The named structures to measure, as in `read_labels`.
    names : mapping of int to str, optional
        Names for the values of label maps that have none.
    missing : {"auto", "absent", "unannotated"}, default="auto"
        How to treat a structure that is missing from a mask, as in `load_cases`.
    series : str or int, optional
        The DICOM series to select for each patient of a directory, as in `read_image`.
    spacing : float or sequence of float, optional
        The voxel size in millimetres, for files that have none.
    orientation : str, optional
        The axis directions, such as "RAS", for files that have none.
    frames : bool, optional
        Whether the files' outermost axis is time, as in `read_image`.
    channel_axis : int, optional
        The axis that holds channels, in scans given as bare arrays.
    force : bool, default=True
        Whether to replace existing outputs. Inputs are never replaced.

    Returns
    -------
    MeasurementTable
        A row for each case, frame and structure.

    Raises
    ------
    ValueError
        If an argument is invalid, the inputs cannot be paired or read, or `thickness_maps` or
        `meshes` is given for a case without a spacing.
    FileExistsError
        If an output is an input, or exists and ``force=False``.

    Examples
    --------
    >>> import numpy as np
    >>> from sksegment import Image
    >>> sheet = np.zeros((20, 20, 9), int)
    >>> sheet[..., 3:5] = 1
    >>> table = measure_masks([Image(sheet, spacing=(1, 1, 1.5))])
    >>> table["volume_ml"].tolist(), table["mean_thickness_mm"].round(2).tolist()
    ([1.2], [3.0])
    """
    selected_measures = resolve_measures(measures)
    sources = find_mask_sources(
        masks,
        images,
        groups=groups,
        series=series,
        spacing=spacing,
        orientation=orientation,
        frames=frames,
    )
    visit_order = _sort_visits(sources.names, visits, is_listing=sources.layout is not None)
    tables = [] if csv is None else [csv]
    options = LabelOptions(label_threshold, ignore_label, structures, names, missing, channel_axis)
    with io.guard_outputs(tables, sources.input_paths, force=force):
        reader = MaskReader(sources, options)
        outputs = [
            CaseOutputs(case, index, reader, thickness_maps, meshes)
            for index, case in enumerate(sources.names)
        ]
        paths = [path for case_outputs in outputs for path in case_outputs.paths]
        rows: list[Row] = []
        with io.guard_outputs([*tables, *paths], sources.input_paths, force=force):
            for index in progress(range(len(sources)), "Measuring"):
                patient = sources.groups[index] if sources.groups else None
                for row in measure_case(reader, index, selected_measures, outputs[index]):
                    rows.append(row | {"case": sources.names[index], "patient": patient})
            add_visit_columns(rows, visit_order)
            table = MeasurementTable(rows)
            if csv is not None:
                table.to_csv(csv)
    return table


def _sort_visits(cases: list[str], visits: Sequence[Any] | None, *, is_listing: bool) -> list[str]:
    if visits is None:
        return sorted(cases, key=get_natural_sort_key) if is_listing else cases
    if len(visits) != len(cases):
        raise ValueError(
            f"visits must have one item for each of the {len(cases)} cases; got {len(visits)}."
        )
    return sorted(cases, key=dict(zip(cases, visits, strict=True)).__getitem__)


def measure_case(
    reader: MaskReader,
    index: int,
    measures: Collection[str] = MEASURES,
    outputs: CaseOutputs | None = None,
) -> list[Row]:
    """Return the rows of one of the reader's cases, and write its `outputs`."""
    outputs = outputs or CaseOutputs("", index, reader, None, None)
    rows: list[Row] = []

    def iter_thickness_maps() -> Iterator[Image | None]:
        for mask, scan in reader.iter_frames(index):
            thickness_map = outputs.start_frame(mask)
            rows.extend(measure_frame(mask, scan, reader.names, measures, outputs.add_structure))
            yield thickness_map

    outputs.finish_case(iter_thickness_maps())
    add_series_columns(rows, reader.grids[index].ndim)
    return rows
