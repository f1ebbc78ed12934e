"""Property-based tests. Run with pytest, once the package is installed."""

import numpy as np
from hypothesis import given, settings

from sksegment import VoxelFeatureExtractor, plugins
from sksegment.testing import strategies

quick = settings(max_examples=25, deadline=None, database=None)


@quick
@given(strategies.voxels())
def test_local_extremes_bound_the_intensity(X):
    extractor = VoxelFeatureExtractor([2], ["intensity", "local_extremes"])
    intensity, minimum, maximum = extractor.fit_transform(X).T
    assert np.all((minimum <= intensity) & (intensity <= maximum))


@quick
@given(strategies.superpixels(max_images=1))
def test_hops_difference_between_neighbors_is_bounded(table):
    hops = plugins.load("extrinsic_features", "hops")(table, table.regions == 0)
    first, second = table.adjacency.nonzero()
    assert np.all(np.abs(hops[first] - hops[second]) <= 1)


@quick
@given(strategies.segmentations())
def test_remove_islands_is_idempotent(mask):
    step = plugins.load("postprocessors", "remove_islands")(min_fraction=0.5)
    result = step.clean(mask)
    np.testing.assert_array_equal(step.clean(result).array, result.array)
