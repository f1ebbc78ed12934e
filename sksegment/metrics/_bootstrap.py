"""Bootstrap confidence intervals of mean scores, with the patient as the resampling unit."""

import math
import warnings
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.utils import check_random_state

from ..core import Seed, check_count
from ._scores import Scores

_MAX_BATCH_VALUES = 2**20


class Estimate(NamedTuple):
    """A mean score, with its uncertainty, as `bootstrap_means` returns it.

    Attributes
    ----------
    mean : float
        The mean over the cases.
    sd : float
        The sample standard deviation of the per-patient means.
    low : float
        The lower end of the mean's 95% percentile bootstrap interval.
    high : float
        The upper end of that interval.
    n : int
        The number of patients with a score. With fewer than two, `sd` and the interval are NaN.
    """

    mean: float
    sd: float
    low: float
    high: float
    n: int

    def spread(self) -> dict[str, float | None]:
        """Return ``sd``, ``low``, ``high`` and ``n`` as JSON-serializable values."""
        fields = list(self._asdict().items())[1:]
        return {name: None if math.isnan(value) else value for name, value in fields}


def bootstrap_means(
    scores: ArrayLike,
    groups: Sequence[Hashable] | None = None,
    *,
    n_resamples: int = 2000,
    random_state: Seed = 0,
) -> tuple[Estimate, list[Estimate]]:
    """Compute mean scores, standard deviations and 95% intervals by a patient-level bootstrap.

    For the difference between two methods, pass the difference of their scores.

    Parameters
    ----------
    scores : array-like of shape (n_cases,) or (n_cases, n_labels)
        Such as ``evaluate(...)["dice"]``. NaN means not applicable.
    groups : sequence of shape (n_cases,), optional
        Each case's patient. By default each case is a separate patient.
    n_resamples : int, default=2000
        The number of bootstrap resamples.
    random_state : int, RandomState or None, default=0
        Seeds the resampling.

    Returns
    -------
    overall : Estimate
        The mean of the structures' means, as in `Scores.mean`.
    by_label : list of Estimate
        Each structure's mean.

    Raises
    ------
    ValueError
        If `scores` is not 1D or 2D, `groups` has another length, or `n_resamples` is below 1.

    Examples
    --------
    >>> overall, _ = bootstrap_means([0.7, 0.8, 0.9])
    >>> [round(value, 3) for value in overall]
    [0.8, 0.1, 0.7, 0.9, 3]
    """
    check_count(n_resamples, "n_resamples")
    table = np.asarray(scores, dtype=float)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or (groups is not None and len(groups) != len(table)):
        raise ValueError(
            "scores must have shape (n_cases,) or (n_cases, n_labels), and groups one patient for "
            f"each case; got the shape {table.shape}."
        )
    sums, counts = _sum_by_patient(table, groups)
    rng = check_random_state(random_state)
    with warnings.catch_warnings(action="ignore"):  # NaN means not applicable.
        resampled = _insert_overall_mean(_resample_means(sums, counts, n_resamples, rng))
        (means,) = _insert_overall_mean(sums.sum(axis=0, keepdims=True) / counts.sum(axis=0))
        patient_means = _insert_overall_mean(sums / counts)
    overall, *by_label = map(_make_estimate, means, patient_means.T, resampled.T)
    return overall, by_label


def score_intervals(
    scores: Scores, groups: Sequence[Hashable] | None = None
) -> dict[str, dict[str, dict[str, float | None]]]:
    """Compute the bootstrap interval of every mean in `scores`, as JSON-serializable values.

    Parameters
    ----------
    scores : Scores
        The result of `evaluate`.
    groups : sequence of shape (n_cases,), optional
        Each case's patient. By default each case, with all its frames, is a separate patient.

    Returns
    -------
    dict
        By metric, and then under "mean" or a label's value as text: ``sd``, ``low``, ``high`` and
        ``n``, as in `Estimate`. None means not applicable.

    Raises
    ------
    ValueError
        If `groups` does not have one patient for each case.
    """
    intervals = {}
    keys = ["mean", *map(str, scores.labels)]
    for metric, table in scores.values.items():
        overall, by_label = bootstrap_means(table, scores._get_row_groups(groups))
        spreads = (estimate.spread() for estimate in (overall, *by_label))
        intervals[metric] = dict(zip(keys, spreads, strict=True))
    return intervals


def _sum_by_patient(
    table: np.ndarray, groups: Sequence[Hashable] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and the count of each patient's scores, for each structure."""
    patients = np.arange(len(table))
    if groups is not None:
        patients = np.unique(np.asarray(groups), return_inverse=True)[1]
    sums, counts = np.zeros((2, patients.max(initial=0) + 1, table.shape[1]))
    np.add.at(sums, patients, np.nan_to_num(table))
    np.add.at(counts, patients, ~np.isnan(table))
    return sums, counts


def _resample_means(
    sums: np.ndarray, counts: np.ndarray, n_resamples: int, rng: np.random.RandomState
) -> np.ndarray:
    """Return the bootstrap distribution of each structure's mean, one row per resample.

    scipy's interval is not used: it is NaN as soon as one resample has no score for a structure.
    """
    n_patients, n_labels = sums.shape
    if n_patients < 2:
        return np.empty((0, n_labels))

    def compute_means(patient_indices: np.ndarray, axis: int) -> np.ndarray:
        weights = np.apply_along_axis(np.bincount, axis, patient_indices, minlength=n_patients)
        return (weights @ sums / (weights @ counts)).T

    result = stats.bootstrap(
        [np.arange(n_patients)],
        compute_means,
        n_resamples=n_resamples,
        batch=1 + _MAX_BATCH_VALUES // n_patients,
        method="percentile",
        rng=rng,
    )
    return result.bootstrap_distribution.T


def _insert_overall_mean(table: np.ndarray) -> np.ndarray:
    return np.column_stack([np.nanmean(table, axis=1), table])


def _make_estimate(mean: float, patient_means: np.ndarray, resampled_means: np.ndarray) -> Estimate:
    defined_means = patient_means[~np.isnan(patient_means)]
    if len(defined_means) < 2:
        return Estimate(float(mean), math.nan, math.nan, math.nan, len(defined_means))
    low, high = np.nanquantile(resampled_means, [0.025, 0.975]).tolist()
    return Estimate(float(mean), float(defined_means.std(ddof=1)), low, high, len(defined_means))
