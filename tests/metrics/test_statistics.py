"""Volumes, repeatability and the comparison of two methods."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sksegment import Image, metrics


def test_volumes_with_sheared_affine():
    affine = np.diag([-0.5, 2, 3, 1])
    affine[1, 2] = 4
    mask = Image(np.pad(np.full((2, 3, 4), 7), 1), affine=affine)
    assert metrics.volumes(mask, labels=[7, 8]) == pytest.approx({7: 24 * 3, 8: 0})
    assert metrics.evaluate(mask, mask).class_means("true_volume") == metrics.volumes(mask)


@given(st.lists(st.tuples(*[st.floats(1, 1e6)] * 2), min_size=1))
def test_rms_cv_matches_formula(pairs):
    expected = np.sqrt(np.mean((np.std(pairs, axis=1, ddof=1) / np.mean(pairs, axis=1)) ** 2))
    assert metrics.rms_cv(*np.transpose([*pairs, (0, 0)])) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("rescans", [[1], [1, -1], [1, np.nan]])
def test_rms_cv_rejects_invalid_volumes(rescans):
    with pytest.raises(ValueError, match="got"):
        metrics.rms_cv([1, 2], rescans)


def test_compare_scores_p_values_match_enumeration():
    first, second = np.random.default_rng(0).normal([[0.5], [0]], 1, (2, 6))
    result = metrics.compare_scores(first, second, alternative="greater")
    ranks = np.argsort(np.argsort([*first, *second]))
    sums = [sum(combination) for combination in itertools.combinations(range(12), 6)]
    assert result.rank_sum_p == pytest.approx(np.mean(np.array(sums) >= ranks[:6].sum()))
    ranks = np.argsort(np.argsort(abs(first - second))) + 1
    sums = np.array(list(itertools.product([0, 1], repeat=6))) @ ranks
    assert result.signed_rank_p == pytest.approx(np.mean(sums >= ranks[first > second].sum()))


def test_compare_scores_averages_structures_defined_in_both():
    first = [[0.9, 0.7], [0.5, np.nan], [np.nan, np.nan]]
    second = [[0.8, 0.6], [0.2, 0.0], [0.0, np.nan]]
    assert metrics.compare_scores(first, second)[:2] == pytest.approx((2, 0.2))


def test_compare_scores_with_equal_scores():
    assert metrics.compare_scores([0.1, 0.5], [0.1, 0.5]) == (2, 0, 1, 1)
    with pytest.raises(ValueError, match="same cases"):
        metrics.compare_scores([0.1, 0.5], [0.1])


def test_limits_of_agreement_cover_95_percent_of_normal_differences():
    true = np.append(np.arange(20_000.0), np.nan)
    bias, low, high = metrics.limits_of_agreement(
        true, true + np.random.default_rng(0).normal(3, 2, 20_001)
    )
    assert (bias, low, high) == pytest.approx((3, *stats.norm(3, 2).interval(0.95)), abs=0.05)
