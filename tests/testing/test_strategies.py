import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from scipy import ndimage

from sksegment.testing import strategies


@given(st.data(), st.sampled_from(["?", "u1", "i1", "i4", "f2", "f8"]), st.integers(1, 3))
def test_images_follow_parameters(data, dtype, n_channels):
    options = {"min_side": 2, "max_side": 4, "spacing": 2, "oblique": True}
    image = data.draw(strategies.images(dtype=dtype, n_channels=n_channels, **options))
    assert (image.array.dtype, image.n_channels) == (dtype, n_channels)
    assert set(image.shape) <= {2, 3, 4}
    assert np.abs(image.array.astype(float)).max() <= 1000
    np.testing.assert_allclose(image.spacing, 2)


@given(st.data(), strategies.images(oblique=True, n_channels=2), st.booleans())
def test_segmentations_lie_on_grid(data, grid, overlapping):
    options = {"labels": [7, 300], "overlapping": overlapping, "ignore_label": 255}
    mask = data.draw(strategies.segmentations(grid, **options))
    assert (mask.shape, mask.ignore_label) == (grid.shape, 255)
    np.testing.assert_array_equal(mask.affine, grid.affine)
    assert set(mask.array.ravel()) <= {0, 7, 255, 300}
    assert set(mask.overlaps()) <= ({(7, 300), (300, 7)} if overlapping else set())


@given(strategies.superpixels(max_regions=6))
def test_superpixels_are_connected(table):
    for regions in table.region_maps:
        assert regions.max() < 6
        assert all(ndimage.label(regions == region)[1] == 1 for region in np.unique(regions))


@pytest.mark.parametrize(
    ("strategy", "condition"),
    [
        (
            strategies.images(),
            lambda x: x.ndim == 3 and len(np.unique(x.array)) == x.array.size > 9,
        ),
        (strategies.images(oblique=True), lambda x: np.linalg.det(x.affine) < 0),
        (strategies.segmentations(overlapping=True), lambda x: x.overlapping),
        (strategies.segmentations(), lambda x: not x.array.any()),
        (strategies.voxels(), lambda x: x.block is not None and len(x) > 1),
        (strategies.voxels(), lambda x: len(x.images) > 1 and len(set(x.indices)) < len(x)),
        (strategies.superpixels(), lambda x: len(x.images) > 1 and x.adjacency.nnz),
    ],
)
def test_strategies_generate_edge_cases(strategy, condition):
    assert condition(
        find(strategy, condition, settings=settings(max_examples=200, phases=["generate"]))
    )
