"""Damaged, unrelated, too new or edited files are rejected, and no code in them runs."""

import hashlib
import io
import json
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from sksegment import (
    ApproximateKNeighborsClassifier,
    GaussianSVC,
    PerceptronClassifier,
    load_model,
    save_model,
)
from sksegment.persistence import FORMAT_VERSION, ModelFileError, read_model_header

X = np.random.default_rng(0).random((60, 3))
Y = (X.sum(axis=1) > 1.5).astype(int)


class ModelFileEditor:
    """Reads a saved model's members, and writes them back with a valid checksum."""

    def __init__(self, model, path):
        if model is not None:
            save_model(model, path)
        self.path = path
        with zipfile.ZipFile(path) as archive:
            self.members = {name: archive.read(name) for name in archive.namelist()}
        self.header = json.loads(self.members["sksegment.json"])
        self.objects = json.loads(self.members["objects.json"])
        self.state = self.objects[-1]["state"]

    def read_arrays(self):
        names = [name for name in self.members if name.endswith(".npy")]
        return {name: np.load(io.BytesIO(self.members[name])) for name in names}

    def set_array(self, name, array):
        stream = io.BytesIO()
        np.lib.format.write_array(stream, array, (2, 0))
        self.members[name] = stream.getvalue()

    def save_and_load(self, compression=zipfile.ZIP_STORED):
        self.members["sksegment.json"] = json.dumps(self.header)
        self.members["objects.json"] = json.dumps(self.objects)
        with zipfile.ZipFile(self.path, "w", compression) as archive:
            archive.comment = bytes(64)
            for name, content in self.members.items():
                archive.writestr(name, content)
        body = self.path.read_bytes()[:-64]
        self.path.write_bytes(body + hashlib.sha256(body).hexdigest().encode())
        return load_model(self.path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "the.model"


@pytest.fixture
def editor(path):
    return ModelFileEditor(GaussianNB().fit(X, Y), path)


class UnpickleDetector:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_load_model_accepts_rewritten_file(editor):
    np.testing.assert_array_equal(
        editor.save_and_load().predict(X), GaussianNB().fit(X, Y).predict(X)
    )


def test_load_model_rejects_flipped_bit_or_truncation(path):
    save_model(DummyClassifier().fit(X, Y), path)
    content = path.read_bytes()
    for offset in range(len(content)):
        flipped = bytearray(content)
        flipped[offset] ^= 1 << offset % 8
        for damaged in (flipped, content[:offset]):
            path.write_bytes(damaged)
            with pytest.raises(ModelFileError, match=r"the\.model is (truncated or altered|not a)"):
                load_model(path)


def test_load_model_rejects_pickle_and_other_zip(path, tmp_path):
    path.write_bytes(pickle.dumps(UnpickleDetector(tmp_path / "ran")))
    np.savez(tmp_path / "other.npz", X)
    for file in (path, tmp_path / "other.npz"):
        with pytest.raises(ModelFileError, match="is not a sksegment model"):
            load_model(file)
    assert not (tmp_path / "ran").exists()


def test_load_model_rejects_newer_format(editor):
    editor.header["format_version"] = FORMAT_VERSION + 1
    with pytest.raises(ModelFileError, match="upgrade sksegment"):
        editor.save_and_load()


def test_load_model_rejects_pickled_array(editor, tmp_path):
    editor.set_array("arrays/0.npy", np.array([UnpickleDetector(tmp_path / "ran")]))
    with pytest.raises(ModelFileError, match="not of plain numbers"):
        editor.save_and_load()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "name",
    [
        "pathlib.Path",
        "this.s",
        "sklearn.pipeline.Parallel",
        "sklearn.feature_extraction.text.CountVectorizer",
        "sklearn.utils._testing.MinimalClassifier",
        "sksegment.metrics.Scores",
        "methods:auto",
    ],
)
def test_load_model_rejects_untrusted_class(editor, name, capsys):
    editor.objects[-1]["class"] = name
    with pytest.raises(ModelFileError, match=r"not on the allow-list|not a class that models"):
        editor.save_and_load()
    assert not capsys.readouterr().out  # Importing `this` would print.


@pytest.mark.parametrize(
    "name",
    ["builtins.print", "os.getcwd", "numpy.load", "numpy.memmap", "sklearn.datasets.load_iris"],
)
def test_load_model_rejects_untrusted_function(editor, name):
    editor.state["priors"] = {"function": [name]}
    with pytest.raises(ModelFileError, match="not on the allow-list"):
        editor.save_and_load()


@pytest.mark.parametrize("key", ["predict", "__class__"])
def test_load_model_rejects_state_that_replaces_method(editor, key):
    editor.state[key] = {"function": ["numpy.exp"]}
    with pytest.raises(ModelFileError, match="would replace a method"):
        editor.save_and_load()


def test_load_model_rejects_cache_path_and_arbitrary_method_name(path):
    editor = ModelFileEditor(make_pipeline(GaussianNB()), path)
    editor.state["memory"] = "cache"
    with pytest.raises(ModelFileError, match="would read pickles"):
        editor.save_and_load()
    editor = ModelFileEditor(
        ensemble.StackingClassifier([("a", GaussianNB())], cv=2).fit(X, Y), path
    )
    editor.state["stack_method_"] = ["tofile"]
    with pytest.raises(ModelFileError, match="methods of prediction"):
        editor.save_and_load()


