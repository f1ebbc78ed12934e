import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import label

from sksegment import Image
from sksegment.postprocessing import DropStrayParts


@given(st.integers(0, 10_000), st.sampled_from([(14, 15), (6, 7, 8)]), st.integers(1, 5))
def test_clean_matches_brute_force(seed, shape, min_size):
    mask = np.random.default_rng(seed).random(shape) < (0.25 if len(shape) == 2 else 0.08)
    components = label(mask)
    sizes = np.bincount(components.ravel()) * (np.arange(components.max() + 1) > 0)
    expected = mask & (sizes >= min(min_size, sizes.max()))[components]
    step = DropStrayParts({1: min_size * 2 ** len(shape)})
    np.testing.assert_array_equal(step.clean(Image(mask.astype(int), 2.0)).array, expected)


def test_clean_merges_touching_classes_if_together():
    mask = Image([[1, 1, 1, 1, 2, 0, 2, 2, 0, 0]])
    together, separate = (
        DropStrayParts({1: 3, 2: 3}, together=t).clean(mask) for t in (True, False)
    )
    assert together.array.tolist() == [[1, 1, 1, 1, 2, 0, 0, 0, 0, 0]]
    assert separate.array.tolist() == [[1, 1, 1, 1, 0, 0, 2, 2, 0, 0]]


def test_clean_reads_confidence_from_another_grid():
    mask = Image([[1, 1, 0, 0, 1, 1, 0, 0, 1, 1]] * 2, 1.0)
    reversed_coarse = np.array([[2, 0, 0, 0.5], [0, -2, 0, 8.5], [0, 0, 1, 0], [0, 0, 0, 1]])
    foreground = Image([[0.6, 0, 0.95, 0, 0.9]], affine=reversed_coarse)
    filtered = DropStrayParts({1: 0}, {1: 0.8}).clean(mask, 0, foreground)
    assert filtered.array[0].tolist() == [1, 1, 0, 0, 1, 1, 0, 0, 0, 0]


def test_apply_to_prediction_uses_confidence_and_layer_background():
    mask, foreground = Image([[5, 5, 3, 5, 5]]), Image([[0.99, 0.99, 0, 0.6, 0.6]])
    filtered = DropStrayParts({5: 0}, {5: 0.8}).apply_to_prediction(mask, [3, 5], foreground)
    assert filtered.array.tolist() == [[5, 5, 3, 3, 3]]
