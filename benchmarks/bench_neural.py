"""The networks' speed, accuracy and memory.

Usage: python benchmarks/bench_neural.py SECTION...
Sections: speed, memory, or METHOD:DATASET, such as triplanar:hippocampus or sccnn:horses.
"""

import sys
import tracemalloc

import numpy as np
import torch
from common import list_cases, measure_cpu_time, write_header, write_row
from torch import nn

from sksegment import PatchExtractor, TriplanarCNN, Voxels, make_segmenter
from sksegment.io import load_cases
from sksegment.metrics import mean_dice
from sksegment.neural import THESIS_SETTINGS


def load_split(name, split):
    """Read a split; the horses' masks are JPEGs."""
    return load_cases(*list_cases(name, split), label_threshold=128 if name == "horses" else None)


def measure_patchwise_inference(patches):
    """Time the thesis's layers as plain torch modules, in the faster of two memory layouts."""
    plane = nn.Sequential(
        *(nn.Conv2d(1, 28, 5), nn.Sigmoid(), nn.AvgPool2d(2), nn.Conv2d(28, 56, 5), nn.Sigmoid()),
        *(nn.Conv2d(56, 112, 5), nn.Sigmoid(), nn.Flatten(), nn.Linear(1792, 2)),
    ).requires_grad_(False)
    batches = torch.from_numpy(patches).flatten(0, 1).split(64)
    times = []
    for layout in (torch.contiguous_format, torch.channels_last):
        plane.to(memory_format=layout)
        times.append(measure_cpu_time(lambda: [plane(batch) for batch in batches], 2)[1])
    return min(times)


def measure_speed():
    rng = np.random.default_rng(0)
    X = Voxels.from_image(rng.standard_normal((128, 128, 128), dtype=np.float32))
    subsample, y = X[::2048], np.arange(1024) % 2
    untrained = {"max_epochs": 1, "steps_per_epoch": 1, "batch_size": 8, "device": "cpu"}
    thesis = TriplanarCNN(**THESIS_SETTINGS | untrained | {"whitening": None}).fit(subsample, y)
    default = TriplanarCNN(patch_size=38, **untrained).fit(subsample, y)
    square = torch.randn(4096, 4096)
    matmul = measure_cpu_time(lambda: square @ square, 3)[1] * 2.4e12 / (2 * 4096**3)
    write_header("What", "CPU s", "Ratio to the matrix product")
    for name, seconds in {
        "Matrix product, scaled to 2.4 TFLOP": matmul,
        "Thesis architecture, dense": measure_cpu_time(lambda: thesis.predict_proba(X))[1],
        "The same, patch by patch, scaled from 1,024 voxels": (
            measure_patchwise_inference(PatchExtractor().fit_transform(subsample))
            * len(X)
            / len(subsample)
        ),
        "Default architecture, dense": measure_cpu_time(lambda: default.predict_proba(X))[1],
    }.items():
        write_row(name, seconds, seconds / matmul)


def measure_memory():
    X = Voxels.from_image(np.random.default_rng(0).standard_normal((128,) * 3, dtype=np.float32))
    network = TriplanarCNN(patch_size=28, training="patches", max_epochs=1, steps_per_epoch=2)
    network.fit(X[:2], [0, 1])  # Imports and compiles.
    write_header("Rows", "Peak of NumPy's memory in fit, MB", "Their patches, MB")
    for n_rows in (20_000, 200_000, 2_000_000):
        rows, y = X[:n_rows], np.arange(n_rows) % 2
        tracemalloc.start()
        network.fit(rows, y)
        write_row(n_rows, tracemalloc.get_traced_memory()[1] / 1e6, n_rows * 3 * 28**2 * 4 // 10**6)
        tracemalloc.stop()


def measure_accuracy(method, name):
    training, (images, y_true) = load_split(name, "train"), load_split(name, "test")
    segmenter, fit_seconds = measure_cpu_time(lambda: make_segmenter(method).fit(*training))
    masks, predict_seconds = measure_cpu_time(lambda: segmenter.predict(images))
    by_class = [mean_dice(y_true, masks, labels=[label]) for label in segmenter.classes_[1:]]
    write_header(
        "Method", "Data", "Patch", "Dice", "By class", "Fit, CPU s", "Predict, CPU s an image"
    )
    write_row(
        method,
        name,
        segmenter.estimator_.layout_["patch_size"],
        mean_dice(y_true, masks),
        ", ".join(f"{dice:.3f}" for dice in by_class),
        fit_seconds,
        predict_seconds / len(images),
    )


if __name__ == "__main__":
    for section in sys.argv[1:] or ["speed", "memory", "triplanar:hippocampus", "sccnn:horses"]:
        if ":" in section:
            measure_accuracy(*section.split(":"))
        else:
            {"speed": measure_speed, "memory": measure_memory}[section]()
