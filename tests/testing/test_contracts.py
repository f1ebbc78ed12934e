import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import minmax_scale

from sksegment import (
    SCCNN,
    Image,
    IncrementalExtrinsicClassifier,
    Segmenter,
    SuperpixelFeatureExtractor,
    VoxelFeatureExtractor,
    make_segmenter,
    plugins,
    testing,
)
from sksegment.features import FeatureFamily


@pytest.mark.parametrize("name", plugins.names("features"))
def test_check_feature_family_accepts_built_ins(name):
    testing.check_feature_family(name)


@pytest.mark.parametrize("name", plugins.names("extrinsic_features"))
def test_check_extrinsic_feature_accepts_built_ins(name):
    testing.check_extrinsic_feature(name)


@pytest.mark.parametrize(
    ("feature", "contract"),
    [
        (lambda table, members: members.cumsum(), "numbering"),
        (lambda table, members: np.where(members.any(), table.sizes, np.nan), "finite"),
        (lambda table, members: np.ones((len(table), members.sum())), "number of columns"),
    ],
)
def test_check_extrinsic_feature_detects_violations(feature, contract):
    plugins.register("extrinsic_features", "faulty", feature)
    try:
        with pytest.raises(AssertionError, match=contract):
            testing.check_extrinsic_feature("faulty")
    finally:
        plugins.unregister("extrinsic_features", "faulty")


@pytest.mark.parametrize("name", plugins.names("postprocessors"))
def test_check_postprocessor_accepts_built_ins(name):
    testing.check_postprocessor(plugins.load("postprocessors", name)())


@pytest.mark.parametrize("name", plugins.names("samplers"))
def test_check_sampler_accepts_built_ins(name):
    if name == "slic":
        pytest.importorskip("skimage")
    testing.check_sampler(plugins.load("samplers", name)())


@pytest.mark.parametrize("ndim", [2, 3])
def test_check_segmenter_accepts_perceptron_method(ndim):
    testing.check_segmenter(make_segmenter("perceptron"), ndim, min_dice=0.95)


def test_check_voxel_estimator_accepts_pipeline():
    testing.check_voxel_estimator(make_pipeline(VoxelFeatureExtractor([1]), LogisticRegression()))


def test_check_feature_family_detects_batch_dependence():
    def compute_centered(jet, names):
        return [jet.coordinates[0] - jet.coordinates[0].mean()]

    plugins.register(
        "features", "leaky", FeatureFamily(lambda ndim: {"leaky": ()}, compute_centered)
    )
    try:
        with pytest.raises(AssertionError, match="taking a tile"):
            testing.check_feature_family("leaky")
    finally:
        plugins.unregister("features", "leaky")


def test_check_segmenter_detects_lost_geometry(monkeypatch):
    predict = Segmenter.predict
    monkeypatch.setattr(Segmenter, "predict", lambda *a: [Image(m.array) for m in predict(*a)])
    pipeline = make_pipeline(VoxelFeatureExtractor(features=["intensity"]), LogisticRegression())
    with pytest.raises(AssertionError, match="input's grid"):
        testing.check_segmenter(Segmenter(pipeline))


def test_check_voxel_estimator_supplies_neighbor_labels():
    network = SCCNN(patch_size=8, max_epochs=1, steps_per_epoch=2, neighborhood_size=5)
    testing.check_voxel_estimator(network, ndim=2)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        SuperpixelFeatureExtractor(),
        make_pipeline(SuperpixelFeatureExtractor(), GaussianNB()),
        IncrementalExtrinsicClassifier(GaussianNB()),
    ],
)
def test_check_superpixel_estimator_accepts_built_ins(estimator, ndim):
    testing.check_superpixel_estimator(estimator, ndim)


def test_check_superpixel_estimator_detects_batch_dependence(monkeypatch):
    transform = SuperpixelFeatureExtractor.transform
    monkeypatch.setattr(
        SuperpixelFeatureExtractor, "transform", lambda *a: minmax_scale(transform(*a))
    )
    with pytest.raises(AssertionError, match="taking one image"):
        testing.check_superpixel_estimator(SuperpixelFeatureExtractor(), ndim=2)
