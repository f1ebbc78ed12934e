"""The allow-list: the classes and functions that a model file may name."""

import re
import sys
from contextlib import suppress
from importlib import import_module
from inspect import isfunction
from typing import Any

import numpy as np

from .. import plugins

CLASS_GROUPS = ("estimators", "samplers", "postprocessors")

_PACKAGES = {
    "sklearn": """_loss calibration cluster compose covariance cross_decomposition decomposition
        discriminant_analysis dummy ensemble feature_selection frozen gaussian_process impute
        isotonic kernel_approximation kernel_ridge linear_model manifold metrics mixture
        model_selection multiclass multioutput naive_bayes neighbors neural_network pipeline
        preprocessing random_projection semi_supervised svm tree utils""",
    "imblearn": "base combine ensemble metrics model_selection over_sampling pipeline "
    "under_sampling",
    "sksegment": "metrics",
}
_EXPERIMENTAL = {
    "HalvingGridSearchCV": "enable_halving_search_cv",
    "HalvingRandomSearchCV": "enable_halving_search_cv",
    "IterativeImputer": "enable_iterative_imputer",
}
_NOT_LIBRARY_CODE = re.compile(r"test|mock|estimator_checks|__")

#: A class of those packages is trusted if it is one of these, or derives from one.
_BASES = {
    *("BaseEstimator", "BaseCrossValidator", "BaseShuffleSplit", "_RepeatedSplits", "Kernel"),
    *("BaseLoss", "BaseLink", "Interval", "TreePredictor", "BaseOptimizer"),
    *("_CalibratedClassifier", "_CVIterableWrapper", "MetadataRequest", "MethodMetadataRequest"),
    *("_BaseScorer", "_PassthroughScorer", "_MultimetricScorer", "MaskScorer"),
}
#: Compiled losses, which are built from their numeric arguments.
COMPILED_LOSSES = {"CyLossFunction", "CyHalfMultinomialLoss"}

_FUNCTION_PACKAGES = ("sklearn.feature_selection", "sklearn.metrics", "imblearn.metrics")
_NUMPY_FUNCTIONS = {"mean", "median", "max", "min", "sum", "std", "var", "clip", "nan_to_num"}
_BUILTIN_TYPES = {cls.__name__: cls for cls in (bool, int, float, str, object)}


def get_ancestor_names(cls: type) -> set[str]:
    """Return the names of `cls` and those of its bases that belong to trusted packages."""
    return {c.__name__ for c in cls.__mro__ if c.__module__.partition(".")[0] in _PACKAGES}


def get_public_name(value: Any) -> str:
    """Return the shortest import path of a class or function."""
    name = getattr(value, "__name__", "")
    if isinstance(value, np.ufunc):
        return f"{'numpy' if getattr(np, name, None) is value else 'scipy.special'}.{name}"
    module = getattr(value, "__module__", None) or ""
    parts = module.split(".")
    for end in range(1, len(parts)):
        if getattr(sys.modules.get(".".join(parts[:end])), name, None) is value:
            return ".".join([*parts[:end], name])
    return f"{module}.{name}"


def _import_library_attribute(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    package, subpackage, *_ = [*module.split("."), "base"]
    if subpackage not in _PACKAGES.get(package, "").split() or _NOT_LIBRARY_CODE.search(module):
        return None
    if attribute in _EXPERIMENTAL:
        with suppress(ModuleNotFoundError):  # It goes once the class is stable.
            import_module(f"sklearn.experimental.{_EXPERIMENTAL[attribute]}")
    try:
        return getattr(import_module(module), attribute, None)
    except ModuleNotFoundError as error:
        if error.name == "imblearn":
            message = "The model needs imbalanced-learn: run `pip install imbalanced-learn`."
            raise ImportError(message) from error
        return None


def find_library_class(name: str, bases: set[str] = _BASES) -> type:
    """Find a trusted class of scikit-learn or imbalanced-learn."""
    cls = _import_library_attribute(name)
    if not (isinstance(cls, type) and get_ancestor_names(cls) & bases):
        raise ValueError(f"the class {name} is not on the allow-list")
    return cls


def find_function(name: str) -> Any:
    """Find a trusted scalar type, or a trusted function without side effects."""
    module, _, attribute = name.rpartition(".")
    if module == "builtins" and attribute in _BUILTIN_TYPES:
        return _BUILTIN_TYPES[attribute]
    if module in ("numpy", "scipy.special"):
        candidate = vars(import_module(module)).get(attribute)
        is_scalar_type = isinstance(candidate, type) and issubclass(candidate, np.number | np.bool_)
        is_listed = module == "numpy" and attribute in _NUMPY_FUNCTIONS
        if isinstance(candidate, np.ufunc) or is_scalar_type or is_listed:
            return candidate
    elif module in (*_FUNCTION_PACKAGES, "sksegment.metrics") and not attribute.startswith("_"):
        if isfunction(candidate := _import_library_attribute(name)):
            return candidate
    elif name == "sklearn.utils.check_array":  # Boosting's categorical features use it.
        return _import_library_attribute(name)
    elif module == "sklearn.model_selection":  # A repeated splitter holds the class it repeats.
        return find_library_class(name, {"BaseCrossValidator"})
    raise ValueError(f"the function {name} is not on the allow-list")


def find_registry_entry(cls: type) -> tuple[str, str] | None:
    """Find the group and name under which a class is registered."""
    entries = [(group, name) for group in CLASS_GROUPS for name in plugins.names(group)]
    # The likeliest entries come first, so that unrelated plugins are seldom imported.
    for group, name in sorted(entries, key=lambda e: (e[1] != cls.__name__, e[0] == "estimators")):
        try:
            if plugins.load(group, name) is cls:
                return group, name
        except plugins.PluginError:
            continue
    return None


def load_registered_class(group: str, name: str) -> type:
    """Find a class that an installed package, or `plugins.register`, has registered."""
    if group not in CLASS_GROUPS:
        raise ValueError(f"{name!r} of the {group} is not a class that models may hold")
    return plugins.load(group, name)
