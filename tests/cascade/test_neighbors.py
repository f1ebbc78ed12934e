import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from sksegment import ApproximateKNeighborsClassifier
from sksegment.cascade import _neighbors, _pairwise


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(21_500, 4)).astype(np.float32)
    y = np.digitize(X[:, 0] + rng.normal(0, 0.15, len(X)), [1.2, 1.8]) * 10
    expected = KNeighborsClassifier(50).fit(X[:20_000], y[:20_000]).predict_proba(X[20_000:])
    return X[:20_000], y[:20_000], X[20_000:], expected


@parametrize_with_checks(
    [ApproximateKNeighborsClassifier(), ApproximateKNeighborsClassifier(3, n_probes=2)]
)
def test_approximate_kneighbors_sklearn_checks(estimator, check):
    check(estimator)


def test_approximate_kneighbors_error_decreases_with_n_probes(rows, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    X, y, X_test, expected = rows
    errors = []
    for n_probes in (1, 8, 32, None):
        knn = ApproximateKNeighborsClassifier(50, n_probes=n_probes, random_state=0).fit(X, y)
        errors.append(np.abs(knn.predict_proba(X_test) - expected).sum(axis=1).mean() / 2)
    assert errors[0] > errors[1] > errors[2]
    assert errors[1] < 0.002
    assert errors[3] < 2e-5  # Single precision may swap two nearly equidistant neighbours.


def test_approximate_kneighbors_skips_single_class_cells(rows, monkeypatch):
    X, y, X_test, expected = rows
    query_counts, search = [], _neighbors.find_nearest_rows
    monkeypatch.setattr(
        _neighbors,
        "find_nearest_rows",
        lambda q, *args: query_counts.append(len(q)) or search(q, *args),
    )
    knn = ApproximateKNeighborsClassifier(50, random_state=0).fit(X, y)
    is_far = X_test[:, 0] < -1
    np.testing.assert_array_equal(knn.predict_proba(X_test[is_far]), expected[is_far])
    assert sum(query_counts) < 0.1 * is_far.sum()


@given(st.integers(0, 1000), st.integers(1, 2500), st.integers(1, 300), st.integers(1, 9))
def test_approximate_kneighbors_exact_mode_matches_brute_force(seed, n, k, n_features):
    rng = np.random.default_rng(seed)
    X, X_test = rng.normal(1e4, 1, (n, n_features)), rng.normal(1e4, 1, (9, n_features))
    y = rng.integers(0, 3, n)
    nearest = y[cdist(X_test, X).argsort(axis=1)[:, :k]]
    knn = ApproximateKNeighborsClassifier(k, n_probes=None).fit(X, y)
    np.testing.assert_allclose(
        knn.predict_proba(X_test), (nearest[..., None] == np.unique(y)).mean(1)
    )


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 5), st.integers(1, 6))
def test_approximate_kneighbors_duplicates_and_outliers_return_k_neighbors(
    seed, k, n_probes, n_levels
):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, n_levels, (800, 2)) * np.where(rng.random((800, 1)) < 0.01, 1000.0, 1)
    knn = ApproximateKNeighborsClassifier(k, n_probes=n_probes, random_state=seed)
    counts = knn.fit(X, rng.integers(0, 2, 800)).predict_proba(X) * k
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    np.testing.assert_allclose(counts.sum(axis=1), k)


def test_approximate_kneighbors_torch_device_is_exact(rows, monkeypatch):
    monkeypatch.setattr(_pairwise, "_DEVICE_BLOCK", 1000)
    X, y, X_test, expected = rows
    knn = ApproximateKNeighborsClassifier(50, device="cpu:0").fit(X, y)
    assert np.abs(knn.predict_proba(X_test) - expected).mean() < 2e-5


@pytest.mark.parametrize("name", ["n_neighbors", "n_probes", "n_cells"])
def test_approximate_kneighbors_rejects_invalid_parameters(name):
    with pytest.raises(ValueError, match=name):
        ApproximateKNeighborsClassifier(**{name: 0}).fit([[0], [1]], [0, 1])


def test_approximate_kneighbors_rejects_overflow():
    with pytest.raises(ValueError, match="too large"):
        ApproximateKNeighborsClassifier().fit(np.float32([[0], [1e30]]), [0, 1])


def test_approximate_kneighbors_rejects_corrupt_index():
    knn = ApproximateKNeighborsClassifier().fit([[0], [1]], [0, 1])
    knn.cell_starts_ = np.arange(9)
    with pytest.raises(ValueError, match="corrupt"):
        knn.predict([[0]])
