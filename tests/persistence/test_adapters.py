"""Classifiers of other libraries are stored through adapters, and callbacks are omitted."""

import numpy as np
import pytest
from sklearn.callback import ProgressBar
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sksegment import (
    PatchCNN,
    Segmenter,
    VoxelFeatureExtractor,
    Voxels,
    load_model,
    plugins,
    save_model,
)
from sksegment.persistence import Adapter

X = np.random.default_rng(0).random((60, 3), dtype=np.float32)
Y = (X.sum(axis=1) > 1.5).astype(np.int64)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "the.model"


@pytest.fixture
def register():
    yield plugins.register
    for group in ("estimators", "adapters"):
        for name, package in plugins.providers(group).items():
            if package is None:
                plugins.unregister(group, name)


def test_save_model_lightgbm_after_following_error_messages(path, register, blobs):
    lightgbm = pytest.importorskip("lightgbm")
    images, labels = blobs(3, (20, 20), values=(1, 2))
    trees = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)
    rows = make_pipeline(VoxelFeatureExtractor([1], ["smoothed"]), trees)
    model = Segmenter(rows).fit(images, labels)
    with pytest.raises(TypeError, match=r"LGBMClassifier.*register\('estimators'"):
        save_model(model, path)
    register("estimators", "LGBMClassifier", lightgbm.LGBMClassifier)
    with pytest.raises(TypeError, match=r"Booster.*Adapter"):
        save_model(model, path)
    booster = lightgbm.Booster
    adapter = Adapter(booster, booster.model_to_string, lambda text: booster(model_str=text))
    register("adapters", "lightgbm_booster", adapter)
    save_model(model, path)
    _, expected = model.predict_image(images[0], probabilities=True)
    _, actual = load_model(path).predict_image(images[0], probabilities=True)
    np.testing.assert_array_equal(actual.array, expected.array)
    plugins.unregister("adapters", "lightgbm_booster")
    with pytest.raises(ImportError, match=r"register\('adapters', 'lightgbm_booster'"):
        load_model(path)


def make_net(**options):
    import torch
    from skorch import NeuralNetClassifier

    module = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Softmax(-1))
    return NeuralNetClassifier(module, max_epochs=2, verbose=0, **options)


def pack_net(net):
    weights = {name: tensor.numpy() for name, tensor in net.module_.state_dict().items()}
    return {"classes": net.classes_, "weights": weights}


def unpack_net(packed):
    import torch

    net = make_net(classes=packed["classes"]).initialize()
    net.module_.load_state_dict({k: torch.as_tensor(v) for k, v in packed["weights"].items()})
    return net


@pytest.fixture
def callbacks():
    pytest.importorskip("torch")
    from skorch.callbacks import EarlyStopping

    return [EarlyStopping()]


def test_save_model_skorch_net_through_adapter(path, register, callbacks):
    net = make_net(callbacks=callbacks).fit(X, Y)
    register("adapters", "net", Adapter(type(net), pack_net, unpack_net))
    save_model(net, path)
    np.testing.assert_array_equal(load_model(path).predict_proba(X), net.predict_proba(X))


def test_save_model_omits_network_callbacks(path, blobs, callbacks):
    images, labels = blobs(3, (16, 16))
    rows = Voxels(images, [np.arange(256)] * 3)
    y = np.concatenate([mask.array.ravel() for mask in labels])
    network = PatchCNN(width=2, max_epochs=1, steps_per_epoch=1, callbacks=callbacks).fit(rows, y)
    save_model(network, path)
    loaded = load_model(path)
    assert network.callbacks is callbacks
    assert loaded.callbacks is None
    np.testing.assert_array_equal(loaded.predict_proba(rows), network.predict_proba(rows))


def test_save_model_omits_scikit_learn_callbacks(path):
    model = LogisticRegression().fit(X, Y).set_callbacks(ProgressBar())
    save_model(model, path)
    np.testing.assert_array_equal(load_model(path).predict(X), model.predict(X))
