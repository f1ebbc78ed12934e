import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import parallel_config
from sklearn.base import clone

from sksegment import Image, VoxelFeatureExtractor, Voxels, plugins
from sksegment.core import tiles
from sksegment.features import FeatureFamily
from sksegment.testing import strategies

shapes = st.lists(st.integers(1, 40), min_size=2, max_size=3).map(tuple)


def make_voxels(shape, **options):
    return Voxels.from_image(Image(np.random.default_rng(0).normal(size=shape), **options))


@given(shapes, st.integers(1, 400), st.integers(0, 99))
def test_transform_any_rows_equal_whole_image(shape, count, seed):
    X = make_voxels(shape)
    extractor = VoxelFeatureExtractor((0.5, 2)).fit(X)
    rows = np.random.default_rng(seed).integers(len(X), size=count)
    np.testing.assert_array_equal(extractor.transform(X[rows]), extractor.transform(X)[rows])


@given(strategies.voxels(n_channels=st.integers(1, 2)))
def test_transform_rows_of_several_images_equal_whole_images(X):
    extractor = VoxelFeatureExtractor([1]).fit(X)
    features = extractor.transform(X)
    for image, rows, indices in X.by_image():
        whole = extractor.transform(Voxels.from_image(image))
        np.testing.assert_array_equal(features[rows], whole[indices])


def test_transform_family_objects_on_worker_processes():
    families = [
        FeatureFamily(lambda ndim: {"x": ()}, lambda jet, names, f=f: [f * jet.coordinates[0]])
        for f in (1, 2)
    ]
    X = Voxels([Image(np.zeros((3, 2)))] * 2, [[0, 2], [4]])
    extractor = clone(VoxelFeatureExtractor([1], [*families, "intensity"])).fit(X)
    with parallel_config(n_jobs=2):
        assert extractor.transform(X).tolist() == [[0, 0, 0], [1, 2, 0], [2, 4, 0]]


@pytest.mark.parametrize("shape", [(45, 41, 43), (150, 90)])
def test_transform_tiles_equal_whole_image(shape, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    X = make_voxels(shape)
    extractor = VoxelFeatureExtractor((1, 2)).fit(X)
    whole = extractor.transform(X)
    for block in tiles(X.block, len(X) // 20):
        tile = Voxels.from_image(X.images[0], block)
        np.testing.assert_array_equal(extractor.transform(tile), whole[tile.indices])


def test_transform_selects_columns_by_name_or_index():
    X = make_voxels((9, 10, 11))
    full_extractor = VoxelFeatureExtractor().fit(X)
    names, selected = full_extractor.get_feature_names_out(), [130, 3, 77, 20]
    for columns in (selected, list(names[selected])):
        subset = VoxelFeatureExtractor(columns=columns).fit(X)
        assert list(subset.get_feature_names_out()) == list(names[selected])
        np.testing.assert_array_equal(subset.transform(X), full_extractor.transform(X)[:, selected])


def test_fit_feature_groups_partition_columns():
    extractor = VoxelFeatureExtractor().fit(make_voxels((4, 4, 4)))
    names = extractor.get_feature_names_out()
    groups = [list(names[group]) for group in extractor.feature_groups_]
    assert sorted(name for group in groups for name in group) == sorted(set(names))
    assert ["dx_2mm", "dy_2mm", "dz_2mm"] in groups
    assert ["smoothed_1mm", "smoothed_2mm", "smoothed_4mm"] in groups


def test_transform_channels_are_independent():
    X = make_voxels((12, 13, 2), channel_axis=-1)
    both = VoxelFeatureExtractor().fit(X)
    second = Voxels.from_image(X.images[0].array[..., 1])
    selected = [not name.startswith("channel0") for name in both.get_feature_names_out()]
    expected = VoxelFeatureExtractor().fit_transform(second)
    np.testing.assert_array_equal(both.transform(X)[:, selected], expected)


def test_fit_default_scales_follow_spacing():
    X = make_voxels((5, 5, 5), spacing=(0.002, 0.002, 0.01))
    assert VoxelFeatureExtractor().fit(X).scales_ == pytest.approx((0.002, 0.004, 0.008))
    assert VoxelFeatureExtractor([3], scale_unit="voxel").fit(X).scales_ == pytest.approx([0.006])
    with pytest.raises(ValueError, match="millimetres"):
        VoxelFeatureExtractor([4]).fit_transform(X)


def test_transform_computes_only_requested_plugin_columns():
    calls = []

    def compute_double(jet, names):
        calls.append(jet.scale)
        return [2 * jet[0, 0]]

    plugins.register(
        "features", "double", FeatureFamily(lambda n: {"double": [(0, 0)]}, compute_double)
    )
    try:
        columns = ["smoothed_2mm", "double_2mm"]
        extractor = VoxelFeatureExtractor(features=["smoothed", "double"], columns=columns)
        values = extractor.fit_transform(make_voxels((6, 7)))
    finally:
        plugins.unregister("features", "double")
    np.testing.assert_array_equal(values[:, 1], 2 * values[:, 0])
    assert calls == [2]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"scales": (1, -1)}, "scales"),
        ({"scales": ()}, "scales"),
        ({"features": ["edges"]}, "gradient_magnitude"),
        ({"columns": [999]}, "columns"),
        ({"columns": [True, False]}, "columns"),
        ({"scale_unit": "inch"}, "scale_unit"),
    ],
)
def test_fit_rejects_invalid_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        VoxelFeatureExtractor(**params).fit(make_voxels((4, 4)))


def test_transform_rejects_invalid_rows():
    extractor = VoxelFeatureExtractor().fit(make_voxels((4, 4)))
    with pytest.raises(TypeError, match="takes Voxels"):
        extractor.transform(np.zeros((4, 4)))
    with pytest.raises(ValueError, match="training images were 2D"):
        extractor.transform(make_voxels((4, 4, 4)))
    with pytest.raises(ValueError, match="NaN"):
        extractor.transform(Voxels.from_image(np.full((4, 4), np.nan)))
