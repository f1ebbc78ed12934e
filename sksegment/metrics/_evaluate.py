"""Compute metrics for each case and structure."""

import math
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import io
from ..core import Segmentation, split_into_layers
from ._caveats import CAVEATS, CaseCaveats
from ._formulas import FORMULAS, METRICS, MaskPair
from ._pairs import read_pairs
from ._scores import Scores


def check_metrics(
    metrics: str | Iterable[str], allowed_names: Collection[str] = METRICS
) -> list[str]:
    """Return `metrics` as a list, raising ValueError for a name not in `allowed_names`."""
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    if unknown := [name for name in names if name not in allowed_names]:
        raise ValueError(f"metrics must be among {', '.join(allowed_names)}; got {unknown[0]!r}.")
    return names


def drop_background(values: set[int]) -> list[int]:
    """Return the sorted values without the background: 0, or else the smallest of several."""
    return sorted(values - {0}) if 0 in values or len(values) == 1 else sorted(values)[1:]


def evaluate(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Sequence[int] | None = None,
    ignore_label: int | None = None,
    metrics: str | Iterable[str] = METRICS,
    tolerance: float = 1.0,
    label_threshold: float | None = None,
    structures: Sequence[str] | Mapping[str, int] | None = None,
    images: Any = None,
    names: Mapping[int, str] | None = None,
    missing: str = "auto",
    frames: bool | None = None,
) -> Scores:
    """Compute metrics for each structure of each case, also where structures overlap.

    A structure that only one mask has gets an overlap of 0 and the image's diagonal as its
    distances. One that neither has, or that was not annotated in a case, is not applicable (NaN).
    Predictions in unannotated cases are listed in ``caveats``, and a mean warns of them.
    A time series has a row for each labelled frame.

    Parameters
    ----------
    y_true : mask or sequence of masks
        The ground truth: Images, arrays or paths, or a directory. A plain array takes the geometry
        of the mask that it is paired with.
    y_pred : mask or sequence of masks
        The predictions, in the same order, or a directory whose files are paired by name.
    labels : sequence of int, optional
        The values to score. The default is all that occur, except the background: 0, or the
        smallest value if no mask has 0.
    ignore_label : int, optional
        The ground-truth value of voxels to exclude. The default is the one in ``dataset.json``.
    metrics : str or sequence of str, default=METRICS
        The metrics to compute.
    tolerance : float, default=1.0
        The tolerance of ``surface_dice``, in millimetres.
    label_threshold : float, optional
        Binarizes the masks: 1 where the value is at least this.
    structures : sequence of str or mapping of str to int, optional
        The named structures to score, as in `read_labels`.
    images : path-like or sequence, optional
        The scans, for structure sets that have no grid and do not lie beside their series.
    names : mapping of int to str, optional
        Names for the values of true label maps that have none.
    missing : {"auto", "absent", "unannotated"}, default="auto"
        How to treat a structure that is missing from a case's ground truth, as in `load_cases`.
    frames : bool, optional
        Whether the files' outermost axis is time, as in `read_image`.

    Returns
    -------
    Scores
        The table, with distances in millimetres and volumes in cubic millimetres.

    Raises
    ------
    ValueError
        If a metric is unknown, `tolerance` is negative, the masks cannot be paired, or a pair's
        grids differ.

    Examples
    --------
    >>> y_true, y_pred = np.array([[0, 1, 1, 2]]), np.array([[0, 1, 2, 2]])
    >>> evaluate(y_true, y_pred).class_means("iou")
    {1: 0.5, 2: 0.5}
    """
    metrics = check_metrics(metrics)
    io.check_label_options(label_threshold, ignore_label)
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more millimetres; got {tolerance}.")
    pairs = read_pairs(
        y_true,
        y_pred,
        images,
        label_threshold=label_threshold,
        structures=structures,
        names=names,
        ignore_label=ignore_label,
        missing=missing,
        frames=frames,
    )
    cases, case_indices, frame_indices, rows = [], [], [], []
    caveats = []
    has_volumes = any(metric.endswith("_volume") for metric in metrics)
    label_names: dict[int, str] = {}
    unit = "voxels"
    for case_index, name, true_mask, predicted_mask in pairs:
        unit = f"mm{true_mask.ndim}" if true_mask.has_spacing else unit
        cases.append(name)
        case_indices.append(case_index)
        frame_indices.append(true_mask.frame)
        rows.append(_CaseScores(true_mask, predicted_mask, labels, metrics, tolerance))
        caveats.append(
            CaseCaveats(
                true_mask, predicted_mask, has_volumes=has_volumes, is_scan_grid=images is not None
            )
        )
        label_names = predicted_mask.label_names | true_mask.label_names | label_names
    true_values = {value for row in rows for value in row.true_values}
    predicted_values = {value for row in rows for value in row.predicted_values}
    _warn_if_labels_shifted(true_values, predicted_values)
    observed_labels = drop_background(true_values | predicted_values)
    values = observed_labels if labels is None else [int(label) for label in labels]
    table = np.array([[row[value] for value in values] for row in rows], float)
    table = table.reshape(len(cases), len(values), len(metrics))
    return Scores(
        cases,
        values,
        {value: label_names[value] for value in values if value in label_names},
        {metric: table[..., index] for index, metric in enumerate(metrics)},
        unit,
        frame_indices,
        case_indices,
        {
            name: np.array([[case.has_caveat(name, v) for v in values] for case in caveats], bool)
            for name in CAVEATS
        },
    )


class _CaseScores:
    """One case's scores by value, including values that occur only in other cases."""

    def __init__(
        self,
        true_mask: Segmentation,
        predicted_mask: Segmentation,
        labels: Sequence[int] | None,
        metrics: list[str],
        tolerance: float,
    ) -> None:
        self.true_values: set[int] = set()
        self.predicted_values: set[int] = set()
        self._metrics = metrics
        self._scores = {value: [math.nan] * len(metrics) for value in true_mask.unannotated}
        ignore_label = true_mask.ignore_label
        for true_layer, predicted_layer in split_into_layers([true_mask, predicted_mask]):
            pair = MaskPair(true_layer, predicted_layer, ignore_label, tolerance)
            self.true_values |= set(pair.confusion.true)
            self.predicted_values |= set(pair.confusion.predicted) - {ignore_label}
            for value in pair.confusion.values - {0} - true_mask.unannotated:
                if labels is None or value in labels:
                    self._scores[value] = self._score_label(pair, value)
        self._absent_scores = self._score_label(
            pair, max(pair.confusion.values | {ignore_label or 0}) + 1
        )
        if labels is not None and 0 in labels:
            # One layer's background holds the other layers' structures.
            self._scores[0] = self._score_label(
                MaskPair(true_mask, predicted_mask, ignore_label, tolerance), 0
            )

    def _score_label(self, pair: MaskPair, value: int) -> list[float]:
        return [FORMULAS[metric](pair, value) for metric in self._metrics]

    def __getitem__(self, value: int) -> list[float]:
        return self._scores.get(value, self._absent_scores)


def _warn_if_labels_shifted(true_values: set[int], predicted_values: set[int]) -> None:
    shifted_values = {value + 1 for value in true_values}
    if (
        min(true_values, default=1) == 0
        and len(shifted_values) > 1
        and predicted_values == shifted_values
    ):
        warnings.warn(
            "Each predicted value is one more than a true one, as if the background were 1, so "
            "the scores are not meaningful. Subtract 1 from y_pred, or retrain on the scribbles.",
            stacklevel=3,
        )
