"""The command that cross-validates methods on the same folds."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import BadParameter, Exit, Option

from ..core import class_title
from . import _options as options
from ._case_options import (
    ImageArguments,
    LabelArguments,
    PatientArguments,
    find_labelled_cases,
    format_case_count,
)
from ._scores import Plot, format_interval, print_unscored_after, save_plot
from ._terminal import (
    format_count,
    format_score,
    get_decimal_count,
    print_line,
    print_table,
    show_progress,
)

if TYPE_CHECKING:
    from ..model_selection import MethodComparison

#: With fewer pairs, the two-sided signed-rank test cannot go below 0.05.
_MIN_PAIR_COUNT = 6


def compare_methods(
    images: options.Images,
    labels: options.Labels,
    methods: Annotated[
        list[str],
        Option("--method", metavar="[ALIAS=]NAME", help="A method to compare; repeat for more."),
    ],
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="[METHOD:]PARAM=VALUE", help="Set a parameter of one, or of all."),
    ] = None,
    metric: options.Metric = "dice",
    tolerance: options.Tolerance = 1.0,
    as_json: Annotated[bool, Option("--json", help="Print every score as JSON.")] = False,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write a row for each method, case and structure.")
    ] = None,
    masks: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write the out-of-fold masks, in a subdirectory per method."),
    ] = None,
    plot: Plot = None,
    folds: options.Folds = None,
    *,
    patient_arguments: PatientArguments,
    label_arguments: LabelArguments,
    image_arguments: ImageArguments,
    skip_unlabelled: options.SkipUnlabelled = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Score methods on the same folds, and test their differences."""
    from ..io import guard_outputs
    from ..model_selection import compare_segmenters

    unlabelled: Literal["skip"] | None = "skip" if skip_unlabelled else None
    sources = find_labelled_cases(images, labels, image_arguments, patient_arguments, unlabelled)
    label_params = label_arguments.parse_params()
    segmenters = {}
    for alias, (method, method_settings) in _parse_method_settings(methods, settings or []).items():
        try:
            segmenters[alias] = options.build_method(method, method_settings, seed, label_params)
        except BadParameter as error:
            raise BadParameter(f"{alias}: {error.message}") from error
    with guard_outputs([path for path in (csv, plot) if path], sources.input_paths, force=force):
        with options.connect_cluster(scheduler, jobs), show_progress("Comparing"):
            comparison = compare_segmenters(
                segmenters,
                sources,
                cv=folds,
                tolerance=tolerance,
                masks_to=masks,
                force=force,
                n_jobs=jobs,
                random_state=seed,
            )
        if as_json:
            print(json.dumps(comparison.to_dict(metric), indent=2))
        else:
            data = format_case_count(sources)
            print_line(f"Held-out {metric} of {data}, in {max(comparison.folds)} folds:")
            with print_unscored_after(comparison.scores):
                _show_scores(comparison, metric)
            _show_disagreements(comparison)
            _show_tests(comparison, metric)
        if csv is not None:
            comparison.to_csv(csv)
        if plot is not None:
            save_plot(comparison.scores, plot)
    if comparison.failed:
        raise Exit(1)


def _parse_method_settings(
    methods: list[str], settings: list[str]
) -> dict[str, tuple[str, list[str]]]:
    """Return each alias's method and settings. Its own settings come last, and so override."""
    shared = [setting for setting in settings if ":" not in setting.partition("=")[0]]
    configurations: dict[str, tuple[str, list[str]]] = {}
    for text in methods:
        alias, _, method = text.partition("=")
        if alias in configurations:
            raise BadParameter(
                f"--method {alias} is given twice; distinguish them with --method ALIAS=NAME"
            )
        configurations[alias] = method or alias, list(shared)
    for setting in settings:
        if setting not in shared:
            alias, _, method_settings = setting.partition(":")
            if alias not in configurations:
                raise BadParameter(
                    f"--set {setting} must start with one of {', '.join(configurations)}"
                )
            configurations[alias][1].append(method_settings)
    return configurations


def _show_scores(comparison: MethodComparison, metric: str) -> None:
    from ..metrics import bootstrap_means, defined_mean

    decimals = get_decimal_count(metric)
    tables = list(comparison.scores.values())
    first = tables[0]
    patients = comparison.groups
    rows = [["case", "patient", "fold", *comparison.scores]]
    for i, case in enumerate(first._get_row_names()):
        scores = (format_score(defined_mean(item[metric][i]), decimals) for item in tables)
        rows.append([case, patients[i] if patients else "", str(comparison.folds[i]), *scores])
    rows.append([""] * len(rows[0]))
    for label in first.labels:
        means = (format_score(item.class_means(metric)[label], decimals) for item in tables)
        rows.append([f"class {class_title(label, first.label_names)}", "", "", *means])
    estimates = [bootstrap_means(item[metric], patients)[0] for item in tables]
    rows.append(["mean", "", "", *(format_score(item.mean, decimals) for item in estimates)])
    rows.append(["SD", "", "", *(format_score(item.sd, decimals) for item in estimates)])
    intervals = (format_interval(item.low, item.high, f".{decimals}f") for item in estimates)
    rows.append(["95% interval", "", "", *intervals])
    print_table(rows if patients else [[row[0], *row[2:]] for row in rows], align=">")


def _show_tests(comparison: MethodComparison, metric: str) -> None:
    tests = comparison.tests(metric)
    if not tests:
        return
    unit = "patient" if comparison.groups else "case"
    columns = {"rank_sum_p": "rank-sum p", "signed_rank_p": "signed-rank p"}
    if len(tests) > 1:
        columns["holm_p"] = "Holm-corrected"
    rows = [["difference", f"{unit}s", "mean", "SD", "95% interval", *columns.values()]]
    decimals = get_decimal_count(metric)
    for test in tests:
        row = [f"{test['first']} - {test['second']}", str(test["n"])]
        row.append(f"{test['mean_difference']:+.{decimals}f}")
        row.append("n/a" if test["sd"] is None else format_score(test["sd"], decimals))
        row.append(format_interval(test["low"], test["high"], f"+.{decimals}f"))
        rows.append(row + [f"{test[key]:.3g}" for key in columns])
    print_line()
    print_table(rows, align=">")
    if (n := min(test["n"] for test in tests)) < _MIN_PAIR_COUNT:
        print_line(f"With {format_count(n, unit)}, the signed-rank test cannot go below 0.05.")


def _show_disagreements(comparison: MethodComparison) -> None:
    if not (disagreements := comparison.disagreements()):
        return
    names = next(iter(comparison.scores.values())).label_names
    rows = [["labels to look at", "class", "best Dice", "usual"]]
    for case, label, dice, median_dice in disagreements:
        rows.append(
            [case, class_title(label, names), format_score(dice), format_score(median_dice)]
        )
    print_line()
    print_line(
        "These labels disagree most with the out-of-fold masks; they are hard cases, or wrong:"
    )
    print_table(rows, align=">")
