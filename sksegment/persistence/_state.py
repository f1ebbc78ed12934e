"""Extract an estimator's state, and reconstruct an estimator from its state."""

import inspect
from functools import cache
from types import FunctionType, MethodType
from typing import Any

import sklearn

from ._bounds import CHECKS, check_weights
from ._trusted import get_ancestor_names

_CACHING = {"Pipeline", "AgglomerativeClustering", "OPTICS"}
_REQUESTS = {"MetadataRequest", "MethodMetadataRequest"}


def get_state(instance: Any) -> dict[str, Any]:
    """Return the attributes to store."""
    state = instance.__getstate__() or {}
    if not isinstance(state, dict) or not hasattr(instance, "__dict__"):
        raise ValueError(f"{type(instance).__name__} does not keep its state in a dict")
    state = dict(state)
    cls: type = type(instance)
    bases = get_ancestor_names(cls)
    # Callbacks and the parameters that a class declares are code or paths, needed only to train.
    for name in "_skl_callbacks", "_skl_callbacks_to_teardown", "_callback_fit_ctx":
        state.pop(name, None)
    for name in "callbacks", *getattr(instance, "_training_only_params", ()):
        if name in state and name in _get_default_parameters(cls):
            state[name] = _get_default_parameters(cls)[name]
        elif "__" in name:  # skorch's prefixed parameters have no default.
            state.pop(name, None)
    state.pop("_sklearn_version", None)  # The header has it once.
    if "BaseHistGradientBoosting" in bases:
        state.pop("_raw_predict", None)  # Early stopping leaves the class's own method here.
    if bases & _CACHING:
        state["memory"] = None  # A path, and a directory of pickles.
    if bases & _REQUESTS and not isinstance(state["owner"], str):
        state["owner"] = type(state["owner"]).__name__  # Only messages use it, and it is a cycle.
    if "NeighborsBase" in bases:
        state.pop("_tree", None)  # Cheaper to rebuild than to validate.
    return state


@cache
def _get_default_parameters(cls: type) -> dict[str, Any]:
    parameters = inspect.signature(cls).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def _resolve_device(device: Any) -> Any:
    if device in ("cpu", "auto"):
        return device
    from .._torch import select_device

    try:
        select_device(device)
    except ValueError:
        return "cpu"
    return device


def _build_search_tree(model: Any) -> Any:
    from sklearn.neighbors import BallTree, KDTree

    tree = {"kd_tree": KDTree, "ball_tree": BallTree}.get(model._fit_method)
    options = {"metric": model.effective_metric_, **model.effective_metric_params_}
    return tree and tree(model._fit_X, model.leaf_size, **options)


def make_instance(cls: Any, state: dict[str, Any], is_registered: bool) -> Any:
    """Create an instance without calling its constructor, and validate its state."""
    for key in state:
        if key.startswith("__") or isinstance(getattr(cls, key, None), FunctionType | MethodType):
            raise ValueError(f"{cls.__name__}.{key} would replace a method")
    bases = get_ancestor_names(cls)
    if bases & _CACHING and state.get("memory") is not None:
        raise ValueError(f"{cls.__name__}.memory would read pickles")
    check_weights(cls.__name__, state)
    if is_registered or "BaseEstimator" in bases:
        state = _get_default_parameters(cls) | state  # A later release may have added parameters.
    if "device" in state and any(c.__module__.startswith("sksegment.") for c in cls.__mro__):
        state = state | {"device": _resolve_device(state["device"])}
    if "BaseEstimator" in bases and cls.__module__.startswith("sklearn."):
        state = state | {"_sklearn_version": sklearn.__version__}  # load_model warns, once.
    instance = cls.__new__(cls)
    if hasattr(cls, "__setstate__"):
        instance.__setstate__(state)
    else:
        vars(instance).update(state)
    for base in bases & CHECKS.keys():
        CHECKS[base](instance)
    if "NeighborsBase" in bases and "_fit_method" in state:
        instance._tree = _build_search_tree(instance)
    return instance
