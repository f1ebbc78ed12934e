"""Plot Dice against the number of labelled patients, for active learning and random selection.

    python benchmarks/bench_suggest.py hippocampus --method perceptron
    python benchmarks/bench_suggest.py acdc --effort 0.2 --patients 1 2 4 8 16

Each seed draws a pool of training patients, and seeds the method and the random choice. `suggest`
starts without a model, and then uses the one from the step before. A chosen scan brings the labels
of all its patient's scans. Dice is on the test split.
"""

import argparse
import time

import numpy as np
from common import RESULTS, list_cases, parse_path, write_header, write_line, write_row
from matplotlib.figure import Figure

from sksegment import make_segmenter
from sksegment.io import case_name, load_cases
from sksegment.labelling import suggest

SEEDS = (0, 1, 2)
PATIENT_PARSERS = {
    "hippocampus": lambda name: (int(name.rpartition("_")[2]) + 1) // 2,
    "acdc": lambda name: name[:10],
}


def select_by_suggestion(scans, patients, labelled, model, n, rng):
    labelled_cases = [case for case, patient in enumerate(patients) if patient in labelled]
    suggestions = suggest(
        scans, model, n, labelled=labelled_cases, groups=dict(enumerate(patients))
    )
    return [patients[suggestion.case] for suggestion in suggestions]


def select_at_random(scans, patients, labelled, model, n, rng):
    return rng.choice(sorted(set(patients) - set(labelled)), n, replace=False).tolist()


def compute_learning_curve(select, pool, test, seed, arguments):
    """Label more and more patients, and score a new model at each step."""
    scans, _, patients = pool
    rng = np.random.default_rng([seed, 1])
    settings = {} if arguments.effort is None else {"effort": arguments.effort}
    labelled, model, scores = [], None, []
    for size in arguments.patients:
        labelled += select(scans, patients, labelled, model, size - len(labelled), rng)
        cases = [case for case, patient in enumerate(patients) if patient in labelled]
        X, y, groups = ([column[case] for case in cases] for column in pool)
        model = make_segmenter(arguments.method, random_state=seed, **settings).fit(X, y, groups)
        scores.append(model.score(*test))
    return scores


def sample_pool(name, size, seed):
    """Return the scans, labels and patient IDs of `size` random training patients."""
    images, labels = list_cases(name, "train")
    patients = [PATIENT_PARSERS.get(name, str)(case_name(image)) for image in images]
    pool_patients = np.random.default_rng(seed).permutation(sorted(set(patients)))[:size].tolist()
    cases = [case for case, patient in enumerate(patients) if patient in pool_patients]
    scans, masks = load_cases([images[i] for i in cases], [labels[i] for i in cases])
    return scans, masks, [patients[case] for case in cases]


def plot_curves(curves, arguments):
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    for title, scores in curves.items():
        (line,) = axes.plot(arguments.patients, np.mean(scores, axis=0), "o-", label=title)
        axes.plot(arguments.patients, np.transpose(scores), color=line.get_color(), alpha=0.25)
    axes.set(xscale="log", xlabel="Labelled patients", ylabel="Mean Dice on the test scans")
    axes.set_xticks(arguments.patients, map(str, arguments.patients))
    axes.minorticks_off()
    axes.set_title(f"{arguments.set}, {arguments.method}: three seeds and their mean", size=10)
    axes.legend()
    figure.savefig(arguments.plot, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", nargs="?", default="hippocampus")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--effort", type=float)
    parser.add_argument("--patients", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--pool", type=int, default=40, help="patients to choose from")
    parser.add_argument("--plot", type=parse_path, default=RESULTS / "suggest.png")
    arguments = parser.parse_args()

    test = load_cases(*list_cases(arguments.set, "test"))
    curves = {"suggest": [], "random": []}
    write_header("Choice", "Seed", *(f"{size} patient(s)" for size in arguments.patients))
    for seed in SEEDS:
        pool = sample_pool(arguments.set, arguments.pool, seed)
        for title, select in (("suggest", select_by_suggestion), ("random", select_at_random)):
            curves[title].append(compute_learning_curve(select, pool, test, seed, arguments))
            write_row(title, seed, *curves[title][-1])
    for title, scores in curves.items():
        write_row(title, "mean", *np.mean(scores, axis=0))
    write_line(f"CPU time: {time.process_time():.0f} s.")
    plot_curves(curves, arguments)


if __name__ == "__main__":
    main()
