"""The experiment of Bernard, Verleysen and Lee on nested discs, with its Figure 3.

Usage: python benchmarks/bench_incremental_paper.py {knn,svm,forest,atlas} [options]
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from common import parse_path, write_header, write_row
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import recall_score
from sklearn.model_selection import ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import sksegment
from sksegment.datasets import make_nested_discs
from sksegment.incremental import SuperpixelFeatureExtractor

CLASSES = np.arange(1, 9)
COUNTS = (20, 30, 40, 50, 75, 100, 125, 150, 200)
VARIANTS = {
    "default": {},
    "paper": {"extrinsic_weight": None, "n_refinements": 0},
    "centroid_distance": {"extrinsic_features": ["offset", "adjacency", "centroid_distance"]},
}
MARKERS = {"error_rate": "o", "cv": "d", "overlap": "s", "random": "^"}


def compute_bcr(pixels, predicted):
    """Compute the balanced classification rate from each superpixel's class pixel counts."""
    return np.mean((pixels * (predicted[:, None] == CLASSES)).sum(axis=0) / pixels.sum(axis=0))


def score_split(sample, test_images, estimator, options, seed):
    """Score every variant on one split; the superpixels are those of all the splits."""
    X, y = sample.rows, sample.y
    test = np.isin(X.groups, test_images)
    pixels = (sample.fractions * sample.weights[:, None])[test]
    intrinsic = make_pipeline(SuperpixelFeatureExtractor(), StandardScaler(), estimator)
    scores = {
        "true labels": compute_bcr(pixels, y[test]),
        "intrinsic": compute_bcr(pixels, intrinsic.fit(X[~test], y[~test]).predict(X[test])),
    }
    for order in options.orders:
        model = sksegment.IncrementalExtrinsicClassifier(
            estimator, order=order, cv=options.folds, random_state=seed, **VARIANTS[options.variant]
        ).fit(X[~test], y[~test])
        *_, before = model.staged_predict(X[test])
        scores[f"{order}, before"] = compute_bcr(pixels, before)
        scores[order] = compute_bcr(pixels, model.predict(X[test]))
    return scores


def measure_curves(images, labels, splits, options):
    """Print the mean rate for each number of superpixels, and return the table's columns."""
    estimator = {
        "knn": KNeighborsClassifier(3),
        "svm": SVC(),
        "forest": RandomForestClassifier(options.trees, random_state=0),
    }[options.section]
    masks = [mask.array for mask in labels]
    table = {}
    for count in options.counts:
        # The window is learnt from images that are in neither the training nor the test sets.
        window_images, window_labels = make_nested_discs(5, random_state=options.seed + 1)
        sampler = sksegment.WatershedSampler(count).fit(
            window_images, [m.array for m in window_labels]
        )
        sample = sampler.sample(images, masks, CLASSES)
        runs = [
            score_split(sample, test, estimator, options, n) for n, (_, test) in enumerate(splits)
        ]
        if not table:
            write_header("Superpixels", *runs[0])
        for name in runs[0]:
            table.setdefault(name, []).append(float(np.mean([run[name] for run in runs])))
        write_row(count, *(column[-1] for column in table.values()))
    return table


def measure_atlas(images, labels, splits):
    """Print the atlas's mean rate on the same splits."""
    rates = []
    for train, test in splits:
        model = sksegment.AtlasSegmenter(n_levels=5, max_iter=30, n_samples=4000, random_state=0)
        model.fit([images[i] for i in train], [labels[i] for i in train])
        masks = model.predict([images[i] for i in test])
        y_true = np.ravel([labels[i].array for i in test])
        rates.append(
            recall_score(y_true, np.ravel([mask.array for mask in masks]), average="macro")
        )
    write_header("Method", "BCR", "Worst split")
    write_row("atlas", float(np.mean(rates)), float(min(rates)))


def plot_curves(table, options):
    """Save one panel of the paper's figure."""
    plt.plot(options.counts, table["intrinsic"], color="grey", label="intrinsic")
    for order in options.orders:
        (line,) = plt.plot(options.counts, table[order], marker=MARKERS[order], label=order)
        style = {"marker": MARKERS[order], "color": line.get_color(), "fillstyle": "none"}
        plt.plot(options.counts, table[f"{order}, before"], ":", **style)
    plt.gca().set(xlabel="Superpixels", ylabel="Balanced classification rate")
    plt.title(f"{options.section} (dotted: before the final step)")
    plt.legend()
    plt.savefig(options.figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=["knn", "svm", "forest", "atlas"])
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--trees", type=int, default=500)
    parser.add_argument("--folds", type=int, default=10)
    parser.add_argument("--counts", type=int, nargs="+", default=COUNTS)
    parser.add_argument("--orders", nargs="+", choices=MARKERS, default=list(MARKERS))
    parser.add_argument("--variant", choices=VARIANTS, default="default")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the 50 images")
    parser.add_argument("--figure", type=parse_path, help="the image file to write")
    options = parser.parse_args()
    images, labels = make_nested_discs(50, random_state=options.seed)
    splits = list(ShuffleSplit(options.repeats, test_size=5, random_state=0).split(images))
    if options.section == "atlas":
        measure_atlas(images, labels, splits)
    else:
        table = measure_curves(images, labels, splits, options)
        if options.figure:
            plot_curves(table, options)
