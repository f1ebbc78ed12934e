import itertools

import nibabel
import numpy as np
import pytest

from sksegment import Image
from sksegment.labelling._axes import compute_screen_axes


def get_screen_directions(image):
    """Return nibabel's axis codes for the slider, the rows and the columns."""
    order, scale = compute_screen_axes(image)
    return "".join(nibabel.aff2axcodes(image.affine * [*np.sign(scale), 1])[i] for i in order)


@pytest.mark.parametrize(
    "spacing, expected", [((1, 1, 1), "IPL"), ((4, 1, 1), "LIP"), ((1, 4, 1), "PIL")]
)
def test_compute_screen_axes_invariant_to_storage_order(spacing, expected):
    for order in itertools.permutations(range(3)):
        for signs in itertools.product((1, -1), repeat=3):
            affine = np.diag([*np.multiply(spacing, signs), 1])[:, [*order, 3]]
            image = Image(np.zeros((2, 3, 4)), affine=affine)
            assert get_screen_directions(image) == expected
            assert tuple(np.abs(compute_screen_axes(image).scale)) == image.spacing


def test_compute_screen_axes_no_flips_without_orientation():
    assert compute_screen_axes(Image(np.zeros((2, 3)))) == ((0, 1), (1, 1))
    assert compute_screen_axes(Image(np.zeros((2, 3, 4)), (1, 1, 5))) == ((2, 0, 1), (1, 1, 5))
