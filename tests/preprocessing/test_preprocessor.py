import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from scipy import ndimage

from sksegment import Image, ImagePreprocessor, read_image
from sksegment.core import tiles


def get_world_coordinates(image):
    indices = np.moveaxis(np.indices(image.shape), 0, -1)
    return apply_affine(
        image.affine, np.pad(indices, [(0, 0)] * image.ndim + [(0, 3 - image.ndim)])
    )


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3), st.floats(0.6, 2))
def test_prepare_affine_matches_voxel_positions(order, signs, spacing):
    affine = np.eye(4)
    affine[:3] = np.column_stack([np.diag([1, 1.5, 2])[:, order] * signs, [5, -7, 9]])
    affine[:3, :3] += 0.02
    image = Image(np.zeros((17, 18, 19)), affine=affine)
    image = image.with_array(get_world_coordinates(image))
    prepared = ImagePreprocessor(spacing, None).fit([image]).prepare(image)
    assert prepared.spacing == pytest.approx([spacing] * 3, rel=0.011)
    assert (np.diag(prepared.affine) > 0.9 * min(spacing, 1)).all()
    inner = (slice(3, -3),) * 3
    np.testing.assert_allclose(
        prepared.array[inner], get_world_coordinates(prepared)[inner], atol=1e-4
    )


@pytest.mark.parametrize("tile_size", [7, 50, 10**6])
@pytest.mark.parametrize("shape", [(12, 10, 8), (20, 15)])
def test_restore_matches_linear_interpolation(shape, tile_size):
    image = Image(np.zeros(shape), (1, 0.7, 2.5)[: len(shape)])
    preprocessor = ImagePreprocessor(1.5).fit([image])
    working = preprocessor.prepare(image)
    scores = np.random.default_rng(0).random((*working.shape, 3), dtype=np.float32)
    coordinates = np.moveaxis(
        apply_affine(np.linalg.inv(working.affine), get_world_coordinates(image)), -1, 0
    )
    expected = np.stack(
        [
            ndimage.map_coordinates(
                scores[..., k], coordinates[: len(shape)], order=1, mode="nearest"
            )
            for k in range(3)
        ],
        axis=-1,
    )
    classes = np.array([0, 200, 600])
    tile_boxes = tiles([slice(0, size) for size in working.shape], tile_size)
    blocks = [
        tuple(slice(s.start, min(s.stop + 1, n)) for s, n in zip(tile, working.shape, strict=True))
        for tile in tile_boxes
    ]
    mask, restored = preprocessor.restore([(b, scores[b]) for b in blocks], image, classes, True)
    np.testing.assert_allclose(restored.array, expected, atol=1e-5)
    np.testing.assert_array_equal(mask.array, classes[expected.argmax(axis=-1)])


def test_restore_uncovered_voxels_are_background():
    image, scores = Image(np.zeros((6, 6))), np.tile(np.float32([0.2, 0.8]), (2, 3, 1))
    blocks = [((slice(1, 3), slice(3, 6)), scores)]
    mask, restored = ImagePreprocessor().fit([image]).restore(blocks, image, np.array([4, 9]), True)
    expected = np.pad(np.ones((2, 3)), [(1, 3), (3, 0)])
    np.testing.assert_array_equal(mask.array, 4 + 5 * expected)
    np.testing.assert_allclose(restored.array[..., 0], 1 - 0.8 * expected, atol=1e-6)


def test_prepare_does_not_resample_slice_axis():
    def make_scan(thickness):
        return Image(np.zeros((6, 20, 20)), (thickness, 1, 1)).with_geometry(orientation="SPL")

    preprocessor = ImagePreprocessor(coarsening=2, slice_axis="auto").fit([make_scan(8)])
    assert preprocessor.slice_axis_ == 2
    prepared = preprocessor.prepare(make_scan(5))
    assert prepared.shape == (10, 10, 6)
    assert prepared.spacing == (2, 2, 5)


def test_prepare_labels_coarsening_preserves_scribble():
    labels = np.full((20, 20), 255, dtype=np.uint8)
    labels[4], labels[:, 15] = 128, 0
    prepared = (
        ImagePreprocessor(coarsening=2).fit([Image(labels)]).prepare_labels(Image(labels), 255)
    )
    assert prepared[2, :7].tolist() == [128] * 7
    assert set(prepared.ravel()) == {-1, 0, 128}


