"""Upgrade the state of estimators that an earlier scikit-learn release fitted."""

import numpy as np
import sklearn
from packaging.version import Version

from .._trusted import get_ancestor_names
from ._table import Migration, State


def _add_categorical_attributes(state: State) -> State:
    if "n_features_in_" not in state:
        return state
    added = ("is_categorical_", "_categorical_encoder", "_categorical_counts", "_preprocessor")
    return dict.fromkeys(added) | state


def _convert_penalty(state: State) -> State:
    equivalents = {"l1": {"l1_ratio": 1.0}, "l2": {"l1_ratio": 0.0}, None: {"C": np.inf}}
    return state | equivalents.get(state.get("penalty", "deprecated"), {})


def _resolve_pending_defaults(state: State) -> State:
    """Replace the placeholder "warn" by the default that it meant in scikit-learn 1.9."""
    defaults = {"l1_ratios": (0.0,), "use_legacy_attributes": True}
    return state | {name: defaults[name] for name in defaults if str(state[name]) == "warn"}


def _add_knot_mask(state: State) -> State:
    if "bsplines_" not in state:
        return state
    return {"_unique_knot_mask": np.zeros(len(state["bsplines_"]), dtype=bool)} | state


def _add_explicit_requests(state: State) -> State:
    return {"_auto_requests": set(), "_explicit_requests": set(state["_requests"])} | state


#: By the release that changed the state, then by the name of the class or of one of its bases.
UPGRADES: dict[tuple[int, int], dict[str, Migration]] = {
    (1, 10): {
        "BaseDecisionTree": _add_categorical_attributes,
        "BaseForest": _add_categorical_attributes,
        "LogisticRegression": _convert_penalty,
        "LogisticRegressionCV": _resolve_pending_defaults,
        "SplineTransformer": _add_knot_mask,
        "MetadataRequest": lambda state: {"_composite_requests": {}} | state,
        "MethodMetadataRequest": _add_explicit_requests,
    },
}


def migrate_sklearn_state(cls: type, state: State, saved_version: str) -> State:
    """Apply the upgrades of the releases after `saved_version`, up to the installed one."""
    saved = Version(saved_version).release[:2]
    installed = Version(sklearn.__version__).release[:2]
    for release, upgrades in UPGRADES.items():
        if saved < release <= installed:
            for name in sorted(get_ancestor_names(cls) & upgrades.keys()):
                state = upgrades[name](state)
    return state
