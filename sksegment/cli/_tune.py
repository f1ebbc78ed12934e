"""The command that searches a method's parameters and saves the best model."""

import math
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from . import _options as options
from ._case_options import (
    ImageArguments,
    LabelArguments,
    PatientArguments,
    find_labelled_cases,
    format_case_count,
)
from ._saving import save_trained_model
from ._summary import format_repr
from ._terminal import (
    format_count,
    format_score,
    get_decimal_count,
    print_line,
    print_table,
    show_progress,
)

if TYPE_CHECKING:
    from ..model_selection import Candidate


def tune_method(
    images: options.Images,
    labels: options.Labels,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    grid: Annotated[
        list[str],
        Option(metavar="PARAM=A,B,...", help="Values to try; repeat for more. Lists go in (...)."),
    ],
    method: options.Method = "auto",
    settings: options.Settings = None,
    search: Annotated[
        Literal["grid", "halving"],
        Option(metavar="KIND", help="grid, or halving, which drops poor candidates on few scans."),
    ] = "grid",
    metric: options.Metric = "dice",
    tolerance: options.Tolerance = 1.0,
    folds: options.Folds = None,
    *,
    patient_arguments: PatientArguments,
    label_arguments: LabelArguments,
    skip_unlabelled: options.SkipUnlabelled = False,
    image_arguments: ImageArguments,
    cache_size: Annotated[
        float, Option(metavar="GB", min=0, help="The maximum size of the feature cache.")
    ] = 10.0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Cross-validate a method's parameters, and save the best model."""
    from ..io import guard_outputs
    from ..model_selection import tune_segmenter
    from ..persistence import check_storable

    unlabelled: Literal["skip"] | None = "skip" if skip_unlabelled else None
    sources = find_labelled_cases(images, labels, image_arguments, patient_arguments, unlabelled)
    model = options.build_method(method, settings, seed, label_arguments.parse_params())
    choices = options.parse_grid(model, grid)
    check_storable(model)
    with guard_outputs([output], sources.input_paths, force=force):
        with options.connect_cluster(scheduler, jobs):
            n_candidates = math.prod(map(len, choices.values()))
            candidates = format_count(n_candidates, "candidate")
            print_line(f"Tuning {method} on {format_case_count(sources)}: {candidates}.")
            with show_progress("Searching"):
                tuning = tune_segmenter(
                    model,
                    choices,
                    sources,
                    cv=folds,
                    search=search,
                    metric=metric,
                    tolerance=tolerance,
                    refit=False,
                    cache_size=cache_size,
                    n_jobs=jobs,
                    random_state=seed,
                )
        # The ranking comes first, so that an error in the final fit cannot lose the search.
        headings = dict(zip(choices, (text.partition("=")[0] for text in grid), strict=True))
        _show_ranking(tuning.ranking, headings, metric)
        print_line(
            f"Means of {len(tuning.folds)} folds. The best is optimistic: report on a test set."
        )
        with show_progress("Training the best"):
            save_trained_model(tuning.best_segmenter.fit(sources, None), output)
    n_failed = sum(candidate.error is not None for candidate in tuning.ranking)
    failures = f"; {format_count(n_failed, 'candidate')} failed" if n_failed else ""
    print_line(f"Wrote {output}, trained on all the scans{failures}")
    if n_failed:
        raise Exit(1)


def _show_ranking(ranking: list[Candidate], names: dict[str, str], metric: str) -> None:
    rows = [["rank", *names.values(), metric, "SD", "scans", "fit s"]]
    for rank, candidate in enumerate(ranking, start=1):
        values = [format_repr(candidate.params[name]) for name in names]
        if candidate.error is not None:
            rows.append(["-", *values, "failed", "", "", ""])
            continue
        scores = (
            format_score(score, get_decimal_count(metric))
            for score in (candidate.score, statistics.stdev(candidate.fold_scores))
        )
        costs = f"{candidate.share:.0%}", f"{candidate.fit_seconds:.1f}"
        rows.append([str(rank), *values, *scores, *costs])
    print_table(rows, align=">")
