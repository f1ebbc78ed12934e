import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlxtend.feature_selection import SequentialFeatureSelector
from sklearn.datasets import make_classification
from sklearn.model_selection import GroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from sksegment import (
    ApproximateKNeighborsClassifier,
    FloatingFeatureSelector,
    VoxelFeatureExtractor,
    Voxels,
)
from sksegment.cascade._floating import run_floating_search


@parametrize_with_checks([FloatingFeatureSelector(n_features_to_select=1)])
def test_floating_feature_selector_sklearn_checks(estimator, check):
    check(estimator)


def test_floating_feature_selector_matches_mlxtend():
    X, y = make_classification(400, 14, n_informative=7, n_redundant=4, random_state=3)
    images, feature_groups = np.arange(400) // 50, np.arange(14).reshape(7, 2).tolist()
    shared_params = {"scoring": "neg_log_loss", "feature_groups": feature_groups}
    selector = FloatingFeatureSelector(GaussianNB(), n_features_to_select=8, **shared_params).fit(
        X, y, images
    )
    folds = list(GroupKFold(2).split(X, y, images))
    reference = SequentialFeatureSelector(
        GaussianNB(), 4, floating=True, cv=folds, **shared_params
    ).fit(X, y)
    assert tuple(selector.get_support(indices=True)) == reference.k_feature_idx_
    assert selector.score_ == pytest.approx(reference.k_score_)


def test_run_floating_search_drops_redundant_group():
    def score_subset(subset):
        return 3 * (0 in subset) + len(subset & {1, 2, 3}) ** 3

    assert run_floating_search(score_subset, [1] * 5, 3, None) == ({1, 2, 3}, 27)


@given(
    st.integers(0, 1000), st.lists(st.integers(1, 3), min_size=1, max_size=7), st.integers(3, 12)
)
def test_run_floating_search_fills_but_never_exceeds_limit(seed, sizes, limit):
    scores = np.random.default_rng(seed).random(2 ** len(sizes))
    selected, _ = run_floating_search(lambda s: scores[sum(2**g for g in s)], sizes, limit, None)
    remaining_size = limit - sum(sizes[group] for group in selected)
    assert remaining_size >= 0
    assert all(size > remaining_size for group, size in enumerate(sizes) if group not in selected)


def test_floating_feature_selector_tol_is_scale_invariant():
    X = np.random.default_rng(0).normal(size=(1000, 8))
    y = X[:, 1] + X[:, 6] > 0
    selector = FloatingFeatureSelector(tol=0.01).fit(X * 10.0 ** np.arange(8), y)
    assert selector.get_support(indices=True).tolist() == [1, 6]


def test_floating_feature_selector_default_estimator_matches_exact_knn():
    X, y = make_classification(500, 9, n_informative=5, n_classes=3, random_state=0)
    neighbors = ApproximateKNeighborsClassifier(5, n_probes=None)
    explicit = FloatingFeatureSelector(neighbors).fit(scale(X).astype(np.float32), y)
    default = FloatingFeatureSelector().fit(X, y)
    assert (default.support_.tolist(), default.score_) == (
        explicit.support_.tolist(),
        explicit.score_,
    )


@pytest.mark.parametrize(
    ("n_rows", "expected_row_count"), [(100, 100), (4000, 800), (200_000, 4000)]
)
def test_floating_feature_selector_auto_max_rows_grows_as_square_root(n_rows, expected_row_count):
    def count_rows(fitted, X, y):
        return 2 * len(y)

    X, y = np.random.default_rng(0).normal(size=(n_rows, 1)), np.arange(n_rows) % 2
    selector = FloatingFeatureSelector(GaussianNB(), scoring=count_rows, max_rows="auto").fit(X, y)
    assert selector.score_ == expected_row_count


def test_floating_feature_selector_voxels_computes_only_selected_columns(blobs):
    images, labels = blobs(2)
    X = Voxels(images, [np.arange(image.array.size) for image in images])
    y = np.concatenate([mask.array.ravel() for mask in labels])
    extractor = VoxelFeatureExtractor((1, 2), ["derivatives", "smoothed"])
    selector = FloatingFeatureSelector(
        n_features_to_select=3, extractor=extractor, max_rows=1500, random_state=0
    ).fit(X, y)
    assert {"smoothed_1mm", "smoothed_2mm"} <= set(selector.get_feature_names_out())
    assert len(selector.extractor_.columns) <= 3
    all_features = extractor.fit_transform(X)
    np.testing.assert_allclose(selector.transform(X), all_features[:, selector.support_], atol=1e-4)


@pytest.mark.parametrize(
    "params",
    [
        {"feature_groups": [[0, 1], [1, 2]]},
        {"feature_groups": [[0], [9]]},
        {"feature_groups": [[0], []]},
        {"feature_groups": []},
        {"n_features_to_select": 1, "feature_groups": [[0, 1]]},
        {"n_features_to_select": 0},
        {"max_rows": 1},
    ],
)
def test_floating_feature_selector_rejects_invalid_parameters(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        FloatingFeatureSelector(**params).fit(np.eye(4), [0, 1, 0, 1])
