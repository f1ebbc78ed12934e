"""Plot the distribution of a metric over cases."""

from typing import Any, Self

import numpy as np

from ..metrics import Scores, evaluate
from ._style import class_colors, create_figure, format_class_label

_AXIS_LABELS = {
    "dice": "Dice",
    "iou": "IoU",
    "surface_dice": "surface Dice",
    "hd95": "HD95 (mm)",
    "mean_surface_distance": "mean surface distance (mm)",
}


class ScoresDisplay:
    """Box plot of a metric for each structure, with a point for each case.

    Parameters
    ----------
    scores : Scores
        The result of `sksegment.metrics.evaluate`.

    Attributes
    ----------
    figure_ : matplotlib.figure.Figure
        The figure.
    ax_ : matplotlib.axes.Axes
        The axes.
    """

    def __init__(self, scores: Scores) -> None:
        self.scores = scores

    @classmethod
    def from_predictions(
        cls, y_true: Any, y_pred: Any, *, metric: str = "dice", ax: Any = None, **options: Any
    ) -> Self:
        """Score masks and plot the result.

        Parameters
        ----------
        y_true : sequence of masks
            The ground truth.
        y_pred : sequence of masks
            The predictions.
        metric : str, default="dice"
            One of `sksegment.metrics.METRICS`.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.
        **options
            Further arguments of `sksegment.metrics.evaluate`.

        Returns
        -------
        ScoresDisplay
            The display, plotted.
        """
        return cls(evaluate(y_true, y_pred, metrics=metric, **options)).plot(ax, metric=metric)

    def plot(self, ax: Any = None, *, metric: str = "dice") -> Self:
        """Draw one metric.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.
        metric : str, default="dice"
            One of the metrics in the scores.

        Returns
        -------
        ScoresDisplay
            This display.

        Raises
        ------
        ValueError
            If `metric` is not in the scores.
        """
        if metric not in self.scores.values:
            raise ValueError(f"metric must be one of {list(self.scores.values)}; got {metric!r}.")
        labels, table = self.scores.labels, self.scores[metric]
        self.ax_ = create_figure(7, 1.2 + 0.5 * len(labels)).subplots() if ax is None else ax
        self.figure_ = self.ax_.figure
        for row, color in enumerate(class_colors(labels).values()):
            values = table[~np.isnan(table[:, row]), row]
            box_style = {"widths": 0.6, "showfliers": False, "medianprops": {"color": "black"}}
            self.ax_.boxplot(values, positions=[row], orientation="horizontal", **box_style)
            heights = row + np.linspace(-0.2, 0.2, len(values))
            self.ax_.scatter(values, heights, s=14, color=color, zorder=3)
        names = [format_class_label(label, self.scores.label_names) for label in labels]
        self.ax_.set_yticks(range(len(labels)), names)
        self.ax_.yaxis.set_inverted(True)
        self.ax_.set_xlabel(_AXIS_LABELS.get(metric, metric.replace("_", " ")))
        return self
