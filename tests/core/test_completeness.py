import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from sksegment import Image, Segmentation
from sksegment.core._completeness import compute_truncation, compute_unlabelled_fraction

BALL = np.linalg.norm(np.indices((30, 30, 30)) - 15, axis=0) < 9
NOISE = np.random.default_rng(0).normal(100, 5, BALL.shape)


def measure_truncation(mask, scan=None, spacing=1):
    (box,) = ndimage.find_objects(mask.astype(int))
    return compute_truncation(Image(mask, spacing), mask[box], box, scan and Image(scan[0]))


@given(arrays(bool, array_shapes(min_dims=2, max_dims=3, min_side=2, max_side=6)))
def test_compute_truncation_positive_if_structure_touches_boundary(mask):
    if mask.any():
        interior = mask[(slice(1, -1),) * mask.ndim]
        assert (measure_truncation(mask) > 0) == (interior.sum() < mask.sum())


def test_compute_truncation_hemisphere_matches_formula_on_any_spacing():
    expected = np.pi / (2 * np.pi / 3) ** (2 / 3)
    assert measure_truncation(BALL[15:]) == pytest.approx(expected, rel=0.06)
    assert measure_truncation(BALL[15:, ::2], spacing=(1, 2, 1)) == pytest.approx(expected, rel=0.1)


def test_compute_truncation_ignores_axis_of_length_one():
    assert measure_truncation(BALL[15:16]) == 0


@pytest.mark.parametrize("fill_value", [0, np.nan])
def test_compute_truncation_detects_padding(fill_value):
    is_acquired = np.indices(BALL.shape)[2] < 17
    scan = np.where(is_acquired, NOISE, fill_value)
    assert measure_truncation(BALL & is_acquired) == 0
    assert measure_truncation(BALL & is_acquired, [scan]) == measure_truncation(BALL[..., :17])


def test_compute_truncation_ignores_masked_scans_and_noise_free_phantoms():
    cube = np.pad(np.ones((5, 5, 5), bool), 3)
    assert measure_truncation(cube, [cube * 100]) == 0
    assert measure_truncation(BALL, [NOISE * BALL]) == 0


def measure_unlabelled(values, label=1, **options):
    mask = Segmentation(Image(values), values, ignore_label=9, **options)
    return compute_unlabelled_fraction(mask, label, mask.boxes().get(label))


@pytest.mark.parametrize("axis", range(3))
def test_compute_unlabelled_fraction_sparse_slices(axis):
    values = np.where(np.indices(BALL.shape)[axis] % 4, 9, BALL)
    assert measure_unlabelled(values) == pytest.approx(
        1 - np.sum(values == 1) / BALL.sum(), abs=0.07
    )


def test_compute_unlabelled_fraction_distant_region():
    values = np.where(np.indices(BALL.shape)[0] < 3, 9, BALL)
    assert measure_unlabelled(values) == 0
    assert measure_unlabelled(values, label=2) == 0.1
    assert measure_unlabelled(values, label=2, unannotated=[2]) == 1
