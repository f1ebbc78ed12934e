"""The documented pipeline on rows, whose classifier also needs the `Superpixels`."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.tree import DecisionTreeClassifier

from sksegment import (
    ImageKFold,
    IncrementalExtrinsicClassifier,
    SuperpixelFeatureExtractor,
    WatershedSampler,
    sample_voxels,
)


@pytest.mark.parametrize("scoring", [None, "f1_macro", "neg_log_loss"])
@pytest.mark.parametrize("is_routed", [False, True])
def test_cross_val_score_of_pipeline_matches_nested_features(blobs, scoring, is_routed):
    X, y, _ = sample_voxels(*blobs(4, (24, 26)), WatershedSampler(20), random_state=0)
    steps, tree = (SuperpixelFeatureExtractor(), RobustScaler()), DecisionTreeClassifier()
    nested = IncrementalExtrinsicClassifier(tree, features=make_pipeline(*steps), random_state=0)
    options = {"cv": ImageKFold(2), "scoring": scoring, "error_score": "raise"}
    expected = cross_val_score(nested, X, y, **options)
    pipeline = make_pipeline(*steps, IncrementalExtrinsicClassifier(tree, random_state=0))
    params = {"superpixels": X} if is_routed else None
    with config_context(enable_metadata_routing=is_routed):
        actual = cross_val_score(pipeline, X, y, params=params, **options)
    np.testing.assert_allclose(actual, expected, equal_nan=False)


def test_incremental_classifier_is_independent_of_pandas_output(blobs):
    pytest.importorskip("pandas")
    X, y, _ = sample_voxels(*blobs(3, (24, 26)), WatershedSampler(20), random_state=0)
    classifier = IncrementalExtrinsicClassifier(DecisionTreeClassifier(), random_state=0)
    expected = classifier.fit(X, y).predict_proba(X)
    with config_context(transform_output="pandas"):
        np.testing.assert_array_equal(classifier.fit(X, y).predict_proba(X), expected)
