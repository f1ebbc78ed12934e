"""The command that writes masks."""

import traceback
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from . import _options as options
from ._case_options import (
    ImageArguments,
)
from ._terminal import format_count, format_error, print_error, print_line, show_progress


def predict_masks(
    context: Context,
    model: Annotated[Path, Argument(metavar="MODEL", help="A file that `train` wrote.")],
    images: options.Images,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Output directory.")],
    probabilities: Annotated[
        bool, Option("--probabilities", help="Also write each class's probabilities.")
    ] = False,
    format: Annotated[
        str | None,
        Option(
            metavar="F",
            help="Such as nifti, nrrd, tiff, png, rtstruct or seg. Default: the scan's.",
        ),
    ] = None,
    append: Annotated[
        bool, Option("--append", help="Add the structures to a copy of each patient's RTSTRUCT.")
    ] = False,
    append_to: Annotated[
        Path | None,
        Option(metavar="DIR", help="The same, with the RTSTRUCT files of this directory."),
    ] = None,
    csv: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write each structure's size, intensity and quality."),
    ] = None,
    *,
    image_arguments: ImageArguments,
    no_input_check: Annotated[
        bool, Option("--no-input-check", help="Segment even scans that are out of distribution.")
    ] = False,
    no_quality: Annotated[
        bool, Option("--no-quality", help="Do not estimate the masks' quality.")
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Keep existing masks, and segment only what is new.")
    ] = False,
    replace_edited: Annotated[
        bool, Option("--replace-edited", help="Overwrite even masks that were edited since.")
    ] = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Segment scans, and write a mask for each."""
    from ..batch import predict_files
    from ..quality import StructureQuality, describe_doubts

    def report_error(case: str, error: Exception) -> None:
        if context.obj["debug"]:
            traceback.print_exception(error)
        reason = format_error(error)
        print_error("error", reason if case in reason else f"{case}: {reason}")

    skipped: list[str] = []
    measured: dict[str, list[StructureQuality]] = {}
    with options.connect_cluster(scheduler, jobs), show_progress("Predicting"):
        written, failed = predict_files(
            model,
            images,
            output,
            probabilities=probabilities,
            format=format,
            append=append_to or append,
            csv=csv,
            **image_arguments.parse_params(),
            check_input=not no_input_check,
            quality=not no_quality,
            force=force,
            resume=resume,
            replace_edited=replace_edited,
            n_jobs=jobs,
            on_error=report_error,
            on_kept=skipped.append,
            on_measured=measured.__setitem__,
        )
    if written:
        failures = (
            f"; {format_count(len(failed), 'scan')} failed: {', '.join(failed)}" if failed else ""
        )
        skipped_text = f"; kept {format_count(len(skipped), 'existing mask')}" if skipped else ""
        masks = format_count(len(written) - len(skipped), "mask")
        print_line(f"Wrote {masks} to {output}{skipped_text}{failures}")
        if csv is not None:
            print_line(f"Wrote {csv}")
    if flags := describe_doubts(measured):
        print_line(f"Review {format_count(len(flags), 'flagged mask')}:")
        for flag in flags:
            print_line(f"  {flag}")
    if failed:
        raise Exit(1)
