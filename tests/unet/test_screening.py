import numpy as np
import pytest
from scipy import ndimage

from sksegment import Image
from sksegment.unet._examples import make_example
from sksegment.unet._screening import CandidateRegions, add_context, select_threshold, should_screen
from sksegment.unet._volumes import VolumeAxes

CLASSES = np.array([0, 1])


def make_volume(*args, **kwargs):
    image = Image(*args, **kwargs)
    return VolumeAxes(image.ndim, None).to_volume(image)


def make_binary_example(labels):
    return make_example(
        make_volume(labels), [make_volume(labels).values], [CLASSES], CLASSES >= 0, 0
    )


def test_should_screen_small_structures_in_large_images():
    small, scattered = np.zeros((2, 200, 200), np.int8)
    small[20:30, 20:30] = scattered[::9, ::9] = 1
    assert should_screen([make_binary_example(small)], (32, 32, 1), 20)
    assert not should_screen([make_binary_example(small)], (64, 64, 1), 20)
    assert not should_screen([make_binary_example(scattered)], (32, 32, 1), 20)


def test_make_blocks_covers_every_candidate():
    rng, image = np.random.default_rng(0), make_volume(np.zeros((61, 47, 30)))
    context = make_volume((rng.random((20, 16, 10, 2)) > 0.998) * 1.0, 3.0, channel_axis=-1)
    count = np.zeros(image.shape, int)
    for block in CandidateRegions(context, CLASSES, [0.5]).make_blocks(image, 2000):
        count[block] += 1
    centers = np.argwhere(ndimage.binary_dilation(context.values[..., 1], np.ones((3, 3, 3))))
    inside = np.round((centers - [9.5, 7.5, 4.5]) * 3 + [30, 23, 14.5]).astype(int)
    assert count[*inside.clip(0, [60, 46, 29]).T].all()
    assert count.max() == 1
    assert count.mean() < 0.6


def make_screened_square(square_probability, decoy_probability):
    """A labelled square at rows 8 to 15, and the screener's view of it and of a decoy."""
    labels, probabilities = np.zeros((64, 64), np.int8), np.zeros((32, 32), np.float32)
    labels[8:16, 8:16], probabilities[4:8, 4:8], probabilities[24:26, 24:26] = (
        1,
        square_probability,
        decoy_probability,
    )
    case = make_binary_example(labels)
    return add_context(
        case, make_volume([1 - probabilities, probabilities], 2.0, channel_axis=0), 0
    )


def test_add_context_samples_only_false_positives():
    points = make_screened_square(0.9, 0.1).false_positives[:, :2]
    assert len(points) > 0
    assert ((points >= 48) & (points <= 52)).all()


def test_select_threshold_follows_the_faintest_structure():
    clear, faint = make_screened_square(0.9, 0), make_screened_square(0.02, 0)
    assert select_threshold([clear] * 9, CLASSES, 1) == 0.05
    assert select_threshold([clear] * 9 + [faint], CLASSES, 1) == pytest.approx(0.02 / 4)


def test_candidate_regions_missed_class_rejects_nothing():
    assert (
        CandidateRegions(make_screened_square(0.9, 0).context, CLASSES, [0.05]).mask.mean()
        == 100 / 32**2
    )
    assert CandidateRegions(make_screened_square(0.01, 0).context, CLASSES, [0.05]).mask.all()


def test_get_rejected_mask_is_specific_to_each_class():
    probabilities = np.zeros((3, 20, 30), np.float32)
    probabilities[1, 5, 5] = probabilities[2, 12, 22] = 1
    probabilities[0] = 1 - probabilities.sum(axis=0)
    # Class 2 was too small for the screener to see, so it may be near either of the others.
    candidates = CandidateRegions(
        make_volume(probabilities, 2.0, channel_axis=0), np.array([0, 1, 3]), [0.05] * 3
    )
    expected = np.ones((3, 40, 60, 1), bool)
    expected[:2, 4:18, 4:18] = expected[1:, 18:32, 38:52] = False
    block = slice(3, 35), slice(7, 50), slice(0, 1)
    rejected = candidates.get_rejected_mask(make_volume(np.zeros((40, 60))), block)
    np.testing.assert_array_equal(rejected[1:], expected[:, *block])
