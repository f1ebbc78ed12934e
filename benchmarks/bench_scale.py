"""Measure how the default method's time and memory grow.

Usage: python benchmarks/bench_scale.py [knee] [voxels] [classes] [structures] [scans]
"""

import itertools
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import measure_time, write_header, write_row
from phantoms import make_abdomen, make_texture
from skorch.callbacks import Callback

from sksegment import Image, load_model, make_segmenter, save_model, write_image
from sksegment.datasets import make_knee_phantoms
from sksegment.metrics import mean_dice

LARGE, TENTH = (512, 512, 300), (238, 238, 139)


def run_in_subprocess(function, *arguments):
    """Run a function in a new process; return its result and that process's peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_call_with_peak_memory, function, *arguments).result()


def _call_with_peak_memory(function, *arguments):
    return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def segment_scan(model_file, scan):
    model = load_model(model_file)
    model.predict(
        [make_abdomen(1, (32, 32, 32), (1, 1, 1))[0][0]], check_input=False
    )  # The imports.
    (mask,), seconds = measure_time(lambda: model.predict([scan], check_input=False))
    return mask, seconds


def measure_prediction(title, model, image, y_true):
    with TemporaryDirectory() as directory:
        model_file, scan = Path(directory, "auto.model"), Path(directory, "scan.nii")
        save_model(model, model_file)
        write_image(image, scan)
        (mask, seconds), peak = run_in_subprocess(segment_scan, model_file, scan)
    write_row(title, "x".join(map(str, image.shape)), mean_dice([y_true], [mask]), seconds, peak)


def measure_knee():
    images, labels = make_knee_phantoms(7, (256, 256, 110), random_state=0)
    model = make_segmenter(effort=0.2).fit(images[:4], labels[:4])
    masks, seconds = measure_time(lambda: model.predict(images[4:]))
    write_row("knee", "256x256x110", mean_dice(labels[4:], masks), seconds / len(masks), "")


def make_scattered(shape, seed):
    """Return a scan and labels of eight tissues in patches that fill the volume."""
    rng = np.random.default_rng(seed)
    mask = sum((make_texture(rng, shape, 16) > 0).astype(np.uint8) << bit for bit in range(3))
    values = 100 * mask.astype(np.int16) + rng.integers(0, 150, shape, np.int16)
    return Image(values), Image(mask)


def make_compact(shape, seed):
    """Return a scan and labels of fixed-size organs, padded with air to `shape`."""
    (image,), (mask,) = make_abdomen(1, (160, 160, 120), (1, 1, 1), seed)
    margins = [((a - b) // 2, (a - b + 1) // 2) for a, b in zip(shape, image.shape, strict=True)]
    return Image(np.pad(image.array, margins, constant_values=-1000)), Image(
        np.pad(mask.array, margins)
    )


def measure_voxel_scaling():
    inputs = {
        "compact": (make_compact, (200, 200, 130)),
        "scattered": (make_scattered, (96, 96, 96)),
    }
    for name, (make, shape) in inputs.items():
        training = zip(*(make(shape, seed) for seed in range(1, 5)), strict=True)
        model = make_segmenter(effort=0.15, preprocessor__coarsening=1).fit(*training)
        for size in TENTH, LARGE:
            measure_prediction(name, model, *make(size, 0))


class EpochTimer(Callback):
    def initialize(self):
        self.end_times = []
        return self

    def on_epoch_end(self, net, **kwargs):
        self.end_times.append(time.perf_counter())


def make_banded(shape, n_classes, seed):
    """Return a scan and labels of patches with one intensity level for each class."""
    rng = np.random.default_rng(seed)
    field = make_texture(rng, shape, 32)
    edges = np.quantile(field[::4, ::4, ::4], np.arange(1, n_classes) / n_classes)
    mask = np.digitize(field, edges).astype(np.uint8)
    return Image(100 * mask.astype(np.int16) + rng.integers(0, 50, shape, np.int16)), Image(mask)


def measure_class_scaling():
    for n_classes in 2, 20:
        training = zip(
            *(make_banded((96, 96, 96), n_classes, seed) for seed in (1, 2, 3)), strict=True
        )
        model = make_segmenter(effort=0.05, preprocessor__coarsening=1).fit(*training)
        measure_prediction(
            f"{n_classes} classes", model, *make_banded((256, 256, 200), n_classes, 0)
        )


def make_blocks(shape, n_classes, seed):
    """Return a scan and labels of blocks, 16 voxels wide, with an intensity for each class."""
    rng, grid_shape = np.random.default_rng(seed), np.floor_divide(shape, 16)
    classes = rng.permutation(grid_shape.prod()).reshape(grid_shape) % n_classes
    mask = np.kron(classes, np.ones([16] * len(shape))).astype(np.uint8)
    return Image(100 * mask.astype(np.int16) + rng.integers(0, 50, shape, np.int16)), Image(mask)


def measure_step_time(shape, structure_count):
    """Return the median seconds of a training step. At this effort, an epoch is one step."""
    cases = [make_blocks(shape, structure_count + 1, seed) for seed in (1, 2)]
    timer = EpochTimer()
    settings = {"stem_stride": 2, "validation_fraction": 0, "preprocessor__coarsening": 1}
    model = make_segmenter(effort=0.015, mirror_axes=(), callbacks=[timer], **settings)
    model.fit(*zip(*cases, strict=True))
    return float(np.median(np.diff(timer.end_times)))


def measure_structure_scaling():
    for shape, count in itertools.product([(512, 512), (96, 96, 96)], (10, 100)):
        seconds = measure_step_time(shape, count)
        write_row(f"a training step, {count} structures", shape, "", seconds, "")


def measure_training(method, params, images, labels):
    return measure_time(lambda: make_segmenter(method, **params).fit(images, labels))[1]


def measure_scan_scaling():
    budgets = {"auto": {"effort": 0.05}, "perceptron": {"sampler__max_rows": 300_000}}
    images, labels = make_knee_phantoms(150, (96, 96, 48), random_state=0)
    with TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.nii") for index in range(300)]
        for image, path in zip(images + labels, paths, strict=True):
            write_image(image, path)
        for (method, params), n in itertools.product(budgets.items(), (15, 150)):
            seconds, peak = run_in_subprocess(
                measure_training, method, params, paths[:n], paths[150 : 150 + n]
            )
            size = sum(image.array.nbytes for image in images[:n] + labels[:n]) / 1e9
            write_row(f"training {method}", f"{n} scans, {size:.2f} GB", "", seconds, peak)


if __name__ == "__main__":
    write_header("Job", "Input", "Dice", "Seconds", "Peak, GB")
    sections = {
        "knee": measure_knee,
        "voxels": measure_voxel_scaling,
        "classes": measure_class_scaling,
        "structures": measure_structure_scaling,
        "scans": measure_scan_scaling,
    }
    for section in sys.argv[1:] or sections:
        sections[section]()
