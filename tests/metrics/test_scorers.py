"""Metrics as scorers in searches over Segmenter, with paths for images and labels."""

import pickle

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

from sksegment import (
    Segmenter,
    VoxelFeatureExtractor,
    load_model,
    metrics,
    save_model,
    write_image,
)


def make_lda_segmenter(**options):
    features = VoxelFeatureExtractor(scales=(1,), features=["smoothed"])
    pipeline = Pipeline([("features", features), ("classifier", LinearDiscriminantAnalysis())])
    return Segmenter(pipeline, random_state=0, **options)


def write_images(images, directory):
    paths = [directory / f"{index}.nii" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        write_image(image, path)
    return paths


def test_get_scorer_in_grid_search_over_paths(blobs, tmp_path):
    images, labels = blobs()
    X, y = write_images(images, tmp_path / "images"), write_images(labels, tmp_path / "labels")
    scoring = {
        "hd95": metrics.get_scorer("hd95"),
        "wrapped": make_scorer(metrics.hd95, greater_is_better=False),
        "surface": metrics.get_scorer("surface_dice", tolerance=2),
    }
    grid = {"estimator__features__features": [["position"], ["smoothed"]]}
    search = GridSearchCV(make_lda_segmenter(), grid, scoring=scoring, refit="hd95", cv=2).fit(X, y)
    results = search.cv_results_
    assert search.best_index_ == 1
    assert results["mean_test_hd95"][0] < -3
    assert results["mean_test_surface"][1] > 0.95
    np.testing.assert_allclose(results["mean_test_wrapped"], results["mean_test_hd95"])
    save_model(search, tmp_path / "search.model")
    for copy in (load_model(tmp_path / "search.model"), pickle.loads(pickle.dumps(search))):
        assert copy.score(X, y) == search.score(X, y)


def test_get_scorer_uses_fitted_label_options(blobs):
    images, labels = blobs()
    rng = np.random.default_rng(0)
    grayscale_labels = [mask.array * 200 + rng.integers(0, 50, mask.shape) for mask in labels]
    model = make_lda_segmenter(label_threshold=128).fit(images, grayscale_labels)
    expected = metrics.dice(labels, model.predict(images))
    assert metrics.get_scorer()(model, images, grayscale_labels) == expected > 0.8


def test_get_scorer_rejects_volume_metrics():
    with pytest.raises(ValueError, match="got 'true_volume'"):
        metrics.get_scorer("true_volume")
