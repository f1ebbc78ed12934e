from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sksegment import Augmentation, Image, ImagePreprocessor
from sksegment.unet._examples import make_example, sample_points
from sksegment.unet._layout import plan_levels
from sksegment.unet._volumes import Volume, VolumeAxes

torch = pytest.importorskip("torch")

from sksegment.unet._batches import split_batch_size  # noqa: E402
from sksegment.unet._crop_extractor import CropExtractor  # noqa: E402
from sksegment.unet._crop_sampler import CropSampler  # noqa: E402
from sksegment.unet._windows import DeviceInterpolator, HostInterpolator, Windows  # noqa: E402

SPATIAL_ONLY = Augmentation(
    1, contrast=0, gamma=0, bias_field=0, remap=0, noise=0, blur=0, channel_dropout=0
)
GEOMETRIES = [
    ((40, 44), None, (32, 32, 1)),
    ((30, 34, 28), None, (24, 24, 16)),
    ((9, 40, 44), 0, (32, 32, 1)),
]


def make_indicator_case(blobs, shape, slice_axis, crop):
    """Return an example whose image is the indicator of class 9, and an extractor for it."""
    _, (mask,) = blobs(1, shape, values=(5, 9))
    axes, classes = VolumeAxes(len(shape), slice_axis), np.array([0, 5, 9])
    volume = axes.to_volume(Image(np.float32(mask.array == 9)))
    labels = axes.to_network_axes(np.int8(mask.array))
    example = make_example(volume, [labels], [classes], classes >= 0, 0)
    halo, is_planar = int(slice_axis is not None), crop[2] == 1
    stride = (2, 2, 2 - is_planar)
    return example, CropExtractor(
        crop, stride, is_planar, halo, [3], SPATIAL_ONLY, [1], (0, 1), 0.5
    )


def extract_batch(extractor, example, output_offset=None):
    rng = np.random.default_rng(0)
    locations = CropSampler([example], 0.8).sample_locations(rng, 20)
    return extractor.extract_crops(locations, rng, output_offset)


def test_to_context_grids_aligns_with_the_image():
    ramp = Image(np.tensordot([1, 10, 100], np.indices((41, 50, 21)), 1) / 1000, (1, 1, 2))
    resampler = ImagePreprocessor(normalization=None, coarsening=3.3, crop_border=False)
    fine, coarse = map(VolumeAxes(3, None).to_volume, (ramp, resampler.fit([ramp]).prepare(ramp)))
    window = Windows.from_centers((8, 8, 4), np.array([[20, 22.5, 9]]), np.diag([-1, 1.1, 1])[None])
    interpolate = HostInterpolator().interpolate_values
    block_means = interpolate([fine.values], window).reshape(1, 4, 2, 4, 2, 4, 1).mean((2, 4))
    context = interpolate([coarse.values], window.to_context_grids([fine], [coarse], (2, 2, 1)))
    np.testing.assert_allclose(context, block_means, atol=0.002)


def test_sample_points_is_uniform():
    mask = np.zeros((30, 40, 20), bool)
    mask[3], mask[20:23] = True, True
    points = sample_points(mask, np.random.default_rng(0))
    assert mask[*points.T].all()
    assert len(np.unique(points, axis=0)) == 500
    assert (points[:, 0] == 3).mean() == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize("output_offset", [None, (1, 0, 0)])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_extract_crops_targets_follow_the_image(blobs, geometry, output_offset):
    example, extractor = make_indicator_case(blobs, *geometry)
    batch, halo = extract_batch(extractor, example, output_offset), extractor.n_context_slices
    center = batch.values[:, :, :, halo : halo + extractor.shape[2], 0]
    if output_offset:
        center = center[:, 1::2, ::2, ::2]
    assert center.sum() > 100
    np.testing.assert_allclose(center, batch.targets[..., 2], atol=1e-4)


@pytest.mark.parametrize("fraction", [0, 0.4, 1])
def test_extract_crops_flips_only_the_eligible_fraction(fraction):
    ramp = np.tensordot([1, 2], np.indices((40, 40, 1, 1))[:2], 1).astype(np.float32) / 100
    volume, labels = Volume(ramp, np.ones(3)), np.zeros(ramp.shape, np.int8)
    labels[20, 20] = 1
    example = make_example(volume, [labels], [np.arange(2)], np.ones(2, bool), 0)
    extractor = CropExtractor((8, 8, 1), (2, 2, 1), True, 0, [2], Augmentation(0), [1], (0, 1))
    rng = np.random.default_rng(0)
    batch = replace(extractor, flip_eligible_fraction=fraction).extract_crops(
        CropSampler([example], 1).sample_locations(rng, 2000), rng
    )
    crops = batch.values[..., 0, 0].numpy()
    slopes = np.rint(100 * (crops[:, [4, 3], [3, 4]] - crops[:, 3, 3, None]))
    poses, counts = np.unique(slopes, axis=0, return_counts=True)
    expected = fraction / 8 + (1 - fraction) * (poses == [1, 2]).all(axis=1)
    assert len(poses) == (8 if fraction else 1)
    np.testing.assert_allclose(counts / len(crops), expected, atol=0.025)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_device_interpolator_matches_the_host(blobs, geometry):
    example, extractor = make_indicator_case(blobs, *geometry)
    example.volume.values[...] *= 20  # Outliers, which both must compress.
    example.layers[0][:3] = -1
    arrays = [np.ones((2, 3, 4, 1), np.float32), example.volume.values, example.layers[0]]
    on_device = replace(extractor, interpolator=DeviceInterpolator(arrays, torch.device("cpu")))
    expected, actual = (extract_batch(each, example) for each in (extractor, on_device))
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-3)
    np.testing.assert_allclose(actual.targets, expected.targets, atol=1e-4)


def test_plan_levels_thick_slices_are_not_downsampled_at_first():
    strides, kernels, crop = plan_levels((0.6, 0.6, 5), (320, 320, 20), 4, None)
    assert strides[:2] == [(2, 2, 1)] * 2
    assert (kernels[0], kernels[-1]) == ((3, 3, 1), (3, 3, 3))
    assert crop[0] > 4 * crop[2]


@given(
    st.lists(st.tuples(st.floats(0.1, 20), st.integers(1, 2000)), min_size=2, max_size=3),
    st.sampled_from([1, 2]),
)
def test_plan_levels_crop_is_bounded_and_divisible(axes, stem_stride):
    strides, _, crop = plan_levels(*zip(*axes, strict=True), 5, None, stem_stride)
    assert max(strides[0]) <= stem_stride
    assert not np.remainder(crop, np.prod(strides, axis=0)).any()
    assert 0 < np.prod(crop) < {2: 20_000, 3: 155_000}[len(axes)]


@given(st.integers(1, 200), st.sampled_from([2, 3]))
def test_split_batch_size_is_even_and_complete(batch_size, ndim):
    sizes = split_batch_size(batch_size, ndim)
    assert sum(sizes) == batch_size
    assert max(sizes) - min(sizes) <= 1
