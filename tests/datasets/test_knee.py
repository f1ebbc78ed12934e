import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import aff2axcodes
from scipy import ndimage

from sksegment.datasets import make_knee_phantoms


def compute_best_threshold_dice(values, y_true):
    """Return the best Dice of any rule low <= value < high, with bounds at 400 quantiles."""
    bins = np.searchsorted(np.quantile(values, np.linspace(0, 1, 400)), values)
    hits, sizes = (np.cumsum(np.bincount(bins.ravel(), w)) for w in (y_true.ravel(), None))
    return (2 * (hits[:, None] - hits) / (np.abs(sizes[:, None] - sizes) + y_true.sum())).max()


@pytest.mark.parametrize("shape", [(64, 64, 32), (128, 128)])
@pytest.mark.parametrize("sigma", [0, 1])
def test_make_knee_phantoms_cartilage_not_separable_by_threshold(shape, sigma):
    for image, mask in zip(*make_knee_phantoms(3, shape, random_state=0), strict=True):
        y_true = mask.array > 0
        assert (
            compute_best_threshold_dice(ndimage.gaussian_filter(image.array, sigma), y_true) < 0.35
        )
        assert compute_best_threshold_dice(image.array + 1e5 * y_true, y_true) > 0.85


def test_make_knee_phantoms_realistic_cartilage_volume_and_thickness():
    (image,), (mask,) = make_knee_phantoms(1, (128, 128, 55), random_state=0)
    assert image.spacing == pytest.approx((1.4, 1.4, 1.56))
    assert aff2axcodes(image.affine) == ("A", "S", "R")
    _, femoral, tibial = np.bincount(mask.array.ravel()) * np.prod(mask.spacing) / 1000
    assert 7 < femoral < 20 and 2 < tibial < 8  # Millilitres.
    assert ndimage.distance_transform_edt(mask.array == 1, mask.spacing).max() < 4


def test_make_knee_phantoms_rescan_changes_only_pose():
    scans = [make_knee_phantoms(6, (256, 256), scan=scan, random_state=1)[1] for scan in (0, 1)]
    first, second = (np.array([(mask.array == 1).sum() for mask in masks]) for masks in scans)
    assert np.abs(first - second).mean() < first.std() / 3
    assert not np.array_equal(scans[0][0].array, scans[1][0].array)


@given(st.lists(st.integers(16, 40), min_size=2, max_size=3), st.integers(0, 99), st.booleans())
def test_make_knee_phantoms_any_shape_has_both_classes_and_is_reproducible(
    shape, seed, unit_spacing
):
    options = {"spacing": 1.0 if unit_spacing else None, "random_state": seed}
    (image,), (mask,) = make_knee_phantoms(1, shape, **options)
    assert image.shape == mask.shape == tuple(shape)
    assert image.array.dtype == np.float32 and np.isfinite(image.array).all()
    assert np.unique(mask.array).tolist() == [0, 1, 2]
    np.testing.assert_array_equal(make_knee_phantoms(2, shape, **options)[0][0].array, image.array)


@pytest.mark.parametrize(
    "options",
    [{"n_images": 0}, {"shape": (64,)}, {"shape": (64, 2.5)}, {"spacing": -1}, {"scan": -1}],
)
def test_make_knee_phantoms_rejects_invalid_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make_knee_phantoms(**{"n_images": 1, **options})
