import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from sksegment import PatchExtractor, TriplanarCNN, ZCAWhitener

pytest.importorskip("pandas")


def test_patch_extractor_pandas_columns_name_their_values(balls):
    X = balls[0][::50]
    frame = PatchExtractor(3, flatten=True).set_output(transform="pandas").fit_transform(X)
    patches = PatchExtractor(3).fit_transform(X)
    assert_allclose(frame["plane1_channel0_0_2"], patches[:, 1, 0, 0, 2])


@pytest.mark.parametrize("flatten", [False, True])
def test_patch_pipeline_is_independent_of_pandas_output(balls, flatten):
    X, y = balls[0][::9], balls[1][::9]
    network = TriplanarCNN(patch_size=3, max_epochs=1, steps_per_epoch=2, random_state=0)
    pipeline = make_pipeline(PatchExtractor(3, flatten=flatten), ZCAWhitener(), network)
    expected = clone(pipeline).fit(X, y).predict_proba(X)
    with config_context(transform_output="pandas"):
        assert_allclose(clone(pipeline).fit(X, y).predict_proba(X), expected, atol=1e-4)
    pipeline.set_output(transform="pandas")
    assert_allclose(pipeline.fit(X, y).predict_proba(X), expected, atol=1e-4)
