import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, ndimage
from sklearn.utils.estimator_checks import parametrize_with_checks

from sksegment import Image, PatchExtractor, Voxels, ZCAWhitener
from sksegment.augmentation import Augmentation
from sksegment.neural._batches import VoxelSource
from sksegment.neural._extraction import THREE_PLANES, as_volume, extract_windows
from sksegment.neural._layout import PatchNetworkLayout


@given(st.tuples(*[st.integers(1, 6)] * 3), st.integers(1, 15), st.integers(1, 3))
def test_patch_extractor_matches_reflect_padded_image(shape, size, n_channels):
    rng = np.random.default_rng(0)
    image = Image(rng.integers(100, size=(*shape, n_channels)), channel_axis=-1)
    X = Voxels([image], [rng.integers(np.prod(shape), size=5)])
    padded = np.pad(image.channels, [(0, 0), *[(size // 2, size)] * 3], mode="symmetric")
    planes = PatchExtractor(size).fit_transform(X)
    cubes = PatchExtractor(size, plane="volume").fit_transform(X)
    for row, (x, y, z) in enumerate(X.coordinates):
        cube, c = padded[:, x : x + size, y : y + size, z : z + size], size // 2
        assert_array_equal(cubes[row, 0], cube)
        assert_array_equal(planes[row], [cube[..., c], cube[:, c], cube[:, :, c]])


@pytest.mark.parametrize(
    ("spacing", "axes"), [((1, 1, 1), (0, 1)), ((1.001, 1, 1), (0, 1)), ((4, 1, 1), (1, 2))]
)
def test_patch_extractor_auto_plane_is_acquisition_plane(spacing, axes):
    X = Voxels.from_image(Image(np.zeros((2, 2, 2)), spacing))
    assert PatchExtractor(plane="auto").fit(X).planes_ == (axes,)


def test_patch_extractor_2d_flatten_and_invalid_input():
    X = Voxels.from_image(np.arange(9).reshape(3, 3))
    assert_array_equal(PatchExtractor(3, flatten=True).fit_transform(X)[4], range(9))
    with pytest.raises(ValueError, match="needs 3D images"):
        PatchExtractor(plane="volume").fit(X)
    with pytest.raises(ValueError, match="is 3D with 1 channel"):
        PatchExtractor().fit(X).transform(Voxels.from_image(np.zeros((2, 2, 2))))
    with pytest.raises(ValueError, match="takes Voxels"):
        PatchExtractor().fit(np.zeros((3, 3)))


def test_extract_windows_warp_matches_scipy():
    rng = np.random.default_rng(0)
    image, warp = Image(rng.normal(size=(5, 6, 7))), np.eye(3) + rng.normal(0, 0.2, (3, 3))
    windows = extract_windows(
        as_volume(image), np.array([[1, 2, 3]]), (0, 1, 2), 9, warps=warp[None]
    )
    points = [[1], [2], [3]] + warp @ (np.indices((9, 9, 9)).reshape(3, -1) - 4)
    expected = ndimage.map_coordinates(image.array, points, order=1, mode="reflect")
    assert_allclose(windows.ravel(), expected, atol=1e-5)


def test_voxel_source_augmentation_keeps_rows_centered_without_flips():
    grid = np.moveaxis(np.indices((30, 30, 30)), 0, -1)
    X = Voxels.from_image(Image(grid, (1, 1, 3), channel_axis=-1), [slice(10, 20)] * 3)
    layout = PatchNetworkLayout(THREE_PLANES, 3, 2, 3, 1, 1, (), "relu", None)
    source, rng = VoxelSource(X, np.arange(len(X)), layout), np.random.default_rng(0)
    xy, yz, _ = (inputs := source.draw_batch(rng, 500, Augmentation(rotation=16, zoom=0.1)))[
        0
    ].windows
    assert_allclose(xy[:, 0, 1, 1], X.coordinates[inputs[1]], atol=1e-4)
    steps = [xy[:, 0, 2, 1, 0], xy[:, 0, 1, 2, 1], yz[:, 0, 1, 2, 2]] - xy[:, 0, 1, 1].T
    assert steps.min() > 0.8 and steps.std() > 0.03
    source.set_block_size(8)
    for _ in range(5):
        inputs, rows = source.draw_batch(rng, 1, Augmentation(rotation=16, zoom=0.1))
        centers = inputs.windows[0][0, :, 1:-1:2, 1:-1:2].transpose(1, 2, 0, 3).reshape(-1, 3)
        assert np.abs(centers[inputs.point_indices] - X.coordinates[rows]).max() <= 0.501


def test_zca_whitener_matches_inverse_square_root_covariance():
    rng = np.random.default_rng(0)
    patches = rng.normal(3, 1, (5000, 3, 1, 2, 2)).cumsum(axis=3).cumsum(axis=1)
    whitened = ZCAWhitener(epsilon=0.2).fit_transform(patches)
    for plane in range(3):
        table = patches[:, plane].reshape(5000, 4)
        covariance = np.cov(table.T, bias=True)
        root = linalg.sqrtm(covariance + 0.2 * np.trace(covariance) / 4 * np.eye(4))
        expected = (table - table.mean(axis=0)) @ linalg.inv(root)
        assert_allclose(whitened[:, plane].reshape(5000, 4), expected, atol=1e-9)


def test_zca_whitener_degenerate_and_oversized_input():
    assert_array_equal(ZCAWhitener(epsilon=0).fit_transform(np.ones((4, 3))), 0)
    with pytest.raises(ValueError, match="at most 8192 values"):
        ZCAWhitener().fit(np.zeros((2, 28, 28, 28)))
    with pytest.raises(ValueError, match="must have shape"):
        ZCAWhitener().fit(np.ones((4, 3, 3))).transform(np.ones((4, 3, 2)))


@parametrize_with_checks([ZCAWhitener()])
def test_zca_whitener_sklearn_checks(estimator, check):
    check(estimator)
