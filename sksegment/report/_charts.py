"""Lay out the charts: a measure's spread over the cases, and the agreement of volumes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.cbook import boxplot_stats
from matplotlib.ticker import MaxNLocator

from ..metrics import Agreement, limits_of_agreement

#: A chart of more values than this has dots only for each structure's most extreme cases.
_MAX_DOTS = 2000
#: The minimum distance between two ticks, in percent of the axis.
_TICK_GAP = 11


class Dot(NamedTuple):
    """One case, positioned in percent of its strip."""

    case: int
    value: float
    x: float
    y: float


class Strip(NamedTuple):
    """One structure. `box` has the positions of the whiskers and the three quartiles."""

    box: list[float]
    dots: list[Dot]


class Chart(NamedTuple):
    """One measure. A structure to which it never applies has no strip."""

    title: str
    ticks: dict[float, float]
    strips: list[Strip | None]


def make_chart(title: str, table: np.ndarray, *, is_fraction: bool = False) -> Chart:
    """Lay out a table with a row for each case and a column for each structure."""
    known = table[~np.isnan(table)]
    # A few misses would otherwise squeeze all the other cases against zero.
    if not is_fraction and known.any() and np.abs(known).max() > 8 * np.median(np.abs(known)):
        to_percent, ticks = _make_logarithmic_axis(known)
        title += ", log scale"
    else:
        to_percent, ticks = _make_linear_axis(np.append(known, 1 if is_fraction else 0))
    n_dots = len(table) if known.size <= _MAX_DOTS else max(_MAX_DOTS // table.shape[1], 4)
    if n_dots < len(table):
        title += f"; dots for the {n_dots} most extreme cases"
    strips = [_make_strip(column, to_percent, n_dots) for column in table.T]
    return Chart(title, {tick: to_percent(tick) for tick in ticks}, strips)


class BlandAltman(NamedTuple):
    """One structure's volumes. Ticks and lines map values to positions; y runs downwards."""

    agreement: Agreement
    x_ticks: dict[float, float]
    y_ticks: dict[float, float]
    lines: list[float]
    dots: list[Dot]


def make_bland_altman(true: np.ndarray, predicted: np.ndarray) -> dict[int, BlandAltman]:
    """Lay out a plot for each column that has cases in which either volume is above 0."""
    plots = {}
    n_dots = max(_MAX_DOTS // 2 // max(1, true.shape[1]), 4)
    for column, (true_volumes, predicted_volumes) in enumerate(
        zip(true.T, predicted.T, strict=True)
    ):
        cases = np.flatnonzero(true_volumes + predicted_volumes > 0)
        if not len(cases):
            continue
        agreement = limits_of_agreement(true_volumes[cases], predicted_volumes[cases])
        levels = [level for level in agreement if not np.isnan(level)]
        means = (true_volumes + predicted_volumes) / 2
        differences = predicted_volumes - true_volumes
        x_transform, x_ticks = _make_linear_axis(np.append(means[cases], 0))
        y_transform, y_ticks = _make_linear_axis(np.append(differences[cases], [0, *levels]))
        extreme = cases[np.argsort(-np.abs(differences[cases] - agreement.bias))[:n_dots]]
        plots[column] = BlandAltman(
            agreement,
            {tick: x_transform(tick) for tick in x_ticks},
            {tick: round(100 - y_transform(tick), 1) for tick in y_ticks},
            [round(100 - y_transform(level), 1) for level in levels],
            [
                Dot(
                    case,
                    differences[case],
                    x_transform(means[case]),
                    round(100 - y_transform(differences[case]), 1),
                )
                for case in extreme.tolist()
            ],
        )
    return plots


_AxisTransform = Callable[[float], float]


def _make_axis_transform(
    low: float, high: float, warp: Callable[[float], float] = float
) -> _AxisTransform:
    return lambda value: round(100 * float((warp(value) - warp(low)) / (warp(high) - warp(low))), 1)


def _make_linear_axis(values: np.ndarray) -> tuple[_AxisTransform, list[float]]:
    limits = (values.min(), values.max()) if np.ptp(values) else (0, 1)
    ticks = np.round(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*limits), 12).tolist()
    return _make_axis_transform(ticks[0], ticks[-1]), ticks


def _make_logarithmic_axis(values: np.ndarray) -> tuple[_AxisTransform, list[float]]:
    """Be linear near zero, where the logarithm of a perfect score is undefined."""
    unit = 10 ** np.round(np.log10(np.median(np.abs(values[values != 0]))))
    to_percent = _make_axis_transform(
        values.min(initial=0), values.max(initial=0), lambda v: np.arcsinh(v / unit)
    )
    ticks = [0.0]
    for factor in (1, 3):
        for size in (factor * unit * 10.0 ** np.arange(-1, 12)).tolist():
            for tick in (size, -size):
                clear = all(
                    abs(to_percent(tick) - to_percent(other)) >= _TICK_GAP for other in ticks
                )
                if clear and 0 <= to_percent(tick) <= 100:
                    ticks.append(tick)
    return to_percent, sorted(ticks)


def _make_strip(column: np.ndarray, to_percent: _AxisTransform, n_dots: int) -> Strip | None:
    cases = np.flatnonzero(~np.isnan(column))
    if not len(cases):
        return None
    (box,) = boxplot_stats(column[cases])
    extreme = cases[np.argsort(-np.abs(column[cases] - box["med"]), kind="stable")[:n_dots]]
    dots = [
        Dot(
            case,
            column[case],
            to_percent(column[case]),
            round(28 + 44 * ((case * 0.618 + 0.5) % 1)),
        )
        for case in extreme.tolist()
    ]
    return Strip([to_percent(box[key]) for key in ("whislo", "q1", "med", "q3", "whishi")], dots)
