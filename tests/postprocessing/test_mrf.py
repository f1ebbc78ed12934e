import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from sksegment import Image, MarkovRandomField
from sksegment.postprocessing import _mrf
from sksegment.testing import check_postprocessor


def compute_pair_weights(image, strength, sensitivity):
    """The documented weight of every pair of voxels, by brute force."""
    voxels = list(np.ndindex(image.shape))
    weights = np.zeros((len(voxels), len(voxels)))
    for axis, step in enumerate(image.spacing):
        pairs = {
            (i, j): np.sum((image.array[a] - image.array[b]) ** 2)
            for (i, a), (j, b) in itertools.combinations(enumerate(voxels), 2)
            if np.array_equal(np.subtract(b, a), np.eye(image.ndim)[axis])
        }
        for (i, j), d in pairs.items():
            edge = np.exp(-sensitivity * d / (2 * np.mean(list(pairs.values()))))
            weights[i, j] = weights[j, i] = strength * edge * min(image.spacing) / step
    return weights


@given(st.lists(st.integers(1, 4), min_size=2, max_size=3), st.integers(2, 4), st.floats(0, 2))
def test_refine_solves_mean_field_equations(shape, n_classes, strength):
    rng = np.random.default_rng(0)
    image = Image(rng.normal(size=(*shape, 2)), (1, 2, 0.5)[: len(shape)], channel_axis=-1)
    prior = rng.dirichlet([1] * n_classes, shape)
    field = MarkovRandomField(strength, edge_sensitivity=0.7, max_iter=500)
    q = field.refine(prior, image).reshape(-1, n_classes)
    support = compute_pair_weights(image, strength, 0.7) @ q
    assert_allclose(q, softmax(np.log(prior).reshape(q.shape) + support, axis=1), atol=5e-3)


def test_refine_approximates_exact_marginals():
    rng = np.random.default_rng(0)
    image, prior = Image(rng.normal(size=(3, 3))), rng.dirichlet([1, 1], 9)
    weights = compute_pair_weights(image, 0.4, 1)
    states = np.array(list(itertools.product((0, 1), repeat=9)))
    differ = states[:, :, None] != states[:, None]
    energy = (differ * weights).sum(axis=(1, 2)) / 2 - np.log(prior[range(9), states]).sum(axis=1)
    exact = softmax(-energy) @ states
    marginals = MarkovRandomField(0.4).refine(prior.reshape(3, 3, 2), image)[..., 1].ravel()
    assert np.abs(marginals - exact).max() < np.abs(prior[:, 1] - exact).max() / 5


def test_refine_removes_noise_and_keeps_edges():
    line = np.zeros((21, 21))
    line[10] = 1
    foreground = 0.2 + 0.6 * line
    foreground[3, 3] = 0.8
    prior = np.stack([1 - foreground, foreground], axis=-1)
    assert_array_equal(MarkovRandomField(2).refine(prior, Image(line)).argmax(-1), line)
    without_edges = MarkovRandomField(2, edge_sensitivity=0).refine(prior, Image(line))
    assert not without_edges.argmax(-1).any()


def test_refine_is_independent_of_task_size_and_preserves_input(monkeypatch):
    rng = np.random.default_rng(0)
    image = Image(rng.normal(size=(9, 8, 7)))
    prior = np.eye(3, dtype=np.float32)[rng.integers(3, size=image.shape)]
    before, whole = prior.copy(), MarkovRandomField(100).refine(prior, image)
    monkeypatch.setattr(_mrf, "_TASK_VOXELS", 20)
    assert_array_equal(MarkovRandomField(100).refine(prior, image), whole)
    assert_array_equal(prior, before)
    assert_allclose(whole.sum(axis=-1), 1, atol=1e-6)


@pytest.mark.parametrize(
    "params", [{"strength": -1}, {"edge_sensitivity": np.nan}, {"max_iter": 0}]
)
def test_refine_rejects_invalid_parameters(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        MarkovRandomField(**params).refine(np.ones((2, 2, 1)), Image(np.zeros((2, 2))))


def test_refine_rejects_invalid_probabilities():
    with pytest.raises(ValueError, match="image's shape"):
        MarkovRandomField().refine(np.ones((2, 3, 1)), Image(np.zeros((2, 2))))
    with pytest.raises(ValueError, match="NaN"):
        MarkovRandomField().refine(np.full((2, 2, 2), np.nan), Image(np.zeros((2, 2))))


def test_markov_random_field_contract():
    check_postprocessor(MarkovRandomField())
