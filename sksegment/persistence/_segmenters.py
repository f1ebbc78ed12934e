"""Resolve an argument that is a segmenter, a search over one or a model file."""

import os

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from ..segmenter import BaseSegmenter
from ._model import load_model


def fitted_segmenter(model: BaseEstimator | str | os.PathLike[str]) -> BaseSegmenter:
    """Return the fitted segmenter of an estimator, a parameter search or a model file.

    Parameters
    ----------
    model : segmenter or path-like
        A fitted segmenter, a search over one, or a model file.

    Returns
    -------
    BaseSegmenter
        The segmenter.

    Raises
    ------
    ValueError
        If `model` is not a segmenter, or is not fitted.
    """
    estimator = load_model(model) if isinstance(model, str | os.PathLike) else model
    estimator = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    segmenter = getattr(estimator, "best_estimator_", estimator)
    if not isinstance(segmenter, BaseSegmenter):
        raise ValueError(
            f"The model is a {type(segmenter).__name__}, which does not take images; "
            "wrap it in a Segmenter and fit that."
        )
    if not hasattr(segmenter, "classes_"):
        raise ValueError("The model is not fitted; train it first.")
    return segmenter
