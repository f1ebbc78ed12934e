"""Measure the gain of `VotingSegmenter` over its members, with the default method.

Usage: python benchmarks/bench_ensemble.py [--effort X] [--seeds N] [--scans TRAIN TEST]
    [--split val] [TASK]...

The tasks are those of bench_auto.py that have 3D scans. Each fits one ensemble: the default with N
seeds, and a network of the other dimension. The two reported ensembles are subsets of its members,
and keep its post-processors. Every member is a complete model, so it is its own baseline.
"""

import argparse
import copy
from functools import partial

import numpy as np
from bench_auto import SUPERVISED
from common import list_cases, measure_cpu_time, write_header, write_row
from sklearn.base import clone

from sksegment import VotingSegmenter, make_segmenter
from sksegment.io import load_cases
from sksegment.metrics import evaluate

AXIAL_AXIS = 2


def make_ensemble(default, seed_count, images):
    """Return an ensemble of seeds of `default`, and lastly a network of the other dimension."""
    is_2d = clone(default.preprocessor).fit(images).slice_axis_ is not None
    other = clone(default).set_params(preprocessor__slice_axis=None if is_2d else AXIAL_AXIS)
    ensemble = VotingSegmenter.from_seeds(default, seed_count)
    return ensemble.set_params(estimators=[*ensemble.estimators, ("other", other)])


def select_members(ensemble, indices):
    """Return a copy of a fitted ensemble that averages only the members at `indices`."""
    subset = copy.copy(ensemble)
    subset.estimators_ = [ensemble.estimators_[index] for index in indices]
    subset.estimator_names_ = [ensemble.estimator_names_[index] for index in indices]
    subset.weights_ = np.full(len(indices), 1 / len(indices))
    return subset


def measure_task(task_name, arguments):
    task = SUPERVISED[task_name]
    training, (images, y_true) = (
        load_cases(*(paths[:count] for paths in list_cases(task.name, split)))
        for split, count in zip((task.split, arguments.split), arguments.scans, strict=True)
    )
    seed_count = arguments.seeds
    ensemble = make_ensemble(make_segmenter(effort=arguments.effort), seed_count, training[0])
    members = ensemble.fit(*training).estimators_

    def compute_dice(model):
        masks, seconds = measure_cpu_time(partial(model.predict, images, check_input=False))
        return evaluate(y_true, masks, metrics="dice", missing=task.missing).mean("dice"), seconds

    member_dice, member_seconds = np.array([compute_dice(member) for member in members]).T
    is_2d = [member.preprocessor_.slice_axis_ is not None for member in members]
    assert is_2d[0] != is_2d[-1], "the last member must differ in dimension"
    subsets = {
        f"{seed_count} seeds": list(range(seed_count)),
        "2D, 3D": [0, seed_count] if is_2d[0] else [seed_count, 0],
    }
    for description, indices in subsets.items():
        dice, seconds = compute_dice(select_members(ensemble, indices))
        write_row(
            task_name,
            description,
            ", ".join(f"{value:.4f}" for value in member_dice[indices]),
            dice,
            dice - member_dice[indices].mean(),
            dice - member_dice[indices].max(),
            seconds / member_seconds[indices].sum(),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("tasks", nargs="*", default=["acdc7", "hippocampus", "atrium8"])
    parser.add_argument("--effort", type=float, default=1)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--scans", type=int, nargs=2, default=[None, None])
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    write_header(
        *("Task", "Members", "Their Dice", "Ensemble's Dice", "Gain over their mean"),
        *("Over the best", "Prediction time over the members' sum"),
    )
    for task_name in arguments.tasks:
        measure_task(task_name, arguments)
