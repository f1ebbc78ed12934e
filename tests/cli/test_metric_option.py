"""The option --metric of tune and compare."""

import csv
import re
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from sksegment import write_image
from sksegment.cli._options import Metric
from sksegment.model_selection._scoring import OBJECTIVES


def test_metric_option_lists_every_objective():
    choices, _ = get_args(Metric)
    assert set(get_args(choices)) == set(OBJECTIVES)


@pytest.mark.parametrize(
    ("metric", "decimal_count"), [("accuracy", 6), ("sensitivity", 3), ("specificity", 6)]
)
def test_compare_and_tune_print_count_metric(run_cli, blobs, metric, decimal_count):
    for name, image, mask in zip("abcd", *blobs(), strict=True):
        write_image(image, f"images/{name}.nii.gz")
        write_image(mask, f"labels/{name}.nii.gz")
    options = f"images labels --method quick --folds 2 --metric {metric}"
    output = run_cli(f"compare {options} --csv scores.csv").out
    rows = csv.DictReader(Path("scores.csv").read_text("utf-8-sig").splitlines())
    expected = f"{np.mean([float(row[metric]) for row in rows]):.{decimal_count}f}"
    assert re.search(rf"^mean +{expected}$", output, re.MULTILINE)
    assert (
        f" {expected} " in run_cli(f"tune {options} -o m --grid estimator__classifier__tol=0.1").out
    )
