"""imbalanced-learn's samplers and pipelines, on rows and on images."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB

from sksegment import (
    SCCNN,
    Image,
    ImagePreprocessor,
    PatchExtractor,
    Segmenter,
    TriplanarCNN,
    VoxelFeatureExtractor,
    Voxels,
    VoxelSampler,
    sample_voxels,
)
from sksegment.core import fit_with_metadata

FAST = {"patch_size": 5, "max_epochs": 1, "steps_per_epoch": 3, "random_state": 0}
SAMPLERS = [
    RandomUnderSampler(random_state=0),
    RandomOverSampler(random_state=0),
    VoxelSampler(max_rows=300, random_state=0),
]


@pytest.fixture(scope="module")
def rows(blobs):
    return sample_voxels(*blobs(3, (16, 18)), neighborhood_size=3)


@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: type(sampler).__name__)
def test_sccnn_after_sampler_gets_resampled_metadata(rows, sampler):
    X, y, groups, neighbors = rows
    weights = np.random.default_rng(0).random(len(y))
    metadata = {"groups": groups, "neighbor_labels": neighbors, "sample_weight": weights}
    network = SCCNN(beta=4, early_stopping=True, **FAST)
    pipeline = make_pipeline(clone(sampler), clone(network))
    pipeline.fit(X, y, **{f"sccnn__{name}": values for name, values in metadata.items()})
    indices = pipeline[0].sample_indices_
    assert len(indices) != len(y)
    network.fit(X[indices], y[indices], **{name: v[indices] for name, v in metadata.items()})
    assert_array_equal(pipeline.predict_proba(X), network.predict_proba(X))


def test_sccnn_after_two_samplers_matches_fit_with_metadata(rows):
    X, y, _, neighbors = rows
    pipeline = make_pipeline(*SAMPLERS[::-2], SCCNN(beta=4, **FAST))
    expected = fit_with_metadata(clone(pipeline), X, y, neighbor_labels=neighbors)
    actual = clone(pipeline).fit(X, y, sccnn__neighbor_labels=neighbors)
    assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    "steps",
    [
        [TriplanarCNN(**FAST)],
        [PatchExtractor(3, flatten=True), GaussianNB()],
        [VoxelFeatureExtractor(features=["intensity"]), GaussianNB()],
    ],
    ids=lambda steps: type(steps[0]).__name__,
)
def test_random_under_sampler_before_consumer_of_voxels(rows, steps):
    X, y, *_ = rows
    pipeline = make_pipeline(RandomUnderSampler(random_state=0), *clone(steps)).fit(X, y)
    indices = pipeline[0].sample_indices_
    expected = make_pipeline(*clone(steps)).fit(X[indices], y[indices])
    assert_array_equal(pipeline.predict_proba(X), expected.predict_proba(X))


def test_voxels_around_sampler_are_never_numbers(rows):
    with pytest.raises(TypeError, match="put an extractor first"):
        make_pipeline(SMOTE(), TriplanarCNN()).fit(*rows[:2])
    with pytest.raises(ValueError, match="numeric"):
        make_pipeline(RandomUnderSampler(), GaussianNB()).fit(*rows[:2])


def test_segmenter_with_sampler_before_network(blobs):
    images, labels = blobs(3, (16, 18))
    pipeline = make_pipeline(RandomUnderSampler(), SCCNN(**FAST | {"steps_per_epoch": 40}))
    assert Segmenter(pipeline, random_state=0).fit(images, labels).score(images, labels) > 0.7


def test_voxel_sampler_fit_resample_selects_only_input_rows(rows):
    order = np.random.default_rng(0).permutation(len(rows[0]))[:600]
    X, y = rows[0][order], np.array(["background", "tumour"])[rows[1][order]]
    sampler = VoxelSampler(max_rows=480, random_state=0)
    new_X, new_y = sampler.fit_resample(X, y)
    assert isinstance(new_X, Voxels)
    assert len(set(sampler.sample_indices_)) == len(new_y) == 480
    assert np.sum(new_y == "tumour") == np.sum(y == "tumour")
    assert_array_equal(new_X.coordinates, X.coordinates[sampler.sample_indices_])
    assert_array_equal(new_y, y[sampler.sample_indices_])


def test_voxel_sampler_after_preprocessor_matches_sample_voxels(blobs):
    affine = np.diag([-1.0, 1, 1, 1])  # The preprocessor flips the images, and not their labels.
    images, labels = ([Image(x.array, affine=affine) for x in xs] for xs in blobs(2, (8, 10, 12)))
    sampler, preprocessor = VoxelSampler(random_state=0), ImagePreprocessor(coarsening=2)
    X, y = make_pipeline(preprocessor, sampler).fit_resample(images, labels)
    expected_X, expected_y, _ = sample_voxels(images, labels, sampler, preprocessor=preprocessor)
    assert_array_equal(y, expected_y)
    assert_array_equal(X.indices, expected_X.indices)
    assert_array_equal(X.images[1].array, expected_X.images[1].array)
