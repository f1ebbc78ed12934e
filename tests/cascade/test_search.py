import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification, make_moons
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from sksegment import CascadeClassifier, GaussianSVCSearch

SMALL_GRID = {"Cs": (1,), "gamma_factors": (4,), "foreground_weights": (1, 1.5), "cv": 2}


@parametrize_with_checks([GaussianSVCSearch(**SMALL_GRID)])
def test_gaussian_svc_search_sklearn_checks(estimator, check):
    check(estimator)


def test_gaussian_svc_search_fine_grid_and_scores_match_libsvm():
    X, y = make_moons(300, noise=0.3, random_state=0)
    groups = np.arange(300) // 50
    search = GaussianSVCSearch(Cs=(1, 4), gamma_factors=(1, 9), foreground_weights=(1, 1.8), cv=3)
    coarse, fine = search.fit(X, y, groups).coarse_results_, search.fine_results_

    expected_gamma = 1 / (2 * np.median(cdist(X[y == 0], X[y == 1])) ** 2)
    np.testing.assert_allclose(np.unique(coarse["gamma"]), [expected_gamma, 9 * expected_gamma])
    best_index = coarse["mean_test_score"].argmax()
    np.testing.assert_allclose(np.unique(fine["C"]) / coarse["C"][best_index], [0.5, 1, 2])
    np.testing.assert_allclose(
        np.unique(fine["gamma"]) / coarse["gamma"][best_index], [1 / 3, 1, 3]
    )
    assert sorted(fine["foreground_weight"]) == [1] * 9 + [1.8] * 9

    libsvm = SVC(**search.best_params_)
    expected = cross_val_score(libsvm, X, y, groups=groups, cv=GroupKFold(3)).mean()
    assert search.best_score_ == fine["mean_test_score"].max() == pytest.approx(expected)
    np.testing.assert_array_equal(search.predict(X), libsvm.fit(X, y).predict(X))


def test_gaussian_svc_search_as_final_stage_with_class_in_one_image():
    X, y = make_classification(600, n_informative=5, n_classes=3, random_state=0)
    groups = np.where(y == 2, 0, np.arange(600) % 4)
    search = GaussianSVCSearch(**SMALL_GRID, max_rows=200, random_state=0)
    final = CascadeClassifier(GaussianNB(), search).fit(X, y, groups).final_estimator_
    assert final.best_estimator_.n_support_.sum() > 200
    assert final.best_params_["class_weight"][0] == 1
    assert set(final.predict(X)) == {0, 1, 2}


@pytest.mark.parametrize("params", [{"Cs": ()}, {"gamma_factors": (0, 1)}, {"background": 9}])
def test_gaussian_svc_search_rejects_invalid_parameters(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        GaussianSVCSearch(**params).fit(np.eye(4), [0, 1, 0, 1])
