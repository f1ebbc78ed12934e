"""Models that earlier releases wrote still load and give the same masks."""

from pathlib import Path

import numpy as np
import pytest
import sklearn
from packaging.version import Version
from sklearn.base import clone

from sksegment import Image, load_model, metrics, save_model
from sksegment.core import class_probabilities

pytestmark = pytest.mark.filterwarnings("ignore:.*was saved with scikit-learn")

STORED_DIRECTORY = Path(__file__).parent / "stored"
STORED_MODELS = sorted(STORED_DIRECTORY.glob("*.model"))


@pytest.mark.parametrize("path", STORED_MODELS, ids=lambda path: path.stem)
def test_load_model_reproduces_stored_predictions(path):
    if path.stem.startswith("atlas"):
        pytest.importorskip("SimpleITK")
    model = load_model(path)
    with np.load(path.with_suffix(".npz")) as stored:
        scan = Image(stored["scan"], affine=stored["affine"])
        mask, probabilities = model.predict_image(scan, probabilities=True)
        np.testing.assert_allclose(probabilities.array, stored["probabilities"], atol=2e-3)
        np.testing.assert_array_equal(mask.array, stored["mask"])
        assert metrics.dice(stored["truth"], mask.array) > 0.8
    assert mask.label_names == {3: "bright", 7: "dark"}
    assert bool(mask.overlaps()) == ("nested" in path.stem)
    assert repr(clone(model)) == repr(model)


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::FutureWarning"
)
@pytest.mark.parametrize("release", ["1_9", "1_10"])
def test_load_model_scikit_learn_estimators_from_other_release(release):
    stored = load_model(STORED_DIRECTORY / "scikit_learn" / f"{release}.model").constant
    X = stored["X"]
    for model, expected in stored["pairs"]:
        actual = class_probabilities(model, X, model.classes_)
        np.testing.assert_allclose(actual, expected, atol=1e-6, err_msg=repr(model))
        assert repr(clone(model)).startswith(type(model).__name__)
        if is_not_newer(release):
            assert clone(model).fit(X, stored["y"]).predict(X).shape == stored["y"].shape


def is_not_newer(release):
    return Version(release.replace("_", ".")) <= Version(sklearn.__version__)


@pytest.mark.parametrize("name", ["auto_1", "sccnn_1"])
def test_load_model_cuda_network_predicts_on_cpu(name, tmp_path):
    model = load_model(STORED_DIRECTORY / f"{name}.model")
    getattr(model, "estimator_", model).set_params(device="cuda:99")
    save_model(model, tmp_path / "gpu.model")
    with np.load(STORED_DIRECTORY / f"{name}.npz") as stored:
        scan = Image(stored["scan"], affine=stored["affine"])
        (mask,) = load_model(tmp_path / "gpu.model").predict([scan])
        np.testing.assert_array_equal(mask.array, stored["mask"])
