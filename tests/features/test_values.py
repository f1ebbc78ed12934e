import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from sksegment import Image, VoxelFeatureExtractor, Voxels
from sksegment.features._eigen import compute_symmetric_eigen

GRIDS = [((21, 18, 37), (1.0, 0.8, 1.5)), ((40, 33), (0.5, 1.0)), ((3, 2, 5), (1.0, 1.0, 1.0))]


def extract_features(array, spacing, family, scale):
    extractor = VoxelFeatureExtractor([scale], [family])
    values = extractor.fit_transform(Voxels.from_image(Image(array, spacing)))
    return values.reshape(*array.shape, -1), extractor.get_feature_names_out()


def compute_scipy_derivative(array, spacing, scale, axes):
    order = np.bincount(np.array(axes, dtype=int), minlength=array.ndim)
    filtered = ndimage.gaussian_filter(array, scale / np.array(spacing), order=order)
    return filtered / np.prod(np.power(spacing, order))


def make_noise(shape):
    return np.random.default_rng(0).normal(size=shape)


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize(("shape", "spacing"), GRIDS)
def test_transform_derivatives_match_scipy(shape, spacing):
    array = make_noise(shape)
    values, names = extract_features(array, spacing, "derivatives", 1.5)
    assert len(names) == {2: 9, 3: 19}[len(shape)]
    for column, name in enumerate(names):
        axes = ["xyz".index(letter) for letter in name[1:].split("_")[0]]
        # scipy's second-order kernel does not quite sum to zero, and ours does.
        tolerance = 5e-3 if 2 in np.bincount(axes) else 1e-4
        assert_close(
            values[..., column], compute_scipy_derivative(array, spacing, 1.5, axes), tolerance
        )


@pytest.mark.parametrize(("shape", "spacing"), GRIDS)
def test_transform_scalar_families_match_scipy(shape, spacing):
    array, axes = make_noise(shape), range(len(shape))
    gradient = np.array([compute_scipy_derivative(array, spacing, 1.5, [a]) for a in axes])
    length = np.linalg.norm(gradient, axis=0)
    third = sum(
        compute_scipy_derivative(array, spacing, 1.5, triple)
        * np.prod(gradient[list(triple)] / length, axis=0)
        for triple in itertools.product(axes, repeat=3)
    )
    for family, expected, tolerance in [
        ("intensity", array, 1e-6),
        ("smoothed", compute_scipy_derivative(array, spacing, 1.5, []), 1e-5),
        ("gradient_magnitude", length, 1e-5),
        ("third_order_gradient", third, 5e-3),
    ]:
        assert_close(extract_features(array, spacing, family, 1.5)[0][..., 0], expected, tolerance)


@pytest.mark.parametrize("tensor", ["hessian", "structure"])
@pytest.mark.parametrize(("shape", "spacing"), GRIDS[:2])
def test_transform_tensors_match_scipy_and_eigh(shape, spacing, tensor):
    array, ndim = make_noise(shape), len(shape)
    matrices = np.empty((*shape, ndim, ndim))
    for a, b in np.ndindex(ndim, ndim):
        product = compute_scipy_derivative(array, spacing, 1.25, [a]) * compute_scipy_derivative(
            array, spacing, 1.25, [b]
        )
        source, axes = (array, [a, b]) if tensor == "hessian" else (product, [])
        matrices[..., a, b] = compute_scipy_derivative(source, spacing, 2.5, axes)
    values = extract_features(array, spacing, f"{tensor}_eigenvalues", 2.5)[0]
    vectors = extract_features(array, spacing, f"{tensor}_eigenvectors", 2.5)[0].reshape(
        matrices.shape
    )
    assert_close(values, np.linalg.eigh(matrices)[0][..., ::-1], 3e-3)
    assert_close(np.einsum("...k,...ki,...kj->...ij", values, vectors, vectors), matrices, 3e-3)


