import numpy as np
from hypothesis import given
from scipy import ndimage
from skimage.measure import label

from sksegment import FillHoles, Image, LargestComponent
from sksegment.testing import strategies

masks = strategies.segmentations(labels=[9, 5], min_side=3, max_side=7).map(lambda m: m.array)


@given(masks)
def test_fill_holes_matches_scipy(mask):
    expected = np.where(ndimage.binary_fill_holes(mask == 5) & (mask == 0), 5, mask)
    np.testing.assert_array_equal(FillHoles([5]).clean(Image(mask)).array, expected)


@given(masks)
def test_largest_component_matches_scikit_image(mask):
    components, expected = label(mask), np.zeros_like(mask)
    sizes = np.bincount(components.ravel())[components]
    for value in set(mask.ravel()) - {0}:
        expected[(mask == value) & (sizes == sizes[mask == value].max())] = value
    np.testing.assert_array_equal(LargestComponent().clean(Image(mask)).array, expected)


def test_largest_component_uses_background_value():
    assert LargestComponent().clean(Image([[2, 2, 1, 2]]), 1).array.tolist() == [[2, 2, 1, 1]]
