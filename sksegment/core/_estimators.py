"""Clone, fit and call nested estimators, with seeding and metadata routing."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object

from ._rows import Rows, Table
from ._superpixels import Superpixels


def requested_metadata(estimator: BaseEstimator, method: str, names: Collection[str]) -> set[str]:
    """Return the metadata names that an estimator, or any of its steps, requests.

    Parameters
    ----------
    estimator : estimator
        A classifier, transformer or pipeline.
    method : str
        The method that is to be called.
    names : collection of str
        The names of the available metadata.

    Returns
    -------
    set of str
        The requested subset of `names`.
    """
    try:
        with config_context(enable_metadata_routing=True):
            return set(get_routing_for_object(estimator).consumes(method, names))
    except NotImplementedError:  # Some meta-estimators, such as AdaBoost, cannot route.
        return set()


def fit_with_metadata(
    estimator: BaseEstimator, X: Table, y: ArrayLike, **metadata: Table
) -> BaseEstimator:
    """Fit an estimator in place, routing to each step the metadata that it requests.

    An imbalanced-learn pipeline resamples the rows but not their metadata. Here each resampled
    row keeps its metadata, and a synthetic row takes that of the nearest real row of its class.

    Parameters
    ----------
    estimator : estimator
        A classifier, transformer or pipeline.
    X : Voxels, Superpixels or array-like
        The rows.
    y : array-like of shape (n_rows,)
        Their classes.
    **metadata : array-like of length n_rows
        The available metadata, such as ``groups``.

    Returns
    -------
    estimator
        The same estimator, fitted.
    """
    if isinstance(estimator, FrozenEstimator):  # It forwards `steps`, which must not be fitted.
        return estimator.fit(X, y)
    steps = getattr(estimator, "steps", [])
    sampler_index = next(
        (i for i, (_, s) in enumerate(steps[:-1]) if hasattr(s, "fit_resample")), None
    )
    if sampler_index is None:
        return _call_with_metadata(estimator, "fit", X, y, metadata)
    head = estimator[:sampler_index]
    tail = estimator[sampler_index + 1 :]
    if sampler_index:
        X = _call_with_metadata(head, "fit_transform", X, y, metadata)
    requested = requested_metadata(tail, "fit", metadata)
    X, y, resampled = _resample_with_metadata(
        steps[sampler_index][1], X, y, {k: metadata[k] for k in requested}
    )
    fit_with_metadata(tail, X, y, **resampled)
    estimator.steps = [*head.steps, steps[sampler_index], *tail.steps]
    return estimator


def _call_with_metadata(
    estimator: BaseEstimator, method: str, X: Table, y: ArrayLike, available: Mapping[str, Table]
) -> BaseEstimator | np.ndarray:
    metadata = {name: available[name] for name in requested_metadata(estimator, "fit", available)}
    with config_context(enable_metadata_routing=bool(metadata)):
        return getattr(estimator, method)(X, y, **metadata)


def _resample_with_metadata(
    sampler: BaseEstimator, X: Table, y: ArrayLike, metadata: Mapping[str, Table]
) -> tuple[Table, np.ndarray, dict[str, Table]]:
    """Return the new rows, their classes and their metadata."""
    new_X, new_y = sampler.fit_resample(X, y)
    source_rows = getattr(sampler, "sample_indices_", None)
    if isinstance(X, Rows) and source_rows is not None:
        new_X = X[source_rows]
    if metadata and source_rows is None:
        source_rows = np.empty(len(new_y), dtype=np.intp)
        for label in np.unique(new_y):
            old_rows = np.flatnonzero(np.asarray(y) == label)
            new_rows = np.flatnonzero(new_y == label)
            nearest = pairwise_distances_argmin(
                _safe_indexing(new_X, new_rows), _safe_indexing(X, old_rows)
            )
            source_rows[new_rows] = old_rows[nearest]
    return (
        new_X,
        new_y,
        {name: _safe_indexing(value, source_rows) for name, value in metadata.items()},
    )


def class_probabilities(classifier: BaseEstimator, X: Table, classes: np.ndarray) -> np.ndarray:
    """Compute class probabilities with any classifier.

    Uses ``predict_proba`` if available, otherwise a softmax of ``decision_function``, otherwise
    one-hot encoded ``predict``.

    Parameters
    ----------
    classifier : estimator
        A fitted classifier or pipeline.
    X : Voxels, Superpixels or array-like
        The rows.
    classes : ndarray of shape (n_classes,)
        The sorted classes to report. A class not seen in ``fit`` has probability 0.

    Returns
    -------
    ndarray of shape (n_rows, n_classes)
        Rows that sum to 1.
    """
    if isinstance(classifier, FrozenEstimator):  # It hides the metadata requests.
        classifier = classifier.estimator
    if isinstance(X, Superpixels) and requested_metadata(
        classifier, "predict_proba", ["superpixels"]
    ):
        with config_context(enable_metadata_routing=True):
            scores = classifier.predict_proba(X, superpixels=X)
    elif hasattr(classifier, "predict_proba"):
        scores = np.asarray(classifier.predict_proba(X))
    elif hasattr(classifier, "decision_function"):
        margins = np.asarray(classifier.decision_function(X))
        if margins.ndim == 1:
            margins = np.column_stack([np.zeros_like(margins), margins])
        scores = softmax(margins, axis=1)
    else:
        scores = (classifier.predict(X)[:, None] == classifier.classes_).astype(np.float32)
    if np.array_equal(classifier.classes_, classes):
        return scores
    probabilities = np.zeros((len(scores), len(classes)), dtype=scores.dtype)
    probabilities[:, np.searchsorted(classes, classifier.classes_)] = scores
    return probabilities


def seeded_clone(estimator: BaseEstimator, rng: np.random.RandomState) -> BaseEstimator:
    """Clone an estimator, and seed each nested ``random_state`` that is None.

    Parameters
    ----------
    estimator : estimator
        The estimator to clone.
    rng : RandomState
        The source of the seeds.

    Returns
    -------
    estimator
        An unfitted copy.
    """
    cloned = clone(estimator)
    params = cloned.get_params()
    unseeded = [
        k for k in sorted(params) if k.split("__")[-1] == "random_state" and params[k] is None
    ]
    cloned.set_params(**{name: int(rng.randint(2**31 - 1)) for name in unseeded})
    return cloned  # FrozenEstimator.set_params returns None.
