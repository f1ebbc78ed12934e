"""Run with pytest, once the package is installed."""

from sksegment import make_segmenter, plugins, testing


def test_region_forest_contract():
    testing.check_segmenter(make_segmenter("region_forest"), ndim=2)


def test_local_extremes_contract():
    testing.check_feature_family("local_extremes")


def test_hops_contract():
    testing.check_extrinsic_feature("hops")


def test_remove_islands_contract():
    testing.check_postprocessor(plugins.load("postprocessors", "remove_islands")())
