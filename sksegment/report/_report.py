"""Score the cases, draw the worst, and fill in the page."""

import math
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from numbers import Integral
from typing import Any

import jinja2
import numpy as np
from sklearn.utils import check_scalar

from .. import io
from .._cases import LabelOptions
from ..core import Image
from ..metrics import METRICS, Scores, evaluate
from ..plotting import class_colors, cut_planes
from ._inputs import (
    has_reference_labels,
    iter_mask_pairs,
    make_row_reader,
    pair_predictions,
    read_grids,
)
from ._measurements import MeasurementSection
from ._quality import Model, QualitySection
from ._slices import THICKNESS_COLORS, RenderedSlice, add_thickness_layers, render_slice
from ._tables import ScoreTables


def write_report(
    path: str | os.PathLike[str],
    images: Any,
    y_pred: Any,
    y_true: Any = None,
    *,
    model: Model | None = None,
    groups: Sequence[Hashable] | None = None,
    title: str = "Segmentation report",
    n_pictures: int = 50,
    zoom: bool = True,
    channel: int = 0,
    window: tuple[float, float] | None = None,
    tolerance: float = 1.0,
    ignore_label: int | None = None,
    label_threshold: float | None = None,
    structures: Sequence[str] | Mapping[str, int] | None = None,
    names: Mapping[int, str] | None = None,
    missing: str = "auto",
    series: str | int | None = None,
    spacing: float | Sequence[float] | None = None,
    orientation: str | None = None,
    channel_axis: int | None = None,
    frames: bool | None = None,
    force: bool = True,
) -> Scores:
    """Write one HTML page with the scores, the measurements, and overlays of the worst cases.

    The page runs no script and requests nothing. It holds the cases' names and slices of their
    scans. Scans given as files are read one at a time. A time series has a row for each labelled
    frame or, without ground truth, for every frame.

    Parameters
    ----------
    path : path-like
        The page. It is written atomically, and never over an input.
    images : path-like, Layout, sequence or dict
        The scans, as in `Segmenter.fit`. A Layout also supplies the default `y_true`.
    y_pred : path-like, Image or sequence
        The predictions. Directories are paired by name, and sequences in their order.
    y_true : path-like, Image or sequence, optional
        The ground truth. Without it the page shows volumes, with the most atypical cases first.
    model : segmenter or path-like, optional
        The model that made the predictions. It segments the scans again to find the flagged cases,
        which come first, with their uncertain regions. It is not needed for a directory that
        ``predict`` wrote, which records the quality estimates and the model's path.
    groups : sequence, optional
        Each case's patient, for the intervals. The default is the layout's ``{patient}``, or else
        one for each case.
    title : str, default="Segmentation report"
        The page's heading.
    n_pictures : int, default=50
        The number of cases to draw, worst first. The tables and distributions cover them all.
    zoom : bool, default=True
        Whether to crop the planes to the surroundings of the structures.
    channel : int, default=0
        The channel of the scans to show.
    window : (float, float), optional
        The values shown as black and white. The default is each case's percentiles 1 and 99.5.
    tolerance : float, default=1.0
        The tolerance of surface Dice, in millimetres.
    ignore_label : int, optional
        The reference label of voxels that are not scored.
    label_threshold : float, optional
        Makes the masks binary: 1 where the value is at least this.
    structures : sequence of str or mapping of str to int, optional
        The named structures to show, as in `read_labels`.
    names : mapping of int to str, optional
        Names for the values of label maps that have none.
    missing : {"auto", "absent", "unannotated"}, default="auto"
        How to treat a structure that is missing from a reference mask, as in `load_cases`.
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
    force : bool, default=True
        Whether to replace a file that is already at `path`.

    Returns
    -------
    Scores
        The result of `sksegment.metrics.evaluate`; only ``predicted_volume`` without ground truth.

    Raises
    ------
    ValueError
        If an argument is invalid, the inputs cannot be paired or read, or a case with ground truth
        has no prediction.
    FileExistsError
        If `path` is an input, or exists and ``force=False``.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> y_true = np.pad(np.ones((4, 4, 4), dtype=int), 4)
    >>> y_pred = np.roll(y_true, 1, axis=0)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     write_report(f"{directory}/report.html", [y_true * 100], [y_pred], [y_true]).mean()
    0.75
    """
    check_scalar(n_pictures, "n_pictures", Integral, min_val=0)
    sources, predictions = pair_predictions(
        images,
        y_pred,
        y_true,
        series=series,
        spacing=spacing,
        orientation=orientation,
        frames=frames,
    )
    sources = sources if groups is None else sources.with_groups(groups)
    has_reference = has_reference_labels(images, y_true)
    missing = missing if has_reference else "absent"
    options = LabelOptions(label_threshold, ignore_label, structures, names, missing, channel_axis)
    frames = sources.geometry.frames
    view: dict[str, Any] = {"zoom": zoom, "channel": channel, "window": window}
    inputs = [*sources.input_paths, *([model] if io.is_path(model) else [])]
    with io.guard_outputs([path], inputs, force=force):
        # An invalid channel or window raises here, before any scoring.
        case_grids = read_grids(
            sources, channel_axis, lambda scan, grid: cut_planes(scan, grid, None, [], **view)
        )
        # Scoring on the scans' grids gives bare masks their spacing.
        scores = evaluate(
            sources.labels,
            predictions,
            images=case_grids,
            frames=frames,
            metrics=METRICS if has_reference else "predicted_volume",
            tolerance=tolerance,
            **options.to_io_arguments(),
        )
        scores = replace(scores, cases=[sources.names[index] for index in scores.case_indices])
        read_scan = make_row_reader(scores, partial(sources.read_scan, channel_axis=channel_axis))
        read_grid = make_row_reader(scores, case_grids.__getitem__)
        grids = [io.blank(read_grid(row)) for row in range(len(scores.cases))]
        log_path = y_pred if io.is_path(y_pred) else None
        quality = QualitySection(scores, grids, read_scan, model, log_path)
        tables = ScoreTables(scores, grids, quality, scores._get_row_groups(sources.groups))
        drawn = set(tables.order[:n_pictures])
        slices = {}
        measurements = MeasurementSection(scores, grids[0].ndim, has_reference=has_reference)
        pairs = iter_mask_pairs(
            predictions, sources.labels, case_grids, len(grids), options, frames
        )
        for index, *masks in pairs:
            thickness = measurements.add_masks(*masks, is_drawn=index in drawn)
            if index in drawn:
                layers = quality.find_uncertain_voxels(index), thickness
                slices[index] = _render_case(read_scan(index), masks, *layers, tables, view)
        page = _load_template().render(
            title=title,
            tables=tables,
            measurements=measurements,
            scores=replace(scores, cases=scores._get_row_names()),
            thickness_colors=THICKNESS_COLORS,
            row_noun=scores._row_noun,
            grids=grids,
            colors=class_colors(scores.labels),
            slices=slices,
            tolerance=tolerance,
            ignore_label=ignore_label,
            version=version("sksegment"),
            **view,
        )
        with io.atomic_write(path) as temporary_path:
            # A file's name need not be valid Unicode.
            temporary_path.write_text(page, encoding="utf-8", errors="backslashreplace")
    return scores


