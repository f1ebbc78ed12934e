import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from sksegment import (
    Image,
    ImageKFold,
    IncrementalExtrinsicClassifier,
    Superpixels,
    WatershedSampler,
    plugins,
)
from sksegment.core import class_probabilities, fit_with_metadata
from sksegment.datasets import make_nested_discs
from sksegment.incremental import SuperpixelFeatureExtractor, _training
from sksegment.incremental._extrinsic import join_features
from sksegment.incremental._steps import find_best_threshold, sample_rows


def make_strips(n_images, seed, absent=()):
    """Make rows of 12 superpixels: one bright (9), then two (7, 5) that look like the rest (0)."""
    rng = np.random.default_rng(seed)
    images, labels = [], np.zeros((n_images, 12), int)
    for index, y in enumerate(labels):
        if index not in absent:
            y[rng.integers(0, 10) + np.arange(3)] = 9, 7, 5
        images.append(Image([(y == 9) + rng.normal(0, 0.05, 12)], spacing=2))
    return Superpixels(images, [[np.arange(12)]] * n_images), labels.ravel()


def make_classifier(**options):
    return IncrementalExtrinsicClassifier(DecisionTreeClassifier(), random_state=0, **options)


@pytest.mark.parametrize("train_on", ["labels", "predictions"])
@pytest.mark.parametrize("order", ["overlap", "cv", "error_rate", (9, 7, 5, 0)])
def test_incremental_classifier_extrinsic_features_separate_identical_classes(order, train_on):
    train, (X, y) = make_strips(30, 0), make_strips(20, 1)
    model = make_classifier(order=order, train_on=train_on).fit(*train)
    intrinsic = make_pipeline(SuperpixelFeatureExtractor(), model.estimator).fit(*train)
    assert model.order_[0] == 9
    np.testing.assert_array_equal(model.predict(X), y)
    assert balanced_accuracy_score(y, intrinsic.predict(X)) < 0.7


def test_incremental_classifier_paper_setting_has_30_features():
    X, _ = make_strips(4, 0)
    model = make_classifier().fit(X, np.arange(48) % 8)
    assert [step.n_features_in_ for step in model.estimators_] == list(range(6, 30, 3))
    assert model.final_estimator_.n_features_in_ == 30


def test_predict_claims_and_staged_predict_follow_order():
    model, (X, y) = make_classifier(order=[9, 7, 5, 0]).fit(*make_strips(30, 0)), make_strips(3, 1)
    np.testing.assert_array_equal(model.predict_claims(X), y[:, None] == model.order_)
    stages = list(model.staged_predict(X))
    assert len(stages) == 4
    for step, stage in enumerate(stages, 1):
        np.testing.assert_array_equal(stage, np.where(np.isin(y, model.order_[:step]), y, -1))


