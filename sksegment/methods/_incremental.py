"""The methods of Bernard, Verleysen and Lee."""

from sklearn.ensemble import HistGradientBoostingClassifier

from sksegment.atlas import AtlasSegmenter
from sksegment.features import VoxelFeatureExtractor
from sksegment.incremental import IncrementalExtrinsicClassifier, SuperpixelFeatureExtractor
from sksegment.sampling import WatershedSampler
from sksegment.segmenter import Segmenter


def make_incremental_segmenter() -> Segmenter:
    """Label superpixels one class at a time, by their relations to the previous classes."""
    texture = VoxelFeatureExtractor(
        features=("smoothed", "gradient_magnitude", "hessian_eigenvalues")
    )
    classifier = IncrementalExtrinsicClassifier(
        _make_boosted_trees(30),
        _make_boosted_trees(60),
        features=SuperpixelFeatureExtractor(texture),
        train_on="predictions",
        max_rows=50_000,
    )
    return Segmenter(classifier, WatershedSampler(), postprocess="auto", random_state=0)


def make_atlas_segmenter() -> AtlasSegmenter:
    """Register the most similar training image to the new one, and warp its labels."""
    return AtlasSegmenter(random_state=0)


def _make_boosted_trees(n_rounds: int) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(
        max_iter=n_rounds,
        learning_rate=0.15,
        l2_regularization=1.0,
        max_features=0.5,
        early_stopping=False,  # Its random split would leak neighbouring rows into validation.
    )
