import re
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import parallel_config
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import make_classification
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from sksegment import CascadeClassifier, Voxels
from sksegment.cascade._screening import compute_screening_curve, select_threshold
from sksegment.cascade._subsets import sample_rows


class RecordingClassifier(ClassifierMixin, BaseEstimator):
    """Store the arguments of `fit`."""

    __metadata_request__fit: ClassVar = {"neighbor_labels": True, "groups": True}

    def fit(self, X, y, neighbor_labels=None, groups=None):
        self.X_, self.neighbor_labels_, self.groups_ = X, neighbor_labels, groups
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.full(len(X), self.classes_[-1])


@pytest.fixture
def rows():
    X, y = make_classification(
        1200, 6, n_informative=4, weights=[0.85], flip_y=0, class_sep=1.5, random_state=1
    )
    return X, y, np.arange(len(y)) // 200


@pytest.mark.filterwarnings("ignore:The screener rejects")
@parametrize_with_checks(
    [
        CascadeClassifier(LogisticRegression(), LogisticRegression()),
        CascadeClassifier("passthrough", "logistic"),
    ]
)
def test_cascade_classifier_sklearn_checks(estimator, check):
    check(estimator)


def test_cascade_classifier_trains_final_stage_on_out_of_fold_candidates(rows):
    X, y, groups = rows
    cascade = CascadeClassifier(GaussianNB(), RecordingClassifier(), sensitivity=0.9).fit(
        X, y, groups
    )
    scores = cross_val_predict(
        GaussianNB(), X, y, groups=groups, cv=GroupKFold(3), method="predict_proba"
    )[:, 1]
    is_candidate = scores >= cascade.threshold_
    np.testing.assert_array_equal(cascade.final_estimator_.X_, X[is_candidate])
    assert cascade.screened_out_ == pytest.approx(1 - is_candidate.mean())
    assert cascade.sensitivity_ == is_candidate[y == 1].mean()
    assert 0.9 <= cascade.sensitivity_ < 0.92


