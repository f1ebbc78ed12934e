import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sksegment import Image, Segmenter, VoxelFeatureExtractor
from sksegment.core import Segmentation, StructureInfo
from sksegment.segmenter import BaseSegmenter

BODY = StructureInfo("Body", (0, 255, 0), "EXTERNAL", {"type": ("38266002", "SCT", "Body")})


@pytest.fixture
def make_intensity_segmenter():
    """A factory of segmenters that classify by intensity."""

    def build_segmenter(classifier=None, **params):
        features = VoxelFeatureExtractor([1], ["intensity"])
        pipeline = make_pipeline(features, GaussianNB() if classifier is None else classifier)
        return Segmenter(pipeline, **{"random_state": 0} | params)

    return build_segmenter


@pytest.fixture
def make_nested_cases():
    """A factory of scans of a body (1) with a cord (3) in its margin (2), and a gland (4)."""

    def generate_cases(case_count=5, seed=0):
        rng = np.random.default_rng(seed)
        scans, labels = [], []
        for _ in range(case_count):
            rows, columns = np.indices((40, 40)) - rng.integers(-2, 3, (2, 1, 1))
            discs = {1: (20, 20, 16), 2: (14, 20, 7), 3: (14, 20, 4), 4: (28, 20, 4)}
            masks = {v: np.hypot(rows - r, columns - c) < size for v, (r, c, size) in discs.items()}
            values = 20 * (masks[1] + 1.0 * masks[2] + masks[3] + 3 * masks[4])
            scans.append(Image(values + rng.normal(0, 1, values.shape), 1.0))
            names = {1: BODY, 2: "Margin", 3: "Cord", 4: "Gland"}
            labels.append(Segmentation.from_masks(scans[-1], masks, names))
        return scans, labels

    return generate_cases


class NearestIntensitySegmenter(BaseSegmenter):
    """The documented minimum: each voxel goes to the class of the nearest training intensity."""

    def __init__(
        self,
        preprocessor=None,
        ignore_label=None,
        label_threshold=None,
        structures=None,
        channel_axis=None,
    ):
        self.preprocessor = preprocessor
        self.ignore_label = ignore_label
        self.label_threshold = label_threshold
        self.structures = structures
        self.channel_axis = channel_axis

    def _fit_prepared(self, images, labels):
        values = np.concatenate([image.channels[0].ravel() for image in images])
        order = np.argsort(values)
        self.values_ = values[order]
        self.labels_ = np.concatenate([mask.ravel() for mask in labels])[order]

    def _predict_prepared(self, image):
        above = np.searchsorted(self.values_, image.channels[0]).clip(1, len(self.values_) - 1)
        nearest = above - (image.channels[0] < (self.values_[above - 1] + self.values_[above]) / 2)
        return (self.labels_[nearest][..., None] == self.classes_).astype(np.float32)


@pytest.fixture
def plugin_class():
    return NearestIntensitySegmenter
