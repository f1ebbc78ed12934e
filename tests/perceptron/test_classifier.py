import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_moons
from sklearn.utils.estimator_checks import parametrize_with_checks

from sksegment import PerceptronClassifier
from sksegment.perceptron._network import apply_adamw_step, as_layers, backward, count_weights


@parametrize_with_checks(
    [PerceptronClassifier((8,), learning_rate=0.02)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Repeated rows change the batches."
    },
)
def test_perceptron_classifier_sklearn_checks(estimator, check):
    check(estimator)


def test_backward_and_apply_adamw_step_match_torch():
    torch = pytest.importorskip("torch")
    rng, sizes = np.random.default_rng(0), [4, 7, 5, 3]
    X, y = rng.normal(size=(30, 4)).astype(np.float32), rng.integers(3, size=30)
    weights = rng.normal(0, 0.5, count_weights(sizes)).astype(np.float32)
    gradient, first_moment, second_moment = np.zeros((3, len(weights)), np.float32)
    torch_layers = [
        [torch.tensor(p, requires_grad=True) for p in pair] for pair in as_layers(weights, sizes)
    ]
    parameters = [p for pair in torch_layers for p in pair]
    optimizer = torch.optim.AdamW(parameters, 0.01, (0.9, 0.99), weight_decay=0.1)
    for step in range(1, 6):
        backward(as_layers(weights, sizes), X, y, as_layers(gradient, sizes))
        apply_adamw_step(weights, gradient, first_moment, second_moment, step, 0.01, 0.1)
        values = torch.tensor(X)
        for matrix, bias in torch_layers:
            logits = values @ matrix + bias
            values = logits.relu()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.tensor(y), reduction="sum").backward()
        optimizer.step()
    expected = torch.cat([p.detach().ravel() for p in parameters])
    np.testing.assert_allclose(weights, expected, atol=1e-4)


def test_perceptron_classifier_is_scale_invariant():
    X, y = make_moons(500, noise=0.1, random_state=0)
    X = np.column_stack([X, np.zeros(500)])
    model = PerceptronClassifier(random_state=0)
    expected = model.fit(X, y).predict(X)
    scaled = X * [1e-9, 1e6, 1] + [0, 1e8, 0.1]
    assert np.mean(model.fit(scaled, y).predict(scaled) == expected) > 0.995
    assert np.mean(expected == y) > 0.99


def test_perceptron_classifier_sample_weight_acts_as_count():
    X = np.repeat([[0.0], [1.0]], 3, axis=0)
    y = [0, 1, 2, 0, 1, 2]
    model = PerceptronClassifier((8,), random_state=0).fit(X, y, sample_weight=[1, 3, 0, 8, 2, 0])
    np.testing.assert_allclose(model.predict_proba(X[::3]), [[0.25, 0.75], [0.8, 0.2]], atol=0.02)


def test_perceptron_classifier_warm_start_keeps_weights_and_adds_class():
    X, y = make_blobs(300, centers=[[0, 0], [6, 0], [0, 6]], random_state=0)
    model = PerceptronClassifier((16,), warm_start=True, random_state=0).fit(X[y != 1], y[y != 1])
    previous = model.predict(X)
    model.set_params(learning_rate=1e-9).fit(X[y == 1], y[y == 1])
    assert model.classes_.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(model.predict(X), previous)
    assert model.set_params(learning_rate=0.005).fit(X, y).score(X, y) > 0.98
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.fit(X[:, :1], y)
    with pytest.raises(ValueError, match="fitted hidden_layer_sizes"):
        model.set_params(hidden_layer_sizes=(4,)).fit(X, y)
