import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import entropy

from sksegment import SCCNN, PatchCNN, TriplanarCNN, Voxels
from sksegment.neural._loss import ContextLoss

FAST_PARAMS = {"patch_size": 6, "max_epochs": 1, "steps_per_epoch": 4, "random_state": 0}


def make_loss_inputs(seed, n_classes):
    rng = np.random.default_rng(seed)
    fractions = rng.multinomial(9, rng.dirichlet([0.3] * n_classes, 6)) / 9
    return rng.normal(0, 3, (6, n_classes)), rng.integers(n_classes, size=6), fractions


@given(st.integers(0, 1000), st.integers(2, 5), st.floats(0, 8))
def test_context_loss_gradient_matches_equation_7_12(seed, n_classes, beta):
    values, y, fractions = make_loss_inputs(seed, n_classes)
    logits = torch.tensor(values, requires_grad=True)
    ContextLoss(beta)(logits, torch.tensor(y), torch.tensor(fractions)).backward()
    p = softmax(values, axis=1)
    d = (np.eye(n_classes)[y] - p + beta * (fractions - p)) / (1 + beta)
    assert_allclose(logits.grad, -d / len(y), atol=1e-12)


FORMULAS = {
    "kl": lambda p, q: entropy(q, p, axis=1),
    "hellinger": lambda p, q: np.sqrt(((np.sqrt(p) - np.sqrt(q)) ** 2).sum(axis=1) / 2),
    "bhattacharyya": lambda p, q: -np.log(np.sqrt(p * q).sum(axis=1)),
}


@pytest.mark.parametrize("divergence", FORMULAS)
def test_context_loss_matches_equation_7_4(divergence):
    values, y, fractions = make_loss_inputs(0, 3)
    p = softmax(values, axis=1)
    expected = (-np.log(p[range(6), y]) + 0.3 * FORMULAS[divergence](p, fractions)).mean() / 1.3
    loss = ContextLoss(0.3, divergence)(*map(torch.tensor, (values, y, fractions)))
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize("divergence", FORMULAS)
def test_context_loss_gradient_is_finite_for_saturated_logits(divergence):
    logits = torch.tensor([[500.0, -500], [-500, 500], [0, 0]], requires_grad=True)
    fractions = torch.tensor([[1.0, 0], [1, 0], [0.5, 0.5]])
    ContextLoss(1, divergence)(logits, torch.tensor([0, 0, 1]), fractions).backward()
    assert logits.grad.isfinite().all()


def make_rows(ndim):
    rng = np.random.default_rng(0)
    X = Voxels.from_image(rng.normal(size=(6,) * ndim))
    return X, rng.choice([3, 7], len(X)), rng.choice([3, 7], (len(X), 5**ndim))


def flatten_weights(network):
    return np.concatenate([w.ravel() for w in network.weights_.values()])


@pytest.mark.parametrize(("ndim", "network_class"), [(2, PatchCNN), (3, TriplanarCNN)])
def test_sccnn_beta_zero_matches_network_without_context(ndim, network_class):
    X, y, neighbors = make_rows(ndim)
    expected = flatten_weights(network_class(**FAST_PARAMS).fit(X, y))
    assert_array_equal(
        flatten_weights(SCCNN(beta=0, **FAST_PARAMS).fit(X, y, neighbor_labels=neighbors)), expected
    )
    assert not np.allclose(
        flatten_weights(SCCNN(**FAST_PARAMS).fit(X, y, neighbor_labels=neighbors)), expected
    )


def test_sccnn_converges_to_soft_target():
    X, y = np.zeros((40, 1, 1)), np.repeat([3, 7], [30, 10])
    neighbors = np.tile([7, 7, 7, 3, -1, -1, -1, -1, -1], (40, 1))
    network = SCCNN(beta=2, kernel_size=1, optimizer="lbfgs", max_epochs=1, augment=False)
    network.fit(X, y, neighbor_labels=neighbors)
    assert network.predict_proba(X)[0, 1] == pytest.approx((0.25 + 2 * 0.75) / 3, abs=1e-3)


def test_sccnn_crops_wider_neighborhood():
    X, y, neighbors = make_rows(2)
    center = neighbors.reshape(-1, 5, 5)[:, 1:4, 1:4].reshape(-1, 9)
    wide, narrow = (SCCNN(**FAST_PARAMS).fit(X, y, neighbor_labels=n) for n in (neighbors, center))
    assert_array_equal(flatten_weights(wide), flatten_weights(narrow))
    wide_network = SCCNN(neighborhood_size=5, **FAST_PARAMS)
    assert not np.allclose(
        flatten_weights(wide_network.fit(X, y, neighbor_labels=neighbors)), flatten_weights(wide)
    )
    with pytest.raises(ValueError, match=r"shape \(36, 25\); got \(36, 9\)"):
        wide_network.fit(X, y, neighbor_labels=center)


def test_sccnn_rejects_missing_or_misaligned_neighbor_labels():
    X, y, neighbors = make_rows(2)
    with pytest.raises(ValueError, match="needs neighbor_labels"):
        SCCNN().fit(X, y)
    with pytest.raises(ValueError, match="resampling"):
        SCCNN().fit(X, y, neighbor_labels=neighbors[1:])
