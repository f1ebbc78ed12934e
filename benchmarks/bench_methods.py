"""Measure the Dice and the CPU time of the named methods.

Usage: OMP_NUM_THREADS=1 python benchmarks/bench_methods.py DATASET [METHOD]... [--scans TRAIN TEST]
    [--effort X] [--roi]

Without options, every method has its default parameters and all scans. --scans keeps the first of
each split, --effort scales each network's training length, and --roi limits the voxel classifiers
to the region of interest.

The times exclude reading the files. A fit on phantoms first imports and compiles the method.
"""

import argparse
import math
from functools import partial

from common import list_cases, measure_cpu_time, write_header, write_row

from sksegment import make_segmenter, plugins
from sksegment.datasets import make_knee_phantoms
from sksegment.io import load_cases
from sksegment.metrics import mean_dice


def compile_method(method):
    """Train and predict on small phantoms, so that compilation is not timed."""
    images, labels = make_knee_phantoms(3, (32, 32, 24), random_state=0)
    segmenter = make_segmenter(method)
    short_run = {
        "effort": 0.01,
        "estimator__max_epochs": 1,
        "estimator__steps_per_epoch": 2,
        "estimator__select__max_rows": 300,
        "estimator__screener__select__max_rows": 300,
    }
    segmenter.set_params(**{k: v for k, v in short_run.items() if k in segmenter.get_params()})
    segmenter.fit(images, labels).predict(images[:1])


def configure_method(method, effort, is_limited_to_roi):
    segmenter = make_segmenter(method)
    defaults = segmenter.get_params()
    params = {
        "effort": effort,
        "estimator__max_epochs": math.ceil(effort * defaults.get("estimator__max_epochs", 0)),
        "sampler__predict_outside": not is_limited_to_roi,
    }
    return segmenter.set_params(**{name: params[name] for name in params if name in defaults})


def measure_method(method, segmenter, training, test):
    images, y_true = test
    _, fit_seconds = measure_cpu_time(partial(segmenter.fit, *training))
    masks, predict_seconds = measure_cpu_time(partial(segmenter.predict, images))
    class_dice = (mean_dice(y_true, masks, labels=[label]) for label in segmenter.classes_[1:])
    write_row(
        method,
        mean_dice(y_true, masks),
        ", ".join(f"{dice:.3f}" for dice in class_dice),
        fit_seconds,
        predict_seconds / len(images),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("methods", nargs="*", default=plugins.names("methods"))
    parser.add_argument("--scans", type=int, nargs=2, default=[None, None])
    parser.add_argument("--effort", type=float, default=1)
    parser.add_argument("--roi", action="store_true")
    arguments = parser.parse_args()
    training, test = (
        load_cases(*(paths[:count] for paths in list_cases(arguments.dataset, split)))
        for split, count in zip(("train", "test"), arguments.scans, strict=True)
    )
    write_header("Method", "Dice", "By class", "Training, CPU s", "A scan, CPU s")
    for method in arguments.methods:
        compile_method(method)
        segmenter = configure_method(method, arguments.effort, arguments.roi)
        measure_method(method, segmenter, training, test)
