import pickle

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline, make_union

from sksegment import Image, ImageKFold, VoxelFeatureExtractor, Voxels, sample_voxels


@pytest.mark.parametrize("key", [[7, 0, 7], slice(2, 9, 3), np.arange(11) % 2 == 0, [-1], []])
def test_voxels_indexing_matches_array(key):
    X = Voxels([Image(np.zeros((2, 3))), Image(np.zeros((4, 4)))], [range(6), [15, 1, 2, 9, 4]])
    table = np.column_stack([X.groups, X.coordinates])
    assert table[6].tolist() == [1, 3, 3]
    for subset in (X[key], X[key, ...]):
        np.testing.assert_array_equal(
            np.column_stack([subset.groups, subset.coordinates]), table[key]
        )


def test_voxels_subset_drops_unused_images():
    X = Voxels([Image(np.zeros((100, 100))) for _ in range(20)], [[0, 1, 2]] * 20)
    assert len(pickle.dumps(X[:3])) < len(pickle.dumps(X)) / 15


def test_voxels_rejects_array_conversion():
    with pytest.raises(TypeError, match="put an extractor first"):
        LogisticRegression().fit(Voxels.from_image(np.eye(2)), [1, 0, 0, 1])


def test_voxels_in_scikit_learn_meta_estimators(blobs):
    X, y, groups = sample_voxels(*blobs(4, (24, 24)), random_state=0)
    for train, test in ImageKFold(4).split(X):
        assert not set(groups[train]) & set(groups[test])
    features = make_union(*(VoxelFeatureExtractor([1], [f]) for f in ("smoothed", "intensity")))
    pipeline = make_pipeline(features, LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__C": [1e-9, 1]}, cv=ImageKFold(2)).fit(
        X, y
    )
    assert search.best_params_ == {"logisticregression__C": 1}
    assert np.mean(cross_val_predict(pipeline, X, y, cv=ImageKFold(2)) == y) > 0.98
    assert CalibratedClassifierCV(pipeline, cv=ImageKFold(2)).fit(X, y).score(X, y) > 0.98
