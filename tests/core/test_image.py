import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import aff2axcodes

from sksegment import Image

VALUES = np.zeros((3, 4, 5))


def test_image_records_specified_geometry():
    images = [Image(VALUES), Image(VALUES, spacing=1), Image(VALUES, affine=np.eye(4))]
    for variants in (images, [image.with_array(VALUES) for image in images]):
        assert [image.has_spacing for image in variants] == [False, True, True]
        assert [image.has_orientation for image in variants] == [False, False, True]


@given(st.tuples(*map(st.sampled_from, ["LR", "PA", "IS"])).flatmap(st.permutations))
def test_with_geometry_matches_nibabel_and_keeps_known_geometry(letters):
    image = Image(VALUES).with_geometry((1, 2, 3), "".join(letters))
    assert list(aff2axcodes(image.affine)) == list(letters)
    assert image.spacing == (1, 2, 3)
    with warnings.catch_warnings(action="error"):
        unchanged = image.with_geometry((1, 2, 3), "".join(letters).lower())
    np.testing.assert_array_equal(unchanged.affine, image.affine)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"spacing": 7}, "1 x 2 x 3 mm.*--spacing"), ({"orientation": "RAS"}, "LAS.*--orientation")],
)
def test_with_geometry_warns_about_contradicted_argument(arguments, message):
    image = Image(VALUES, affine=np.diag([-1, 2, 3, 1]), name="a.nii")
    with pytest.warns(UserWarning, match=rf"a\.nii specifies .*{message}"):
        np.testing.assert_array_equal(image.with_geometry(**arguments).affine, image.affine)


@pytest.mark.parametrize("orientation", ["RA", "RLS", "XYZ", "RASS", ""])
def test_with_geometry_rejects_invalid_orientation(orientation):
    with pytest.raises(ValueError, match="orientation must be 3 letters"):
        Image(VALUES).with_geometry(orientation=orientation)


def test_with_even_slices_preserves_slice_thickness():
    heights = np.array([0, 2, 4, 8, 12])
    image = Image(VALUES + np.arange(5), (1, 1, 3), slice_positions=heights / 3)
    even = image.with_even_slices()
    thicknesses = np.bincount(even.array[0, 0].astype(int)) * even.spacing[2]
    np.testing.assert_allclose(thicknesses, [2, 2, 3, 4, 4])
    assert even.affine[2, 3] == pytest.approx(-0.5)


def test_image_spacing_from_rotated_affine():
    affine = np.array([[0, -2, 0, 5], [0.6, 0, 0, 6], [0.8, 0, 3, 7], [0, 0, 0, 1]])
    assert Image(np.zeros((2, 3, 4)), affine=affine).spacing == pytest.approx((1, 2, 3))


def test_image_moves_channel_axis_last():
    image = Image(np.zeros((3, 8, 9)), channel_axis=0)
    assert (image.shape, image.n_channels, image.array.shape) == ((8, 9), 3, (8, 9, 3))


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.zeros((2, 2, 2, 2)), {}, "channel_axis"),
        (np.zeros((0, 2)), {}, "empty"),
        (np.zeros((2, 2), complex), {}, "real numbers"),
        (np.zeros((2, 2)), {"spacing": (1, 0)}, "positive"),
        (np.zeros((2, 2)), {"spacing": (1, 1, 1)}, "1 or 2"),
        (np.zeros((2, 2)), {"affine": np.zeros((4, 4))}, "independent"),
        (np.zeros((2, 2)), {"affine": np.eye(4), "spacing": 1}, "not both"),
    ],
)
def test_image_rejects_invalid_arguments(array, options, message):
    with pytest.raises(ValueError, match=message):
        Image(array, **options)
