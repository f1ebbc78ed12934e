import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from sksegment.datasets import make_nested_discs


@given(st.integers(0, 10**6), st.integers(96, 140), st.integers(96, 140))
def test_make_nested_discs_nests_eight_classes_in_three_intensities(seed, height, width):
    (image,), (mask,) = make_nested_discs(1, (height, width), random_state=seed)
    intensities = ndimage.median(image.array, mask.array, range(1, 9))
    assert np.digitize(intensities, [0.33, 0.67]).tolist() == [1, 1, 2, 0, 1, 0, 1, 0]
    pairs = np.sort([mask.array[1:].ravel(), mask.array[:-1].ravel()], axis=0).T.tolist()
    touching = {(low, high) for low, high in pairs if low != high}
    assert touching == {(1, 4), (2, 4), (2, 6), (5, 6), (3, 5), (2, 8), (7, 8)}


@pytest.mark.parametrize("label_pair", [(6, 8), (5, 7)])
def test_make_nested_discs_organs_indistinguishable_by_position_and_size(label_pair):
    _, masks = make_nested_discs(100, (64, 64), random_state=0)
    points = [np.argwhere(mask.array == label) for mask in masks for label in label_pair]
    X = [[*p.mean(axis=0), *np.ptp(p, axis=0)] for p in points]
    assert cross_val_score(KNeighborsClassifier(), X, label_pair * 100).mean() < 0.62


@pytest.mark.parametrize("options", [{"shape": (64, 64, 64)}, {"shape": (8, 8)}, {"noise": -1}])
def test_make_nested_discs_rejects_invalid_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make_nested_discs(1, **options)
