"""Test whether two methods' scores differ, and how well two measurements agree."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


class Comparison(NamedTuple):
    """The result of `compare_scores`.

    Attributes
    ----------
    n_cases : int
        The number of cases that both methods have a score for.
    mean_difference : float
        The mean of the first method's scores minus the second's.
    rank_sum_p : float
        The p-value of Wilcoxon's rank-sum (Mann-Whitney) test, which ignores the pairing.
    signed_rank_p : float
        The p-value of Wilcoxon's signed-rank test, which pairs the scores by case.
    """

    n_cases: int
    mean_difference: float
    rank_sum_p: float
    signed_rank_p: float


def compare_scores(
    first: ArrayLike, second: ArrayLike, *, alternative: str = "two-sided"
) -> Comparison:
    """Compare two methods on the same cases with the rank-sum and signed-rank tests.

    Parameters
    ----------
    first : array-like of shape (n_cases,) or (n_cases, n_labels)
        One method's scores, such as ``evaluate(...)["dice"]``. A case's structures are averaged,
        as they are not independent. Scores that are NaN for either method are excluded.
    second : array-like
        The other method's scores, for the same cases in the same order.
    alternative : {"two-sided", "greater", "less"}, default="two-sided"
        "greater" tests whether the first method's scores are the higher.

    Returns
    -------
    Comparison
        ``n_cases``, ``mean_difference``, ``rank_sum_p`` and ``signed_rank_p``.

    Raises
    ------
    ValueError
        If the shapes differ or are not 1D or 2D, or no case has both scores.

    Examples
    --------
    >>> compare_scores([0.9, 0.8, 0.7, 0.6, 0.5], [0.89, 0.78, 0.67, 0.56, 0.45]).signed_rank_p
    0.0625
    """
    a = np.asarray(first, dtype=float)
    b = np.asarray(second, dtype=float)
    if a.shape != b.shape or a.ndim not in (1, 2):
        raise ValueError(
            "first and second must have one shape, (n_cases,) or (n_cases, n_labels); "
            f"got {a.shape} and {b.shape}. Evaluate both methods on the same cases and labels."
        )
    stacked = np.stack([a, b]) if a.ndim == 2 else np.stack([a, b])[..., None]
    is_defined = ~np.isnan(stacked).any(axis=0)
    has_score = is_defined.any(axis=1)
    if not has_score.any():
        raise ValueError("first and second have no case in which both scores are numbers.")
    a, b = stacked[:, has_score].mean(axis=2, where=is_defined[has_score])
    rank_sum = stats.mannwhitneyu(a, b, alternative=alternative).pvalue
    # Rounding keeps ties that subtraction would break; with no differences the test is undefined.
    differences = np.round(a - b, 12)
    signed_rank = (
        stats.wilcoxon(differences, alternative=alternative).pvalue if differences.any() else 1
    )
    return Comparison(len(a), float(np.mean(a - b)), float(rank_sum), float(signed_rank))


class Agreement(NamedTuple):
    """The result of `limits_of_agreement`.

    Attributes
    ----------
    bias : float
        The mean of the predicted values minus the true ones.
    low : float
        The bias minus 1.96 standard deviations of those differences; NaN for a single case.
    high : float
        The bias plus 1.96 standard deviations.
    """

    bias: float
    low: float
    high: float


def limits_of_agreement(true: ArrayLike, predicted: ArrayLike) -> Agreement:
    """Compute the Bland-Altman bias and 95% limits of agreement.

    Parameters
    ----------
    true : array-like of shape (n_cases,)
        A measurement, such as a structure's volume, from the true labels.
    predicted : array-like of shape (n_cases,)
        The same from the predictions. Cases in which either is NaN are excluded.

    Returns
    -------
    Agreement
        ``bias``, ``low`` and ``high``.

    Examples
    --------
    >>> limits_of_agreement([10, 20, 30], [10, 21, 32])
    Agreement(bias=1.0, low=-0.96, high=2.96)
    """
    differences = np.subtract(predicted, true, dtype=float)
    differences = differences[~np.isnan(differences)]
    bias = float(differences.mean()) if len(differences) else math.nan
    half_width = 1.96 * float(differences.std(ddof=1)) if len(differences) > 1 else math.nan
    return Agreement(bias, bias - half_width, bias + half_width)
