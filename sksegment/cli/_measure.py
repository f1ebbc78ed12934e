"""The command that measures masks."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from . import _options as options
from ._case_options import ImageArguments, LabelArguments, PatientArguments
from ._terminal import format_count, print_line, print_table, show_progress

if TYPE_CHECKING:
    from ..measurement import MeasurementTable

#: The columns whose medians are printed, and their headings.
_SUMMARY_HEADINGS = {
    "volume_ml": "volume, mL",
    "area_mm2": "area, mm2",
    "voxels": "voxels",
    "mean_thickness_mm": "thickness, mm",
    "ejection_fraction": "ejection fraction, %",
    "volume_rms_cv": "volume RMS-CV",
    "area_rms_cv": "area RMS-CV",
    "voxels_rms_cv": "voxels RMS-CV",
    "thickness_rms_cv": "thickness RMS-CV",
}


def tabulate_masks(
    masks: Annotated[Path, Argument(metavar="MASKS", help="Predicted or corrected masks.")],
    images: Annotated[
        Path | None, Option(metavar="PATH", help="The scans, for intensities and geometry.")
    ] = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write a row for each case, frame and structure.")
    ] = None,
    thickness_maps: Annotated[
        Path | None, Option(metavar="DIR", help="Write each case's local thickness as NIfTI.")
    ] = None,
    meshes: Annotated[
        Path | None, Option(metavar="DIR", help="Write each structure's surface as STL.")
    ] = None,
    measures: Annotated[
        list[str] | None,
        Option(
            "--only",
            metavar="GROUP",
            help="Compute only size, surface, diameter, thickness, components or intensity; "
            "repeat for more.",
        ),
    ] = None,
    *,
    patient_arguments: PatientArguments,
    label_arguments: LabelArguments,
    image_arguments: ImageArguments,
    force: options.Force = False,
) -> None:
    """Measure each structure's volume, surface, thickness and intensity."""
    from ..measurement import measure_masks
    from ..measurement._reading import find_mask_sources

    sources = find_mask_sources(masks, images, **image_arguments.parse_params())
    sources, visits = patient_arguments.assign_patients(sources), None
    if patient_arguments.groups is not None:
        from ..model_selection._visits import read_visits

        columns = patient_arguments.group_column, patient_arguments.case_column
        visits = read_visits(patient_arguments.groups, sources.names, *columns)
    with show_progress("Measuring"):
        table = measure_masks(
            sources,
            visits=visits,
            measures=measures,
            csv=csv,
            thickness_maps=thickness_maps,
            meshes=meshes,
            force=force,
            **label_arguments.to_io_arguments(),
        )
    print_line(f"Medians over {format_count(len(sources), 'case')}:")
    _print_summary(table)
    for path in filter(None, (csv, thickness_maps, meshes)):
        print_line(f"Wrote {path}")


def _print_summary(table: MeasurementTable) -> None:
    """Print each structure's medians, and name the cases whose size is incomplete."""
    from statistics import median

    from .._utils.text import format_truncated_list
    from ..core._completeness import MIN_UNLABELLED_FRACTION
    from ..measurement._changes import group_rows
    from ..quality import format_size

    columns = [column for column in _SUMMARY_HEADINGS if column in table.columns]
    lines = [["structure", *map(_SUMMARY_HEADINGS.__getitem__, columns)]]
    for (name,), rows in group_rows(table.rows, "structure").items():
        known = [[row[column] for row in rows if not math.isnan(row[column])] for column in columns]
        lines.append([str(name), *(format_size(median(x)) if x else "n/a" for x in known)])
    print_table(lines, align=">")
    truncated = [row for row in table.rows if row["truncated"] == 1]
    partial = [
        row for row in table.rows if MIN_UNLABELLED_FRACTION <= row["unlabelled_fraction"] < 1
    ]
    for title, rows in (
        ("Cut by the field of view", truncated),
        ("Partly labelled, so not measured", partial),
    ):
        if names := [f"{name} in {case}" for case, name in group_rows(rows, "case", "structure")]:
            print_line(f"{title}: {format_truncated_list(names)}")
