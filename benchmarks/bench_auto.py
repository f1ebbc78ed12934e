"""Measure the default method on real scans, through the command line.

Usage: python benchmarks/bench_auto.py [--effort X] [--split val] [--models DIR] [--baseline PYTHON]
                                       [TASK]...

Each task is trained with `sksegment train` and no options but those that its labels need, then
predicted and scored on its test split, and fundus on its second site too.
With --models, the models are saved in DIR, for bench_robustness.py and bench_quality.py. With
--baseline, the version in another environment then repeats each task, for a comparison.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import list_cases, parse_path, write_header, write_row

from sksegment import load_model, metrics


class Task(NamedTuple):
    name: str
    split: str = "train"
    labels: str = "labels"
    options: tuple[str, ...] = ()
    uses_unlabelled: bool = False
    #: With "unannotated", only the structures that a test case has are scored.
    missing: str = "auto"
    other_test_splits: tuple[str, ...] = ()


SUPERVISED = {
    "acdc": Task("acdc"),
    "acdc7": Task("acdc", "train7"),
    "acdc3": Task("acdc", "train3"),
    "atrium8": Task("atrium", "train8"),
    **{name: Task(name) for name in ("glioma", "vessels", "nuclei", "hippocampus", "headneck")},
    "horses": Task("horses", options=("--label-threshold", "128")),
    **{name: Task(name, missing="unannotated") for name in ("synapse", "stroke", "tissues")},
    "fundus": Task("fundus", missing="unannotated", other_test_splits=("test_drishti",)),
}
TASKS = {
    **SUPERVISED,
    **{
        f"{name}_unlabelled": SUPERVISED[name]._replace(uses_unlabelled=True)
        for name in ("acdc3", "acdc7", "atrium8")
    },
    "acdc_scribbles": Task("acdc", labels="scribbles", options=("--ignore-label", "4")),
}


def get_split_directory(name, split):
    return list_cases(name, split)[0][0].parents[1]


def run_command(*arguments, python=sys.executable):
    # -P keeps another interpreter from importing the package in the working directory.
    return run_process([str(python), "-P", "-m", "sksegment.cli", *map(str, arguments)])


def run_process(command):
    """Run a command, and return its wall seconds, processor seconds and peak gigabytes."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def create_unlabelled_links(task, target):
    """Link the training scans that the task has no labels for into the directory `target`."""
    labelled = {scan.name for scan in list_cases(task.name, task.split)[0]}
    target.mkdir()
    for scan in list_cases(task.name, "train")[0]:
        if scan.name not in labelled:
            (target / scan.name).symlink_to(scan)
    return target


def measure_task(task_name, arguments, python, temporary_directory):
    task, is_baseline = TASKS[task_name], python == arguments.baseline
    training = get_split_directory(task.name, task.split)
    title = f"{task_name}_baseline" if is_baseline else task_name
    model = (arguments.models or temporary_directory) / f"{title}.model"
    options = [*task.options, "--force"]
    if arguments.effort:
        options += ["--effort", arguments.effort]
    if task.uses_unlabelled:
        options += [
            "--unlabelled",
            create_unlabelled_links(task, temporary_directory / "unlabelled"),
        ]
    run_version = partial(run_command, python=python)
    training_cost = run_version(
        "train", training / "images", training / task.labels, "-o", model, *options
    )
    held_out_dice = np.mean(list(load_model(model).validation_dice_.values()))
    for split in [arguments.split, *(task.other_test_splits if arguments.split == "test" else ())]:
        test, masks = get_split_directory(task.name, split), temporary_directory / split
        prediction_cost = run_version("predict", model, test / "images", "-o", masks)
        threshold = 128 if "--label-threshold" in task.options else None
        scores = metrics.evaluate(
            test / "labels", masks, metrics="dice", label_threshold=threshold, missing=task.missing
        )
        row = scores.mean("dice"), held_out_dice, *training_cost, len(scores.cases)
        write_row(title, split, *row, *prediction_cost[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(SUPERVISED))
    parser.add_argument("--effort", type=float)
    parser.add_argument("--split", default="test")
    parser.add_argument("--models", type=parse_path)
    parser.add_argument("--baseline", type=parse_path)
    arguments = parser.parse_args()
    training_columns = "Dice", "Held-out Dice", "Training, s", "CPU s", "GB"
    write_header("Task", "Split", *training_columns, "Scans", "Prediction, CPU s", "GB")
    for task_name in arguments.tasks:
        for python in filter(None, (sys.executable, arguments.baseline)):
            with tempfile.TemporaryDirectory() as temporary_directory:
                measure_task(task_name, arguments, python, Path(temporary_directory))
