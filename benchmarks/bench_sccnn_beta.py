"""Repeat Figure 7.2 of Prasoon (2014): Dice against SCCNN's beta on the horses, over three seeds.

Usage: python benchmarks/bench_sccnn_beta.py [--epochs N] [--exponents E...] [--figure FILE]

As in the thesis, 164 images are trained on, and 30 are scored after keeping the largest connected
component. No threshold is tuned, so runs with one seed differ only in beta. The images are
downsampled by 4 for speed; masks are scored at full resolution.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from common import list_cases, parse_path, write_header, write_row

from sksegment import make_segmenter
from sksegment.io import load_cases

SEEDS = (0, 1, 2)
TEST_IMAGE_COUNT = 30


def measure_dice(beta, seed, epoch_count, training, test):
    segmenter = make_segmenter(
        "sccnn",
        estimator__beta=beta,
        estimator__max_epochs=epoch_count,
        preprocessor__coarsening=4,
        postprocess=["largest_component"],
        tune_threshold=False,
        random_state=seed,
    )
    return segmenter.fit(*training).score(*test)


def plot_curve(betas, scores, path):
    """Plot each seed's Dice and their mean; the horizontal line is the mean at beta = 0."""
    plt.figure(figsize=(5.5, 3.5), layout="constrained")
    plt.plot(betas[1:], scores[1:], ".", color="grey")
    plt.plot(betas[1:], scores[1:].mean(axis=1), "o-", label="mean of the seeds")
    plt.axhline(scores[0].mean(), color="black", linewidth=1, label="beta = 0")
    plt.xscale("log", base=2)
    plt.gca().set(xlabel="beta", ylabel="Dice")
    plt.legend()
    plt.savefig(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--exponents", type=int, nargs="+", default=[-14, -10, -6, -4, -2])
    parser.add_argument("--figure", type=parse_path)
    arguments = parser.parse_args()
    training = load_cases(*list_cases("horses", "train"), label_threshold=128)
    test_paths = (paths[:TEST_IMAGE_COUNT] for paths in list_cases("horses", "test"))
    test = load_cases(*test_paths, label_threshold=128)
    betas = [0.0, *(2.0**exponent for exponent in arguments.exponents)]
    write_header("beta", *(f"Seed {seed}" for seed in SEEDS), "Mean", "Gain", "SD of the gain")
    scores = []
    for beta in betas:
        scores.append([measure_dice(beta, s, arguments.epochs, training, test) for s in SEEDS])
        gains = np.subtract(scores[-1], scores[0])
        write_row(beta, *scores[-1], np.mean(scores[-1]), gains.mean(), gains.std(ddof=1))
    if arguments.figure:
        plot_curve(betas, np.array(scores), arguments.figure)
