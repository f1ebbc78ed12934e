import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from sksegment import (
    SCCNN,
    CascadeClassifier,
    PatchCNN,
    PatchExtractor,
    PerceptronClassifier,
    Segmenter,
    TriplanarCNN,
    Voxels,
    load_model,
    make_segmenter,
    save_model,
)
from sksegment.core import Cancelled, watch_progress
from sksegment.testing import check_segmenter, check_voxel_estimator


@pytest.mark.parametrize(
    ("method", "shape"), [("cnn", (24, 26)), ("triplanar", (14, 16, 12)), ("sccnn", (24, 26))]
)
def test_make_segmenter_networks_fit_and_round_trip(blobs, method, shape, tmp_path):
    images, labels = blobs(7, shape, values=(3, 200))
    fast_params = {"estimator__max_epochs": 1, "estimator__steps_per_epoch": 100}
    segmenter = make_segmenter(method, random_state=0, **fast_params).fit(images[1:], labels[1:])
    assert segmenter.score(images[:1], labels[:1]) > 0.8
    save_model(segmenter, tmp_path / "model.sks")
    actual, expected = (
        model.predict_proba(images[:1])[0].array
        for model in (load_model(tmp_path / "model.sks"), segmenter)
    )
    assert_array_equal(actual, expected)


def test_cascade_classifier_with_networks_and_mrf(blobs):
    images, labels = blobs(5, (24, 26))
    fast_params = {"patch_size": 8, "max_epochs": 1, "steps_per_epoch": 50}
    cascade = CascadeClassifier(
        PatchCNN(**fast_params), SCCNN(neighborhood_size=5, **fast_params), cv=2
    )
    segmenter = Segmenter(cascade, postprocess=["mrf"], refit=False, random_state=0)
    segmenter.fit(images[1:], labels[1:])
    assert isinstance(segmenter.estimator_.final_estimator_, SCCNN)
    assert segmenter.score(images[:1], labels[:1]) > 0.85


def test_patch_cnn_uses_second_channel(blobs):
    images, labels = blobs(4, (24, 26))
    noise = np.random.default_rng(0).normal(size=(4, 24, 26))
    two_channel_images = [
        np.stack([n, image.array]) for n, image in zip(noise, images, strict=True)
    ]
    segmenter = Segmenter(PatchCNN(max_epochs=5), channel_axis=0, refit=False, random_state=0)
    assert (
        clone(segmenter)
        .fit(two_channel_images[1:], labels[1:])
        .score(two_channel_images[:1], labels[:1])
        > 0.85
    )


@pytest.mark.parametrize(
    "estimator",
    [
        PatchExtractor(5),
        PatchCNN(patch_size=8, max_epochs=1, whitening="patch"),
        TriplanarCNN(patch_size=12, max_epochs=1, steps_per_epoch=3),
    ],
)
def test_check_voxel_estimator_accepts_neural_estimators(estimator):
    check_voxel_estimator(estimator)


def test_make_segmenter_sccnn_passes_check_segmenter():
    check_segmenter(make_segmenter("sccnn", estimator__max_epochs=5), ndim=2)


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("cnn", {"estimator__max_epochs": 2, "estimator__steps_per_epoch": 60}),
        ("perceptron", {"estimator__classifier__hidden_layer_sizes": (16,)}),
    ],
)
def test_segmenter_warm_start_adds_class_after_load_model(blobs, tmp_path, method, params):
    images, labels = blobs(5, (24, 26), values=(1, 2))
    initial_masks = [np.where(mask.array == 1, 1, 0) for mask in labels[1:]]
    save_model(make_segmenter(method, **params).fit(images[1:], initial_masks), tmp_path / "model")
    segmenter = load_model(tmp_path / "model").set_params(warm_start=True)
    segmenter.fit(images[1:], labels[1:])
    assert segmenter.classes_.tolist() == [0, 1, 2]
    assert segmenter.score(images[:1], labels[:1]) > 0.8


@pytest.mark.parametrize(
    "classifier",
    [PerceptronClassifier((4,)), PatchCNN(patch_size=4, max_epochs=3, steps_per_epoch=2)],
)
def test_fit_cancelled_preserves_previous_network(classifier):
    voxels = Voxels.from_image(np.random.default_rng(0).normal(size=(8, 8)))
    X = PatchExtractor(4, flatten=True).fit_transform(voxels)
    classifier = clone(classifier).set_params(warm_start=True).fit(X, np.arange(64) % 2)
    previous = classifier.predict_proba(X)
    cancel = threading.Event()
    with (
        pytest.raises(Cancelled),
        watch_progress(lambda _, done, __: done and cancel.set(), cancel),
    ):
        classifier.fit(X, np.arange(64) % 3)
    assert classifier.classes_.tolist() == [0, 1]
    assert_array_equal(classifier.predict_proba(X), previous)
