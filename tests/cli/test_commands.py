"""Each command does what the Python API does."""

import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sksegment import (
    ImagePreprocessor,
    load_model,
    metrics,
    plugins,
    read_image,
    read_labels,
    save_model,
    write_image,
)

TRAIN = "train images labels -o new.model --method quick"


def test_train_predict_and_evaluate_match_python_api(run_cli, cases):
    trained = run_cli(TRAIN)
    model = load_model("new.model")
    assert (trained.status, trained.err) == (0, "")
    assert re.search(rf"500 .*mL.* {model.validation_dice_[500]:.3f}", trained.out)
    assert "1 x 1 x 1 mm" in trained.out

    assert run_cli("predict new.model images -o masks --probabilities").status == 0
    masks = model.predict(cases[0])
    np.testing.assert_array_equal(read_labels("masks/c.nii.gz").array, masks[2].array)
    soft = read_image("masks/c_probabilities.nii.gz").array
    np.testing.assert_allclose(soft, model.predict_proba(cases[0])[2].array, atol=1e-6)

    expected = metrics.evaluate(cases[1], masks)
    assert expected.mean() > 0.8
    assert re.search(rf"mean +{expected.mean():.3f}", run_cli("evaluate masks labels").out)
    report = json.loads(run_cli("evaluate masks labels --json --csv scores.csv").out)
    assert report["mean"]["hd95"] == pytest.approx(expected.mean("hd95"))
    rows = list(csv.DictReader(Path("scores.csv").read_text().splitlines()))
    assert [row["case"] for row in rows] == list("aabbcc")
    assert [float(row["dice"]) for row in rows] == expected["dice"].ravel().tolist()


def test_train_is_reproducible_and_stores_no_names(run_cli, cases):
    Path("images").rename("Jane Roe")
    for directory in ("Jane Roe", "labels"):
        Path(directory, "a.nii.gz").rename(Path(directory, "MRN12345.nii.gz"))
    for name in ("one", "two"):
        assert (
            run_cli(f"train --method quick -o {name}", Path("Jane Roe").absolute(), "labels")[0]
            == 0
        )
    content = Path("one").read_bytes()
    assert content == Path("two").read_bytes()
    assert not any(word in content for word in (b"Roe", b"MRN", b".nii", bytes(Path.cwd())))


def test_train_set_parses_values_lists_and_short_names(run_cli, cases):
    settings = "scales=1,2 estimator__features__features=[smoothed,intensity] refit=false"
    assert run_cli(TRAIN, *(f"--set={setting}" for setting in settings.split())).status == 0
    model = load_model("new.model")
    features = model.estimator["features"]
    assert (features.scales, features.features) == ((1, 2), ["smoothed", "intensity"])
    assert model.refit is False


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--set scale=1", 2, ["did you mean scales"]),
        ("--set scales", 2, ["PARAM=VALUE"]),
        ("--set features=smoothed", 2, ["could be any of"]),
        ("--set validation_fraction=7", 1, ["validation_fraction", "7"]),
        ("--method nothing", 1, ["'nothing'", "auto"]),
        ("--structure a --structure b=2", 2, ["every --structure"]),
        ("--bogus", 2, ["--bogus", "sksegment train --help"]),
    ],
)
def test_train_rejects_invalid_option_in_one_line(run_cli, cases, options, status, words):
    assert run_cli(f"{TRAIN} {options}").has_error(*words, status=status)
    assert not Path("new.model").exists()


def test_train_and_evaluate_apply_ignore_label(run_cli, cases):
    for name, mask in zip("abc", cases[1], strict=True):
        sparse = mask.array.copy()
        sparse[..., ::2] = 9
        write_image(mask.with_array(sparse), f"sparse/{name}.nii.gz")
    assert run_cli("train images sparse -o m --method quick --ignore-label 9").status == 0
    assert load_model("m").classes_.tolist() == [0, 200, 500]
    report = json.loads(run_cli("evaluate labels sparse --ignore-label 9 --json").out)
    assert [(row["label"], row["dice"]) for row in report["classes"]] == [(200, 1), (500, 1)]


def test_evaluate_counts_misses_and_absences(run_cli, cases):
    for name, mask in zip("abc", cases[1], strict=True):
        write_image(mask.with_array(mask.array * (name == "a")), f"masks/{name}.nii.gz")
    write_image(read_labels("masks/c.nii.gz"), "labels/c.nii.gz")
    out = run_cli("evaluate masks labels").out
    assert re.search(r"200 +2 +0\.500", out)
    assert "200: not found in 1 case" in out
    assert "200: in neither mask of 1 case" in out


def test_methods_lists_plugins_and_parameters(run_cli):
    out = run_cli("methods").out
    assert [line.split()[0] for line in out.splitlines()] == plugins.names("methods")
    assert re.search(r"quick +A linear classifier on smoothed values\.", out)
    assert re.search(r"estimator__features__scales +\(0\.8,\)", run_cli("methods quick").out)


def test_info_describes_a_model_or_the_installation(run_cli, model):
    assert re.search(
        r"m: Segmenter, format \d.*linear discriminant.*500", run_cli("info m").out, re.S
    )
    assert re.search(rf"numpy +{np.__version__}", run_cli("info").out)


def test_predict_rejects_unusable_model_in_one_line(run_cli, model):
    Path("cut").write_bytes(Path("m").read_bytes()[:-100])
    save_model(model.estimator_, "rows")
    assert run_cli("predict cut images -o out").has_error("cut is truncated")
    assert run_cli("info images/a.nii.gz").has_error("not a sksegment model")
    assert run_cli("predict absent images -o out").has_error("absent: No such file")
    assert run_cli("predict rows images -o out").has_error("Pipeline", "Segmenter")
    assert not Path("out").exists()


def test_demo_writes_accurate_masks_and_report(run_cli, monkeypatch):
    monkeypatch.setattr("sksegment.cli._demo._SHAPE", (32, 32, 16))
    outcome = run_cli("demo")
    assert (outcome.status, outcome.err) == (0, "")
    scores = metrics.evaluate("sksegment-demo/test/labels", "sksegment-demo/masks")
    assert scores.mean() > 0.7
    assert re.search(rf"1 femoral cartilage +3 +{scores.class_means()[1]:.3f}", outcome.out)
    assert read_image("sksegment-demo/overlay.png").array.std() > 20
    page = Path("sksegment-demo/report.html").read_text("utf-8")
    assert f"<b>{scores.mean():.3f}</b>" in page and page.count("<article") == 3
    assert run_cli("demo -o sksegment-demo").has_error("--force")


def test_main_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "sksegment.cli", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "evaluate" in result.stdout
    assert not re.search(r"\| +(numpy|sklearn|rich)$", result.stderr, re.M)


def test_info_describes_model_without_normalization(run_cli, model, cases):
    model.set_params(preprocessor=ImagePreprocessor(normalization=None)).fit(*cases)
    save_model(model, "raw")
    assert ["normalisation", "none"] in map(str.split, run_cli("info raw").out.splitlines())