@pytest.mark.parametrize("estimator", [KNeighborsClassifier(3), SVC(), RandomForestClassifier(5)])
def test_incremental_classifier_prediction_is_batch_independent(estimator):
    model = IncrementalExtrinsicClassifier(estimator, order="random", random_state=0)
    X, _ = make_strips(6, 1)
    batch_probabilities = model.fit(*make_strips(10, 0)).predict_proba(X)
    np.testing.assert_allclose(batch_probabilities.sum(axis=1), 1, rtol=1e-6)
    for rows in (X.groups == 4, [70, 3, 50]):
        np.testing.assert_array_equal(model.predict_proba(X[rows]), batch_probabilities[rows])
    for duplicate in (clone(model).fit(*make_strips(10, 0)), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(duplicate.predict_proba(X), batch_probabilities)


@pytest.fixture
def member_calls():
    """The `members` argument of each call of a registered extrinsic feature."""
    calls = []

    def record_members(table, members):
        calls.append(members.copy())
        return np.full(len(table), np.nan if len(table) == 2 else 0)

    plugins.register("extrinsic_features", "spy", record_members)
    yield calls
    plugins.unregister("extrinsic_features", "spy")


def test_incremental_classifier_prediction_does_not_use_true_labels(member_calls):
    X, y = make_strips(10, 0)
    stump = DecisionTreeClassifier(max_depth=1)
    model = IncrementalExtrinsicClassifier(
        stump, extrinsic_features=["spy"], order=[7, 5, 9, 0], n_jobs=1
    )
    claims = model.fit(X, y).predict_claims(X)
    np.testing.assert_array_equal(np.concatenate(member_calls[:10]), y == 7)
    np.testing.assert_array_equal(np.concatenate(member_calls[-40::4]), claims[:, 0])
    assert f1_score(y == 7, claims[:, 0]) < 0.7


def test_incremental_classifier_train_on_predictions_uses_out_of_fold_members(member_calls):
    X, y = make_strips(30, 0)
    # A full tree would reproduce its own training labels.
    make_classifier(extrinsic_features=["spy"], order=[7, 5, 9, 0], train_on="predictions").fit(
        X, y
    )
    assert f1_score(y == 7, np.concatenate(member_calls[:30])) < 0.5


def test_incremental_classifier_rejects_non_finite_plugin_output(member_calls):
    X = Superpixels([Image([[0, 1]])], [[[0, 1]]])
    with pytest.raises(ValueError, match="'spy' must return 2 rows of finite numbers"):
        make_classifier(extrinsic_features=["spy"]).fit(X, [0, 1])


def test_extrinsic_features_match_known_values():
    X = Superpixels([Image(np.zeros((1, 6)), spacing=2)], [[[0, 0, 0, 1, 2, 3]]])
    members = np.array([True, True, False, False])
    offset, adjacency, distance = (
        plugins.load("extrinsic_features", name)(X, members)
        for name in ("offset", "adjacency", "distance")
    )
    assert offset.tolist() == [[0, -1], [0, 3], [0, 5], [0, 7]]
    assert adjacency.tolist() == [True, True, True, False]
    assert distance.tolist() == [0, 0, 2, 4]


@pytest.mark.parametrize(("absent", "expected"), [((), [0, 5, 7, 9]), ((0, 1, 2), [0])])
def test_incremental_classifier_forces_only_classes_in_every_image(absent, expected):
    model = make_classifier(extrinsic_features=["offset", "distance"], order=[9, 7, 5, 0])
    model.fit(*make_strips(30, 0, absent))
    X, _ = make_strips(1, 1, absent=[0])
    assert np.unique(model.predict(X)).tolist() == expected
    assert sorted(model.order_[model.predict_claims(X).any(axis=0)]) == expected


@pytest.mark.parametrize("n_images", [1, 2])
def test_incremental_classifier_few_images_and_unlabeled_rows(n_images):
    X, y = make_strips(n_images, 0, absent=[1])
    rows = (y > 0) | (np.arange(len(y)) % 2 == 0)
    model = IncrementalExtrinsicClassifier(SVC(), order="cv", train_on="predictions")
    assert model.fit(X[rows], y[rows]).predict_proba(X).shape == (len(X), 4)


def test_incremental_classifier_in_grid_search():
    grid = {"order": [[0, 5, 7, 9], [9, 7, 5, 0]], "final_estimator__max_depth": [1, None]}
    model = make_classifier(final_estimator=DecisionTreeClassifier())
    search = GridSearchCV(model, grid, cv=ImageKFold(2)).fit(*make_strips(40, 0))
    assert search.best_score_ == 1


def test_find_best_threshold_maximizes_dice():
    rng = np.random.default_rng(0)
    scores, sizes = rng.integers(0, 20, 200) / 20, rng.integers(1, 9, 200)
    y_true = scores + rng.normal(0, 0.2, 200) > 0.8
    dice = [f1_score(y_true, scores > t, sample_weight=sizes) for t in np.unique(scores)]
    threshold = find_best_threshold(scores, y_true, sizes)
    assert f1_score(y_true, scores > threshold, sample_weight=sizes) == max(dice)


def test_sample_rows_prioritizes_rare_classes_and_neighbors():
    X = Superpixels([Image(np.zeros((1, 4000)))], [[np.arange(4000)]])
    target = (np.arange(4000) % 200 == 100).astype(int)
    is_sampled = np.isin(np.arange(4000), sample_rows(target, X.adjacency, 400, 0))
    assert is_sampled.sum() == 400
    assert (
        is_sampled[100::200].all()
        and is_sampled[101::200].mean() > 0.8 > 0.2 > is_sampled[::200].mean()
    )


@pytest.mark.parametrize(
    "options",
    [
        {"order": "best"},
        {"order": [9, 7, 5]},
        {"order": [9, 9, 7, 5, 0]},
        {"train_on": "invalid"},
        {"extrinsic_features": "offset"},
        {"extrinsic_features": ["angle"]},
        {"cv": 1},
        {"max_rows": 0},
        {"n_neighbors": 0},
    ],
)
def test_incremental_classifier_rejects_invalid_parameters(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make_classifier(**options).fit(*make_strips(3, 0))


def test_incremental_classifier_rejects_array_and_unfitted_use():
    X, y = make_strips(2, 0)
    with pytest.raises(TypeError, match="WatershedSampler"):
        make_classifier().fit(X.centers, y)
    with pytest.raises(NotFittedError):
        make_classifier().predict(X)


def test_incremental_classifier_order_error_rate_differs_from_dice():
    rng = np.random.default_rng(0)
    y = rng.choice(3, 1200, p=[0.49, 0.49, 0.02])
    intensities = ((y == 1) ^ (rng.random(1200) < 0.1)).reshape(20, 1, 60)
    X = Superpixels([Image(intensity) for intensity in intensities], [[np.arange(60)]] * 20)
    model = IncrementalExtrinsicClassifier(DecisionTreeClassifier(max_depth=1), cv=10)
    assert model.set_params(order="error_rate").fit(X, y).order_[0] == 2
    assert model.set_params(order="cv").fit(X, y).order_[0] != 2


def test_incremental_classifier_after_pipeline_transformers():
    X, y = make_strips(30, 0)
    X_test, _ = make_strips(5, 1)
    X_test = X_test[np.random.default_rng(0).permutation(len(X_test))]
    steps = SuperpixelFeatureExtractor(), StandardScaler()
    nested = make_classifier(features=make_pipeline(*steps)).fit(X, y)
    pipeline = fit_with_metadata(make_pipeline(*steps, make_classifier()), X, y, superpixels=X)
    np.testing.assert_array_equal(
        pipeline.predict(X_test, superpixels=X_test), nested.predict(X_test)
    )
    actual = class_probabilities(pipeline, X_test, nested.classes_)
    np.testing.assert_array_equal(actual, nested.predict_proba(X_test))
    with pytest.raises(ValueError, match="superpixels="):
        pipeline[-1].predict(pipeline[:-1].transform(X_test))


def test_incremental_classifier_holds_out_patients_together(monkeypatch):
    X, y = make_strips(6, 0)
    patients = np.array(list("abcbac"))[X.groups]
    folds = []
    split = _training.held_out_folds
    monkeypatch.setattr(
        _training, "held_out_folds", lambda *a: folds.extend(split(*a)) or split(*a)
    )
    make_classifier(train_on="predictions").fit(X, y, patients)
    assert {tuple(np.unique(X.groups[test])) for _, test in folds} == {(0, 4), (1, 3), (2, 5)}


def test_incremental_classifier_paper_setting_separates_nested_discs():
    images, masks = make_nested_discs(36, (128, 128), random_state=1)
    labels = [mask.array for mask in masks]
    sample = WatershedSampler(50).fit(images, labels).sample(images, labels, np.arange(1, 9))
    X, y, is_test = sample.rows, sample.y, sample.rows.groups >= 28

    def compute_rate(**params):
        order = [3, 5, 6, 4, 8, 7, 1, 2]
        model = IncrementalExtrinsicClassifier(KNeighborsClassifier(3), order=order, **params)
        y_pred = model.fit(X[~is_test], y[~is_test]).predict(X[is_test])
        return balanced_accuracy_score(y[is_test], y_pred, sample_weight=sample.weights[is_test])

    assert compute_rate() > max(0.93, compute_rate(extrinsic_weight=None, n_refinements=0) + 0.03)


@pytest.mark.parametrize(("weight", "expected"), [(0.5, 0.25 * 6), (9, 24), (None, 24)])
def test_join_features_limits_extrinsic_variance(weight, expected):
    values = StandardScaler().fit_transform(np.random.default_rng(0).normal(size=(20, 30)))
    variances = join_features(np.split(values, [6, 9], axis=1), weight).var(axis=0)
    assert [variances[:6].sum(), variances[6:].sum()] == pytest.approx([6, expected])


def test_incremental_classifier_accepts_functions_on_worker_processes():
    def compute_scores(adjacency, n_jobs):
        model = make_classifier(extrinsic_features=[adjacency, "centroid_distance"])
        return cross_val_score(model, *make_strips(30, 0), cv=ImageKFold(2), n_jobs=n_jobs)

    scores = compute_scores(lambda table, members: table.adjacency @ members, 2)
    np.testing.assert_array_equal(scores, compute_scores("adjacency", None))
    assert np.isfinite(scores).all()
