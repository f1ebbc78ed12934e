"""Time each estimator that takes a `device`, on a GPU and on the same machine's CPU.

Usage: python benchmarks/bench_cuda.py
"""

import torch
from common import measure_time, write_header, write_line, write_row
from sklearn.datasets import make_classification

from sksegment import ApproximateKNeighborsClassifier, GaussianSVC, make_segmenter
from sksegment.datasets import make_knee_phantoms


def iter_estimators(device):
    """Yield a title, an estimator, its data, and the number of training cases or rows."""
    knees = make_knee_phantoms(6, (128, 128, 64), random_state=0)
    rows = make_classification(100_000, 64, n_informative=16, random_state=0)
    yield "auto", make_segmenter(effort=0.25, device=device), knees, 4
    network = {"estimator__max_epochs": 3, "estimator__device": device}
    yield "triplanar", make_segmenter("triplanar", **network), knees, 4
    yield "GaussianSVC", GaussianSVC(device=device), rows, 50_000
    yield "kNN", ApproximateKNeighborsClassifier(device=device), rows, 50_000


if __name__ == "__main__":
    write_header("Estimator", "Device", "Fit, s", "Predict, s", "Dice or accuracy")
    for device in "cpu", "cuda":
        for title, model, (X, y), n_train in iter_estimators(device):
            _, fit = measure_time(lambda m=model, X=X[:n_train], y=y[:n_train]: m.fit(X, y))
            _, predict = measure_time(lambda m=model, X=X[n_train:]: m.predict(X), 2)
            write_row(title, device, fit, predict, model.score(X[n_train:], y[n_train:]))
    write_line(f"\nThe GPU is an {torch.cuda.get_device_name()}, under torch {torch.__version__}.")
