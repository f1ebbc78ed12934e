"""The nearest-neighbour baseline and the cascade of Prasoon (2014), chapters 3 and 4."""

from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sksegment.cascade import (
    ApproximateKNeighborsClassifier,
    CascadeClassifier,
    FloatingFeatureSelector,
    GaussianSVC,
)
from sksegment.cascade._named_stages import make_feature_extractor
from sksegment.sampling import VoxelSampler
from sksegment.segmenter import Segmenter


def make_knn_segmenter() -> Segmenter:
    """100 nearest neighbours on selected scale-space features.

    Returns
    -------
    Segmenter
        The one-stage baseline.
    """
    return _make_voxel_segmenter(_make_knn_pipeline())


def make_cascade_segmenter() -> Segmenter:
    """Nearest neighbours screen out the background; a Gaussian SVM classifies the rest.

    Returns
    -------
    Segmenter
        The screener uses selected features, and the SVM all of them.
    """
    svm = Pipeline(
        [
            ("features", make_feature_extractor()),
            ("scale", StandardScaler()),
            ("svm", GaussianSVC(2, tol=0.1)),
        ]
    )
    return _make_voxel_segmenter(
        CascadeClassifier(
            _make_knn_pipeline(), svm, max_final_rows=150_000, refit_transformers=False
        )
    )


def _make_knn_pipeline() -> Pipeline:
    selector = FloatingFeatureSelector(
        n_features_to_select=36, extractor=make_feature_extractor(), max_rows="auto"
    )
    return Pipeline(
        [
            ("select", selector),
            ("scale", StandardScaler()),
            ("knn", ApproximateKNeighborsClassifier()),
        ]
    )


def _make_voxel_segmenter(estimator: Pipeline | CascadeClassifier) -> Segmenter:
    return Segmenter(estimator, VoxelSampler(), postprocess="auto", random_state=0)
