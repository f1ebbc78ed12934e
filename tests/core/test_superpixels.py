import pickle

import numpy as np
import pytest
from hypothesis import given
from scipy import ndimage

from sksegment import Image, ImageKFold, Superpixels
from sksegment.testing import strategies


def make_random_case(shape, seed):
    rng = np.random.default_rng(seed)
    image = Image(rng.normal(size=(*shape, 2)), rng.uniform(0.5, 3, len(shape)), channel_axis=-1)
    return image, np.unique(rng.integers(0, 40, shape), return_inverse=True)[1]


@given(strategies.superpixels(max_images=1, max_side=6, n_channels=2))
def test_superpixels_geometry_matches_scipy(X):
    (image,), (regions,) = X.images, X.region_maps
    shape = image.shape
    edge = ~ndimage.binary_erosion(np.ones(shape))
    for row in range(len(X)):
        inside = regions == row
        center = np.subtract(ndimage.center_of_mass(inside), np.subtract(shape, 1) / 2)
        box = inside[ndimage.find_objects(inside.astype(int))[0]].shape
        neighbors = np.unique(regions[ndimage.binary_dilation(inside) & ~inside])
        assert X.sizes[row] == inside.sum()
        assert X.touches_border[row] == edge[inside].any()
        np.testing.assert_allclose(X.centers[row], center * image.spacing, atol=1e-9)
        np.testing.assert_allclose(X.extents[row], np.multiply(box, image.spacing))
        np.testing.assert_allclose(X.means[row], image.array[inside].mean(0, float), atol=1e-6)
        np.testing.assert_array_equal(np.flatnonzero(X.adjacency.toarray()[row]), neighbors)


@pytest.fixture
def table():
    return Superpixels(*zip(*(make_random_case((20, 20 + n), n) for n in range(3)), strict=True))


@pytest.mark.parametrize("rows", [[100, 3, 3, 119], slice(40, 80), np.arange(120) % 7 == 0, []])
def test_superpixels_indexing_selects_rows(table, rows):
    subset = pickle.loads(pickle.dumps(table[rows]))
    for field in ("groups", "regions", "centers", "means"):
        np.testing.assert_array_equal(getattr(subset, field), getattr(table, field)[rows])
    np.testing.assert_array_equal(
        subset.adjacency.toarray(), table.adjacency.toarray()[rows][:, rows]
    )


def test_whole_images_of_subset_drops_unused_images(table):
    (whole,) = table[[45, 41]].whole_images()
    assert whole.images == table.images[1:2]
    np.testing.assert_array_equal(whole.centers, table.centers[40:80])
    assert not table.adjacency[:40, 40:].nnz
    for _, test in ImageKFold(3).split(table):
        assert len(table[test].images) == 1


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ([[0, 2], [0, 2]], "without gaps"),
        ([[-1, 0], [0, 0]], "without gaps"),
        ([[0, 2**40], [0, 0]], "without gaps"),
        ([[0.0, 1.0], [0.0, 1.0]], "integers"),
        ([[0, 1]], "shape"),
    ],
)
def test_superpixels_rejects_invalid_region_maps(regions, message):
    with pytest.raises(ValueError, match=message):
        Superpixels([Image(np.zeros((2, 2)))], [regions])
