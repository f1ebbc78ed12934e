import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import spearmanr

from sksegment import Augmentation

DISABLED = dict.fromkeys(Augmentation().get_params(), 0) | {"probability": 1}


def make_augmentation(**magnitudes):
    return Augmentation(**DISABLED | magnitudes)


def iterate_augmented(augmentation, crop, count=30):
    for seed in range(count):
        copy = crop.copy()
        augmentation.change_look(np.random.default_rng(seed), copy, (1, 1, 1))
        yield copy


@pytest.fixture
def crop():
    return np.random.default_rng(0).normal(size=(12, 10, 8, 2)).astype(np.float32)


def test_draw_matrices_rotations_are_rigid_and_bounded():
    spacing = np.array([1, 1.5, 2])
    matrices = make_augmentation(rotation=30).draw_matrices(np.random.default_rng(0), 200, spacing)
    in_space = spacing[:, None] * matrices / spacing
    np.testing.assert_allclose(in_space @ in_space.mT, np.tile(np.eye(3), (200, 1, 1)), atol=1e-9)
    assert 20 < np.degrees(Rotation.from_matrix(in_space).magnitude()).max() <= 30


@pytest.mark.parametrize("thickness", [5, np.inf])
def test_draw_matrices_preserves_thick_slices(thickness):
    rng, spacing = np.random.default_rng(0), (1, 1, thickness)
    matrices = Augmentation(1).draw_matrices(rng, 20, spacing)
    np.testing.assert_allclose(matrices[:, 2], np.tile([0, 0, 1], (20, 1)), atol=1e-12)
    displacements = [
        Augmentation(1).draw_displacement(rng, (16, 16, 3), spacing) for _ in range(20)
    ]
    displacements = np.array(
        [displacement for displacement in displacements if displacement is not None]
    )
    assert displacements[..., :2].std() == pytest.approx(0.03 * 16, rel=0.25)
    assert not displacements[..., 2].any()


@pytest.mark.parametrize("augmentation", [Augmentation(0), make_augmentation()])
def test_change_look_disabled_is_identity(augmentation, crop):
    for copy in iterate_augmented(augmentation, crop, 3):
        np.testing.assert_allclose(copy, crop, atol=1e-4)


def test_change_look_gamma_preserves_order_mean_and_std(crop):
    copies = np.array(list(iterate_augmented(make_augmentation(gamma=1), crop)))[..., 0].reshape(
        30, -1
    )
    assert all(spearmanr(copy, crop[..., 0].ravel())[0] > 0.9999 for copy in copies)
    np.testing.assert_allclose(copies.mean(axis=1), crop[..., 0].mean(), atol=1e-4)
    np.testing.assert_allclose(copies.std(axis=1), crop[..., 0].std(), atol=1e-4)
    assert np.abs(copies - crop[..., 0].ravel()).max() > 0.5


def test_change_look_preserves_zero_padding(crop):
    crop[:4] = 0
    for copy in iterate_augmented(Augmentation(1), crop):
        assert not copy[:4].any()
        assert np.isfinite(copy).all()


def test_change_look_channel_dropout_copies_a_channel(crop):
    copies = list(iterate_augmented(make_augmentation(channel_dropout=1), crop))
    assert 10 < sum(np.allclose(c[..., 0], c[..., 1], atol=1e-4) for c in copies) < 30


@pytest.mark.parametrize("name", ["probability", "rotation", "noise"])
def test_check_invalid_magnitude_is_named(name):
    with pytest.raises(ValueError, match=name):
        Augmentation(**{name: 500}).check()


def test_change_look_random_convolution_preserves_mean_and_std(crop):
    copies = np.array(list(iterate_augmented(make_augmentation(random_convolution=1), crop)))
    for statistic in np.mean, np.std:
        expected = np.tile(statistic(crop, axis=(0, 1, 2)), (30, 1))
        np.testing.assert_allclose(statistic(copies, axis=(1, 2, 3)), expected, atol=1e-3)
    correlations = [np.corrcoef(copy.ravel(), crop.ravel())[0, 1] for copy in copies]
    assert min(correlations) < 0.5 < 0.9 < max(correlations)
