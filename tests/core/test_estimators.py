import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import FunctionTransformer

from sksegment import Image, Voxels
from sksegment.core import fit_with_metadata

make_pipeline = pytest.importorskip("imblearn.pipeline").make_pipeline
over = pytest.importorskip("imblearn.over_sampling")
under = pytest.importorskip("imblearn.under_sampling")


class RecordingClassifier(ClassifierMixin, BaseEstimator):
    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def fit(self, X, y, groups=None):
        self.seen_ = X, y, groups
        return self


@pytest.mark.parametrize(
    "sampler",
    [under.RandomUnderSampler(), under.NearMiss(), over.RandomOverSampler(), over.SMOTE()],
)
def test_fit_with_metadata_resamples_groups(sampler):
    groups = np.arange(300) % 3
    y = np.arange(300) < 60
    X = groups[:, None] + np.random.default_rng(0).normal(0, 0.01, (300, 2))
    pipeline = make_pipeline(FunctionTransformer(np.negative), sampler, RecordingClassifier())
    rows, labels, routed = fit_with_metadata(pipeline, X, y, groups=groups, other=y)[-1].seen_
    assert labels.mean() == 0.5
    np.testing.assert_array_equal(routed, np.rint(-rows[:, 0]))


def test_fit_with_metadata_random_sampler_accepts_voxels():
    X = Voxels([Image(np.eye(5))] * 3, [range(25)] * 3)
    pipeline = make_pipeline(under.RandomUnderSampler(), RecordingClassifier())
    fit_with_metadata(pipeline, X, np.tile(np.eye(5, dtype=int).ravel(), 3), groups=X.groups + 7)
    rows, labels, routed = pipeline[-1].seen_
    np.testing.assert_array_equal(labels, rows.indices % 6 == 0)
    np.testing.assert_array_equal(routed, rows.groups + 7)
    assert len(rows) == 30