def test_cascade_classifier_groups_prevent_duplicate_leakage():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(300, 4)), (3, 1)), np.tile(rng.random(300) < 0.2, 3)
    cascade = CascadeClassifier(KNeighborsClassifier(1), GaussianNB())
    with pytest.warns(UserWarning, match="rejects 0.0%"):
        assert cascade.fit(X, y, groups=np.tile(np.arange(300) // 50, 3)).screened_out_ == 0


@pytest.mark.parametrize(
    "screener",
    [
        LinearSVC(),
        AdaBoostClassifier(n_estimators=5),
        make_pipeline(StandardScaler(), LogisticRegression()),
        CascadeClassifier(GaussianNB(), LogisticRegression(), sensitivity=1),
    ],
)
def test_cascade_classifier_predicts_background_or_final_stage_class(rows, screener):
    X, y, groups = rows
    cascade = CascadeClassifier(screener, SVC(), sensitivity=0.9).fit(X, y, groups)
    is_candidate = cascade.screen(X)
    assert 0 < is_candidate.mean() < 0.8
    expected = np.where(is_candidate, cascade.final_estimator_.predict(X), 0)
    np.testing.assert_array_equal(cascade.predict(X), expected)
    np.testing.assert_array_equal(cascade.predict_proba(X).argmax(axis=1), expected)


def test_cascade_classifier_rare_class_and_explicit_background():
    rng = np.random.default_rng(0)
    y = rng.choice(["large", "rare", "void"], 3000, p=[0.3, 0.02, 0.68])
    X = rng.normal(size=(3000, 2)) + np.column_stack([8 * (y == "large"), 3 * (y == "rare")])
    cascade = CascadeClassifier(GaussianNB(), SVC(), sensitivity=0.95, background="void").fit(X, y)
    assert cascade.screen(X)[y == "rare"].mean() > 0.9
    assert set(cascade.predict(X)[~cascade.screen(X)]) == {"void"}


def test_cascade_classifier_single_class_or_no_candidates():
    y = np.repeat([0, 7], [60, 30])  # Sorted by class, as a sampler leaves them.
    X = y[:, None] + np.random.default_rng(0).normal(0, 0.1, (90, 1))
    cascade = CascadeClassifier(KNeighborsClassifier(), SVC()).fit(X, y)
    assert (cascade.threshold_, cascade.n_final_rows_) == (0.5, 30)
    np.testing.assert_array_equal(cascade.predict(X), y)
    np.testing.assert_allclose(cascade.predict_proba(X[:2]), [[1, 0], [1, 0]], atol=1e-9)
    np.testing.assert_array_equal(cascade.fit(X[:60], y[:60]).predict(X), 0)


def test_cascade_classifier_foreground_in_one_image_rejects_nothing(rows):
    X, y, groups = rows
    with pytest.warns(UserWarning, match="Use another screener"):
        cascade = CascadeClassifier(LogisticRegression(), SVC()).fit(X, y * (groups == 0), groups)
    assert (cascade.screened_out_, cascade.sensitivity_) == (0, 1)


@pytest.mark.parametrize("routing", [False, True])
def test_cascade_classifier_indexes_metadata_with_rows(rows, routing):
    X, y, _ = rows
    cascade = CascadeClassifier(
        GaussianNB(), make_pipeline(RecordingClassifier()), max_final_rows=100
    )
    with config_context(enable_metadata_routing=routing):
        cascade.fit(X, y, groups=X[:, 0].round(), neighbor_labels=X * 2)
    recorder = cascade.final_estimator_[-1]
    assert len(recorder.X_) == 100
    np.testing.assert_array_equal(recorder.neighbor_labels_, recorder.X_ * 2)
    np.testing.assert_array_equal(recorder.groups_, recorder.X_[:, 0].round())


def test_cascade_classifier_passes_sample_weight_without_routing(rows):
    X, y, _ = rows
    weights = 1 + 9.0 * y
    cascade = CascadeClassifier(GaussianNB(), SVC()).fit(X, y, sample_weight=weights)
    assert cascade.screener_.class_prior_[1] == pytest.approx(np.average(y, weights=weights))


@pytest.mark.parametrize("routing", [False, True])
def test_cascade_classifier_receives_groups_in_grid_search(rows, routing):
    X, y, groups = rows
    steps = [
        ("scale", StandardScaler()),
        ("cascade", CascadeClassifier(GaussianNB(), RecordingClassifier())),
    ]
    search = GridSearchCV(Pipeline(steps), {"cascade__sensitivity": [0.9, 1]}, cv=2)
    with config_context(enable_metadata_routing=routing):
        search.fit(X, y, **{"groups" if routing else "cascade__groups": groups})
    assert set(search.best_estimator_[-1].final_estimator_.groups_) == set(groups)


def test_cascade_classifier_voxels_reads_only_required_rows(blobs):
    images, labels = blobs(3)
    X = Voxels(images, [np.arange(image.array.size) for image in images])
    y = np.concatenate([mask.array.ravel() for mask in labels])
    read_counts = []

    def extract_intensity(voxels):
        read_counts.append(len(voxels))
        return np.concatenate(
            [image.array.flat[indices] for image, _, indices in voxels.by_image()]
        )[:, None]

    stage = make_pipeline(FunctionTransformer(extract_intensity), GaussianNB())
    refitted = CascadeClassifier(stage, stage).fit(X, y)
    read_counts.clear()
    fitted_once = CascadeClassifier(stage, stage, refit_transformers=False).fit(X, y)
    assert read_counts == [len(X), fitted_once.n_final_rows_]
    assert fitted_once.threshold_ == refitted.threshold_
    read_counts.clear()
    assert (fitted_once.predict(X) == y).mean() > 0.99
    assert read_counts[1] < len(X) / 10


@pytest.mark.parametrize(
    ("params", "metadata", "message"),
    [
        ({"sensitivity": 0}, {}, "sensitivity"),
        ({"sensitivity": 1.5}, {}, "sensitivity"),
        ({"cv": 1}, {}, "cv"),
        ({"background": 5}, {}, "one of the classes"),
        ({}, {"groups": [1, 2]}, "groups has 2 values"),
        ({}, {"sample_weight": [1, 2]}, "sample_weight has 2 values"),
        ({}, {"color": 1}, "Neither screener nor final_estimator accepts"),
    ],
)
def test_cascade_classifier_rejects_invalid_input(rows, params, metadata, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CascadeClassifier(GaussianNB(), SVC(), **params).fit(*rows[:2], **metadata)


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("cv", [GroupKFold(2), StratifiedKFold(4, shuffle=True, random_state=0)])
def test_cascade_classifier_splitter_matches_cross_val_predict(rows, cv, n_jobs):
    X, y, groups = rows
    cascade = CascadeClassifier(GaussianNB(), RecordingClassifier(), cv=cv, n_jobs=n_jobs)
    with parallel_config("threading"):
        cascade.set_params(sensitivity=0.9).fit(X, y, groups)
    splits = cv.split(X, y, groups if isinstance(cv, GroupKFold) else None)
    scores = cross_val_predict(GaussianNB(), X, y, cv=splits, method="predict_proba")[:, 1]
    np.testing.assert_array_equal(cascade.final_estimator_.X_, X[scores >= cascade.threshold_])


def test_cascade_classifier_statistics_cover_only_held_out_rows(rows):
    X, y, _ = rows
    ((train, test),) = splits = list(ShuffleSplit(1, test_size=0.3, random_state=0).split(X))
    cascade = CascadeClassifier(GaussianNB(), SVC(), sensitivity=0.9, cv=splits).fit(X, y)
    passes = GaussianNB().fit(X[train], y[train]).predict_proba(X[test])[:, 1] >= cascade.threshold_
    assert cascade.screened_out_ == pytest.approx(1 - passes.mean())
    assert cascade.sensitivity_ == pytest.approx(passes[y[test] == 1].mean())
    assert cascade.n_final_rows_ == len(train) + passes.sum()


def test_cascade_classifier_passthrough_equals_final_estimator(rows):
    X, y, _ = rows
    cascade = CascadeClassifier("passthrough", SVC()).fit(X, y)
    assert cascade.screen(X).all() and cascade.screened_out_ == 0
    expected = SVC().fit(X, y).decision_function(X)
    np.testing.assert_allclose(cascade.decision_function(X), expected, atol=1e-9)


@pytest.mark.parametrize("labels", [(0, 1), ("normal", "fraud")])
def test_cascade_classifier_ranks_rejected_rows_in_screener_order(rows, labels):
    X, y, _ = rows
    final_estimator = KNeighborsClassifier(3)  # It gives some rows that pass a probability of 0.
    cascade = CascadeClassifier(LogisticRegression(), final_estimator, sensitivity=0.8)
    is_rejected = ~cascade.fit(X, np.take(labels, y)).screen(X)
    column = cascade.classes_.tolist().index(labels[1])
    expected_order = np.argsort(cascade.screener_.predict_proba(X[is_rejected])[:, column])
    decision = cascade.decision_function(X) * (1 if column else -1)
    for scores in (cascade.predict_proba(X)[:, column], decision):
        np.testing.assert_array_equal(np.argsort(scores[is_rejected]), expected_order)
        assert scores[is_rejected].max() < scores[~is_rejected].min()
    np.testing.assert_array_equal(decision > 0, cascade.predict(X) == labels[1])


@pytest.mark.parametrize(
    ("labels", "counts", "expected"),
    [
        (["fraud", "normal"], [45, 55], "normal"),
        ([-1, 1], [10, 90], 1),
        ([0, 1], [45, 55], 0),
        ([False, True], [90, 10], False),
    ],
)
def test_cascade_classifier_default_background(labels, counts, expected):
    y = np.repeat(labels, counts)
    X = np.repeat([[0.0], [9.0]], counts, axis=0) + np.random.default_rng(0).normal(size=(100, 1))
    cascade = CascadeClassifier(GaussianNB(), SVC()).fit(X, y)
    assert cascade.background_ == expected
    np.testing.assert_array_equal(cascade.screen(X), y != expected)


def test_cascade_classifier_ineffective_screener_warns_and_is_skipped(rows, monkeypatch):
    X, y, _ = rows
    cascade = CascadeClassifier(KNeighborsClassifier(), SVC())
    with pytest.warns(UserWarning, match=r"rejects 0.0%.*Use sensitivity=") as records:
        cascade.fit(X, y)
    suggested = float(re.search(r"Use sensitivity=([\d.]+)", str(records[0].message))[1])
    assert clone(cascade).set_params(sensitivity=suggested).fit(X, y).screened_out_ > 0.5
    monkeypatch.setattr(KNeighborsClassifier, "predict_proba", None)
    np.testing.assert_array_equal(cascade.predict(X), SVC().fit(X, y).predict(X))


@given(
    st.lists(st.tuples(st.sampled_from([0, 0.1, 0.5, 1, np.nan]), st.integers(0, 2)), min_size=1)
)
def test_compute_screening_curve_matches_brute_force(pairs):
    scores, y = np.array(pairs).T
    curve = compute_screening_curve(scores, y, 0, 0.3)
    assert 0.3 in curve["thresholds"]
    is_rejected = scores < curve["thresholds"][:, None]
    np.testing.assert_allclose(curve["rejected_fraction"], is_rejected.mean(axis=1))
    for label, recall in zip(curve["classes"], curve["recall"], strict=True):
        np.testing.assert_allclose(recall, 1 - is_rejected[:, y == label].mean(axis=1))


@given(st.lists(st.tuples(st.integers(0, 10), st.integers(0, 2)), min_size=2), st.floats(0.01, 1))
def test_select_threshold_maximizes_rejected_background(pairs, target):
    scores, y = np.array([*pairs, (5, 1)]).T
    scores = scores / 10

    def is_sensitive_enough(threshold):
        return all((scores[y == c] >= threshold).mean() >= target for c in set(y) - {0})

    selected_threshold = select_threshold(scores, y, 0, target)
    assert is_sensitive_enough(selected_threshold)
    assert (scores[y == 0] < selected_threshold).sum() == (
        scores[y == 0] < max(filter(is_sensitive_enough, scores))
    ).sum()


@given(st.lists(st.integers(1, 300), min_size=1, max_size=5), st.integers(5, 400))
def test_sample_rows_returns_requested_size_with_every_class(counts, max_rows):
    y = np.repeat(np.arange(len(counts)), counts)
    indices = sample_rows(y, max_rows, 0)
    assert len(set(indices)) == min(max_rows, len(y))
    assert set(y[indices]) == set(y)
