"""The active-learning command, which selects the scans to label next."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from . import _options as options
from ._case_options import (
    ImageArguments,
    PatientArguments,
)
from ._terminal import format_count, format_score, print_line, print_table, show_progress

if TYPE_CHECKING:
    from ..labelling import Suggestion


def select_scans(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="[MODEL] IMAGES",
            help="A model, if there is one yet, and the scans, with those that have labels.",
        ),
    ],
    n: Annotated[int, Option("-n", metavar="K", min=1, help="The number of scans to select.")] = 5,
    labels: Annotated[
        Path | None,
        Option("--labels", metavar="DIR", help="The existing labels, whose scans are skipped."),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Write the model's masks there, as drafts."),
    ] = None,
    format: Annotated[
        str | None, Option(metavar="F", help="The drafts' format, as in `predict`.")
    ] = None,
    *,
    patient_arguments: PatientArguments,
    image_arguments: ImageArguments,
    force: options.Force = False,
) -> None:
    """Select the scans to label next (active learning): uncertain and diverse."""
    *model_files, images = paths
    if len(model_files) > 1:
        raise BadParameter("give one directory of scans, with at most a model before it")
    if output is not None and not model_files:
        raise BadParameter("drafts need a model; give MODEL before IMAGES, or omit --output")
    if output is not None and labels is not None and output.resolve() == labels.resolve():
        raise BadParameter("drafts in --labels would be read as labels; choose another --output")
    params = image_arguments.parse_params()
    from .. import batch, labelling
    from .._cases import CaseSources

    model = batch.fitted_segmenter(model_files[0]) if model_files else None
    find_images = partial(batch.find_scans, segmenter=model, apart=output)
    sources = CaseSources.from_inputs(
        images, labels, unlabelled="keep", find_images=find_images, **params
    )
    sources = patient_arguments.assign_patients(sources)
    with show_progress("Selecting"):
        suggestions = labelling.suggest(sources, model, n)
    _show_suggestions(suggestions, has_model=model is not None)
    if suggestions and output is not None:
        scans = {suggestion.case: suggestion.source for suggestion in suggestions}
        with show_progress("Drafting"):
            result = batch.predict_files(
                model_files[0],
                scans,
                output,
                format=format,
                spacing=params["spacing"],
                orientation=params["orientation"],
                frames=params["frames"],
                check_input=False,
                force=force,
                on_measured=lambda *_: None,  # Every draft is to be reviewed.
            )
        for error in result.failed.values():
            raise error
        print_line(f"Wrote {format_count(len(suggestions), 'model-labelled draft')} to {output}")
    elif suggestions and model is not None:
        print_line("Add -o DIR to write their masks as drafts.")


def _show_suggestions(suggestions: list[Suggestion], has_model: bool) -> None:
    if not suggestions:
        print_line("Every scan has labels.")
    elif has_model:
        rows = [
            [suggestion.case, format_score(suggestion.quality, 2)] for suggestion in suggestions
        ]
        print_table([["Label next", "Expected Dice"], *rows], ">")
    else:
        print_table([["Label next"], *([suggestion.case] for suggestion in suggestions)])
