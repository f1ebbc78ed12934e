"""Fit one stage of a cascade on a subset of the rows, with the metadata that it requests."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import has_fit_parameter

from sksegment.core import Rows, Table


def add_stage(router: MetadataRouter, name: str, stage: BaseEstimator) -> MetadataRouter:
    """Route the metadata of ``fit`` to a stage."""
    with suppress(NotImplementedError):  # AdaBoost and a few others do not support routing.
        router.add(**{name: stage}, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
    return router


def get_direct_fit_params(stage: BaseEstimator, metadata: Mapping[str, object]) -> set[str]:
    """Return the metadata names in a stage's ``fit`` signature; none if routing is enabled."""
    if get_config()["enable_metadata_routing"]:
        return set()
    return {name for name in metadata if has_fit_parameter(stage, name)}


def fit_stage(
    stage: BaseEstimator,
    X: Table,
    y: np.ndarray,
    metadata: Mapping[str, object],
    rows: np.ndarray | None = None,
    method: str = "fit",
) -> tuple[BaseEstimator, Table]:
    """Fit a clone of a stage, and return it with the method's result."""
    direct_names = get_direct_fit_params(stage, metadata)
    routable = {name: value for name, value in metadata.items() if name not in direct_names}
    router = add_stage(MetadataRouter(owner="CascadeClassifier"), "stage", stage)
    routed = router.route_params(caller="fit", params=routable).get("stage", {}).get("fit", {})
    params = {**routed, **{name: metadata[name] for name in direct_names}}
    if rows is not None:
        params = {
            name: _select_metadata_rows(name, value, rows, len(y)) for name, value in params.items()
        }
        X = _safe_indexing(X, rows)
        y = y[rows]
    fitted = clone(stage)
    # A pipeline passes `groups` to the step that requests it only while routing is enabled.
    with config_context(enable_metadata_routing=True if routed else None):
        return fitted, getattr(fitted, method)(X, y, **params)


def _select_metadata_rows(name: str, value: Any, rows: np.ndarray, n_rows: int) -> object:
    if not isinstance(value, Rows) and np.ndim(value) == 0:
        return value
    if len(value) != n_rows:
        raise ValueError(
            f"{name} has {len(value)} values for {n_rows} rows. A resampling step does not "
            "resample metadata: fit the pipeline with Segmenter or core.fit_with_metadata."
        )
    return _safe_indexing(value, rows)
