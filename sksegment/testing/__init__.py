"""Contract checks for estimators and plugins whose inputs scikit-learn's checks do not cover.

Each check raises `AssertionError`, naming the violated contract, so it can be a test's whole body.
The module ``sksegment.testing.strategies`` generates inputs for property-based tests.
"""

import lazy_loader

from ._estimators import check_segmenter, check_superpixel_estimator, check_voxel_estimator
from ._plugins import (
    check_extrinsic_feature,
    check_feature_family,
    check_postprocessor,
    check_sampler,
)

__all__ = [
    "check_extrinsic_feature",
    "check_feature_family",
    "check_postprocessor",
    "check_sampler",
    "check_segmenter",
    "check_superpixel_estimator",
    "check_voxel_estimator",
]

# The strategies need Hypothesis, which is optional.
__getattr__, _, _ = lazy_loader.attach(__name__, submodules={"strategies"})
