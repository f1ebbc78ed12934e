"""The command that describes a data set and finds likely errors in it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from . import _options as options
from ._case_options import (
    ImageArguments,
    LabelArguments,
    PatientArguments,
)
from ._terminal import format_count, print_line, print_table, show_progress

if TYPE_CHECKING:
    from ..inspection import DatasetCheck


def check_cases(
    images: options.Images,
    labels: Annotated[
        Path | None, Argument(metavar="[LABELS]", help="Their masks. Without them: the scans only.")
    ] = None,
    *,
    patient_arguments: PatientArguments,
    label_arguments: LabelArguments,
    image_arguments: ImageArguments,
) -> None:
    """Describe scans and labels, and list likely annotation errors."""
    params = image_arguments.parse_params()
    from .._cases import CaseSources
    from ..inspection import check_dataset

    with show_progress("Checking"):
        sources = CaseSources.from_inputs(
            images, labels, unlabelled="keep", warn_unused=False, **params
        )
        sources = sources if labels is None else sources.select_labelled()
        sources = patient_arguments.assign_patients(sources)
        result = check_dataset(sources, **label_arguments.to_io_arguments())
    show_check(result)


def show_check(result: DatasetCheck) -> None:
    """Print the summary, the structures and the issues."""
    print_table(result.facts)
    if result.structures:
        print_line()
        print_table(result.structures, align=">")
    print_line()
    if not result.findings:
        print_line("No problems found.")
        return
    print_line(f"{format_count(len(result.findings), 'possible problem')}:")
    for finding in result.findings:
        print_line(f"  {finding}")