def _render_case(
    scan: Image,
    masks: Sequence[Image],
    uncertain: np.ndarray | None,
    thickness: np.ndarray | None,
    tables: ScoreTables,
    view: dict[str, Any],
) -> list[RenderedSlice]:
    predicted, reference = masks
    labels = tables.scores.labels
    if uncertain is not None and not tables.has_reference:
        # The planes go where the two masks differ most: here, through the uncertain voxels.
        labels = labels or [1]
        changed = predicted.array.copy()
        changed[uncertain] = np.where(changed[uncertain], 0, labels[0])
        reference = scan.with_array(changed)
    planes = cut_planes(scan, predicted, reference, labels, extra=uncertain, **view)
    slices = [render_slice(plane, with_reference=tables.has_reference) for plane in planes]
    if thickness is None:
        return slices
    view = view | {"position": planes[0].position}
    planes = cut_planes(scan, predicted, reference, labels, extra=thickness, **view)
    return add_thickness_layers(slices, [np.asarray(plane.extra) for plane in planes])


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sksegment.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(fixed=_format_fixed, rounded=_format_rounded)
    return environment.get_template("page.html")


def _format_fixed(value: float, spec: str = ".3f") -> str:
    return "n/a" if math.isnan(value) else format(value, spec)


def _format_rounded(value: float, aligned: bool = False) -> str:
    """Format three significant digits, or a whole number, and never an exponent."""
    if math.isnan(value):
        return "n/a"
    if abs(value) >= 100:
        return f"{value:,.0f}"
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 1
    text = f"{value + 0.0:.{decimals}f}"
    return text if aligned and value else text.rstrip("0").rstrip(".")
