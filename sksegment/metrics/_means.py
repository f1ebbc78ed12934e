"""Metrics as single numbers, with scikit-learn's signature ``metric(y_true, y_pred)``."""

from collections.abc import Callable, Sequence
from typing import Any

from ._confusion import ConfusionMatrix, compute_ratio
from ._evaluate import evaluate
from ._pairs import read_pairs
from ._scores import defined_mean

_Labels = Sequence[int] | None
_PARAMETERS = """Parameters
----------
y_true : mask or sequence of masks
    The ground truth: Images, arrays or paths, or a directory.
y_pred : mask or sequence of masks
    The predictions, in the same order, or a directory whose files are paired by name.
labels : sequence of int, optional
    The values to score. The default is all except the background.
ignore_label : int, optional
    The ground-truth value of voxels to exclude."""
_RAISES = """Raises
------
ValueError
    If the masks cannot be paired, or a pair's grids differ."""


def _fill_docstring[Function: Callable[..., float]](function: Function) -> Function:
    """Substitute the docstring sections that all the metrics have in common."""
    if function.__doc__:  # It is None under ``python -OO``.
        function.__doc__ = function.__doc__.format(parameters=_PARAMETERS, raises=_RAISES)
    return function


def _compute_mean(metric: str, y_true: Any, y_pred: Any, **options: Any) -> float:
    return evaluate(y_true, y_pred, metrics=metric, **options).mean(metric)


@_fill_docstring
def dice(
    y_true: Any, y_pred: Any, *, labels: _Labels = None, ignore_label: int | None = None
) -> float:
    """Compute the Dice coefficient, ``2 TP / (2 TP + FP + FN)``.

    {parameters}

    Returns
    -------
    float
        The mean over cases, then over structures. A structure in neither mask is excluded.

    {raises}

    Examples
    --------
    >>> import numpy as np
    >>> dice(np.array([[0, 1, 1, 1]]), np.array([[0, 0, 0, 1]]))
    0.5
    """
    return _compute_mean("dice", y_true, y_pred, labels=labels, ignore_label=ignore_label)


#: `dice`, under a name that reads better for a set of cases.
mean_dice = dice


@_fill_docstring
def iou(
    y_true: Any, y_pred: Any, *, labels: _Labels = None, ignore_label: int | None = None
) -> float:
    """Compute the intersection over union, ``TP / (TP + FP + FN)``.

    {parameters}

    Returns
    -------
    float
        The mean over cases, then over structures.

    {raises}
    """
    return _compute_mean("iou", y_true, y_pred, labels=labels, ignore_label=ignore_label)


@_fill_docstring
def sensitivity(
    y_true: Any, y_pred: Any, *, labels: _Labels = None, ignore_label: int | None = None
) -> float:
    """Compute the sensitivity (recall), ``TP / (TP + FN)``.

    {parameters}

    Returns
    -------
    float
        The mean over cases, then over structures.

    {raises}
    """
    return _compute_mean("sensitivity", y_true, y_pred, labels=labels, ignore_label=ignore_label)


@_fill_docstring
def specificity(
    y_true: Any, y_pred: Any, *, labels: _Labels = None, ignore_label: int | None = None
) -> float:
    """Compute the specificity (true negative rate), ``TN / (TN + FP)``.

    {parameters}

    Returns
    -------
    float
        The mean over cases, then over structures.

    {raises}
    """
    return _compute_mean("specificity", y_true, y_pred, labels=labels, ignore_label=ignore_label)


def _compute_multiclass_mean(
    metric: str,
    formula: Callable[[ConfusionMatrix], float],
    y_true: Any,
    y_pred: Any,
    ignore_label: int | None,
) -> float:
    """Average a multiclass score over the cases; one-vs-rest where structures overlap."""
    scores = []
    for *_, true_mask, predicted_mask in read_pairs(y_true, y_pred, ignore_label=ignore_label):
        if true_mask.overlapping or predicted_mask.overlapping:
            scores.append(_compute_mean(metric, true_mask, predicted_mask))
        else:
            annotated_prediction = predicted_mask.renumber(dict.fromkeys(true_mask.unannotated, 0))
            scores.append(
                formula(
                    ConfusionMatrix(
                        true_mask.array, annotated_prediction.array, true_mask.ignore_label
                    )
                )
            )
    return defined_mean(scores)


