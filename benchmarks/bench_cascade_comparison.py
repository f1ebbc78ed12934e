"""Repeat Prasoon's comparison of the cascade with its baselines, on hippocampus, over three seeds.

Usage: python benchmarks/bench_cascade_comparison.py [NAME]...

As in the thesis, there are 25 training scans and no post-processing. Three of them only tune the
thresholds. Every classifier gets the same rows, and is tested against the cascade on each test
scan's mean Dice over the seeds.
"""

import sys
from functools import partial

import numpy as np
from common import list_cases, measure_cpu_time, write_header, write_line, write_row
from sklearn.base import clone
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sksegment import ApproximateKNeighborsClassifier, make_segmenter
from sksegment.io import load_cases
from sksegment.metrics import compare_scores, evaluate

SEEDS = (0, 1, 2)
METRICS = ("dice", "accuracy", "sensitivity", "specificity")
SETTINGS = {
    "sampler__max_rows": 20_000,
    "postprocess": None,
    "validation_fraction": 3 / 25,
    "refit": False,
}
TRAINING_SCAN_COUNT, TEST_SCAN_COUNT = 25, 8


def make_segmenters():
    cascade = make_segmenter("cascade", **SETTINGS)
    features = cascade.estimator.final_estimator[:-1]

    def make_single_stage(*steps):
        estimator = make_pipeline(*(step for _, step in features.steps), *steps)
        return clone(cascade).set_params(estimator=estimator)

    return {
        "knn-svm": cascade,
        "knn": make_segmenter("knn", **SETTINGS),
        "knn-knn": clone(cascade).set_params(
            estimator__final_estimator__svm=ApproximateKNeighborsClassifier()
        ),
        "linear-svm": make_single_stage(LinearSVC(C=0.1, tol=1e-3)),
        "logistic": make_single_stage(LogisticRegression(max_iter=300)),
        "online-svm": make_single_stage(
            Nystroem(n_components=1000), SGDClassifier(alpha=1e-6, average=True)
        ),
    }


def measure_seed(segmenter, seed, training, test):
    """Return the fitted classifier, each metric of each scan, and the training time."""
    segmenter = clone(segmenter).set_params(random_state=seed)
    _, seconds = measure_cpu_time(partial(segmenter.fit, *training))
    scores = evaluate(test[1], segmenter.predict(test[0]), metrics=METRICS)
    return segmenter.estimator_, [scores[metric].mean(axis=1) for metric in METRICS], seconds


def main(names):
    training = load_cases(*(p[:TRAINING_SCAN_COUNT] for p in list_cases("hippocampus", "train")))
    test = load_cases(*(p[:TEST_SCAN_COUNT] for p in list_cases("hippocampus", "test")))
    columns = "SD of Dice over seeds", "Rank-sum p", "Signed-rank p", "Training, CPU s"
    write_header("Classifier", *METRICS, *columns)
    reference_dice = None
    for name, segmenter in make_segmenters().items():
        if names and name not in names and reference_dice is not None:
            continue
        runs = [measure_seed(segmenter, seed, training, test) for seed in SEEDS]
        classifiers, scores, seconds = zip(*runs, strict=True)
        dice = np.array(scores)[:, 0]  # By seed and scan.
        if reference_dice is None:
            reference_dice, p_values = dice.mean(axis=0), ("", "")
            rates = np.mean([(c.screened_out_, c.sensitivity_) for c in classifiers], axis=0)
        else:
            p_values = compare_scores(reference_dice, dice.mean(axis=0))[2:]
        seed_sd = dice.mean(axis=1).std(ddof=1)
        means = (f"{mean:.4f}" for mean in np.mean(scores, axis=(0, 2)))
        write_row(name, *means, seed_sd, *p_values, np.median(seconds))
    write_line(f"\nThe cascade rejects {rates[0]:.1%} of its rows at a recall of {rates[1]:.1%}.")


if __name__ == "__main__":
    main(sys.argv[1:])
