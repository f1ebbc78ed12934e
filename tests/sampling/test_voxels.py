import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from sksegment import Image, VoxelSampler, sample_voxels
from sksegment.sampling import THESIS_SAMPLING
from sksegment.sampling._voxels import _compute_capped_distance


def sample_mask(mask, **params):
    images, classes = [Image(np.zeros(mask.shape))], np.unique(mask[mask >= 0])
    sampler = VoxelSampler(**{"random_state": 0} | params).fit(images, [mask])
    return sampler.sample(images, [mask], classes)


@pytest.fixture
def mask():
    mask = np.zeros((200, 200), dtype=np.int16)
    mask[50:80, 50:80], mask[60:64, 60:65] = 1, 2
    return mask


def test_compute_capped_distance_matches_scipy():
    mask, steps = np.random.default_rng(0).random((20, 21, 9)) < 0.003, np.array([0.1, 0.15, 0.4])
    expected = np.minimum(1, ndimage.distance_transform_edt(~mask, steps))
    np.testing.assert_allclose(_compute_capped_distance(mask, steps), expected, atol=1e-6)


def test_voxel_sampler_all_foreground_and_linear_background_falloff(mask):
    rows, y, weights, _ = sample_mask(mask, falloff=18, background_ratio=1)
    assert np.bincount(y)[1:].tolist() == [880, 20]
    distance = ndimage.distance_transform_edt(mask == 0).ravel()[rows.indices]
    is_near = (y == 0) & (distance < 18) & (weights > 1)
    assert np.corrcoef(distance[is_near], 1 / weights[is_near])[0, 1] < -0.9999
    assert 0 < (1 / weights[distance > 60]).max() < (1 / weights[is_near]).min()


def test_voxel_sampler_weights_are_unbiased(mask):
    samples = [sample_mask(mask, max_rows=1000, random_state=seed) for seed in range(40)]
    for region in (mask == 1, mask == 2, np.indices(mask.shape)[0] > 120, mask == 0):
        totals = [s.weights[region.ravel()[s.rows.indices]].sum() for s in samples]
        assert np.mean(totals) == pytest.approx(region.sum(), rel=0.06)


@given(st.integers(100, 3000))
def test_voxel_sampler_max_rows_keeps_small_class(budget):
    mask = np.zeros((90, 90), dtype=int)
    mask[:50], mask[0, :10] = 1, 2
    rows, y, *_ = sample_mask(mask, max_rows=budget)
    assert budget * 0.98 <= len(set(rows.indices)) == len(rows) <= budget
    assert (y == 2).sum() == 10


def test_sample_voxels_excludes_ignore_label(mask):
    labels = np.where(np.arange(200) % 5 == 0, mask, 9)
    X, y, _ = sample_voxels([np.eye(200)], [labels], ignore_label=9)
    assert set(y) == {0, 1, 2}
    np.testing.assert_array_equal(y, labels[tuple(X.coordinates.T)])


def test_voxel_sampler_predict_outside_false_limits_batches_to_region(mask):
    image = Image(mask)
    for predict_outside, block in [(True, slice(0, 200)), (False, slice(30, 100))]:
        (tile,) = VoxelSampler(predict_outside=predict_outside).fit([image], [mask]).batches(image)
        assert tile.block == (block, block)


def test_voxel_sampler_prasoon_ratio_inside_region():
    mask = np.zeros((400, 400), dtype=np.int16)
    mask[range(100, 300), range(100, 300)] = 1
    rows, y, weights, _ = sample_mask(mask, **THESIS_SAMPLING, falloff=80)
    assert np.bincount(y).tolist() == [16 * 200, 200]
    assert 60 <= rows.coordinates.min() < 65 and 335 < rows.coordinates.max() < 340
    assert weights.sum() == pytest.approx(280**2, rel=0.1)


def test_voxel_sampler_keeps_background_scribbles_outside_region():
    mask = np.full((100, 100), -1)
    mask[50, 45:55] = 1
    mask[0] = 0
    assert np.bincount(sample_mask(mask, predict_outside=False).y).tolist() == [100, 10]
