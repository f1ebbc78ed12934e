import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from sksegment import Image
from sksegment.superpixels import assign_classes, slic_superpixels, watershed_superpixels
from sksegment.testing import strategies


@pytest.mark.parametrize("shape", [(40, 50), (12, 14, 16)])
@pytest.mark.parametrize("level", [3, 10, 25])
def test_watershed_superpixels_matches_higra(shape, level):
    higra = pytest.importorskip("higra")
    values = np.random.default_rng(0).random(shape, dtype=np.float32)
    graph = higra.get_nd_regular_graph(
        shape, higra.mask_2_neighbours(ndimage.generate_binary_structure(len(shape), 1))
    )
    weights = higra.weight_graph(graph, values, higra.WeightFunction.L1)
    tree, areas = higra.watershed_hierarchy_by_area(graph, weights)
    expected = higra.labelisation_horizontal_cut_from_threshold(tree, areas, level).ravel()
    count = len(np.unique(expected))
    for options in ({"n_segments": count}, {"min_size": level + 1}):
        regions = watershed_superpixels(Image(values), **options).ravel()
        assert regions.max() + 1 == len(set(zip(regions, expected, strict=True))) == count > 5


@given(
    strategies.images(max_side=14, dtype=np.uint8),
    st.integers(1, 30),
    st.integers(1, 6),
    st.sampled_from([2, 4, 255]),
)
def test_watershed_superpixels_connected_with_exact_count_despite_ties(
    image, count, min_size, n_levels
):
    image = image.with_array(image.array % n_levels)
    available = watershed_superpixels(image, min_size=min_size).max() + 1
    regions = watershed_superpixels(image, count, min_size=min_size)
    assert np.unique(regions).tolist() == list(range(min(count, available)))
    assert np.bincount(regions.ravel()).min() >= min(min_size, regions.size)
    assert all(ndimage.label(regions == region)[1] == 1 for region in np.unique(regions))


def test_watershed_superpixels_uses_edges_of_all_channels():
    values = np.zeros((4, 6, 2))
    values[:2, :, 0] = values[:, :3, 1] = 1
    regions = watershed_superpixels(Image(values, channel_axis=-1), 10)
    np.testing.assert_array_equal(regions, np.kron([[0, 1], [2, 3]], np.ones((2, 3))))


def test_watershed_and_slic_superpixels_reject_invalid_input():
    with pytest.raises(ValueError, match="NaN"):
        watershed_superpixels(Image([[0, np.nan]]), 2)
    with pytest.raises(ValueError, match="at most 1073741824"):
        watershed_superpixels(Image(np.broadcast_to(0, (1025, 1024, 1024))), 2)
    for function in (watershed_superpixels, slic_superpixels):
        with pytest.raises(ValueError, match="n_segments"):
            function(Image([[0, 1]]), 0)


@given(st.integers(0, 999), st.integers(1, 8), st.lists(st.booleans(), min_size=2, max_size=5))
def test_assign_classes_keeps_required_classes_with_minimal_changes(seed, n_regions, required):
    scores = np.random.default_rng(seed).random((n_regions, len(required)))
    required_classes, best = set(np.flatnonzero(required)), scores.argmax(axis=1)
    assignments = assign_classes(scores, np.array(required))
    assert len(required_classes & set(assignments)) == min(len(required_classes), n_regions)
    assert (assignments != best).sum() <= len(required_classes - set(best))
