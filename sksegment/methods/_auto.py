"""The default method, and the perceptron that it screens with."""

from collections.abc import Sequence

from sklearn.pipeline import Pipeline

from sksegment.augmentation import Augmentation
from sksegment.context import AutoContextSegmenter
from sksegment.features import VoxelFeatureExtractor
from sksegment.perceptron import PerceptronClassifier
from sksegment.preprocessing import ImagePreprocessor
from sksegment.sampling import VoxelSampler
from sksegment.segmenter import Segmenter
from sksegment.unet import UNetSegmenter

_APPEARANCE_FEATURES = ("intensity", "smoothed", "derivatives")
_CONTEXT_FEATURES = ("intensity", "smoothed", "gradient", "centroid_offset")
_POSITION_FEATURES = ("position", "relative_position")
#: For images of fewer crops than this, the network alone is as accurate and as fast.
_SCREENER_MIN_CROPS = 20


def make_auto_segmenter() -> UNetSegmenter:
    """A U-Net set up from the data, behind a coarse screener on large scans; the default."""
    # Position comes last, so it is used only for what appearance and context leave unexplained.
    screener = AutoContextSegmenter(
        _make_screener_pass(_APPEARANCE_FEATURES, (1, 2, 4)),
        [
            _make_screener_pass(_CONTEXT_FEATURES, (1, 4)),
            _make_screener_pass(_CONTEXT_FEATURES + _POSITION_FEATURES, (1, 4)),
        ],
        n_passes=3,
        min_gain=0.02,
        cv=2,
    )
    return UNetSegmenter(
        screener,
        screen_from=_SCREENER_MIN_CROPS,
        augmentation=Augmentation(),
        preprocessor=ImagePreprocessor(coarsening="auto", slice_axis="auto"),
        random_state=0,
    )


def make_perceptron_segmenter() -> Segmenter:
    """Gaussian derivatives and position, classified by a perceptron; the quickest."""
    features = ("intensity", *_POSITION_FEATURES, "smoothed", "derivatives")
    return Segmenter(
        _make_voxel_pipeline(features, (1, 2, 4, 8), PerceptronClassifier((128, 64))),
        VoxelSampler(),
        preprocessor=ImagePreprocessor(),
        postprocess="auto",
        random_state=0,
    )


def _make_screener_pass(features: Sequence[str], scales: Sequence[int]) -> Segmenter:
    return Segmenter(
        _make_voxel_pipeline(features, scales, PerceptronClassifier((64, 32), n_epochs=6)),
        VoxelSampler(max_rows=150_000, background_ratio=6),
        tune_threshold=False,
    )


def _make_voxel_pipeline(
    features: Sequence[str], scales: Sequence[int], classifier: PerceptronClassifier
) -> Pipeline:
    extractor = VoxelFeatureExtractor(scales, features, scale_unit="voxel")
    return Pipeline([("features", extractor), ("classifier", classifier)])