def _compute_accuracy(confusion: ConfusionMatrix) -> float:
    return compute_ratio(confusion.correct.total(), confusion.total)


def _compute_mean_sensitivity(confusion: ConfusionMatrix) -> float:
    return defined_mean([confusion.correct[v] / size for v, size in confusion.true.items()])


@_fill_docstring
def accuracy(
    y_true: Any, y_pred: Any, *, labels: _Labels = None, ignore_label: int | None = None
) -> float:
    """Compute the fraction of voxels that are classified correctly.

    With `labels`, or where structures overlap, each is scored against the rest instead.

    {parameters}

    Returns
    -------
    float
        The mean over cases.

    {raises}
    """
    if labels is not None:
        return _compute_mean("accuracy", y_true, y_pred, labels=labels, ignore_label=ignore_label)
    return _compute_multiclass_mean("accuracy", _compute_accuracy, y_true, y_pred, ignore_label)


@_fill_docstring
def balanced_classification_rate(
    y_true: Any, y_pred: Any, *, labels: _Labels = None, ignore_label: int | None = None
) -> float:
    """Compute the balanced accuracy: the mean recall of the true classes, background included.

    With `labels`, or where structures overlap, each is scored against the rest instead.

    {parameters}

    Returns
    -------
    float
        The mean over cases.

    {raises}
    """
    metric = "balanced_classification_rate"
    if labels is not None:
        return _compute_mean(metric, y_true, y_pred, labels=labels, ignore_label=ignore_label)
    return _compute_multiclass_mean(metric, _compute_mean_sensitivity, y_true, y_pred, ignore_label)


@_fill_docstring
def hd95(
    y_true: Any, y_pred: Any, *, labels: _Labels = None, ignore_label: int | None = None
) -> float:
    """Compute the 95% Hausdorff distance: the larger of the two directed 95th percentiles.

    {parameters}

    Returns
    -------
    float
        Millimetres, averaged over cases and then structures. A structure that only one mask has
        counts as the image's diagonal.

    {raises}
    """
    return _compute_mean("hd95", y_true, y_pred, labels=labels, ignore_label=ignore_label)


@_fill_docstring
def mean_surface_distance(
    y_true: Any, y_pred: Any, *, labels: _Labels = None, ignore_label: int | None = None
) -> float:
    """Compute the average symmetric surface distance, over the voxels of both surfaces.

    {parameters}

    Returns
    -------
    float
        Millimetres, averaged over cases and then structures. A structure that only one mask has
        counts as the image's diagonal.

    {raises}
    """
    return _compute_mean(
        "mean_surface_distance", y_true, y_pred, labels=labels, ignore_label=ignore_label
    )


@_fill_docstring
def surface_dice(
    y_true: Any,
    y_pred: Any,
    *,
    labels: _Labels = None,
    ignore_label: int | None = None,
    tolerance: float = 1.0,
) -> float:
    """Compute the fraction of both surfaces' voxels within `tolerance` of the other surface.

    {parameters}
    tolerance : float, default=1.0
        The maximum distance between matching surface voxels, in millimetres.

    Returns
    -------
    float
        The mean over cases, then over structures.

    {raises}
    """
    options = {"labels": labels, "ignore_label": ignore_label, "tolerance": tolerance}
    return _compute_mean("surface_dice", y_true, y_pred, **options)


MEANS: dict[str, Callable[..., float]] = {
    "dice": dice,
    "iou": iou,
    "accuracy": accuracy,
    "sensitivity": sensitivity,
    "specificity": specificity,
    "balanced_classification_rate": balanced_classification_rate,
    "hd95": hd95,
    "mean_surface_distance": mean_surface_distance,
    "surface_dice": surface_dice,
}