def test_prepare_zscore_is_per_image(blobs):
    (image,), _ = blobs(1)
    small, huge = (Image(image.array.astype(np.uint8) * factor) for factor in (1, 1e4))
    preprocessor = ImagePreprocessor().fit([small, huge])
    assert preprocessor.normalization_ == ["zscore"]
    np.testing.assert_allclose(
        preprocessor.prepare(small).array, preprocessor.prepare(huge).array, atol=1e-4
    )


def make_ct(body_size):
    hounsfield = np.full((30, 30, 10), -1000.0)
    hounsfield[:body_size] = np.random.default_rng(0).normal(30, 20, (body_size, 30, 10))
    hounsfield[0], hounsfield[1] = 900, 55
    return hounsfield


def test_prepare_ct_is_padding_and_offset_invariant():
    preprocessor = ImagePreprocessor().fit(
        [Image(make_ct(20))], [Image((make_ct(20) == 55).astype(int))]
    )
    assert preprocessor.normalization_ == ["ct"]
    expected = preprocessor.prepare(Image(make_ct(20))).array[[0, 1, -1]]
    for other in (make_ct(9), make_ct(9) + 1000, np.where(make_ct(9) == -1000, -3024, make_ct(9))):
        np.testing.assert_allclose(preprocessor.prepare(Image(other)).array[[0, 1, -1]], expected)


@pytest.mark.parametrize(
    ("name", "expected"), [("headneck", "ct"), ("hippocampus", "zscore"), ("horses", "zscore")]
)
def test_fit_detects_ct_in_real_scans(data, name, expected):
    images = [read_image(path) for path in sorted((data / name / "train/images").iterdir())]
    assert {ImagePreprocessor().fit([image]).normalization_[0] for image in images} == {expected}


def test_prepare_fills_and_counts_non_finite_voxels():
    image = Image([[np.nan, 2, np.inf], [5, -np.inf, 3]], name="scan.nii")
    with pytest.warns(UserWarning, match="scan.nii has 3 NaN"):
        prepared = ImagePreprocessor(normalization=None).fit([image]).prepare(image)
    assert prepared.array.tolist() == [[2, 2, 5], [5, 2, 3]]


@pytest.mark.parametrize("value", [0, 0.1, 1.7e6])
def test_prepare_constant_image_becomes_zeros(value):
    image = Image(np.full((6, 7), value))
    assert not ImagePreprocessor().fit([image]).prepare(image).array.any()


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (Image(np.eye(4), 0.001), "spacing or unit"),
        (Image(np.eye(4), 1000), "spacing or unit"),
        (Image(np.zeros((4, 4, 4))), "is 3D"),
        (Image(np.zeros((4, 4, 2)), channel_axis=2), "2 channel"),
        (Image(np.full((4, 4), np.nan)), "no finite voxel"),
    ],
)
def test_prepare_rejects_incompatible_images(image, message):
    with pytest.raises(ValueError, match=message):
        ImagePreprocessor().fit([Image(np.eye(4))]).prepare(image)


def test_fit_values_near_1000_are_not_ct():
    image = Image(np.random.default_rng(0).normal(1000, 40, (20, 20, 20)))
    assert ImagePreprocessor().fit([image]).normalization_ == ["zscore"]
    with pytest.warns(UserWarning, match="does not look like CT"):
        ImagePreprocessor().fit([Image(make_ct(20))]).prepare(image)


@pytest.mark.parametrize("direction", [1, -1])
def test_prepare_and_restore_non_uniform_slice_positions(direction):
    heights = np.array([0.0, 1, 2, 3, 6, 9, 12, 15])
    values = np.broadcast_to(direction * heights, (3, 3, 8))
    affine = np.diag([1, 1, direction * 15 / 7, 1])
    image = Image(values, affine=affine, slice_positions=heights * 7 / 15)
    preprocessor = ImagePreprocessor(1, None, crop_border=False).fit([image])
    prepared = preprocessor.prepare(image)
    expected = get_world_coordinates(prepared)[..., 2].clip(values.min(), values.max())
    np.testing.assert_allclose(prepared.array, expected, atol=1e-4)

    scores = np.stack([0 * expected + direction * 4.5, expected], axis=-1).astype(np.float32)
    blocks = [np.s_[0:3, 0:3, 0:8], np.s_[0:3, 0:3, 7 : prepared.shape[2]]]
    mask, restored = preprocessor.restore([(b, scores[b]) for b in blocks], image, [0, 1], True)
    np.testing.assert_allclose(restored.array[..., 1:-1, 1], values[..., 1:-1], atol=1e-4)
    np.testing.assert_array_equal(mask.array, values > direction * 4.5)
