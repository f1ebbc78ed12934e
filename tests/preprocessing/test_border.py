import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine

from sksegment import Image, ImagePreprocessor

WIDTHS = st.tuples(*[st.tuples(st.integers(0, 5), st.integers(0, 5))] * 3)
AFFINE = np.array([[0, -1.5, 0, 4], [1, 0, 0, 5], [0, 0, -2, 6], [0, 0, 0, 1]])


def make_noise(*shape):
    return np.random.default_rng(0).normal(100, 20, shape)


def make_full_block(image, scores):
    return [([slice(0, size) for size in image.shape], scores)]


@given(WIDTHS, WIDTHS, st.sampled_from([0, -2000, 255, np.nan]))
def test_prepare_and_restore_are_padding_invariant(inner, outer, value):
    scan = Image(make_noise(7, 8, 9), affine=AFFINE)
    widths = np.add(inner, outer)
    shifted_affine = AFFINE.copy()
    shifted_affine[:3, 3] = apply_affine(AFFINE, -widths[:, 0])
    padded = Image(
        np.pad(np.pad(scan.array, inner, constant_values=value), outer), affine=shifted_affine
    )
    preprocessor = ImagePreprocessor(1.3).fit([scan])
    expected, prepared = preprocessor.prepare(scan), preprocessor.prepare(padded)
    np.testing.assert_array_equal(prepared.array, expected.array)
    np.testing.assert_allclose(prepared.affine, expected.affine, atol=1e-9)

    blocks = make_full_block(prepared, np.stack([-prepared.array, prepared.array], axis=-1))
    mask, _ = preprocessor.restore(blocks, scan, np.array([0, 3]))
    padded_mask, scores = preprocessor.restore(blocks, padded, np.array([0, 3]), True)
    np.testing.assert_array_equal(padded_mask.array, np.pad(mask.array, widths))
    assert (
        scores.array[np.pad(np.zeros(scan.shape, bool), widths, constant_values=1)] == [1, 0]
    ).all()


def test_prepare_labels_crops_like_scan():
    scan, labels = Image(np.pad(make_noise(10, 12), 3)), np.zeros((16, 18), int)
    labels[5:8, 6:9] = 2
    preprocessor = ImagePreprocessor().fit([scan], [Image(labels)])
    prepared = preprocessor.prepare_labels(Image(labels), grid=preprocessor.grid(scan))
    np.testing.assert_array_equal(prepared, labels[3:-3, 3:-3])


def test_prepare_crops_only_border_constant_in_every_channel():
    channels = np.stack(
        [np.pad(make_noise(6, 6), 3), np.pad(make_noise(8, 10), [(2, 2), (1, 1)]) + 7]
    )
    scan = Image(channels, channel_axis=0)
    assert ImagePreprocessor().fit([scan]).prepare(scan).shape == (8, 10)


@pytest.mark.parametrize("box", [np.s_[:9, 10:20], np.s_[5:35, 5:35]])
def test_fit_keeps_border_with_structure_or_all_background(box):
    scan, labels = Image(np.pad(make_noise(30, 30), 5)), np.zeros((40, 40), int)
    labels[box] = 1
    preprocessor = ImagePreprocessor().fit([scan], [Image(labels)])
    assert preprocessor.prepare(scan).shape == (40, 40)


def test_fit_warns_of_labels_in_border():
    scan, labels = Image(np.pad(make_noise(30, 30), 5)), np.zeros((40, 40), int)
    labels[5:25, 10:30] = labels[4, 12:14] = 1
    with pytest.warns(UserWarning, match="a.png, label 2 voxel"):
        ImagePreprocessor().fit([scan], [Image(labels, name="a.png")])


def test_prepare_zscore_ignores_constant_background():
    scan = make_noise(240, 240)
    is_inside = np.hypot(*np.indices(scan.shape) - 120) < 90
    preprocessor = ImagePreprocessor(crop_border=False).fit([Image(scan)])
    expected = preprocessor.prepare(Image(scan)).array[is_inside]
    for background in (0, 255):
        actual = preprocessor.prepare(Image(np.where(is_inside, scan, background))).array[is_inside]
        np.testing.assert_allclose(actual, expected, atol=0.1)


def test_prepare_zscore_is_robust_to_air_fraction():
    rng = np.random.default_rng(0)
    scan = rng.rayleigh(3, (150, 150))
    scan[45:105, 45:105] = rng.gamma(6, 20, (60, 60))
    wide, narrow = Image(scan), Image(scan[35:115, 35:115])
    shifts = {}
    for method in ("zscore", "plain_zscore"):
        prepare = ImagePreprocessor(normalization=method).fit([wide]).prepare
        shifts[method] = np.abs(prepare(wide).array[35:115, 35:115] - prepare(narrow).array).mean()
    assert shifts["zscore"] < 0.1 < 0.5 < shifts["plain_zscore"]
