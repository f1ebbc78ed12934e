"""The command that scores masks."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from . import _options as options
from ._case_options import (
    Frames,
    LabelArguments,
    PatientArguments,
)
from ._scores import Plot, save_plot, show_scores
from ._terminal import show_progress


def evaluate_masks(
    predicted: options.Predicted,
    labels: options.Labels,
    as_json: Annotated[bool, Option("--json", help="Print every score as JSON.")] = False,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write a row for each case and structure.")
    ] = None,
    plot: Plot = None,
    *,
    patient_arguments: PatientArguments,
    label_arguments: LabelArguments,
    tolerance: options.Tolerance = 1.0,
    images: Annotated[
        Path | None,
        Option(metavar="PATH", help="The scans, for structure sets that do not lie beside theirs."),
    ] = None,
    frames: Frames = None,
    force: options.Force = False,
) -> None:
    """Score masks against the reference labels."""
    from .. import io, metrics

    layout = io.find_layout(predicted, labels, masks=True)
    patients = (
        patient_arguments.read_patients([case.name for case in layout.cases]) or layout.patients
    )
    inputs = [source for case in layout.cases for source in (case.image, case.labels)]
    paths = predicted, labels, images, patient_arguments.groups
    inputs += [path for path in paths if path and path.exists()]
    with io.guard_outputs([path for path in (csv, plot) if path], inputs, force=force):
        with show_progress("Scoring"):
            scores = metrics.evaluate(
                labels,
                predicted,
                tolerance=tolerance,
                images=images,
                frames=frames,
                **label_arguments.to_io_arguments(),
            )
        if csv is not None:
            scores.to_csv(csv)
        if as_json:
            intervals = metrics.score_intervals(scores, patients)
            print(json.dumps(scores.to_dict() | {"intervals": intervals}, indent=2))
        else:
            show_scores(scores, patients)
        if plot is not None:
            save_plot(scores, plot)
