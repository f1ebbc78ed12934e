"""The command that writes a page of scores and overlays."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import _options as options
from ._case_options import (
    ImageArguments,
    LabelArguments,
    PatientArguments,
    find_labelled_cases,
)
from ._terminal import format_count, print_line, show_progress


def report_masks(
    images: options.Images,
    predicted: options.Predicted,
    labels: Annotated[
        Path | None,
        Argument(metavar="[LABELS]", help="The reference masks. Omit for overlays and volumes."),
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="PAGE", help="The HTML file to write.")
    ] = Path("report.html"),
    model: Annotated[
        Path | None,
        Option(metavar="FILE", help="The model that made the masks. Default: as predict logged."),
    ] = None,
    title: Annotated[str, Option(metavar="TEXT", help="The heading.")] = "Segmentation report",
    overlay_count: Annotated[
        int,
        Option("--pictures", metavar="N", min=0, help="The number of cases to draw, worst first."),
    ] = 50,
    zoom: Annotated[bool, Option(help="Crop the overlays to the structures.")] = True,
    channel: Annotated[int, Option(metavar="C", min=0, help="The channel to show.")] = 0,
    window: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The values shown as black and white."),
    ] = None,
    tolerance: options.Tolerance = 1.0,
    *,
    patient_arguments: PatientArguments,
    label_arguments: LabelArguments,
    image_arguments: ImageArguments,
    force: options.Force = False,
) -> None:
    """Write one HTML page of scores and overlays, flagged and worst cases first."""
    from ..io import check_outputs
    from ..report import write_report

    patients = None
    if patient_arguments.groups:
        masks = labels or predicted
        sources = find_labelled_cases(images, masks, image_arguments, patient_arguments, "skip")
        check_outputs([output], sources.input_paths, force=force)
        patients = sources.groups
    with show_progress("Reporting"):
        scores = write_report(
            output,
            images,
            predicted,
            labels,
            model=model,
            groups=patients,
            title=title,
            n_pictures=overlay_count,
            zoom=zoom,
            channel=channel,
            window=window,
            tolerance=tolerance,
            force=force,
            **image_arguments.parse_params(),
            **label_arguments.to_io_arguments(),
        )
    print_line(f"Wrote a report on {format_count(len(scores.cases), scores._row_noun)} to {output}")
