import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sksegment.metrics import Scores, bootstrap_means


def test_bootstrap_means_matches_scipy_percentile_interval():
    values = np.random.default_rng(0).beta(8, 2, 30)
    estimate, _ = bootstrap_means(values, n_resamples=20_000)
    expected = stats.bootstrap([values], np.mean, n_resamples=20_000, method="percentile", rng=0)
    assert estimate[2:4] == pytest.approx(tuple(expected.confidence_interval), abs=0.002)
    assert estimate[:2] == pytest.approx((values.mean(), values.std(ddof=1)))


def test_bootstrap_means_resamples_whole_patients():
    values = np.random.default_rng(0).random(12)
    once, _ = bootstrap_means(values)
    assert bootstrap_means(values.repeat(4), np.arange(12).repeat(4))[0] == pytest.approx(once)
    pooled, _ = bootstrap_means(values.repeat(4))
    assert pooled.high - pooled.low == pytest.approx((once.high - once.low) / 2, rel=0.1)


@given(st.integers(1, 8), st.integers(0, 3), st.integers(0, 99))
def test_bootstrap_means_equal_scores_means_with_nan(n_cases, n_labels, seed):
    rng = np.random.default_rng(seed)
    table = rng.random((n_cases, n_labels))
    table[table < 0.3] = np.nan
    scores = Scores(["a"] * n_cases, list(range(n_labels)), {}, {"dice": table})
    overall, by_label = bootstrap_means(table, rng.integers(4, size=n_cases), n_resamples=200)
    expected = [scores.mean(), *scores.class_means().values()]
    assert [e.mean for e in (overall, *by_label)] == pytest.approx(expected, nan_ok=True)
    for estimate in by_label:
        assert np.isnan(estimate.low) == (estimate.n < 2)
        assert not estimate.low > estimate.mean + 1e-9


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
def test_bootstrap_means_with_nan_matches_enumeration():
    table = np.random.default_rng(0).random((7, 2))
    table[3:, 1] = np.nan  # Some resamples then have no score for the second structure.
    groups = np.array([0, 0, 1, 2, 3, 3, 4])
    rows = [np.flatnonzero(groups == patient) for patient in range(5)]
    resamples = itertools.product(rows, repeat=5)
    means = np.array([np.nanmean(table[np.concatenate(r)], axis=0) for r in resamples])
    overall, by_label = bootstrap_means(table, groups, n_resamples=20_000)
    distributions = [np.nanmean(means, axis=1), *means.T]
    for estimate, exact in zip([overall, *by_label], distributions, strict=True):
        bounds = np.nanquantile(exact, [0.02, 0.03, 0.97, 0.98])
        assert bounds[0] - 1e-9 <= estimate.low <= bounds[1] + 1e-9
        assert bounds[2] - 1e-9 <= estimate.high <= bounds[3] + 1e-9


def test_bootstrap_means_is_reproducible_under_random_state():
    values = np.random.default_rng(0).random(12)
    expected = bootstrap_means(values, random_state=1)
    assert bootstrap_means(values, random_state=np.random.RandomState(1)) == expected
    assert bootstrap_means(values, random_state=2) != expected
