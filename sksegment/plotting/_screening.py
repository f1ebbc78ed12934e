"""The plot of a cascade's recall against the fraction of rows that its screener rejects."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..core import Table, class_probabilities
from ._style import class_colors, create_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type _Axes = Axes


class ScreeningDisplay:
    """Each foreground class's recall against the fraction of rows that a screener rejects.

    A marker shows the operating point.

    Parameters
    ----------
    curve : dict of ndarray
        As the ``screening_curve_`` of a `CascadeClassifier`.
    threshold : float
        The screener's threshold, which is one of the curve's.

    Attributes
    ----------
    figure_ : matplotlib.figure.Figure
        The figure.
    ax_ : matplotlib.axes.Axes
        The axes.
    """

    def __init__(self, curve: Mapping[str, np.ndarray], threshold: float) -> None:
        self.curve = curve
        self.threshold = threshold

    @classmethod
    def from_estimator(
        cls,
        cascade: Any,
        X: Table | None = None,
        y: ArrayLike | None = None,
        *,
        ax: _Axes | None = None,
    ) -> Self:
        """Plot the curve of a cascade's out-of-fold training rows, or of other rows.

        Parameters
        ----------
        cascade : CascadeClassifier
            A fitted cascade, such as the ``estimator_`` of the method ``cascade``.
        X : Voxels, Superpixels or array-like of shape (n_rows, n_features), optional
            The rows to screen.
        y : array-like of shape (n_rows,), optional
            Their class labels.
        ax : matplotlib.axes.Axes, optional
            The default is a new figure.

        Returns
        -------
        ScreeningDisplay
            The display, plotted.

        Raises
        ------
        TypeError
            If `cascade` is not a `CascadeClassifier`.
        ValueError
            If it is not fitted or has no screener, if only one of `X` and `y` is given, or if
            neither is and the model stores no curve.
        """
        from sklearn.utils.validation import check_is_fitted

        from ..cascade import CascadeClassifier
        from ..cascade._screening import compute_screening_curve, sum_foreground
        from ..cascade._subsets import check_rows

        if not isinstance(cascade, CascadeClassifier):
            raise TypeError(
                f"cascade must be a CascadeClassifier; got {type(cascade).__name__}. For a "
                "segmenter, pass its estimator_."
            )
        check_is_fitted(cascade)
        if cascade.screener_ is None:
            raise ValueError("cascade has screener='passthrough', so it has no screening curve.")
        curve = cascade.screening_curve_
        if X is not None and y is not None:
            X, labels = check_rows(X, y)
            probabilities = class_probabilities(cascade.screener_, X, cascade.classes_)
            scores = sum_foreground(probabilities, cascade.classes_, cascade.background_)
            curve = compute_screening_curve(scores, labels, cascade.background_, cascade.threshold_)
        elif X is not None or y is not None or curve is None:
            raise ValueError("Pass both X and y, or neither for a cascade with a screening_curve_.")
        return cls(curve, cascade.threshold_).plot(ax)

    def plot(self, ax: _Axes | None = None) -> Self:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The default is a new figure.

        Returns
        -------
        ScreeningDisplay
            This display.
        """
        self.ax_ = create_figure(5, 4).add_subplot() if ax is None else ax
        self.figure_ = self.ax_.figure
        curve = self.curve
        marker_index = int(np.searchsorted(curve["thresholds"], self.threshold))
        colors = class_colors(range(len(curve["classes"]))).values()
        for label, recall, color in zip(curve["classes"], curve["recall"], colors, strict=True):
            self.ax_.plot(
                curve["rejected_fraction"],
                recall,
                "o-",
                markevery=[marker_index],
                color=color,
                label=f"class {label}: {recall[marker_index]:.3f}".replace("$", r"\$"),
            )
        self.ax_.set(xlabel="fraction of rows rejected", ylabel="recall")
        rejected_fraction = curve["rejected_fraction"][marker_index]
        self.ax_.legend(title=f"recall with {rejected_fraction:.1%} rejected", frameon=False)
        return self
