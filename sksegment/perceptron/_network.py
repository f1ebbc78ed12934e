"""The perceptron's forward pass, backward pass and AdamW step, on one flat weight vector."""

import itertools
from collections.abc import Sequence

import numpy as np
from numba import float32

from sksegment.core import compiled

Layers = list[tuple[np.ndarray, np.ndarray]]
_BETA1 = 0.9
_BETA2 = 0.99
#: Smaller values are flushed to zero, because subnormal numbers are very slow on some processors.
_FLUSH_THRESHOLD = 1e-12


def count_weights(sizes: Sequence[int]) -> int:
    """Count the weights and biases of a network with these layer sizes."""
    return sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(sizes))


def as_layers(flat: np.ndarray, sizes: Sequence[int]) -> Layers:
    """View a flat vector as each layer's matrix and bias."""
    layers = []
    for inputs, outputs in itertools.pairwise(sizes):
        block, flat = np.split(flat, [(inputs + 1) * outputs])
        layers.append((block[:-outputs].reshape(inputs, outputs), block[-outputs:]))
    return layers


def initialize_weights(sizes: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Sample a flat vector of initial weights, with biases of 0."""
    weights = np.zeros(count_weights(sizes), np.float32)
    for matrix, _ in as_layers(weights, sizes):
        matrix[...] = rng.normal(0, len(matrix) ** -0.5, matrix.shape)
    return weights


def expand_outputs(
    weights: np.ndarray, sizes: Sequence[int], is_previous_class: np.ndarray
) -> np.ndarray:
    """Return weights with a wider last layer, whose `is_previous_class` outputs are unchanged."""
    n_hidden = count_weights(sizes[:-1])
    previous = weights[n_hidden:].reshape(-1, sizes[-1])
    # Initialised to the mean of the previous outputs, a new class is never the argmax.
    expanded = np.repeat(previous.mean(axis=1, keepdims=True), len(is_previous_class), axis=1)
    expanded[:, is_previous_class] = previous
    return np.concatenate([weights[:n_hidden], expanded.ravel()])


@compiled
def _apply_bias_relu(values: np.ndarray, bias: np.ndarray) -> None:
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            value = values[i, j] + bias[j]
            values[i, j] = value if value > 0 else float32(0)


@compiled
def _apply_bias_softmax(values: np.ndarray, bias: np.ndarray) -> None:
    for i in range(values.shape[0]):
        max_logit = -np.inf
        total = 0.0
        for j in range(values.shape[1]):
            values[i, j] += bias[j]
            max_logit = max(max_logit, values[i, j])
        for j in range(values.shape[1]):
            values[i, j] = max(values[i, j] - max_logit, -25.0)
            values[i, j] = np.exp(values[i, j])
            total += values[i, j]
        for j in range(values.shape[1]):
            values[i, j] /= total


def forward(layers: Layers, X: np.ndarray) -> list[np.ndarray]:
    """Return the input, each hidden layer's output, and the class probabilities."""
    outputs = [X]
    for depth, (matrix, bias) in enumerate(layers, start=1):
        outputs.append(outputs[-1] @ matrix)
        (_apply_bias_softmax if depth == len(layers) else _apply_bias_relu)(outputs[-1], bias)
    return outputs


@compiled
def _apply_relu_gradient(errors: np.ndarray, outputs: np.ndarray, sums: np.ndarray) -> None:
    sums[:] = 0
    for i in range(errors.shape[0]):
        for j in range(errors.shape[1]):
            error = errors[i, j] if outputs[i, j] > 0 else float32(0)
            errors[i, j] = error
            sums[j] += error


def backward(
    layers: Layers,
    X: np.ndarray,
    y: np.ndarray,
    gradients: Layers,
    row_weights: np.ndarray | None = None,
) -> None:
    """Write the gradient of the batch's summed cross-entropy."""
    *inputs, errors = forward(layers, X)
    errors[np.arange(len(y)), y] -= 1
    if row_weights is not None:
        errors *= row_weights[:, None]
    errors.sum(axis=0, out=gradients[-1][1])
    for layer_index in reversed(range(len(layers))):
        np.matmul(inputs[layer_index].T, errors, out=gradients[layer_index][0])
        if layer_index:
            errors = errors @ layers[layer_index][0].T
            _apply_relu_gradient(errors, inputs[layer_index], gradients[layer_index - 1][1])


@compiled(error_model="numpy")
def apply_adamw_step(
    weights: np.ndarray,
    gradient: np.ndarray,
    first_moment: np.ndarray,
    second_moment: np.ndarray,
    step: int,
    learning_rate: float,
    weight_decay: float,
) -> None:
    """Apply AdamW step number `step`, from 1, updating the weights and both moments in place."""
    step_size = float32(learning_rate * np.sqrt(1 - _BETA2**step) / (1 - _BETA1**step))
    decay_factor = float32(1 - learning_rate * weight_decay)
    tiny = float32(_FLUSH_THRESHOLD)
    for i in range(len(weights)):
        m = float32(_BETA1) * first_moment[i] + float32(1 - _BETA1) * gradient[i]
        v = (
            float32(_BETA2) * second_moment[i]
            + float32(1 - _BETA2) * gradient[i] * gradient[i]
            + tiny
        )
        weight = decay_factor * weights[i] - step_size * m / np.sqrt(v)
        first_moment[i] = m if abs(m) > tiny else float32(0)
        second_moment[i] = v
        weights[i] = weight if abs(weight) > tiny else float32(0)
