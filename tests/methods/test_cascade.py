import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from sksegment import (
    CascadeClassifier,
    GaussianSVC,
    GaussianSVCSearch,
    Segmenter,
    VoxelFeatureExtractor,
    load_model,
    make_segmenter,
    plugins,
    save_model,
)
from sksegment.metrics import mean_dice

SEARCH = GaussianSVCSearch(Cs=(1,), gamma_factors=(4,), foreground_weights=(1, 1.5), cv=2)


@pytest.mark.parametrize(
    ("method", "shape", "params"),
    [
        ("knn", (48, 44), {}),
        ("cascade", (20, 22, 18), {}),
        ("cascade", (48, 44), {"estimator__final_estimator__svm": SEARCH}),
    ],
)
def test_make_segmenter_knn_and_cascade_fit_and_round_trip(method, shape, params, blobs, tmp_path):
    images, labels = blobs(5, shape, values=(3, 200))
    selector_path = "estimator__screener__select" if method == "cascade" else "estimator__select"
    fast_params = {f"{selector_path}__max_rows": 400, f"{selector_path}__n_features_to_select": 8}
    segmenter = make_segmenter(method, random_state=0, **fast_params, **params)
    masks = segmenter.fit(images[:4], labels[:4]).predict(images[4:])
    assert mean_dice(labels[4:], masks) > 0.85
    save_model(segmenter, tmp_path / "model")
    (reloaded_mask,) = load_model(tmp_path / "model").predict(images[4:])
    np.testing.assert_array_equal(reloaded_mask.array, masks[0].array)


def test_make_segmenter_rejects_method_without_estimator():
    plugins.register("methods", "returns_none", lambda: None)
    try:
        with pytest.raises(plugins.PluginError, match="'returns_none' must return an estimator"):
            make_segmenter("returns_none")
    finally:
        plugins.unregister("methods", "returns_none")


def test_cascade_classifier_after_imblearn_sampler(blobs, tmp_path):
    make_pipeline = pytest.importorskip("imblearn.pipeline").make_pipeline
    sampler = pytest.importorskip("imblearn.under_sampling").RandomUnderSampler()
    images, labels = blobs(5, (30, 28))
    cascade = CascadeClassifier(GaussianNB(), GaussianSVC())
    pipeline = make_pipeline(
        VoxelFeatureExtractor([1], ["intensity", "smoothed"]), sampler, cascade
    )
    segmenter = Segmenter(pipeline, random_state=0).fit(images[1:], labels[1:], groups=list("aabc"))
    save_model(segmenter, tmp_path / "model")
    assert load_model(tmp_path / "model").score(images[:1], labels[:1]) > 0.9


@pytest.mark.parametrize("method", plugins.names("methods"))
def test_make_segmenter_default_random_state_is_zero(method):
    assert make_segmenter(method).random_state == 0
