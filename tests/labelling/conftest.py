import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from sksegment import Segmenter, VoxelFeatureExtractor, write_image
from sksegment.labelling import LabellingSession, PromptSegmenter
from sksegment.labelling._views import EmbeddingCache


@pytest.fixture
def method():
    features = VoxelFeatureExtractor(scales=(0.8,), features=["smoothed"])
    return Segmenter(make_pipeline(features, LinearDiscriminantAnalysis()), random_state=0)


@pytest.fixture
def reference_masks(blobs, tmp_path):
    """Write the scans a, b and c to `images/`, and return their true labels by name."""
    images, labels = blobs(n=3, values=(1, 2))
    for name, image in zip("abc", images, strict=True):
        write_image(image, tmp_path / "images" / f"{name}.nii.gz")
    return {name: mask.array for name, mask in zip("abc", labels, strict=True)}


@pytest.fixture
def start_session(reference_masks, method, tmp_path):
    """Return a function that starts or resumes a session on those scans."""

    def start_session(**options):
        options = {"structures": ["Bright", "Dark"], "method": method, **options}
        return LabellingSession(tmp_path / "images", tmp_path / "labels", **options)

    return start_session


@pytest.fixture
def draw_scribbles(reference_masks):
    """Return a function that paints every third line of a slice through each ball."""

    def draw_scribbles(case):
        where = np.zeros(case.image.shape, dtype=bool)
        where[::3, :, [6, 12]] = True
        case.paint(where, reference_masks[case.name][where])
        return where

    return draw_scribbles


class ThresholdNetwork:
    """Stands in for SAM: it selects the pixels that are as bright as the prompt's centre."""

    def __init__(self):
        self.encoded_sizes = []

    def encode_image(self, rgb, size):
        self.encoded_sizes.append(size)
        return rgb[..., 0]

    def decode_masks(self, embedding, shape, points, point_types, mask_logits):
        center = points[:2].mean(axis=0) if point_types[0] == 2 else points[np.argmax(point_types)]
        center = np.minimum(center.astype(int), np.subtract(shape, 1))
        logits = np.where(np.abs(embedding - embedding[*center]) < 0.2, 10, -10)
        return np.stack([logits] * 4).astype(np.float32), np.ones(4)


@pytest.fixture
def empty_segmenter(segmenter):
    """A segmenter whose network finds no object, as SAM may after a click that removes."""
    segmenter._network.decode_masks = lambda embedding, shape, *prompt: (
        np.full((4, *shape), -10, np.float32),
        np.ones(4),
    )
    return segmenter


@pytest.fixture
def segmenter():
    segmenter = PromptSegmenter()
    segmenter._network = ThresholdNetwork()
    segmenter._cache = EmbeddingCache(segmenter._network)
    return segmenter
