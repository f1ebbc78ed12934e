import numpy as np
import pytest
from sklearn.base import is_classifier
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

from sksegment import (
    ApproximateKNeighborsClassifier,
    CascadeClassifier,
    GaussianSVC,
    Segmenter,
    WatershedSampler,
    load_model,
    plugins,
    sample_voxels,
    save_model,
)
from sksegment.cascade._named_stages import load_stage


@pytest.fixture(scope="module")
def rows():
    return make_classification(900, 6, weights=[0.85], flip_y=0, class_sep=2.5, random_state=1)


@pytest.mark.parametrize("name", plugins.names("stages"))
def test_load_stage_built_ins_are_classifiers(name):
    assert is_classifier(load_stage(name))


def test_cascade_classifier_names_equal_objects(rows):
    named = CascadeClassifier("knn", "gaussian_svc", sensitivity=0.9).fit(*rows)
    stages = ApproximateKNeighborsClassifier(), GaussianSVC()
    expected = CascadeClassifier(*stages, sensitivity=0.9).fit(*rows).predict_proba(rows[0])
    np.testing.assert_allclose(named.predict_proba(rows[0]), expected, atol=1e-2)
    assert named.screened_out_ > 0.5


def test_cascade_classifier_grid_search_over_names_and_their_parameters(rows):
    grid = {"screener": ["logistic", "passthrough"], "final_estimator__C": [1e-4, 1]}
    cascade = CascadeClassifier("knn", "gaussian_svc")
    search = GridSearchCV(cascade, grid, cv=2, error_score="raise").fit(*rows)
    scores = search.cv_results_["mean_test_score"].reshape(2, 2)  # By C, then by screener.
    assert scores[0, 1] == pytest.approx(0.85, abs=0.01)
    assert scores[1].min() > 0.95


@pytest.mark.parametrize("sampler", [None, WatershedSampler(60)])
def test_cascade_classifier_named_stages_get_features_on_lazy_tables(sampler, blobs, tmp_path):
    images, labels = blobs(5, (30, 28))
    cascade = CascadeClassifier("logistic", "gaussian_svc", refit_transformers=False)
    segmenter = Segmenter(cascade, sampler, random_state=0).set_params(estimator__screener__C=2)
    save_model(segmenter.fit(images[1:], labels[1:]), tmp_path / "model")
    assert segmenter.estimator_.screener_[-1].C == 2
    assert load_model(tmp_path / "model").score(images[:1], labels[:1]) > 0.85


def test_cascade_classifier_network_stage_after_random_sampler(blobs):
    make_pipeline = pytest.importorskip("imblearn.pipeline").make_pipeline
    sampler = pytest.importorskip("imblearn.under_sampling").RandomUnderSampler(random_state=0)
    X, y, groups = sample_voxels(*blobs(3, (20, 20)), random_state=0)
    cascade = CascadeClassifier("cnn", "logistic", sensitivity=0.7, cv=2, random_state=0)
    cascade.set_params(screener__max_epochs=1, screener__patch_size=8)
    pipeline = make_pipeline(sampler, cascade).fit(X, y, cascadeclassifier__groups=groups)
    assert type(cascade.screener_).__name__ == "PatchCNN"
    assert pipeline.score(X, y) > 0.8


def test_cascade_classifier_plugin_stage_is_required_by_model_file(rows, tmp_path):
    plugins.register("stages", "bayes", GaussianNB)
    plugins.register("stages", "returns_none", lambda: None)
    try:
        save_model(CascadeClassifier("bayes", "logistic").fit(*rows), tmp_path / "model")
        with pytest.raises(plugins.PluginError, match="must return a classifier"):
            CascadeClassifier("returns_none", "logistic").fit(*rows)
    finally:
        plugins.unregister("stages", "bayes")
        plugins.unregister("stages", "returns_none")
    with pytest.raises(ImportError, match=r"'bayes' \(stages\)"):
        load_model(tmp_path / "model")
    with pytest.raises(ValueError, match=r"'bayes' is not one of the installed stages: .*knn"):
        CascadeClassifier("bayes", "logistic").fit(*rows)
