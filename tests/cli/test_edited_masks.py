"""`predict` never destroys manual work: edited masks and labels."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from sksegment import Segmentation, predict_files, read_labels, save_model, write_image
from sksegment.labelling._directory import LabelFolder

PREDICT = "predict m images -o out"


def edit_mask(path):
    """Erase half of the mask at `path`, and return its new content."""
    mask = read_labels(path)
    values = mask.array.copy()
    values[:, :, 6:] = 0
    write_image(mask.with_array(values), path)
    return Path(path).read_bytes()


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ("--resume", "Wrote 1 mask to out; kept 3"),
        ("--resume --force", "Wrote 1 mask to out; kept 3"),
        ("--force", "Wrote 3 masks to out; kept 1"),
    ],
)
def test_predict_keeps_and_names_edited_mask(run_cli, model, options, counts):
    run_cli(PREDICT)
    edited = edit_mask("out/b.nii.gz")
    shutil.copy("images/a.nii.gz", "images/d.nii.gz")
    result = run_cli(f"{PREDICT} {options}")
    assert result.status == 0 and counts in result.out
    assert "b.nii.gz was edited" in result.err and "--replace-edited" in result.err
    assert "b.nii.gz was edited" in run_cli(f"{PREDICT} --force").err
    assert Path("out/b.nii.gz").read_bytes() == edited


@pytest.mark.parametrize(("options", "count"), [("--resume", "1 mask"), ("", "3 masks")])
def test_predict_replace_edited_restores_prediction(run_cli, model, options, count):
    run_cli(PREDICT)
    predicted = Path("out/b.nii.gz").read_bytes()
    edit_mask("out/b.nii.gz")
    assert f"Wrote {count}" in run_cli(f"{PREDICT} {options} --replace-edited").out
    assert Path("out/b.nii.gz").read_bytes() == predicted


def test_predict_csv_measures_edited_mask(run_cli, model):
    run_cli(f"{PREDICT} --csv t.csv")
    edit_mask("out/b.nii.gz")
    assert run_cli(f"{PREDICT} --resume --csv t.csv").status == 0
    rows = csv.DictReader(Path("t.csv").read_text().splitlines())
    rows = [row for row in rows if row["case"] == "b"]
    values = read_labels("out/b.nii.gz").array
    expected = [np.sum(values == value) / 1000 for value in (200, 500)]
    assert [float(row["volume_ml"]) for row in rows] == pytest.approx(expected)
    assert [row["quality"] for row in rows] == ["", ""]


def test_predict_force_keeps_edited_mask_without_journal(run_cli, model):
    run_cli(PREDICT)
    Path("out/.sksegment-resume").unlink()
    edited = edit_mask("out/b.nii.gz")
    os.utime("out/b.nii.gz", (Path("out/.sksegment-quality").stat().st_mtime + 0.01,) * 2)
    for _ in range(2):
        assert "Wrote 2 masks to out; kept 1" in run_cli(f"{PREDICT} --force").out
    assert Path("out/b.nii.gz").read_bytes() == edited


def test_predict_files_keeps_edited_structure_of_other_model(run_cli, model, cases):
    def fit_nested(names):
        labels = [
            Segmentation.from_masks(mask, {1: mask.array > 0, 2: mask.array == 200}, names)
            for mask in cases[1]
        ]
        return model.fit(cases[0], labels)

    save_model(fit_nested({1: "Both", 2: "Bright"}), "m")
    run_cli(PREDICT)
    edited = edit_mask("out/a/Bright.nii.gz")
    with pytest.warns(UserWarning, match="out.a was edited"):
        result = predict_files(fit_nested({1: "All", 2: "One"}), "images", "out", force=True)
    assert list(result.written) == list("abc")
    assert Path("out/a/Bright.nii.gz").read_bytes() == edited
    assert Path("out/b/One.nii.gz").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict m cases.csv -o reference", "is an input"),
        ("predict m images -o labels", "labels are never overwritten"),
        ("predict m images -o session", "sksegment label"),
        ("predict m images -o session/masks", "sksegment label"),
    ],
)
def test_predict_never_overwrites_labels(run_cli, model, snapshot, command, message):
    shutil.copytree("labels", "reference")
    rows = ["case,image,label", "a,images/a.nii.gz,", "b,images/b.nii.gz,reference/b.nii.gz"]
    Path("cases.csv").write_text("\n".join(rows))
    LabelFolder("session", {1: "organ"})
    before = snapshot()
    assert run_cli(f"{command} --force --replace-edited").has_error(message)
    assert snapshot() == before
