import numpy as np
import pytest

from sksegment import Image, Superpixels, VoxelFeatureExtractor, Voxels
from sksegment.incremental import SuperpixelFeatureExtractor


def test_superpixel_feature_extractor_samples_voxel_features_at_centers():
    image = Image(np.random.default_rng(0).normal(size=(6, 3, 5)), (1, 2, 3))
    X = Superpixels([image] * 2, [np.indices(image.shape)[0] // 3] * 2)[[3, 0]]
    voxels = VoxelFeatureExtractor(scales=[2], features=["smoothed"])
    extractor = SuperpixelFeatureExtractor(voxels).fit(X)
    dense = voxels.fit_transform(Voxels.from_image(image)).reshape(image.shape)
    assert extractor.get_feature_names_out()[7:].tolist() == ["touches_border", "smoothed_2mm"]
    np.testing.assert_allclose(extractor.transform(X)[:, 8], dense[[4, 1], 1, 2], atol=1e-6)


def test_superpixel_feature_extractor_rejects_other_ndim():
    table = Superpixels([Image(np.zeros((2, 2)))], [np.zeros((2, 2), int)])
    volume = Superpixels([Image(np.zeros((2, 2, 2)))], [np.zeros((2, 2, 2), int)])
    with pytest.raises(ValueError, match="training images were 2D with 1"):
        SuperpixelFeatureExtractor().fit(table).transform(volume)
