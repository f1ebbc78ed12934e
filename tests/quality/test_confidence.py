import numpy as np
import pytest

from sksegment import Image
from sksegment.quality import Confidence


@pytest.mark.parametrize("shape", [(40, 19), (20, 35, 6)])
def test_confidence_histogram_matches_numpy_over_blocks_and_layers(shape):
    rng = np.random.default_rng(0)
    layers = [rng.dirichlet([3, 0.3, 0.3], shape), rng.dirichlet([1, 1], shape)]
    scores = np.concatenate(layers, axis=-1)
    confidence = Confidence([0, 5, 2, 0, 9], Image(np.zeros(shape), (1, 1, 7)[: len(shape)]))
    for rows in slice(0, 17), slice(17, None):
        confidence.add(scores[rows], [rows, *[slice(None)] * (len(shape) - 1)])
    assert confidence.labels == [2, 5, 9]
    for label, channel in {5: 1, 2: 2, 9: 4}.items():
        expected = np.histogram(scores[..., channel], 32, (0, 1))[0]
        assert confidence.histogram(label).tolist() == [0, *expected[1:]]


def test_confidence_near_excludes_distant_voxels():
    probability = np.zeros((100, 60))
    probability[14:33, 14:33] = 0.3  # A rim that extends into adjacent coarse voxels.
    probability[16:32, 16:32] = 0.9
    probability[70:80, 40:50] = 0.6  # A component that post-processing removes.
    confidence = Confidence([0, 1], Image(probability, 2))
    confidence.add(np.stack([1 - probability, probability], axis=-1))
    mask = Image(np.kron(probability > 0.8, np.ones((2, 2), int)), 1)
    histogram = confidence.near(mask).histogram(1)
    assert dict(zip(*histogram.nonzero(), histogram[histogram > 0], strict=True)) == {
        9: 19**2 - 16**2,
        28: 16**2,
    }
    assert confidence.histogram(1)[19] == 100


def test_confidence_add_rejects_wrong_shape():
    with pytest.raises(ValueError, match=r"must have shape \(4, 4, 2\)"):
        Confidence([0, 1], Image(np.zeros((4, 4)))).add(np.zeros((9, 4, 2)))
