import numpy as np
import pytest
from scipy import ndimage

from sksegment import Image, ImagePreprocessor
from sksegment.preprocessing._thickness import compute_max_coarsening


def make_disc(radius, size=400):
    return np.uint8(np.hypot(*(np.indices((size, size)) - size / 2)) < radius)


def fit_auto_spacing(masks):
    rng = np.random.default_rng(0)
    images = [Image(rng.normal(mask), 1.0) for mask in masks]
    labels = [Image(mask, 1.0) for mask in masks]
    return ImagePreprocessor(coarsening="auto").fit(images, labels).spacing_[0]


def test_fit_auto_coarsening_follows_thinnest_class():
    # A disc's area over the length of its pixels' outer sides is pi r / 8.
    assert fit_auto_spacing([make_disc(13)]) == pytest.approx(np.pi * 13 / 8 / 2.5, abs=0.1)
    assert fit_auto_spacing([make_disc(100) + make_disc(5)]) == 1


def test_fit_auto_coarsening_stops_at_min_width():
    assert fit_auto_spacing([make_disc(150)]) == round(400 / 140, 1)


def test_fit_auto_coarsening_counts_thin_class_in_one_mask():
    masks = [make_disc(100) for _ in range(40)]
    masks[23][10:12, 50:300] = 2
    assert fit_auto_spacing(masks) == 1


@pytest.mark.parametrize(("small_size", "expected"), [(24, 2.9), (12, 2.0), (6, 1.0)])
def test_compute_max_coarsening_widens_3d_context_for_thick_class(small_size, expected):
    # A cube's depth is a sixth of its size: the large one fills a crop at 10 / 3.5 mm.
    mask = np.zeros((200, 64, 64), np.uint8)
    mask[2:62, 2:62, 2:62] = 1
    mask[100 : 100 + small_size, 2 : 2 + small_size, 2 : 2 + small_size] = 2
    assert compute_max_coarsening([Image(mask, 1.0)], None, 1.0) == expected


@pytest.mark.parametrize("axis", [0, 2])
def test_fit_auto_slice_axis_from_spacing_or_values(axis):
    smooth = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 60, 60)), 3)
    thick = smooth.take(range(0, 60, 6), axis)

    def fit_slice_axis(*args):
        return ImagePreprocessor(slice_axis="auto").fit([Image(*args)]).slice_axis_

    assert fit_slice_axis(smooth, np.where(np.arange(3) == axis, 5, 1)) == axis
    assert fit_slice_axis(thick) == axis
    assert fit_slice_axis(thick, 0.5) is None
    assert fit_slice_axis(smooth) is None
    assert fit_slice_axis(np.random.default_rng(0).normal(size=(20, 20, 20))) is None
