import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import f1_score, precision_recall_curve

from sksegment.segmenter._threshold_tuning import tune_class_weights


def make_imbalanced_problem(n_classes, n_rows=6000):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    weights = np.where(y == 0, rng.uniform(1, 40, len(y)), 1)
    probabilities = softmax(rng.normal(size=(len(y), n_classes)) + 2.5 * np.eye(n_classes)[y], 1)
    return y, weights, probabilities, np.eye(n_classes)[y] * weights[:, None]


def test_tune_class_weights_matches_precision_recall_curve():
    y, weights, probabilities, volumes = make_imbalanced_problem(2, 100_000)
    precision, recall, _ = precision_recall_curve(y, probabilities[:, 1], sample_weight=weights)
    best = np.max(2 * precision * recall / (precision + recall))
    decisions = (probabilities * tune_class_weights(probabilities, volumes)).argmax(axis=1)
    assert f1_score(y, decisions, sample_weight=weights) == pytest.approx(best, abs=0.004)


def test_tune_class_weights_matches_grid_search():
    y, weights, probabilities, volumes = make_imbalanced_problem(3)

    def compute_dice(factors):
        decisions = (probabilities * factors).argmax(axis=1)
        return f1_score(y, decisions, labels=[1, 2], average="macro", sample_weight=weights)

    grid = np.exp(np.linspace(-4, 0, 13))
    best = max(compute_dice([1, a, b]) for a in grid for b in grid)
    assert (
        compute_dice(tune_class_weights(probabilities, volumes))
        > best - 0.005
        > compute_dice([1, 1, 1]) + 0.1
    )