@given(st.integers(1, 50), st.sampled_from([1, 3.9, 4.1, 8, 20]), st.integers(0, 49))
def test_transform_reflect_pads_any_kernel_width(length, scale, start):
    array = make_noise((3, length))
    voxels = Voxels.from_image(array)[start % length :: 4 * length // 3 + 1]
    extractor = VoxelFeatureExtractor([scale], ["smoothed"]).fit(voxels)
    expected = ndimage.gaussian_filter(array, scale).ravel()
    for rows in (voxels, Voxels.from_image(array)):
        np.testing.assert_allclose(
            extractor.transform(rows)[:, 0], expected[rows.indices], atol=1e-5
        )


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float64"])
def test_centroid_offset_weights_by_squared_intensity(dtype):
    array = np.zeros((3, 9), dtype)
    array[1, 0], array[2, 8] = 250, 15
    offsets = extract_features(array, (1, 2), "centroid_offset", 1)[0][0, 0]
    assert -offsets / (1, 2) == pytest.approx(ndimage.center_of_mass(array.astype(float) ** 2))


def test_position_in_millimeters_or_fractions_from_center():
    array = np.zeros((3, 5))
    assert extract_features(array, (2, 0.5), "position", 1)[0][0, 4].tolist() == [-2, 1]
    assert extract_features(array, (2, 0.5), "relative_position", 1)[0][0, 4] == pytest.approx(
        [-1 / 3, 0.4]
    )


@pytest.mark.parametrize("scale", [0.05, 0.5, 1.0, 2.0, 3.9])
def test_derivatives_across_thick_slices_exact_on_cubic(scale):
    z = np.broadcast_to((np.arange(21) - 10) * 5.0, (4, 4, 21))
    for array, name, expected in [
        (3 * z + 7, "dz", 3),
        (z**2 + 9, "dzz", 2),
        (z**3 + 50 * z, "dzzz", 6),
    ]:
        values, names = extract_features(array, (1, 1, 5), "derivatives", scale)
        column = list(names).index(f"{name}_{scale:g}mm")
        assert values[2, 2, 11, column] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("shape", [(9, 9, 9), (9, 9)])
def test_transform_constant_image_has_zero_derivatives_and_constant_eigenvectors(shape):
    extractor = VoxelFeatureExtractor()
    values = extractor.fit_transform(Voxels.from_image(np.full(shape, 1234.567)))
    assert np.isfinite(values).all()
    for column, name in zip(values.T, extractor.get_feature_names_out(), strict=True):
        if name.startswith(("d", "third")) or "eigenvalue" in name:
            assert not column.any(), name
        elif "eigenvector" in name:
            assert np.ptp(column) == 0


@given(
    st.lists(st.sampled_from([0, 1, 1 + 1e-6, 1.001, -1, 2, 1e-4]), min_size=2, max_size=3),
    st.sampled_from([1e-20, 1e-3, 1, 1e20]),
)
def test_compute_symmetric_eigen_with_repeated_eigenvalues(spectrum, size):
    ndim = len(spectrum)
    bases = np.linalg.qr(make_noise((300, ndim, ndim)))[0]
    bases[0] = np.eye(ndim)
    bases[1] = Rotation.from_euler("z", 45, degrees=True).as_matrix()[:ndim, :ndim]
    matrices = (bases * spectrum @ bases.mT * size).astype(np.float32)
    solved = compute_symmetric_eigen(
        [matrices[:, a, b].copy() for a, b in np.transpose(np.triu_indices(ndim))]
    )
    values, vectors = solved[:ndim].T, solved[ndim:].T.reshape(-1, ndim, ndim)
    assert_close(values, np.linalg.eigh(matrices.astype(float), "U")[0][:, ::-1], 2e-6)
    assert_close(vectors @ vectors.mT, np.broadcast_to(np.eye(ndim), vectors.shape), 2e-6)
    assert_close(vectors.mT * values[:, None] @ vectors, matrices, 4e-6)
    assert (vectors.max(axis=-1) >= -vectors.min(axis=-1)).all()
