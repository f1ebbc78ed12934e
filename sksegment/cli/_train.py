"""The command that fits a method and saves the model."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import BadParameter, Option

from . import _options as options
from . import _training_control as control
from ._case_options import (
    ImageArguments,
    LabelArguments,
    PatientArguments,
    find_labelled_cases,
    format_case_count,
)
from ._check import show_check
from ._saving import save_trained_model
from ._summary import show_model
from ._terminal import format_count, print_line, show_progress

if TYPE_CHECKING:
    from .._cases import CaseSources
    from ..io import Source
    from ..segmenter import BaseSegmenter


def train_model(
    images: options.Images,
    labels: options.Labels,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    method: Annotated[
        str | None,
        Option(metavar="NAME", help="One of those that `sksegment methods` lists. Default: auto."),
    ] = None,
    previous_model: Annotated[
        Path | None, Option("--from", metavar="MODEL", help="Fine-tune this model (warm start).")
    ] = None,
    effort: Annotated[
        float | None,
        Option(metavar="X", help="Train X times as long: 0.2 for a quick test, 3 for a hard task."),
    ] = None,
    ensemble: Annotated[
        int,
        Option(metavar="N", min=1, help="Average N models of consecutive seeds; N times as slow."),
    ] = 1,
    max_minutes: Annotated[
        float | None,
        Option(metavar="M", help="Compress the training so that the command ends in M minutes."),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue an interrupted run from MODEL.checkpoint.")
    ] = False,
    loss_plot: Annotated[
        Path | None, Option(metavar="FILE", help="Plot the training loss, as PNG, SVG or PDF.")
    ] = None,
    settings: options.Settings = None,
    description: Annotated[
        str, Option(metavar="TEXT", help="What the model is for; `info` shows it.")
    ] = "",
    unlabelled: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Unlabelled scans, for semi-supervised training. May be IMAGES."
        ),
    ] = None,
    skip_unlabelled: options.SkipUnlabelled = False,
    *,
    patient_arguments: PatientArguments,
    label_arguments: LabelArguments,
    image_arguments: ImageArguments,
    seed: options.Seed = 0,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Learn from labelled scans, and save the model."""
    if previous_model is not None and method is not None:
        raise BadParameter("give --from or --method, not both: the model has its method")
    if previous_model is not None and ensemble > 1:
        raise BadParameter("give --from or --ensemble, not both: the model has its members")
    if max_minutes is not None and not max_minutes > 0:
        raise BadParameter(f"--max-minutes must be positive; got {max_minutes}")
    if loss_plot:
        control.check_plot_format(loss_plot)
    command_start_time = time.perf_counter()
    from .. import io
    from .._cases import MemmapStore
    from ..ensemble import VotingSegmenter
    from ..inspection import check_dataset
    from ..persistence import check_storable

    rule: Literal["skip", "keep"] | None = None
    if skip_unlabelled or unlabelled:
        rule = "skip" if skip_unlabelled else "keep"
    labelled = find_labelled_cases(images, labels, image_arguments, patient_arguments, rule)
    extra = (
        _find_unlabelled_scans(unlabelled, labelled, image_arguments.series) if unlabelled else []
    )
    sources = labelled.add_unlabelled(extra)
    inputs = [*sources.input_paths, *([previous_model] if previous_model else [])]
    outputs = [output, *([loss_plot] if loss_plot else [])]
    with io.guard_outputs(outputs, inputs, force=force), MemmapStore() as store:
        settings = [*(settings or []), *([] if effort is None else [f"effort={effort}"])]
        start = _load_for_warm_start(previous_model) if previous_model else method or "auto"
        model = options.build_method(start, settings, seed, label_arguments.parse_params())
        if ensemble > 1:
            model = VotingSegmenter.from_seeds(model, ensemble)
        check_storable(model)
        network_options = {
            "--max-minutes": max_minutes,
            "--resume": resume,
            "--loss-plot": loss_plot,
        }
        control.check_network_options(model, network_options)
        control.assign_checkpoints(model, output, resume, force)
        print_line(f"Paired {sources.layout}")
        start_time = time.perf_counter()
        with show_progress("Checking"):
            cases = model._load_cases(sources, store)
            check_result = check_dataset(cases)
        show_check(check_result)
        print_line()
        with options.connect_cluster(scheduler), show_progress("Training"):
            with control.limit_duration(model, max_minutes, command_start_time):
                model.fit(cases, None)
            if previous_model is not None:
                model.set_params(warm_start=False)
            save_trained_model(model, output, description or _read_description(previous_model))
        if loss_plot:
            control.write_loss_plot(model, loss_plot)
    seconds = time.perf_counter() - start_time
    data = format_case_count(labelled)
    data += f" and {format_count(len(extra), 'unlabelled scan')}" if extra else ""
    print_line(f"Trained {previous_model or method or 'auto'} on {data} in {seconds:.1f} s.")
    show_model(model)
    print_line(f"Wrote {output}")


def _load_for_warm_start(path: Path) -> BaseSegmenter:
    from ..batch import fitted_segmenter

    segmenter = fitted_segmenter(path)
    if "warm_start" not in segmenter.get_params(deep=False):
        raise ValueError(
            f"{path} holds a {type(segmenter).__name__}, which does not support warm_start; omit "
            "--from to train from scratch."
        )
    return segmenter.set_params(warm_start=True)


def _read_description(path: Path | None) -> str:
    from ..persistence import read_model_header

    return "" if path is None else read_model_header(path).get("description", "")


def _find_unlabelled_scans(
    directory: Path, labelled: CaseSources, series: str | None
) -> list[Source]:
    """List the scans of a directory, and of the layout, that are not among the labelled ones."""
    from .. import io

    assert labelled.layout is not None
    sample = labelled.images[0]
    directory_cases = io.find_cases(
        directory,
        series=series,
        n_channels=len(sample) if isinstance(sample, list | dict) else 1,
        channel_names=list(sample) if isinstance(sample, dict) else None,
        ndim=3 if isinstance(sample, io.Slices) else None,
    )
    sources = [*(case.image for case in labelled.layout.cases), *directory_cases.values()]
    by_file = {io.first_path(source).resolve(): source for source in sources}
    labelled_files = {io.first_path(source).resolve() for source in labelled.images}
    if not (scans := [source for file, source in by_file.items() if file not in labelled_files]):
        raise ValueError(f"Every scan in {directory} has labels; omit --unlabelled.")
    return scans
