"""The atlas on small scans: its defaults against the settings that a large scan gets.

Usage: python benchmarks/bench_atlas.py [tiny] [hippocampus]
"""

import sys
from functools import partial

import numpy as np
from common import list_cases, measure_cpu_time, write_header, write_row
from phantoms import make_organ_with_duct

from sksegment import make_segmenter
from sksegment.io import load_cases
from sksegment.metrics import mean_dice

SETTINGS = {
    "default": {},
    "as for a large scan": {"n_levels": 3, "mesh_size": 7, "n_samples": 8000},
}


def compare_settings(training, images, labels):
    write_header("Settings", "Dice", "A scan, CPU s")
    for name, settings in SETTINGS.items():
        atlas = make_segmenter("atlas", **settings).fit(*training)
        masks, seconds = measure_cpu_time(partial(atlas.predict, images))
        write_row(name, mean_dice(labels, masks), seconds / len(images))


def measure_tiny():
    rng = np.random.default_rng(1)
    images, labels = zip(*(make_organ_with_duct((30, 34, 18), rng) for _ in range(8)), strict=True)
    make_segmenter("atlas").fit(images[:1], labels[:1]).predict(images[:1])  # Imports.
    compare_settings((images[:4], labels[:4]), images[4:], labels[4:])


def measure_hippocampus():
    training = [paths[:20] for paths in list_cases("hippocampus", "train")]
    compare_settings(
        training, *load_cases(*(paths[:8] for paths in list_cases("hippocampus", "test")))
    )


if __name__ == "__main__":
    for section in sys.argv[1:] or ["tiny", "hippocampus"]:
        {"tiny": measure_tiny, "hippocampus": measure_hippocampus}[section]()
