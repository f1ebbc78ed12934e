"""Metrics as scorers, for searches over segmenters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._cases import LabelOptions
from ..core import Image, Segmentation
from ..io import load_cases
from ..io._labels._provenance import select_scorable_cases
from . import _means
from ._evaluate import check_metrics

_SMALLER_IS_BETTER = ("hd95", "mean_surface_distance")


def read_as_fitted(
    estimator: Any, images: Any, labels: Any
) -> tuple[list[Image], list[Segmentation]]:
    """Load scans and labels with a fitted segmenter's label options and label values.

    Parameters
    ----------
    estimator : segmenter
        A fitted segmenter.
    images : path-like or sequence
        The scans, as its ``fit`` takes them.
    labels : path-like or sequence
        Their labels.

    Returns
    -------
    images : list of Image
        The scans.
    labels : list of Segmentation
        Their labels, with the values that the segmenter predicts.
    """
    options = LabelOptions.from_estimator(estimator)
    # Scribble labels are shifted down by 1 only for a model whose background is 0.
    keeps_values = options.ignore_label == 0 and estimator.classes_[0] != 0
    if keeps_values:
        options = replace(options, ignore_label=None)
    scans, masks = load_cases(
        images,
        labels,
        channel_axis=options.channel_axis,
        label_names=estimator.label_names_,
        **options.to_io_arguments(),
    )
    return scans, [mask.replace(ignore_label=0) for mask in masks] if keeps_values else masks


class MaskScorer:
    """The callable ``scorer(estimator, images, labels)`` that `get_scorer` returns.

    Parameters
    ----------
    metric : str
        The name of a metric.
    options : dict
        The metric's keyword arguments.
    """

    def __init__(self, metric: str, options: dict[str, Any]) -> None:
        self.metric, self.options = metric, options

    def __call__(self, estimator: Any, X: Any, y: Any) -> float:
        """Segment the images `X`, and score the masks against the labels `y`."""
        segmenter = getattr(estimator, "best_estimator_", estimator)
        images, labels = read_as_fitted(segmenter, X, y)
        indices = select_scorable_cases([mask.name for mask in labels])
        images, labels = [images[i] for i in indices], [labels[i] for i in indices]
        # An out-of-distribution scan must be scored, not rejected.
        y_pred = segmenter.predict(images, check_input=False, quality=False)
        score = _means.MEANS[self.metric](labels, y_pred, **self.options)
        return -score if self.metric in _SMALLER_IS_BETTER else score

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"get_scorer({self.metric!r}{options})"


def get_scorer(
    metric: str = "dice", *, labels: Sequence[int] | None = None, tolerance: float = 1.0
) -> MaskScorer:
    """Return a ``scoring=`` argument for ``GridSearchCV`` or ``cross_validate`` of a segmenter.

    The labels, which may be paths, are read as the segmenter's ``fit`` reads them: with its
    ``label_threshold``, ``structures`` and ``ignore_label``.

    Parameters
    ----------
    metric : str, default="dice"
        The name of one of this package's single-number metrics. Distances are negated, so that
        greater is always better.
    labels : sequence of int, optional
        The values to score. The default is all except the background.
    tolerance : float, default=1.0
        The tolerance of ``surface_dice``, in millimetres.

    Returns
    -------
    MaskScorer
        A callable ``scorer(estimator, images, labels)``.

    Raises
    ------
    ValueError
        If `metric` is not one of those metrics.

    Examples
    --------
    >>> get_scorer("hd95", labels=[2])
    get_scorer('hd95', labels=[2])
    """
    check_metrics(metric, _means.MEANS)
    options: dict[str, Any] = {} if labels is None else {"labels": list(labels)}
    if metric == "surface_dice":
        options["tolerance"] = tolerance
    return MaskScorer(metric, options)