def test_load_model_rejects_sizes_larger_than_file(editor):
    with pytest.raises(ModelFileError, match="compressed"):
        editor.save_and_load(zipfile.ZIP_DEFLATED)
    header = io.BytesIO()
    array_header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_2_0(header, array_header)
    editor.members["arrays/0.npy"] = header.getvalue()
    with pytest.raises(ModelFileError, match="claims the shape"):
        editor.save_and_load()


def test_load_model_rejects_exponential_or_circular_references(editor):
    name = editor.objects[0]["class"]
    editor.objects += [{"class": name, "state": {"a": [{"object": i}] * 2}} for i in range(60)]
    with pytest.raises(ModelFileError, match="expands to over"):
        editor.save_and_load()
    editor.objects = [{"class": name, "state": {"a": {"object": 0}}}]
    with pytest.raises(ModelFileError, match="cannot be loaded"):
        editor.save_and_load()


TREE_MODELS = [
    DecisionTreeClassifier(),
    ensemble.RandomForestClassifier(2),
    ensemble.GradientBoostingClassifier(n_estimators=2),
]
HISTOGRAM = ensemble.HistGradientBoostingClassifier(max_iter=2)


@pytest.mark.parametrize(
    ("model", "field", "value"),
    [
        *((model, "left_child", 10**6) for model in TREE_MODELS),
        *((model, "right_child", 0) for model in TREE_MODELS),
        *((model, "feature", 3) for model in TREE_MODELS),
        (TREE_MODELS[0], "feature", -2),
        (HISTOGRAM, "left", 10**6),
        (HISTOGRAM, "right", 0),
        (HISTOGRAM, "feature_idx", 3),
        (HISTOGRAM, "is_categorical", 1),
    ],
)
def test_load_model_rejects_out_of_bounds_tree_nodes(model, field, value, path):
    editor = ModelFileEditor(model.fit(X, Y), path)
    name, nodes = next(item for item in editor.read_arrays().items() if item[1].dtype.names)
    nodes[field][0] = value
    editor.set_array(name, nodes)
    with pytest.raises(ModelFileError, match="out of bounds"):
        editor.save_and_load()


@pytest.mark.parametrize(
    ("model", "attribute"),
    [
        *((SVC(), name) for name in ("support_", "support_vectors_", "_dual_coef_", "_intercept_")),
        *((KNeighborsClassifier(), name) for name in ("_fit_X", "_y")),
    ],
)
def test_load_model_rejects_inconsistent_array_shapes(model, attribute, path):
    editor = ModelFileEditor(model.fit(X, Y), path)
    name = f"arrays/{editor.state[attribute]['array']}.npy"
    editor.set_array(name, editor.read_arrays()[name][..., :-1])
    with pytest.raises(ModelFileError, match="do not agree"):
        editor.save_and_load()


@pytest.mark.parametrize("model", [TREE_MODELS[0], TREE_MODELS[2], HISTOGRAM])
def test_load_model_rejects_tree_feature_count_mismatch(model, path):
    editor = ModelFileEditor(model.fit(X, Y), path)
    editor.state["n_features_in_"] = 1
    with pytest.raises(ModelFileError, match="do not agree"):
        editor.save_and_load()


def test_load_model_warns_once_for_other_scikit_learn_version(path):
    editor = ModelFileEditor(ensemble.RandomForestClassifier(3).fit(X, Y), path)
    editor.header["versions"]["scikit-learn"] = "1.0.2"
    with pytest.warns(UserWarning, match=r"saved with scikit-learn 1\.0\.2") as caught:
        editor.save_and_load()
    assert len(caught) == 1
    assert read_model_header(path)["versions"]["scikit-learn"] == "1.0.2"


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "model", [PerceptronClassifier((4,), n_epochs=1), GaussianSVC(), LogisticRegression(), SVC()]
)
def test_load_model_rejects_non_finite_weights(model, value, path):
    editor = ModelFileEditor(model.fit(X, Y), path)
    stored = next(
        editor.state[key] for key in ("weights_", "dual_coef_", "coef_") if key in editor.state
    )
    name = f"arrays/{stored['array']}.npy"
    weights = editor.read_arrays()[name]
    weights.flat[-1] = value
    editor.set_array(name, weights)
    with pytest.raises(ModelFileError, match="holds NaN or infinity"):
        editor.save_and_load()


@pytest.mark.parametrize("name", ["auto_1", "sccnn_1", "format_1"])
def test_load_model_rejects_stored_segmenter_with_nan_weight(name, path):
    shutil.copy(Path(__file__).parent / "stored" / f"{name}.model", path)
    editor = ModelFileEditor(None, path)
    states = [entry.get("state", {}) for entry in editor.objects]
    stored = next(state["weights_"] for state in reversed(states) if "weights_" in state)
    name = "arrays/{}.npy".format(re.search(r"'array': (\d+)", str(stored))[1])
    editor.set_array(name, editor.read_arrays()[name] * np.nan)
    with pytest.raises(ModelFileError, match="weights_ holds NaN"):
        editor.save_and_load()


@pytest.mark.parametrize("model", [GaussianSVC(), ApproximateKNeighborsClassifier(3)])
def test_load_model_falls_back_to_cpu_for_missing_device(model, path):
    editor = ModelFileEditor(model.fit(X, Y), path)
    editor.state["device"] = "cuda:99"
    np.testing.assert_array_equal(editor.save_and_load().predict(X), model.predict(X))
