import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from sksegment import (
    ApproximateKNeighborsClassifier,
    FloatingFeatureSelector,
    GaussianSVC,
    PerceptronClassifier,
    VoxelFeatureExtractor,
    Voxels,
)
from sksegment.core import _parallel, check_count, check_positive, require


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, "1", None])
def test_check_positive_and_check_count_report_name_and_value(value):
    with pytest.raises(ValueError, match=f"rate must be 'auto' or a finite .*; got {value!r}"):
        check_positive(value, "rate", also=["auto"])
    with pytest.raises(ValueError, match=f"size must be an integer of at least 1; got {value!r}"):
        check_count(value, "size")


@pytest.mark.parametrize(
    "estimator",
    [
        ApproximateKNeighborsClassifier(5, random_state=0),
        FloatingFeatureSelector(max_rows=200, n_features_to_select=1, random_state=0),
        GaussianSVC(),
        PerceptronClassifier((4,), n_epochs=0.1, random_state=0),
    ],
)
def test_limit_threads_one_job_gives_same_result_without_threads(estimator, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(_parallel, "_get_cpu_count", lambda: 2)
    image = np.random.default_rng(0).normal(size=(200, 200))
    X = Voxels.from_image(image)[np.arange(image.size)]
    y = image.ravel() > 0
    extractor = VoxelFeatureExtractor([1], ["intensity", "smoothed"])

    def run_pipeline(n_jobs):
        steps = (clone(step).set_params(n_jobs=n_jobs) for step in (extractor, estimator))
        pipeline = make_pipeline(*steps).fit(X[::10], y[::10])
        return pipeline.transform(X) if hasattr(pipeline, "transform") else pipeline.predict(X)

    expected = run_pipeline(None)
    monkeypatch.setattr(_parallel, "ThreadPoolExecutor", None)
    np.testing.assert_array_equal(run_pipeline(1), expected)


def test_require_missing_module_reports_install_command():
    with pytest.raises(ImportError, match="Flying needs wings: run `pip install wings`"):
        require("no_such_module", "Flying", "wings")
