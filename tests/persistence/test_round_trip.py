"""Any supported estimator or value round-trips through a model file."""

import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from sklearn import ensemble, linear_model, model_selection
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.tree import DecisionTreeClassifier

from sksegment import ImageKFold, load_model, plugins, save_model
from sksegment.core import class_probabilities
from sksegment.persistence._trusted import CLASS_GROUPS, find_registry_entry

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

LIBRARY = runpy.run_path(str(Path(__file__).with_name("library_models.py")))
X = LIBRARY["X"]
LOGISTIC = linear_model.LogisticRegression()
MODELS = LIBRARY["MODELS"]
if find_spec("imblearn"):  # It can hold scikit-learn back, so the tests also run without it.
    from imblearn.combine import SMOTEENN
    from imblearn.ensemble import BalancedRandomForestClassifier, EasyEnsembleClassifier
    from imblearn.pipeline import make_pipeline
    from imblearn.under_sampling import RandomUnderSampler

    MODELS += [
        make_pipeline(RandomUnderSampler(), SMOTEENN(), LOGISTIC),
        BalancedRandomForestClassifier(3),
        EasyEnsembleClassifier(2, ensemble.AdaBoostClassifier(n_estimators=2)),
    ]


@pytest.fixture(scope="module")
def round_trip(tmp_path_factory):
    def save_and_load(model):
        path = tmp_path_factory.getbasetemp() / "round.model"
        save_model(model, path)
        return load_model(path)

    return save_and_load


@pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")  # MODELS uses changing defaults.
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_load_model_preserves_predictions_and_parameters(model, n_classes, round_trip):
    y = (X[:, 0] * n_classes).astype(int) * 100
    model = clone(model).fit(X, y)
    loaded = round_trip(model)
    assert type(loaded) is type(model)
    np.testing.assert_array_equal(
        class_probabilities(loaded, X, model.classes_),
        class_probabilities(model, X, model.classes_),
    )
    assert clone(loaded).get_params().keys() == model.get_params().keys()


def test_load_model_threshold_and_frozen_estimators(round_trip):
    y = X[:, 0] > 0.7
    frozen = FrozenEstimator(clone(LOGISTIC).fit(X, y))
    tuned = model_selection.TunedThresholdClassifierCV(LOGISTIC, cv=2)
    for model in (model_selection.FixedThresholdClassifier(frozen, threshold=0.2), tuned):
        np.testing.assert_array_equal(round_trip(model.fit(X, y)).predict(X), model.predict(X))


def test_load_model_preserves_metadata_requests(round_trip):
    with sklearn.config_context(enable_metadata_routing=True):
        tree = DecisionTreeClassifier().set_fit_request(sample_weight="importance")
        search = model_selection.GridSearchCV(
            tree.set_score_request(sample_weight=False), {}, cv=ImageKFold(2)
        )
        y = X[:, 0] > 0.5
        metadata = {"importance": y * 1.0, "groups": np.arange(90) % 3}
        assert round_trip(search.fit(X, y, **metadata)).fit(X, y, **metadata).predict(X).all()


@pytest.mark.parametrize(
    ("group", "name"), [(group, name) for group in CLASS_GROUPS for name in plugins.names(group)]
)
def test_find_registry_entry_for_every_registered_class(group, name):
    assert find_registry_entry(plugins.load(group, name)) == (group, name)


@pytest.mark.parametrize("method", plugins.names("methods"))
def test_save_model_accepts_every_method(method, round_trip):
    model = plugins.load("methods", method)()
    assert repr(round_trip(model)) == repr(model)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
VALUES = st.recursive(
    LEAVES | npst.from_dtype(np.dtype("f4")) | npst.from_dtype(np.dtype("u8")),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers() | st.sampled_from(["array", "class", "object"]), inner)
    ),
    max_leaves=12,
)


@given(VALUES)
def test_load_model_preserves_plain_value_types(round_trip, value):
    assert repr(round_trip(DummyClassifier(constant=value)).constant) == repr(value)


@given(
    npst.arrays(npst.scalar_dtypes() | npst.unicode_string_dtypes(), npst.array_shapes(min_dims=0))
)
def test_load_model_preserves_array_values_layout_and_identity(round_trip, array):
    first, second, flipped = round_trip(DummyClassifier(constant=[array, array, array.T])).constant
    assert first is second
    assert first.flags.writeable
    assert (first.dtype, first.shape) == (array.dtype, array.shape)
    assert (first.tobytes(), flipped.tobytes()) == (array.tobytes(), array.T.tobytes())


def test_load_model_preserves_random_generator_state(round_trip):
    random_state, generator = np.random.RandomState(1), np.random.default_rng(2)
    random_state.normal(), generator.normal()
    loaded = round_trip(DummyClassifier(constant=[random_state, generator])).constant
    assert [random.normal() for random in loaded] == [random_state.normal(), generator.normal()]


def test_save_model_is_reproducible(tmp_path):
    model = ensemble.RandomForestClassifier(2).fit(X, X[:, 0] > 0.5)
    save_model(model, tmp_path / "a")
    save_model(model, tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
