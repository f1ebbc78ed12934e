"""scikit-learn's meta-estimators and cross-validation, around and inside a segmenter."""

import numpy as np
import pytest
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from sksegment import (
    Image,
    Segmentation,
    Segmenter,
    VoxelFeatureExtractor,
    load_model,
    sample_voxels,
    save_model,
    write_image,
)
from sksegment.segmenter import TrainingSet


@pytest.fixture(scope="module")
def cases(blobs):
    """Four cases of two shapes, with a spacing that a bare array would lose."""
    first, second = blobs(2, (16, 18), (3,), 2.0), blobs(2, (20, 14), (3,), 2.0)
    return first[0] + second[0], first[1] + second[1]


@pytest.fixture
def segmenter():
    pipeline = make_pipeline(VoxelFeatureExtractor(features=["intensity"]), GaussianNB())
    return Segmenter(pipeline, random_state=0)


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
@pytest.mark.parametrize("as_files", [False, True])
def test_cross_val_predict_matches_manual_folds(cases, segmenter, method, as_files, tmp_path):
    images, labels = cases
    if as_files:
        labels = [tmp_path / f"{index}.nii.gz" for index in range(4)]
        for mask, path in zip(cases[1], labels, strict=True):
            write_image(mask, path)
    actual = cross_val_predict(segmenter, images, labels, cv=2, method=method)
    expected = [
        *getattr(clone(segmenter).fit(images[2:], labels[2:]), method)(images[:2]),
        *getattr(clone(segmenter).fit(images[:2], labels[:2]), method)(images[2:]),
    ]
    for result, reference in zip(actual, expected, strict=True):
        assert_array_equal(result.array, reference.array)
        assert result.spacing == (2, 2)


def test_predict_result_stacks_only_with_numeric_dtype(cases, segmenter):
    masks = segmenter.fit(*cases).predict(cases[0][:2], quality=False)
    assert list(np.asarray(masks)) == masks
    assert_array_equal(np.asarray(masks, int), [mask.array for mask in masks])


def test_image_converts_to_its_values(cases):
    mask = cases[1][0]
    assert np.asarray(mask) is mask.array
    assert not np.shares_memory(np.array(mask), mask.array)
    assert np.asarray(mask, float).dtype == float
    with pytest.raises(ValueError, match="with_array"):
        Image(mask)
    with pytest.raises(ValueError, match="overlap"):
        np.asarray(Segmentation.from_masks(mask, {1: mask.array, 2: np.ones(mask.shape)}))


@pytest.mark.parametrize("make_steps", [make_pipeline, make_resampling_pipeline])
def test_segmenter_keeps_frozen_estimator(cases, make_steps, tmp_path):
    images, labels = cases
    sampler = [RandomUnderSampler()] if make_steps is make_resampling_pipeline else []
    pipeline = make_steps(VoxelFeatureExtractor(features=["intensity"]), *sampler, GaussianNB())
    means = pipeline.fit(*sample_voxels(images[:2], labels[:2])[:2])[-1].theta_.copy()
    segmenter = Segmenter(FrozenEstimator(pipeline)).fit(images[2:], labels[2:])
    assert_array_equal(segmenter.estimator_[-1].theta_, means)
    save_model(segmenter, tmp_path / "a.model")
    assert load_model(tmp_path / "a.model").score(images, labels) > 0.9


@pytest.mark.parametrize(("images", "labels"), [("imgs", "labs"), ("/a/imgs", "/a/labs")])
def test_grid_search_rejects_split_path_before_listing(segmenter, images, labels, monkeypatch):
    def fail_listing(path="."):
        pytest.fail(f"{path} was listed")

    search = GridSearchCV(segmenter, {"refit": [True]}, cv=2)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="single characters"):
        patch.setattr("os.scandir", fail_listing)
        search.fit(images, labels)


def test_grid_search_routes_patients_to_fit(cases, segmenter, monkeypatch):
    hold_out, received = TrainingSet.hold_out, []

    def record_groups(self, *args):
        received.append(len(set(self.groups)))
        return hold_out(self, *args)

    monkeypatch.setattr(TrainingSet, "hold_out", record_groups)
    with config_context(enable_metadata_routing=True):
        GridSearchCV(segmenter, {"refit": [True]}, cv=GroupKFold(2)).fit(*cases, groups=[*"abab"])
    assert received == [1, 1, 2]
