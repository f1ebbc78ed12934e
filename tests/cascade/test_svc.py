import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from sksegment import GaussianSVC
from sksegment.cascade import _pairwise, _svc


def make_dataset(n, n_classes=2):
    X, y = make_classification(n + 500, 8, n_informative=5, n_classes=n_classes, random_state=0)
    return X[:n], y[:n], X[n:]


def compute_optimality_gap(svm, X, y):
    """Compute LIBSVM's stopping criterion independently, in float64."""
    signs, alphas = 2.0 * y - 1, np.zeros(len(y))
    alphas[svm.support_] = signs[svm.support_] * svm.dual_coef_[0]
    assert alphas.min() >= 0 and alphas.max() <= svm.C and abs(alphas @ signs) < 1e-9 * svm.C
    gradient = signs - rbf_kernel(X, X[svm.support_], gamma=svm.gamma_) @ svm.dual_coef_[0]
    can_increase, can_decrease = (
        np.where(y, alphas < svm.C, alphas > 0),
        np.where(y, alphas > 0, alphas < svm.C),
    )
    return gradient[can_increase].max() - gradient[can_decrease].min()


@parametrize_with_checks(
    [GaussianSVC(), GaussianSVC(gamma="jaakkola")],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "As in SVC, weights do not change gamma."
    },
)
def test_gaussian_svc_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("n", "n_classes", "params"),
    [
        (300, 2, {}),
        (5000, 2, {"C": 4}),
        (3000, 2, {"C": 10, "gamma": 1.0}),
        (3000, 2, {"C": 0.001}),
        (3000, 2, {"class_weight": {1: 1.8}}),
        (3000, 4, {"class_weight": "balanced"}),
    ],
)
def test_gaussian_svc_matches_libsvm(n, n_classes, params):
    X, y, X_test = make_dataset(n, n_classes)
    svm, reference = GaussianSVC(**params).fit(X, y), SVC(**params).fit(X, y)
    assert (svm.predict(X_test) == reference.predict(X_test)).mean() >= 0.998
    np.testing.assert_allclose(svm.n_support_, reference.n_support_, atol=3)
    errors = np.abs(svm.decision_function(X_test) - reference.decision_function(X_test))
    assert np.quantile(errors, 0.99) < 0.02


@pytest.mark.parametrize(
    "params",
    [
        {"tol": 0.5},
        {"tol": 1e-8},
        {"C": 300, "gamma": 0.01},
        {"C": 1500, "gamma": 0.01},
        {"cache_size": 0.25},
        {"cache_size": 1, "gamma": 2, "C": 10},
    ],
)
def test_gaussian_svc_converges_with_any_cache_size(params, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    X, y, _ = make_dataset(2500)
    svm = GaussianSVC(**params).fit(X, y)
    assert compute_optimality_gap(svm, X, y) < 1.05 * svm.tol


@given(st.integers(0, 1000), st.integers(2, 60), st.floats(-3, 3), st.floats(-3, 2))
def test_gaussian_svc_converges_with_duplicate_and_conflicting_rows(seed, n, log_c, log_gamma):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 4, (n, 2)).astype(float), np.r_[0, 1, rng.integers(0, 2, n - 2)]
    assert (
        compute_optimality_gap(GaussianSVC(10**log_c, gamma=10**log_gamma).fit(X, y), X, y)
        < 1.05e-3
    )


def test_gaussian_svc_converges_with_one_minority_row():
    X, _, _ = make_dataset(4000)
    y = (np.arange(4000) == 17).astype(int)
    assert compute_optimality_gap(GaussianSVC(100).fit(X, y), X, y) < 1.1e-3


def test_gaussian_svc_is_translation_invariant():
    X, y, X_test = make_dataset(1500)
    centered, shifted = (
        GaussianSVC(gamma=0.1).fit(X + offset, y).decision_function(X_test + offset)
        for offset in (0, 1e6)
    )
    np.testing.assert_allclose(centered, shifted, atol=5e-3)


def test_gaussian_svc_jaakkola_gamma_matches_formula():
    for n, tolerance in ((200, 1e-12), (4000, 0.05)):
        X, y, _ = make_dataset(n)
        expected = 1 / (2 * np.median(cdist(X[y == 0], X[y == 1])) ** 2)
        assert GaussianSVC(gamma="jaakkola").fit(X, y).gamma_ == pytest.approx(expected, tolerance)


def test_gaussian_svc_batch_size_does_not_change_decision_function(monkeypatch):
    X, y, X_test = make_dataset(200, 3)
    svm = GaussianSVC().fit(X, y)
    expected = svm.decision_function(X_test)
    monkeypatch.setattr(_svc, "_BATCH_VALUES", 1000)
    np.testing.assert_allclose(svm.decision_function(X_test), expected)


def test_gaussian_svc_predict_proba_agrees_with_unanimous_vote():
    X, y, X_test = make_dataset(600, 4)
    svm = GaussianSVC().fit(X, y)
    is_unanimous = svm.decision_function(X_test).max(axis=1) > 2.5
    assert is_unanimous.mean() > 0.9
    assert (svm.predict_proba(X_test).argmax(axis=1) == svm.predict(X_test))[is_unanimous].all()


def test_compute_exp2_has_float32_accuracy():
    x = np.linspace(-80, 0, 100_001, dtype=np.float32)
    np.testing.assert_allclose(
        _pairwise._compute_exp2(x.copy()), np.exp2(x.astype(float)), rtol=3e-7
    )


def test_gaussian_svc_torch_device_matches_cpu(monkeypatch):
    monkeypatch.setattr(_pairwise, "_DEVICE_BLOCK", 700)
    X, y, X_test = make_dataset(2500)
    expected = GaussianSVC().fit(X, y).decision_function(X_test)
    # "cpu:0" uses the same code path as "cuda".
    svm = GaussianSVC(device="cpu:0").fit(X, y)
    np.testing.assert_allclose(svm.decision_function(X_test), expected, atol=5e-3)


def test_gaussian_svc_warns_at_max_iter():
    with pytest.warns(ConvergenceWarning, match="after 5 steps"):
        GaussianSVC(max_iter=5).fit(*make_dataset(100)[:2])


@pytest.mark.parametrize(
    "params",
    [
        {"C": 0},
        {"C": np.inf},
        {"tol": np.nan},
        {"gamma": "automatic"},
        {"gamma": -1},
        {"cache_size": 0},
        {"class_weight": {0: 0}},
        {"device": "abacus"},
    ],
)
def test_gaussian_svc_rejects_invalid_parameters(params):
    with pytest.raises(ValueError, match=f"{next(iter(params))} must be"):
        GaussianSVC(**params).fit(*make_dataset(20)[:2])


@pytest.mark.parametrize(("n", "n_classes"), [(300, 3), (3000, 2)])
def test_gaussian_svc_sample_weight_matches_libsvm_and_repeated_rows(n, n_classes):
    X, y, X_test = make_dataset(n, n_classes)
    weights = np.random.default_rng(0).integers(0, 4, n)
    svm = GaussianSVC(gamma=0.1).fit(X, y, weights)
    assert weights[svm.support_].all()
    np.testing.assert_array_equal(svm.support_vectors_, X[svm.support_])
    repeated = X.repeat(weights, axis=0), y.repeat(weights)
    for reference in (SVC(gamma=0.1).fit(X, y, weights), SVC(gamma=0.1).fit(*repeated)):
        difference = svm.decision_function(X_test) - reference.decision_function(X_test)
        assert np.quantile(np.abs(difference), 0.99) < 0.01
