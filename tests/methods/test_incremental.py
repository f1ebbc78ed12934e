import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from sksegment import (
    CascadeClassifier,
    ImageKFold,
    IncrementalExtrinsicClassifier,
    Segmenter,
    WatershedSampler,
    load_model,
    make_segmenter,
    save_model,
)
from sksegment.incremental import SuperpixelFeatureExtractor
from sksegment.testing import check_segmenter

FAST_PARAMS = {
    "incremental": {"estimator__estimator__max_iter": 8, "sampler__n_segments": 400},
    "atlas": {"max_iter": 5, "mesh_size": 2, "n_samples": 1500},
}


@pytest.mark.parametrize("shape", [(48, 40), (20, 22, 18)])
@pytest.mark.parametrize("method", FAST_PARAMS)
def test_make_segmenter_incremental_and_atlas_are_reproducible_and_round_trip(
    blobs, tmp_path, method, shape
):
    (image, *images), (y_true, *labels) = blobs(7, shape, values=(200, 500))
    segmenter = make_segmenter(method).set_params(random_state=0, **FAST_PARAMS[method])
    assert segmenter.fit(images, labels).score([image], [y_true]) > 0.75
    save_model(segmenter, tmp_path / "model")
    (expected,) = segmenter.predict_proba([image])
    for duplicate in (load_model(tmp_path / "model"), clone(segmenter).fit(images, labels)):
        np.testing.assert_array_equal(duplicate.predict_proba([image])[0].array, expected.array)


@pytest.mark.parametrize("method", FAST_PARAMS)
def test_make_segmenter_incremental_and_atlas_pass_check_segmenter(method):
    check_segmenter(make_segmenter(method).set_params(**FAST_PARAMS[method]), ndim=2)


def test_incremental_classifier_after_transformers_in_segmenter(blobs, tmp_path):
    images, labels = blobs(5, (48, 40), values=(1, 2))
    classifier = IncrementalExtrinsicClassifier(DecisionTreeClassifier(), train_on="predictions")
    estimator = make_pipeline(SuperpixelFeatureExtractor(), StandardScaler(), classifier)
    segmenter = Segmenter(estimator, WatershedSampler(30), random_state=0).fit(
        images[1:], labels[1:]
    )
    save_model(segmenter, tmp_path / "model")
    assert load_model(tmp_path / "model").score(images[:1], labels[:1]) > 0.8


@pytest.mark.parametrize(
    "wrap",
    [
        lambda classifier: CascadeClassifier(classifier, classifier, cv=2),
        lambda classifier: GridSearchCV(classifier, {"n_neighbors": [3]}, cv=ImageKFold(2)),
    ],
)
def test_incremental_classifier_in_meta_estimators(blobs, wrap):
    images, labels = blobs(5, (48, 40))
    estimator = wrap(IncrementalExtrinsicClassifier(DecisionTreeClassifier()))
    segmenter = Segmenter(estimator, WatershedSampler(30), random_state=0).fit(
        images[1:], labels[1:]
    )
    assert segmenter.score(images[:1], labels[:1]) > 0.8
