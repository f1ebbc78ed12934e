"""What save_model rejects or omits, and models that need plugins."""

import errno
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sksegment import Image, load_model, plugins, save_model
from sksegment.persistence import read_model_header


class CustomEstimator(BaseEstimator):
    def __init__(self, size=1):
        self.size = size


class Derived(GaussianNB):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "the.model"


@pytest.mark.parametrize(
    ("model", "location"),
    [
        (make_pipeline(FunctionTransformer(lambda x: x)), r"FunctionTransformer\.func .*lambda"),
        (make_pipeline(CustomEstimator()), r"Pipeline\.steps .*CustomEstimator"),
        (Derived(), "Derived"),
        (DummyClassifier(constant=Path("scan.nii")), "Path"),
    ],
)
def test_save_model_reports_unsupported_value_and_fix(model, location, path):
    path.write_text("previous")
    with pytest.raises(TypeError, match=rf"{location}.*plugins\.register"):
        save_model(model, path)
    assert path.read_text() == "previous"


def test_save_model_rejects_swapped_arguments_and_cycles(path):
    with pytest.raises(TypeError, match=r"save_model\(model, path\)"):
        save_model(path, GaussianNB())
    model = GaussianNB()
    model.itself_ = [model]
    with pytest.raises(TypeError, match="contains itself"):
        save_model(model, path)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_save_model_failure_keeps_previous_file(path, error, monkeypatch):
    save_model(DummyClassifier(constant=1), path)

    def raise_error(*args, **kwargs):
        raise error

    monkeypatch.setattr(np.lib.format, "write_array", raise_error)
    with pytest.raises(type(error)):
        save_model(DummyClassifier(constant=np.ones(3)), path)
    assert list(path.parent.iterdir()) == [path]
    assert load_model(path).constant == 1


def test_save_model_omits_names_headers_and_cache_paths(path):
    image = Image(np.ones((2, 3, 4)), (1, 2), channel_axis=0, name="SECRET", header={"a": "SECRET"})
    save_model(make_pipeline(DummyClassifier(constant=image), memory="/SECRET"), path)
    assert b"SECRET" not in path.read_bytes()
    assert repr(load_model(path)[0].constant) == repr(image)


def test_load_model_requires_manually_registered_class(path):
    plugins.register("estimators", "mine", CustomEstimator)
    try:
        save_model(CustomEstimator(size=3), path)
        assert load_model(path).size == 3
    finally:
        plugins.unregister("estimators", "mine")
    with pytest.raises(ImportError, match=r"plugins\.register\('estimators', 'mine'"):
        load_model(path)


def test_load_model_new_parameter_takes_default(path):
    class ExtendedEstimator(CustomEstimator):
        def __init__(self, size=1, extra="new"):
            self.size, self.extra = size, extra

    try:
        plugins.register("estimators", "mine", CustomEstimator)
        save_model(CustomEstimator(size=3), path)
        plugins.register("estimators", "mine", ExtendedEstimator)
        assert load_model(path).get_params() == {"size": 3, "extra": "new"}
    finally:
        plugins.unregister("estimators", "mine")


def test_read_model_header_returns_description(path):
    save_model(GaussianNB(), path, description="Knees, 1.5 T, Zürich")
    assert read_model_header(path)["description"] == "Knees, 1.5 T, Zürich"
    assert read_model_header(Path(__file__).parent / "stored/auto_1.model")["description"] == ""
