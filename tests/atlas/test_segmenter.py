import numpy as np
import pytest
from scipy import ndimage

from sksegment import AtlasSegmenter, Image
from sksegment.atlas._matching import make_thumbnail, match_by_search
from sksegment.datasets import make_knee_phantoms, make_nested_discs
from sksegment.metrics import mean_dice


@pytest.fixture(scope="module")
def discs():
    return make_nested_discs(3, (96, 96), random_state=0)


def test_atlas_segmenter_recovers_warp_under_contrast_change(discs):
    image, mask = discs[0][0], discs[1][0]
    rows, columns = np.indices(image.shape)
    points = [rows + 2 + 3 * np.sin(columns / 12), 0.95 * columns + 3 * np.sin(rows / 12)]
    warped = np.exp(2 * ndimage.map_coordinates(image.array, points, order=1, mode="nearest"))
    y_true = ndimage.map_coordinates(mask.array, points, order=0, mode="nearest")
    atlas = AtlasSegmenter(random_state=0).fit([image], [mask])
    assert mean_dice([y_true], [mask]) < 0.65
    assert atlas.score([warped], [y_true]) > 0.88


def test_atlas_segmenter_uses_spacing_in_3d():
    (image,), (mask,) = make_knee_phantoms(1, (56, 48, 16), random_state=0)
    warped, y_true = (Image(i.array[6:, :-4], affine=i.affine) for i in (image, mask))
    atlas = AtlasSegmenter(mesh_size=2, max_iter=10, n_samples=3000, random_state=0)
    assert atlas.fit([image], [mask]).score([warped], [y_true]) > 0.8


def test_atlas_segmenter_selects_best_correlated_atlas(discs):
    images, labels = discs
    distinct_masks = [(mask.array == 3) * value for value, mask in enumerate(labels, 1)]
    atlas = AtlasSegmenter(max_iter=2, random_state=0).fit(images, distinct_masks)
    assert [mask.array.max() for mask in atlas.predict(images)] == [1, 2, 3]


def test_match_by_search_finds_shifted_and_zoomed_copy():
    images, _ = make_nested_discs(20, (96, 96), random_state=0)
    field_of_view = np.array([96, 96])
    thumbnails = np.array([make_thumbnail(image.array, field_of_view) for image in images])
    for index in range(5):
        points = (np.indices((96, 96)) - 47.5 - np.reshape([3, -4], (2, 1, 1))) / 1.06 + 47.5
        warped = ndimage.map_coordinates(images[index].array, points, order=1, mode="nearest")
        match = match_by_search(warped, thumbnails, field_of_view)
        assert (match.atlas_index, match.zoom) == (index, 1.06)


def test_make_thumbnail_dot_product_is_correlation(discs):
    first, second = (make_thumbnail(image.array, np.array([96, 96])) for image in discs[0][:2])
    assert first @ second == pytest.approx(np.corrcoef(first, second)[0, 1], abs=1e-5)


def test_atlas_segmenter_excludes_empty_case(discs):
    images, labels = discs
    masks = [np.ones_like(labels[0].array), labels[1].array]
    atlas = AtlasSegmenter(max_iter=2, random_state=0).fit(images[:2], masks)
    assert atlas.predict(images[:1])[0].array.max() == 8


def test_atlas_segmenter_fills_ignored_voxels_from_nearest_class(discs):
    image, mask = discs[0][0], discs[1][0]
    sparse = np.where(np.arange(96) % 3 == 0, mask.array, 99)
    atlas = AtlasSegmenter(max_iter=2, ignore_label=99, random_state=0).fit([image], [sparse])
    assert atlas.score([image], [mask]) > 0.8


@pytest.mark.parametrize("values", [np.zeros((40, 40)), np.eye(3), np.eye(5), np.eye(4, 300)])
def test_atlas_segmenter_constant_and_tiny_images(discs, values):
    (probabilities,) = (
        AtlasSegmenter(max_iter=2, random_state=0)
        .fit(*discs)
        .predict_proba([values], check_input=False)
    )
    np.testing.assert_allclose(probabilities.array.sum(axis=-1), np.ones(values.shape), rtol=1e-5)


@pytest.mark.parametrize("name", ["alignment", "n_levels", "mesh_size", "max_iter", "n_samples"])
def test_atlas_segmenter_rejects_invalid_parameters(discs, name):
    with pytest.raises(ValueError, match=name):
        AtlasSegmenter(**{name: 0}).fit(*discs)
