"""Scores as CSV and JSON."""

import csv
import json

import numpy as np
import pytest

from sksegment.metrics import Scores


def write_and_read_csv(name, tmp_path, **dialect):
    scores = Scores([name], [-1], {-1: name}, {"dice": np.array([[np.nan]])})
    scores.to_csv(tmp_path / "scores.csv")
    with (tmp_path / "scores.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+1", "@SUM(1)", " =1", "\t=1", "\r=1"])
def test_to_csv_escapes_formulas(name, tmp_path):
    case, label, structure, dice = write_and_read_csv(name, tmp_path)[1]
    assert case == structure
    assert case.startswith("'") and case.endswith(name.strip())
    assert (label, dice) == ("-1", "")


def test_to_csv_escapes_formulas_after_semicolons(tmp_path):
    assert not any(
        cell.startswith("=") for cell in write_and_read_csv("a;=1+1", tmp_path, delimiter=";")[1]
    )


@pytest.mark.parametrize("name", ['Größe, "links"', "PTV-5", "a;b"])
def test_to_csv_keeps_other_names(name, tmp_path):
    assert write_and_read_csv(name, tmp_path) == [
        ["case", "label", "name", "dice"],
        [name, "-1", name, ""],
    ]


def test_to_dict_replaces_nan_with_none():
    scores = Scores(["a", "b"], [1], {}, {"dice": np.array([[np.nan], [0.5]])})
    result = json.loads(json.dumps(scores.to_dict(), allow_nan=False))
    assert result["classes"] == [
        {"label": 1, "name": None, "dice": 0.5, "not_applicable": {"dice": 1}}
    ]
    assert [case["dice"] for case in result["cases"]] == [None, 0.5]
