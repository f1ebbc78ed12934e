"""Print tables of scores, and plot their volumes."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from ..core import class_title
from ._terminal import format_count, format_score, print_line, print_table

if TYPE_CHECKING:
    from ..metrics import Scores

#: Each metric's heading and decimals.
_COLUMNS = {
    "dice": ("Dice", 3),
    "iou": ("IoU", 3),
    "sensitivity": ("sensitivity", 3),
    "hd95": ("HD95 mm", 2),
    "mean_surface_distance": ("MSD mm", 2),
    "surface_dice": ("surface Dice", 3),
}
_N_WORST = 3
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def _check_plot(path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() not in _PLOT_SUFFIXES:
        raise BadParameter(f"the file must end in one of {', '.join(_PLOT_SUFFIXES)}")
    return path


Plot = Annotated[
    Path | None,
    Option(
        metavar="FILE",
        callback=_check_plot,
        help="Draw a Bland-Altman plot of the volumes: .png, .svg or .pdf.",
    ),
]


def save_plot(scores: Scores | Mapping[str, Scores], path: Path) -> None:
    """Write the Bland-Altman plots of one method or of several."""
    from matplotlib import pyplot

    from ..io import atomic_write
    from ..plotting import BlandAltmanDisplay

    pyplot.switch_backend("agg")
    figure = BlandAltmanDisplay(scores).plot().figure_
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=200)
    pyplot.close(figure)


def format_interval(low: float | None, high: float | None, spec: str = ".3f") -> str:
    """Format an interval, whose ends are NaN or None if there is none."""
    if low is None or high is None or math.isnan(low):
        return "n/a"
    return f"{low:{spec}} to {high:{spec}}"


@contextmanager
def print_unscored_after(tables: Mapping[str, Scores]) -> Iterator[None]:
    """Print the predictions that the means leave out after the block, instead of warning in it."""
    from ..metrics._caveats import UnscoredPredictionWarning

    with warnings.catch_warnings(action="ignore", category=UnscoredPredictionWarning):
        yield
    for method, scores in tables.items():
        for line in scores._format_unscored():
            print_line(f"{method}, {line}" if method else line)


def show_scores(scores: Scores, groups: list[str] | None = None) -> None:
    """Print the means by class, their spread, what they leave out, and the worst cases."""
    noun = scores._row_noun
    if not scores.labels:
        cases = format_count(len(scores.cases), noun)
        print_line(f"All the masks of the {cases} are empty: nothing to score.")
        return
    titles = {label: class_title(label, scores.label_names) for label in scores.labels}
    with print_unscored_after({"": scores}):
        means = {metric: scores.class_means(metric) for metric in _COLUMNS}
        excluded_counts = scores.not_applicable("dice")
        rows = [["class", f"{noun}s", *(heading for heading, _ in _COLUMNS.values())]]
        for label, title in titles.items():
            cells = (format_score(means[metric][label], n) for metric, (_, n) in _COLUMNS.items())
            rows.append([title, str(len(scores.cases) - excluded_counts[label]), *cells])
        rows.append(
            ["mean", "", *(format_score(scores.mean(m), n) for m, (_, n) in _COLUMNS.items())]
        )
        print_table(rows, align=">")
    if len(scores.cases) > 1:
        _show_intervals(scores, groups)
    unannotated = scores.not_applicable("true_volume").values()
    missed = ((scores["true_volume"] > 0) & (scores["predicted_volume"] == 0)).sum(axis=0)
    for (label, title), n_missed, n_unknown in zip(
        titles.items(), missed, unannotated, strict=True
    ):
        if n_missed:
            cases = format_count(n_missed, noun)
            print_line(f"{title}: not found in {cases} (Dice 0, the worst distance).")
        if n_unknown:
            print_line(f"{title}: not annotated in {format_count(n_unknown, noun)} (left out).")
        if n_empty := excluded_counts[label] - n_unknown:
            print_line(
                f"{title}: in neither mask of {format_count(n_empty, noun)} (not applicable)."
            )
    if len(scores.cases) > _N_WORST:
        from ..core._image import format_frame_name

        scored = [record for record in scores.records() if record["dice"] is not None]
        worst = sorted(scored, key=lambda record: record["dice"])[:_N_WORST]
        descriptions = (
            f"{format_frame_name(r['case'], r.get('frame'))} class {r['label']} "
            f"{format_score(r['dice'])}"
            for r in worst
        )
        print_line(f"Lowest Dice: {'; '.join(descriptions)}")


def _show_intervals(scores: Scores, groups: list[str] | None) -> None:
    from ..metrics import bootstrap_means

    titles = [*(class_title(label, scores.label_names) for label in scores.labels), "mean"]
    rows = [["class"], *([title] for title in titles)]
    for metric in ("dice", "hd95", "surface_dice"):
        heading, decimals = _COLUMNS[metric]
        overall, by_label = bootstrap_means(scores[metric], scores._get_row_groups(groups))
        rows[0] += [f"{heading} SD", "95% interval"]
        for row, estimate in zip(rows[1:], [*by_label, overall], strict=True):
            row += [
                format_score(estimate.sd, decimals),
                format_interval(estimate.low, estimate.high, f".{decimals}f"),
            ]
    units = (
        format_count(len(set(groups)), "patient")
        if groups
        else format_count(len(set(scores.case_indices)), "case")
    )
    print_line()
    print_line(f"Standard deviations, and bootstrap intervals of the means, over {units}:")
    print_table(rows, align=">")
    print_line()
