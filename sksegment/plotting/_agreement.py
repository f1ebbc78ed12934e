"""Bland-Altman plots of the predicted and the true volumes."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..metrics import Scores, evaluate, limits_of_agreement
from ..metrics._caveats import PARTLY_LABELLED
from ._style import class_colors, create_figure, format_class_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type _AxesList = Sequence[Axes]
_MAX_COLUMNS = 3
#: For each volume unit of the scores: the plotted unit, and the divisor that converts to it.
_UNITS = {"mm3": ("mL", 1000), "mm2": ("mm²", 1), "voxels": ("voxels", 1)}


class BlandAltmanDisplay:
    """Bland-Altman plot for each structure: predicted minus true volume against their mean.

    The solid line is the bias, and the dashed ones are the 95% limits of agreement. Cases in which
    neither mask has the structure are excluded.

    Parameters
    ----------
    scores : Scores, or mapping of str to Scores
        The result of `sksegment.metrics.evaluate`, or one for each of several methods.

    Attributes
    ----------
    figure_ : matplotlib.figure.Figure
        The figure.
    axes_ : ndarray of matplotlib.axes.Axes
        One for each structure.

    References
    ----------
    J. M. Bland and D. G. Altman, "Statistical methods for assessing agreement between two methods
    of clinical measurement", The Lancet 327 (1986), 307-310.
    """

    def __init__(self, scores: Scores | Mapping[str, Scores]) -> None:
        self.scores = scores

    @classmethod
    def from_predictions(cls, y_true: Any, y_pred: Any, **options: Any) -> Self:
        """Measure masks and plot the result.

        Parameters
        ----------
        y_true : sequence of masks
            The ground truth.
        y_pred : sequence of masks
            The predictions.
        **options
            Further arguments of `sksegment.metrics.evaluate`.

        Returns
        -------
        BlandAltmanDisplay
            The display, plotted.

        Raises
        ------
        ValueError
            If all masks are empty.
        """
        metrics = "true_volume", "predicted_volume"
        return cls(evaluate(y_true, y_pred, metrics=metrics, **options)).plot()

    def plot(self, axes: _AxesList | None = None) -> Self:
        """Draw the plots.

        Parameters
        ----------
        axes : sequence of matplotlib.axes.Axes, optional
            One for each structure. The default is a new figure.

        Returns
        -------
        BlandAltmanDisplay
            This display.

        Raises
        ------
        ValueError
            If all masks are empty, or `axes` does not hold one Axes for each structure.
        """
        methods = self.scores if isinstance(self.scores, Mapping) else {"": self.scores}
        first_scores = next(iter(methods.values()))
        if not first_scores.labels:
            raise ValueError("All the masks are empty, so there are no volumes to plot.")
        self.axes_ = np.array(
            _create_axes(len(first_scores.labels)) if axes is None else axes
        ).ravel()
        if len(self.axes_) != len(first_scores.labels):
            raise ValueError(
                f"axes must hold {len(first_scores.labels)} Axes; got {len(self.axes_)}."
            )
        self.figure_ = self.axes_[0].figure
        unit, divisor = _UNITS[first_scores.volume_unit]
        colors = class_colors(range(len(methods))).values()
        for column, (label, ax) in enumerate(zip(first_scores.labels, self.axes_, strict=True)):
            for (method, scores), color in zip(methods.items(), colors, strict=True):
                true = scores["true_volume"][:, column] / divisor
                true[scores._get_caveat(PARTLY_LABELLED)[:, column]] = np.nan
                predicted = scores["predicted_volume"][:, column] / divisor
                _draw_method(ax, true, predicted, color, method)
            ax.set_title(format_class_label(label, first_scores.label_names))
            ax.set(
                xlabel=f"mean of predicted and true ({unit})",
                ylabel=f"predicted minus true ({unit})",
            )
            ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), frameon=False)
        return self


def _create_axes(count: int) -> list[Axes]:
    n_columns = min(count, _MAX_COLUMNS)
    n_rows = math.ceil(count / n_columns)
    figure = create_figure(4.5 * n_columns, 4 * n_rows)
    return [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(count)]


def _draw_method(
    ax: Axes, true: np.ndarray, predicted: np.ndarray, color: str, method: str
) -> None:
    is_present = true + predicted > 0
    bias, low, high = limits_of_agreement(true[is_present], predicted[is_present])
    text = f"bias {bias:.3g}, limits {low:.3g} to {high:.3g}"
    label = f"{method}: {text}".replace("$", r"\$") if method else text
    ax.scatter((true + predicted)[is_present] / 2, (predicted - true)[is_present], 16, color)
    ax.axhline(bias, color=color, linewidth=1, label=label)
    for limit in (low, high):
        ax.axhline(limit, color=color, linestyle="--", linewidth=1)
