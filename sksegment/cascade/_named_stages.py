"""Resolve a cascade's stages from their names, and give them features on lazy tables."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags

from sksegment import plugins
from sksegment.core import Rows, Table, Voxels, seeded_clone
from sksegment.features import THESIS_FEATURES, VoxelFeatureExtractor

# Eigenvectors are half of Prasoon's columns, cost the most, and made the SVM less accurate.
_FEATURES = (*(name for name in THESIS_FEATURES if "vectors" not in name), "relative_position")


def make_feature_extractor() -> VoxelFeatureExtractor:
    """Make the extractor of the `knn` and `cascade` methods and of named stages."""
    return VoxelFeatureExtractor((1, 2, 4, 8), _FEATURES, scale_unit="voxel")


def load_stage(stage: Any) -> BaseEstimator:
    """Build the classifier that a name in ``sksegment.stages`` refers to; return others as is."""
    if not isinstance(stage, str):
        return stage
    classifier = plugins.load("stages", stage)()
    if not hasattr(classifier, "fit") or isinstance(classifier, type):
        raise plugins.PluginError(
            f"The stage {stage!r} must return a classifier; got {classifier!r}. Fix its plugin."
        )
    return classifier


def prepare_stage(stage: Any, X: Table, rng: np.random.RandomState) -> BaseEstimator:
    """Return the classifier to fit on `X`, preceded by default features if it needs an array.

    Only a registered stage is known to need an array: another estimator may take `Voxels` without
    declaring so in its tags.
    """
    is_named = isinstance(stage, str)
    classifier = seeded_clone(load_stage(stage), rng) if is_named else stage
    if not isinstance(X, Rows) or _declares_lazy_input(classifier):
        return classifier
    if not (is_named or type(classifier) in plugins.load_all("stages").values()):
        return classifier
    extractor = (
        make_feature_extractor()
        if isinstance(X, Voxels)
        else plugins.load("estimators", "SuperpixelFeatureExtractor")()
    )
    return Pipeline(
        [("features", extractor), ("scale", StandardScaler()), ("classifier", classifier)]
    )


def _declares_lazy_input(classifier: BaseEstimator) -> bool:
    """Return whether the tags of a classifier, or of one of its components, rule out arrays."""
    return any(
        isinstance(component, BaseEstimator) and not get_tags(component).input_tags.two_d_array
        for component in [classifier, *classifier.get_params().values()]
    )
