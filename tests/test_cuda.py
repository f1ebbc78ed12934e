"""On a GPU, each estimator that takes a `device` agrees with the CPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from sksegment import load_model, make_segmenter, save_model
from sksegment.cascade import ApproximateKNeighborsClassifier, GaussianSVC
from sksegment.core import Segmentation

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def predict_probabilities(model, image):
    return model.predict_proba([image])[0].array


def test_gaussian_svc_matches_scikit_learn():
    X, y = make_classification(4000, random_state=0)
    expected = SVC(gamma=0.05).fit(X[:3000], y[:3000]).decision_function(X[3000:])
    svm = GaussianSVC(gamma=0.05, device="cuda").fit(X[:3000], y[:3000])
    assert_allclose(svm.decision_function(X[3000:]), expected, atol=1e-2)


def test_kneighbors_matches_scikit_learn():
    X, y = make_classification(4000, random_state=0)
    expected = KNeighborsClassifier(15).fit(X[:3000], y[:3000]).predict_proba(X[3000:])
    knn = ApproximateKNeighborsClassifier(15, device="cuda").fit(X[:3000], y[:3000])
    assert_allclose(knn.predict_proba(X[3000:]), expected, atol=1e-6)


@pytest.mark.parametrize("method", ["cnn", "triplanar", "sccnn"])
def test_patch_network_matches_cpu(method, blobs):
    images, labels = blobs(4, (40, 44) if method == "cnn" else (20, 22, 18))
    model = make_segmenter(method, estimator__max_epochs=5, estimator__device="cuda")
    on_gpu = predict_probabilities(model.fit(images[1:], labels[1:]), images[0])
    assert model.score(images[:1], labels[:1]) > 0.8
    model.estimator_.set_params(device="cpu")
    assert_allclose(predict_probabilities(model, images[0]), on_gpu, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "spacing", "params"),
    [
        ((40, 44), 1, {}),
        ((32, 32, 8), (1, 1, 6), {"n_neighbors": 1, "edge_weight": 1}),
        ((20, 22, 18), 1, {}),
        ((48, 48, 40), 1, {"crop_shape": (12, 12, 12), "screen_from": 3}),
    ],
)
def test_unet_repeats_and_matches_cpu(shape, spacing, params, blobs, tmp_path):
    images, labels = blobs(5, shape, (1, 2), spacing)
    model = make_segmenter(device="cuda", precision="float32", effort=0.7, **params)
    on_gpu = predict_probabilities(model.fit(images[1:], labels[1:]), images[0])
    assert model.score(images[:1], labels[:1]) > 0.8
    again = clone(model).set_params(n_jobs=1).fit(images[1:], labels[1:])
    assert_array_equal(predict_probabilities(again, images[0]), on_gpu)
    save_model(model, tmp_path / "gpu.model")
    loaded = load_model(tmp_path / "gpu.model").set_params(device="cpu")
    assert_allclose(predict_probabilities(loaded, images[0]), on_gpu, atol=1e-4)


def test_unet_overlaps_self_training_and_warm_start(blobs):
    images, labels = blobs(6, (40, 44), (1, 2))
    regions = [Segmentation.from_masks(m, {1: m.array > 0, 2: m.array == 2}) for m in labels]
    model = make_segmenter(device="cuda", precision="bfloat16")
    model.fit(images[1:], [*regions[1:4], None, None])
    model.set_params(warm_start=True).fit(images[1:], regions[1:])
    (mask,) = model.predict(images[:1])
    for value in 1, 2:
        assert np.mean(mask.mask(value) == regions[0].mask(value)) > 0.97
