"""scikit-learn's conventions, for every registered estimator and method."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

from sksegment import Segmenter, make_segmenter, plugins
from sksegment.core._nested_parameters import _iter_implied_names

ROOT = Path(__file__).parents[1]
#: A value for each parameter without a default; any other such parameter is a classifier.
REQUIRED_ARGUMENTS = {
    "segmenter": Segmenter(LogisticRegression()),
    "estimators": [(name, Segmenter(LogisticRegression())) for name in "ab"],
    "min_sizes": {1: 1.0},
}
#: Parameters that stand for the same kind of component in every estimator that has them.
SHARED_COMPONENTS = ("preprocessor", "sampler", "augmentation")
NESTED_NAME = re.compile(r"\b[a-z]\w*?__\w*[a-zA-Z\d]\b")


def make_estimator(cls):
    parameters = inspect.signature(cls).parameters.values()
    required = [p.name for p in parameters if p.default is p.empty]
    return clone(cls(**{n: REQUIRED_ARGUMENTS.get(n, LogisticRegression()) for n in required}))


def find_nested_names(path):
    return set(NESTED_NAME.findall(path.read_text("utf-8")))


ESTIMATORS = [
    make_estimator(cls)
    for group in ("estimators", "samplers", "postprocessors")
    for cls in plugins.load_all(group).values()
    if issubclass(cls, BaseEstimator) and hasattr(cls, "fit")
]
METHODS = {name: make_segmenter(name) for name in plugins.names("methods")}
ALL = {type(estimator).__name__: estimator for estimator in ESTIMATORS} | METHODS
TABLE_ESTIMATORS = [e for e in ESTIMATORS if get_tags(e).input_tags.two_d_array]
DOCUMENTED_NAMES = set().union(
    *map(find_nested_names, [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
)


@pytest.mark.parametrize("name", ALL)
def test_set_params_reaches_documented_parameters_of_shared_components(name):
    components = set(SHARED_COMPONENTS) & ALL[name].get_params(deep=False).keys()
    if name == "incremental":  # Its sampler is of another class, with other parameters.
        components.remove("sampler")
    for key in sorted(DOCUMENTED_NAMES):
        if key.partition("__")[0] in components:
            assert clone(clone(ALL[name]).set_params(**{key: 2})).get_params()[key] == 2


@pytest.mark.parametrize("name", ALL)
def test_set_params_reaches_parameters_of_default_components(name):
    # One parameter of each component, because all are set in the same way.
    keys = {key.rpartition("__")[0]: key for key in _iter_implied_names(ALL[name])}
    for key in keys.values():
        assert clone(ALL[name]).set_params(**{key: 2}).get_params()[key] == 2


@pytest.mark.parametrize("name", METHODS)
def test_make_segmenter_accepts_short_name_of_preprocessor_parameter(name):
    assert make_segmenter(name, coarsening=2).preprocessor.coarsening == 2


@pytest.mark.parametrize(
    ("page", "method"),
    [("auto", "auto"), ("cascade", "cascade"), ("neural", "sccnn"), ("perceptron", "perceptron")],
)
def test_make_segmenter_accepts_nested_parameters_of_its_page(page, method):
    names = find_nested_names(ROOT / "docs" / "methods" / f"{page}.md")
    keys = [key for key in names if key.partition("__")[0] in METHODS[method].get_params(False)]
    assert keys
    for key in keys:
        assert make_segmenter(method, **{key: 2}).get_params()[key] == 2


def test_make_segmenter_short_names_follow_replaced_components():
    segmenter = make_segmenter("perceptron", C=3, classifier=LogisticRegression(), max_rows=50)
    assert (segmenter.estimator[-1].C, segmenter.sampler.max_rows) == (3, 50)
    network = make_segmenter("cnn", optimizer__weight_decay=0.1, rotation=3).estimator
    assert (network.optimizer__weight_decay, network.augmentation.rotation) == (0.1, 3)
    with pytest.raises(ValueError, match="could be any of estimator__features"):
        make_segmenter("perceptron", features=["intensity"])
    with pytest.raises(ValueError, match="did you mean coarsening"):
        make_segmenter("cascade", coarsen=2)


def test_set_params_resolves_named_component_or_raises():
    segmenter = Segmenter(LogisticRegression(), "slic").set_params(sampler__n_segments=7)
    assert repr(segmenter.sampler) == "SLICSampler(n_segments=7)"
    with pytest.raises(ValueError, match="postprocess=None has no parameters"):
        segmenter.set_params(postprocess__strength=2)


@pytest.mark.filterwarnings("ignore:The screener rejects")  # The checks' data are random.
@parametrize_with_checks(TABLE_ESTIMATORS, legacy=False)
def test_check_estimator_api_of_table_estimators(estimator, check):
    """Each estimator's own tests run the remaining checks, with faster parameters."""
    check(estimator)


@pytest.mark.parametrize(
    "estimator",
    [e for e in ESTIMATORS if e not in TABLE_ESTIMATORS],
    ids=lambda e: type(e).__name__,
)
def test_sklearn_tags_exclude_tables_only_if_rejected(estimator):
    X, y = np.random.default_rng(0).normal(size=(12, 5)), np.arange(12) % 2
    estimator = clone(estimator)
    method = next(
        name for name in ("fit_resample", "fit_transform", "fit") if hasattr(estimator, name)
    )
    with pytest.raises((ValueError, TypeError, AttributeError)):
        getattr(estimator, method)(X, y)
