"""The settings that the U-Net derives from the training data."""

import numpy as np
import pytest

from sksegment import Augmentation
from sksegment.unet._examples import make_example
from sksegment.unet._planning import (
    compute_crop_count,
    scale_augmentation,
    select_augmentation_strength,
    select_stem_stride,
)
from sksegment.unet._volumes import Volume


def make_cube_example(size, shape=(32, 32, 32), unknown=None):
    labels = np.zeros((*shape, 1), np.int8)
    labels[2 : 2 + size, 2 : 2 + size, 2 : 2 + size] = 1
    if unknown is not None:
        labels[unknown] = -1
    volume = Volume(np.zeros(labels.shape, np.float32), np.ones(3))
    return make_example(volume, [labels], [np.arange(2)], np.ones(2, bool), 0)


@pytest.mark.parametrize(("size", "ndim", "expected"), [(3, 3, 1), (5, 3, 2), (4, 2, 1), (6, 2, 2)])
def test_select_stem_stride_follows_structure_size(size, ndim, expected):
    assert select_stem_stride([make_cube_example(size)], ndim) == expected


def test_select_stem_stride_ignores_borders_with_unknown_voxels():
    other_slices = np.s_[:, :, np.arange(32) != 10]
    assert select_stem_stride([make_cube_example(16, unknown=other_slices)], 3) == 2


def test_select_augmentation_strength_grows_with_passes_over_the_data():
    def select_strength(scan_count, step_count):
        examples = [make_cube_example(8, (128, 128, 10))] * scan_count
        return select_augmentation_strength(examples, (128, 128, 1), 8 * step_count, 2)

    assert [select_strength(count, 3000) for count in (3, 120, 5000)] == [1.6, 1, 1]
    assert select_strength(5000, 300) == 0.69
    assert select_strength(1, 100) < 1.1


def test_compute_crop_count_has_higher_minimum_for_tiny_lesions():
    counts = [compute_crop_count([make_cube_example(2)], [s] * 3, 0.8) for s in (1, 2)]
    assert counts == [4 * 250, 4 * 100]


def test_scale_augmentation_keeps_custom_magnitudes():
    strong, mild = (scale_augmentation(Augmentation(rotation=5), factor) for factor in (1.6, 0.5))
    assert (strong.rotation, strong.zoom, strong.random_convolution) == (5, 0.4, 0.5)
    assert (mild.rotation, mild.zoom, mild.random_convolution) == (5, 0.125, 0)
