"""Time the perceptron against scikit-learn's MLPClassifier, at equal accuracy.

Usage: OMP_NUM_THREADS=1 python benchmarks/bench_perceptron.py [SET]

Both have the `perceptron` method's layers and features, and float32 rows. Each of the peer's
settings is timed to its best epoch of 20, scored on rows of the test scans. Ours is timed with
the minimum number of epochs that reaches that accuracy.
"""

import sys
import warnings
from functools import partial

import numpy as np
from common import list_cases, measure_cpu_time, write_header, write_row
from numpy.random import RandomState
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from sksegment import VoxelSampler, make_segmenter, sample_voxels

MAX_EPOCHS = 20
PEERS = {
    "MLPClassifier": {},
    "MLPClassifier, our batch and rate": {"batch_size": 512, "learning_rate_init": 0.005},
    "MLPClassifier, our batch": {"batch_size": 512},
}


def iter_tables(name, extractor):
    """Yield the training rows with their classes, then the test rows with theirs."""
    scaler = StandardScaler()
    for split, max_rows in (("train", 200_000), ("test", 50_000)):
        X, y, _ = sample_voxels(*list_cases(name, split), VoxelSampler(max_rows), random_state=0)
        if split == "train":
            values = scaler.fit_transform(extractor.fit_transform(X))
        else:
            values = scaler.transform(extractor.transform(X))
        yield np.ascontiguousarray(values), y


def main(name="hippocampus"):
    extractor, ours = make_segmenter("perceptron", estimator__classifier__random_state=0).estimator
    (X, y), (X_test, y_test) = iter_tables(name, extractor)
    clone(ours).fit(X[::100], y[::100]).predict(X_test[:9])  # Loads compiled code.
    write_header("Classifier", "Epochs", "Accuracy", "Fit, CPU s", "Predict, CPU s", "Fit / ours")
    runs = []
    for n_epochs in (1, 2, 3, 4, 6, 8):
        _, seconds = measure_cpu_time(partial(ours.set_params(n_epochs=n_epochs).fit, X, y))
        predict_seconds = measure_cpu_time(partial(ours.predict_proba, X_test), 3)[1]
        runs.append((ours.score(X_test, y_test), seconds))
        write_row("PerceptronClassifier", n_epochs, *runs[-1], predict_seconds, "")
    for title, settings in PEERS.items():
        peer = MLPClassifier(ours.hidden_layer_sizes, random_state=RandomState(0), **settings)
        scores = [
            peer.partial_fit(X, y, classes=np.unique(y)).score(X_test, y_test)
            for _ in range(MAX_EPOCHS)
        ]
        n_epochs = int(np.argmax(scores)) + 1
        # partial_fit checks its input every epoch, so an epoch's time is taken from fit.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            seconds = measure_cpu_time(partial(clone(peer).set_params(max_iter=4).fit, X, y))[1]
        seconds *= n_epochs / 4
        predict_seconds = measure_cpu_time(partial(peer.predict_proba, X_test), 3)[1]
        our_seconds = min((time for score, time in runs if score >= max(scores)), default=np.inf)
        write_row(title, n_epochs, max(scores), seconds, predict_seconds, seconds / our_seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
