"""A method that combines the package's other three components with built-in ones."""

from sklearn.ensemble import ExtraTreesClassifier

from sksegment import IncrementalExtrinsicClassifier, Segmenter, VoxelFeatureExtractor
from sksegment.incremental import SuperpixelFeatureExtractor


def region_forest() -> Segmenter:
    """Label superpixels with extra trees, from local extrema and graph distances to classes."""
    texture = VoxelFeatureExtractor(scales=(1, 3), features=["smoothed", "local_extremes"])
    classifier = IncrementalExtrinsicClassifier(
        ExtraTreesClassifier(30, min_samples_leaf=2),
        features=SuperpixelFeatureExtractor(texture),
        extrinsic_features=["offset", "hops"],
    )
    return Segmenter(classifier, "watershed", postprocess=["remove_islands"], random_state=0)
