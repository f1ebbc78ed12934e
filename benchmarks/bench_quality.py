"""The quality estimate, its flags and its cost; and the input check, on twelve sets.

    python benchmarks/bench_quality.py estimate [--models DIR] [--method M] [TASK ...]
    python benchmarks/bench_quality.py input
    python benchmarks/bench_quality.py rejection [--models DIR] [--method M] [TASK ...]

`estimate` trains the method, unless DIR holds a model such as acdc3.model. Its times are
processor times, of the first scans. `--split val` scores the validation split.
`input` needs no trained model. `rejection` counts the scans that `segment` rejects, by their
statistics or their expected Dice; it gets its models as `estimate` does.
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from common import list_cases, measure_cpu_time, parse_path, write_header, write_line, write_row
from scipy.stats import spearmanr

from sksegment import Image, load_model, make_segmenter, metrics, read_image
from sksegment.quality import UnexpectedScanError
from sksegment.quality._image_statistics import compute_image_statistics
from sksegment.quality._ood_rules import find_rejection_reasons

TASKS = {
    "acdc3": ("acdc", "train3"),
    "acdc7": ("acdc", "train7"),
    "glioma": ("glioma", "train"),
    "atrium8": ("atrium", "train8"),
    "headneck": ("headneck", "train"),
    "stroke": ("stroke", "train"),
    "synapse": ("synapse", "train"),
}
ESTIMATE_TASKS = ["acdc3", "acdc7", "glioma", "atrium8", "headneck"]
#: The sets, grouped by their numbers of axes and channels.
COMPATIBLE_SETS = [
    [
        ("acdc", "train3"),
        ("atrium", "train8"),
        *((name, "train") for name in ("headneck", "hippocampus", "stroke", "synapse", "tissues")),
    ],
    [("nuclei", "train"), ("vessels", "train"), ("fundus", "train")],
    [("glioma", "train")],
    [("horses", "train")],
]
N_TIMED = 3
N_OTHER_SCANS = 8


def load_or_train(task, directory, method):
    if directory and (path := Path(directory, f"{task}.model")).exists():
        return load_model(path)
    images, labels = list_cases(*TASKS[task])
    patients = [image.name[:10] for image in images] if task.startswith("acdc") else None
    return make_segmenter(method).fit(images, labels, groups=patients)


def measure_overhead(model, scans):
    def measure_prediction(is_enabled):
        runs = (
            lambda scan=scan: model.segment(scan, check_input=is_enabled, quality=is_enabled)
            for scan in scans
        )
        return sum(measure_cpu_time(run, repeats=2)[1] for run in runs)

    return measure_prediction(True) / measure_prediction(False) - 1


def measure_estimate(tasks, directory, method, split):
    titles = ["Dice", "Range by case", "Spearman by case", "Error by case", "Error by structure"]
    write_header(
        "Task", *titles, "Flagged under 0.5", "Flagged above the held-out median", "Added time"
    )
    correlations, errors, counts = [], [], np.zeros(4, int)
    for task in tasks:
        model = load_or_train(task, directory, method)
        images, labels = list_cases(TASKS[task][0], split)
        predictions = [model.segment(image, check_input=False) for image in images]
        classes = model.classes_[1:].tolist()
        masks = [prediction.mask for prediction in predictions]
        dice = metrics.evaluate(labels, masks, labels=classes, metrics="dice")["dice"]
        expected = np.array([[structure.quality for structure in p.quality] for p in predictions])
        flagged = np.array([[bool(structure.flag) for structure in p.quality] for p in predictions])
        held_out = model.quality_.held_out_
        medians = [
            np.median([d for features, d in held_out if features["label"] == c]) for c in classes
        ]
        bad, good = flagged[dice < 0.5], flagged[dice > medians]
        counts += [bad.sum(), len(bad), good.sum(), len(good)]
        by_case, expected_by_case = np.nanmean(dice, axis=1), np.nanmean(expected, axis=1)
        correlation = spearmanr(expected_by_case, by_case).statistic
        correlations += [correlation] if np.ptp(by_case) > 0.2 else []
        errors.append([np.mean(abs(expected_by_case - by_case)), np.nanmean(abs(expected - dice))])
        cost = measure_overhead(model, [read_image(image) for image in images[:N_TIMED]])
        statistics = [by_case.mean(), np.ptp(by_case), correlation, *errors[-1]]
        flags = [f"{flags.sum()} of {len(flags)}" for flags in (bad, good)]
        write_row(task, *(f"{statistic:.3f}" for statistic in statistics), *flags, f"{cost:.0%}")
    means = [f"{mean:.3f}" for mean in (np.mean(correlations), *np.mean(errors, axis=0))]
    write_row(
        "All", "", "", *means, "{} of {}".format(*counts[:2]), "{} of {}".format(*counts[2:]), ""
    )
    write_line("\nThe mean correlation is over the tasks whose range is above 0.2.")


def iter_perturbations(scan, scan_index):
    """Yield a scan and each perturbation of it; `scan_index` selects the axis and direction."""
    values = scan.array.astype(np.float32)
    axis = scan_index % scan.ndim
    channels = values.ndim - scan.ndim
    ramp = np.geomspace(0.6, 1.65, scan.shape[axis], dtype=np.float32)
    low, width = values.min(), np.ptp(values)
    crop = [
        slice(size // 4, None) if scan_index % 2 else slice(-(size // 4)) for size in scan.shape
    ]
    for array in (
        values,
        np.pad(values, [(5, 5)] * scan.ndim + [(0, 0)] * channels),
        values * ramp.reshape(-1, *[1] * (values.ndim - axis - 1)),
        *(low + width * ((values - low) / width) ** np.float32(gamma) for gamma in (0.7, 1.4)),
        values[tuple(crop)],
    ):
        spacing = scan.spacing if scan.has_spacing else None
        yield Image(array, spacing, channel_axis=-1 if channels else None)


def iter_damaged_scans(scan, scan_index):
    """Yield a scan of several channels with one replaced by zeros, by a mask and by noise."""
    if scan.n_channels == 1:
        return
    index = scan_index % scan.n_channels
    channel = scan.array[..., index]
    noise = np.random.default_rng(scan_index).uniform(0, channel.max(), scan.shape)
    for values in (0, channel > channel.mean(), noise):
        array = scan.array.astype(np.float32)
        array[..., index] = values
        yield Image(array, scan.spacing if scan.has_spacing else None, channel_axis=-1)


def format_fraction(results):
    return f"{sum(results)} of {len(results)}" if results else ""


def measure_input_check():
    changes = ["Unchanged", "Zeros", "Ramp", "Gamma 0.7", "Gamma 1.4", "Cropped by a quarter"]
    rejections = ["Other sets' test scans rejected", "Scans with a damaged channel rejected"]
    write_header("Training scans", "In-distribution scans", *changes, *rejections)
    for data_sets in COMPATIBLE_SETS:
        checks = {}
        for name, split in data_sets:
            training = [compute_image_statistics(read_image(p)) for p in list_cases(name, split)[0]]
            for count in (len(training), 3):
                checks[name, count] = partial(
                    find_rejection_reasons, training=training[:count], tolerance=1
                )
        in_distribution, out_of_distribution, damaged = (defaultdict(list) for _ in range(3))
        for name, _ in data_sets:
            for scan_index, scan in enumerate(map(read_image, list_cases(name, "test")[0])):
                # As in InputCheck.objections, but each scan's statistics serve all training sets.
                versions, damaged_versions = (
                    list(map(compute_image_statistics, iter_versions(scan, scan_index)))
                    for iter_versions in (iter_perturbations, iter_damaged_scans)
                )
                for key, check in checks.items():
                    if key[0] == name:
                        in_distribution[key].append([bool(check(item)) for item in versions])
                        damaged[key] += [bool(check(item)) for item in damaged_versions]
                    else:
                        out_of_distribution[key].append(bool(check(versions[0])))
        for key in checks:
            write_row(
                "{}, {}".format(*key),
                len(in_distribution[key]),
                *np.sum(in_distribution[key], axis=0).tolist(),
                format_fraction(out_of_distribution[key]),
                format_fraction(damaged[key]),
            )
    write_line("\nThe middle columns count rejected in-distribution scans. Every axis is cropped.")


def is_rejected(model, image):
    try:
        model.segment(image)
    except UnexpectedScanError:
        return True
    return False


def measure_rejection(tasks, directory, method):
    write_header("Model", "Test scans", "Rejected")
    for task in tasks:
        model, training_set = load_or_train(task, directory, method), TASKS[task][0]
        (names,) = (dict(sets) for sets in COMPATIBLE_SETS if training_set in dict(sets))
        for name in names:
            images = list_cases(name, "test")[0][: None if name == training_set else N_OTHER_SCANS]
            write_row(task, name, format_fraction([is_rejected(model, path) for path in images]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["estimate", "input", "rejection"])
    parser.add_argument("tasks", nargs="*", default=ESTIMATE_TASKS)
    parser.add_argument("--models", type=parse_path)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--split", default="test")
    arguments = parser.parse_intermixed_args()
    if arguments.table == "input":
        measure_input_check()
    elif arguments.table == "rejection":
        measure_rejection(arguments.tasks, arguments.models, arguments.method)
    else:
        measure_estimate(arguments.tasks, arguments.models, arguments.method, arguments.split)
