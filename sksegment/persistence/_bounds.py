"""Validate weights, and the indices that scikit-learn's compiled code does not bounds-check."""

from collections.abc import Callable
from typing import Any

import numpy as np

_MAX_FEATURES = 2**24
_RESPONSE_METHODS = {"predict", "predict_proba", "predict_log_proba", "decision_function"}
#: The attributes in which sksegment's and scikit-learn's estimators store their learned weights.
_WEIGHT_ATTRIBUTES = {
    *("weights_", "coef_", "coefs_", "intercept_", "intercepts_", "theta_", "scaling_"),
    *("dual_coef_", "_dual_coef_", "_intercept_", "support_vectors_", "centroids_", "whitening_"),
}


def _is_finite(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return all(map(_is_finite, value))
    if isinstance(value, float | np.floating | np.ndarray) and np.result_type(value).kind == "f":
        return bool(np.isfinite(value).all())
    return True


def check_weights(owner: str, state: dict[str, Any]) -> None:
    """Raise ValueError if a weight is NaN or infinite, which would corrupt every mask."""
    for name in sorted(_WEIGHT_ATTRIBUTES & state.keys()):
        if not _is_finite(state[name]):
            raise ValueError(f"{owner}.{name} holds NaN or infinity, as after training diverges")


def _require_valid(condition: Any, subject: str) -> None:
    if not condition:
        raise ValueError(f"{subject} are out of bounds or do not agree")


def _is_in_range(values: np.ndarray, start: Any, stop: int) -> bool:
    return bool(np.all((start <= values) & (values < stop)))


def _check_splits(
    is_split: np.ndarray, left: np.ndarray, right: np.ndarray, features: np.ndarray, n_features: int
) -> None:
    # Children come after their parent, so every descent ends.
    min_child_indices = np.flatnonzero(is_split) + 1
    _require_valid(
        is_split.ndim == 1
        and len(is_split) > 0
        and _is_in_range(left[is_split], min_child_indices, len(is_split))
        and _is_in_range(right[is_split], min_child_indices, len(is_split))
        and _is_in_range(features[is_split], 0, n_features),
        "a tree's nodes",
    )


def check_tree(n_features: int, n_classes: np.ndarray, n_outputs: int, state: Any) -> None:
    """Validate a ``Tree``'s arguments and state before they reach its constructor."""
    nodes = state["nodes"]
    left = nodes["left_child"]
    right = nodes["right_child"]
    _check_splits(left != -1, left, right, nodes["feature"], n_features)
    depth = 0
    level = np.zeros(1, dtype=np.intp)
    has_parent = np.bincount(np.concatenate([left[left != -1], right[left != -1]]), minlength=1)
    _require_valid(has_parent.max() <= 1, "a tree's nodes")
    while len(level := level[left[level] != -1]):
        depth += 1
        level = np.concatenate([left[level], right[level]])
    _require_valid(
        state["node_count"] == len(nodes)
        and depth <= state["max_depth"] <= len(nodes)
        and 0 < n_features <= _MAX_FEATURES
        and n_classes.shape == (n_outputs,)
        and n_classes.min() > 0
        and state["values"].shape == (len(nodes), n_outputs, n_classes.max()),
        "a tree's sizes",
    )
    _require_valid(_is_finite(state["values"]), "a tree's values")


def _check_decision_tree(model: Any) -> None:
    if hasattr(model, "tree_"):
        _require_valid(model.tree_.n_features == model.n_features_in_, "a tree's features")


def _check_gradient_boosting(model: Any) -> None:
    if not hasattr(model, "estimators_"):
        return
    trees = model.estimators_
    n_features = model.n_features_in_
    _require_valid(
        n_features <= _MAX_FEATURES
        and all(type(tree.tree_).__name__ == "Tree" for tree in trees.flat)
        and all(tree.tree_.n_features == tree.n_features_in_ == n_features for tree in trees.flat)
        and model._raw_predict_init(np.zeros((1, n_features))).shape == (1, trees.shape[1]),
        "the boosted trees",
    )


def _check_histogram_boosting(model: Any) -> None:
    if not hasattr(model, "_predictors"):
        return
    is_categorical = model._bin_mapper.is_categorical_.astype(bool)
    _require_valid(model.n_features_in_ == len(is_categorical), "the boosted trees' features")
    for tree in (tree for stage in model._predictors for tree in stage):
        nodes = tree.nodes
        bitsets = tree.raw_left_cat_bitsets
        is_split = nodes["is_leaf"] == 0
        features = nodes["feature_idx"]
        _check_splits(is_split, nodes["left"], nodes["right"], features, model.n_features_in_)
        _require_valid(_is_finite(nodes["value"]), "a tree's values")
        by_category = nodes[is_split & (nodes["is_categorical"] != 0)]
        _require_valid(
            bitsets.shape[1:] == (8,)
            and _is_in_range(by_category["bitset_idx"], 0, len(bitsets))
            and is_categorical[by_category["feature_idx"]].all(),
            "a tree's categories",
        )


def _check_support_vectors(model: Any) -> None:
    if not hasattr(model, "support_"):
        return
    n_vectors = len(model.support_)
    counts = model._n_support
    n_pairs = len(counts) * (len(counts) - 1) // 2
    if model.kernel == "precomputed" or callable(model.kernel):
        _require_valid(_is_in_range(model.support_, 0, model.shape_fit_[0]), "the support vectors")
    else:
        shape = (n_vectors, model.n_features_in_)
        _require_valid(model.support_vectors_.shape == shape, "the support vectors")
    _require_valid(
        n_pairs > 0
        and counts.min() >= 0
        and (model._impl not in ("c_svc", "nu_svc") or counts.sum() == n_vectors)
        and model._dual_coef_.shape == (len(counts) - 1, n_vectors)
        and model._intercept_.shape == (n_pairs,)
        and model._probA.shape == model._probB.shape in ((0,), (n_pairs,)),
        "the support vectors' coefficients",
    )


def _check_neighbors(model: Any) -> None:
    if hasattr(model, "_fit_X") and model.metric != "precomputed":
        shape = (model.n_samples_fit_, model.n_features_in_)
        _require_valid(model._fit_X.shape == shape, "the neighbours")
        if hasattr(model, "classes_") and not model.outputs_2d_:
            codes = model._y
            is_valid = codes.shape == shape[:1] and _is_in_range(codes, 0, len(model.classes_))
            _require_valid(is_valid, "the neighbours' classes")


def _check_k_means(model: Any) -> None:
    if hasattr(model, "cluster_centers_"):
        n_centers, n_features = model.cluster_centers_.shape
        _require_valid(n_centers > 0 and n_features == model.n_features_in_, "the cluster centres")


def _check_response_methods(names: Any) -> None:
    # These names are looked up on other objects and called.
    if not set([names] if isinstance(names, str) else names) <= _RESPONSE_METHODS:
        raise ValueError(f"{names!r} does not name methods of prediction")


#: The validation functions, by the name of the base class that they apply to.
CHECKS: dict[str, Callable[[Any], None]] = {
    "BaseDecisionTree": _check_decision_tree,
    "BaseGradientBoosting": _check_gradient_boosting,
    "BaseHistGradientBoosting": _check_histogram_boosting,
    "BaseLibSVM": _check_support_vectors,
    "NeighborsBase": _check_neighbors,
    "_BaseKMeans": _check_k_means,
    "_BaseStacking": lambda model: _check_response_methods(getattr(model, "stack_method_", ())),
    "_BaseScorer": lambda scorer: _check_response_methods(scorer._response_method),
    "BaseThresholdClassifier": lambda model: _check_response_methods(model._get_response_method()),
}
