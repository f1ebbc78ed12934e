"""A search over a classifier's parameters computes each feature once."""

import tempfile

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from sksegment import (
    Image,
    ImageKFold,
    Segmenter,
    VoxelFeatureExtractor,
    Voxels,
    VoxelSampler,
    sample_voxels,
)
from sksegment.core import _parallel, map_threads
from sksegment.features import _extractor
from sksegment.model_selection import tune_segmenter
from sksegment.model_selection._cache import create_temporary_cache

SHRINKAGE = "estimator__classifier__shrinkage"


@pytest.fixture
def extracted(monkeypatch, tmp_path):
    """Count the rows that reach the filters; calling this gives the count and resets it."""
    rows, slab = [], _extractor.Slab

    def count_rows(image, indices):
        rows.append(len(indices))
        return slab(image, indices)

    def reset_count():
        total = sum(rows)
        rows.clear()
        return total

    monkeypatch.setattr(_extractor, "Slab", count_rows)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return reset_count


def run_search(segmenter, cohort, values, **options):
    tuning = tune_segmenter(segmenter, {SHRINKAGE: values}, *cohort, cv=2, refit=False, **options)
    return [(c.params, c.fold_scores) for c in tuning.ranking]


def test_tune_segmenter_computes_features_once(segmenter, cohort, extracted, tmp_path):
    segmenter.set_params(sampler=VoxelSampler(max_rows=900, tile_size=200), random_state=None)
    uncached, n_uncached = (
        run_search(segmenter, cohort, [0, 0.5, 0.9, 1], cache_size=0),
        extracted(),
    )
    assert run_search(segmenter, cohort, [0, 0.5, 0.9, 1]) == uncached
    # Each fold's sampled rows, and each voxel of each scan when it is held out.
    assert 6 * 24 * 26 < extracted() <= 2 * 900 + 6 * 24 * 26 < n_uncached / 4
    assert list(tmp_path.iterdir()) == []


def test_tune_segmenter_respects_cache_size(segmenter, blobs, extracted, tmp_path, monkeypatch):
    cohort = blobs(n=4, shape=(120, 120), values=(1, 2))
    segmenter.set_params(sampler=VoxelSampler(max_rows=900), estimator__features__scales=(1, 2))
    expected, n_uncached = run_search(segmenter, cohort, [0, 0.5], cache_size=0), extracted()
    sizes, fit = [], Segmenter.fit

    def measure_cache(self, X, y):
        sizes.append(sum(file.stat().st_size for file in tmp_path.glob("*/*")))
        return fit(self, X, y)

    monkeypatch.setattr(Segmenter, "fit", measure_cache)
    with pytest.warns(UserWarning, match="exceeded the cache"):
        assert run_search(segmenter, cohort, [0, 0.5], cache_size=0.0004) == expected
    assert 100_000 < max(sizes) <= 400_000
    assert n_uncached / 2 < extracted() < n_uncached


def test_feature_cache_returns_no_stale_entry(extracted):
    array = np.random.default_rng(0).normal(size=(8, 12)).astype(np.float32)
    changed = array.copy()
    changed[5, 5] += 1
    images = [
        Image(array),
        Image(changed),
        Image(array, spacing=2),
        Image(array.reshape(12, 8)),
        Image(array.view(np.int32)),
    ]
    tables = [Voxels([image], [rows]) for image in images for rows in ([60, 61], [60, 65])]
    extractors = [
        VoxelFeatureExtractor(scales, [family]).fit(tables[0])
        for scales in ([1], [1.0000001], [2])
        for family in ("smoothed", "gradient_magnitude")
    ]
    expected = [extractor.transform(X) for extractor in extractors for X in tables]
    counts = [extracted()]
    with create_temporary_cache(1) as cache:
        for _ in range(2):
            with cache.enable_caching():
                actual = [extractor.transform(X) for extractor in extractors for X in tables]
            np.testing.assert_array_equal(actual, expected)
            counts.append(extracted())
    assert counts == [120, 120, 0]


def test_feature_cache_applies_in_map_threads(extracted, monkeypatch):
    monkeypatch.setattr(_parallel, "n_threads", lambda: 2)
    tables = [Voxels.from_image(np.eye(5) * k) for k in (1, 2)]
    extractor = VoxelFeatureExtractor(features=["smoothed"]).fit(tables[0])
    with create_temporary_cache(1) as cache, cache.enable_caching():
        for _ in range(2):
            map_threads(extractor.transform, tables)
    assert extracted() == 50


def test_segmenter_supports_pipeline_memory(segmenter, cohort, extracted, tmp_path):
    segmenter.set_params(tune_threshold=False, sampler=VoxelSampler(max_rows=900))
    grid = {SHRINKAGE: [0, 0.5, 1]}
    plain = GridSearchCV(segmenter, grid, cv=2, refit=False).fit(*cohort).cv_results_
    extracted()
    segmenter.set_params(estimator__memory=str(tmp_path))
    cached = GridSearchCV(segmenter, grid, cv=2, refit=False).fit(*cohort).cv_results_
    assert extracted() == 2 * 900 + 3 * 6 * 24 * 26
    np.testing.assert_array_equal(cached["mean_test_score"], plain["mean_test_score"])


def test_sample_voxels_allows_single_extraction_for_grid_search(segmenter, cohort, extracted):
    X, y, groups = sample_voxels(*cohort, VoxelSampler(max_rows=900), random_state=0)
    extractor, classifier = segmenter.estimator
    once = GridSearchCV(classifier, {"shrinkage": [0, 1]}, cv=ImageKFold(2))
    once.fit(extractor.fit_transform(X), y, groups=groups)
    assert extracted() == len(X)
    lazy = GridSearchCV(segmenter.estimator, {"classifier__shrinkage": [0, 1]}, cv=ImageKFold(2))
    assert lazy.fit(X, y).best_score_ == once.best_score_
