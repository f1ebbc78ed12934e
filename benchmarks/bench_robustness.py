"""Measure how much Dice the default method loses under common perturbations of the test scans.

Usage: python benchmarks/bench_robustness.py MODELS [TASK]...

MODELS is the --models directory of bench_auto.py. Ten test scans of each task are used.
"""

import sys

import numpy as np
from bench_auto import TASKS
from common import list_cases, parse_path, write_header, write_row
from scipy import ndimage

from sksegment import Image, load_model, read_image, read_labels
from sksegment.metrics import mean_dice


def pad_spatial_axes(array, widths, mode="constant"):
    return np.pad(array, [*widths, *[(0, 0)] * (array.ndim - len(widths))], mode)


def add_zero_border(scan, labels):
    return [pad_spatial_axes(array, [(5, 5)] * labels.ndim) for array in (scan, labels)]


def apply_ramp(scan, labels):
    gains = np.geomspace(0.6, 1.65, len(scan), dtype=np.float32)
    return (scan - scan.min()) * gains.reshape(-1, *[1] * (scan.ndim - 1)), labels


def make_gamma_transform(exponent):
    return lambda scan, labels: (((scan - scan.min()) / np.ptp(scan)) ** exponent, labels)


def crop_first_axis(scan, labels):
    """Crop up to a quarter of the first axis, without cropping the structures."""
    box = ndimage.find_objects(np.uint8(labels > 0))[0][0]
    before = min(box.start, len(scan) // 8)
    after = min(len(scan) - box.stop, len(scan) // 4 - before)
    return [array[before : len(array) - after] for array in (scan, labels)]


def extend_first_axis(scan, labels):
    """Add a quarter to the first axis, with the values at its edges."""
    widths = [(len(scan) // 8,) * 2]
    return pad_spatial_axes(scan, widths, "edge"), pad_spatial_axes(labels, widths)


def tile_twice(scan, labels):
    return [np.concatenate([array, array]) for array in (scan, labels)]


PERTURBATIONS = {
    "5 voxels of zeros": add_zero_border,
    "Ramp": apply_ramp,
    "Gamma 0.7": make_gamma_transform(0.7),
    "Gamma 1.4": make_gamma_transform(1.4),
    "Cropped": crop_first_axis,
    "Widened": extend_first_axis,
    "Two side by side": tile_twice,
}
#: These apply to a model that flips both axes of its slices.
POSE_CHANGES = {
    "Rotated by 90 degrees": lambda *arrays: map(np.rot90, arrays),
    "Rotated by 180 degrees": lambda *arrays: (np.rot90(array, 2) for array in arrays),
}


def compute_dice(model, cases, perturb):
    y_true, masks = [], []
    for scan, reference in cases:
        values, labels = perturb(np.float32(scan.array), reference.array)
        channel_axis = -1 if values.ndim > scan.ndim else None
        perturbed = Image(values, affine=scan.affine, channel_axis=channel_axis)
        masks += model.predict([perturbed], check_input=False)
        y_true.append(perturbed.with_array(labels))
    return mean_dice(y_true, masks)


if __name__ == "__main__":
    models, task_names = parse_path(sys.argv[1]), sys.argv[2:]
    write_header("Task", "Dice", *PERTURBATIONS, *POSE_CHANGES)
    for task_name in task_names or ["hippocampus", "acdc3", "acdc7", "atrium8", "glioma"]:
        pairs = list(zip(*list_cases(TASKS[task_name].name, "test"), strict=True))
        cases = [(read_image(x), read_labels(y)) for x, y in pairs[:: len(pairs) // 10][:10]]
        model = load_model(models / f"{task_name}.model")
        baseline = compute_dice(model, cases, lambda *arrays: arrays)
        perturbations = PERTURBATIONS | (POSE_CHANGES if model.mirror_axes_ == (0, 1) else {})
        changes = (compute_dice(model, cases, p) - baseline for p in perturbations.values())
        write_row(task_name, baseline, *(f"{change:+.3f}" for change in changes))
