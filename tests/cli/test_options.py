"""The options of train and predict, each against what the Python API or the files say."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sksegment import Segmenter, load_model, read_image, read_labels, write_image
from sksegment.core import Segmentation

TRAIN = "train images labels -o new --method quick"


@pytest.fixture
def fits(monkeypatch):
    """The cases of each fit."""
    calls = []
    fit = Segmenter.fit

    def record_fit(self, X, y):
        calls.append(X)
        return fit(self, X, y)

    monkeypatch.setattr(Segmenter, "fit", record_fit)
    return calls


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_train_reads_patients_from_table_or_pattern(run_cli, cases, fits):
    Path("p.csv").write_text("case,patient\nc,Y\na,X\nb,X\n")
    assert "3 scans of 2 patients" in run_cli(f"{TRAIN} --groups p.csv").out
    for directory in ("images", "labels"):
        for old, new in {"a": "X_1", "b": "Y_1", "c": "Y_2"}.items():
            Path(directory, f"{old}.nii.gz").rename(Path(directory, f"{new}.nii.gz"))
    assert run_cli("train images/{patient}_{case}.nii.gz labels -o m --method quick").status == 0
    assert [loaded.groups for loaded in fits] == [["X", "X", "Y"], ["X", "Y", "Y"]]


def test_commands_accept_and_protect_case_table(run_cli, cases):
    rows = (f"images/{name}.nii.gz,labels/{name}.nii.gz" for name in "abc")
    Path("t.csv").write_text("\n".join(["image,label", *rows]))
    assert run_cli("train t.csv t.csv -o t.csv --force --method quick").has_error("is an input")
    assert run_cli("train t.csv t.csv -o m --method quick").status == 0
    assert run_cli("predict m t.csv -o out --csv t.csv --force").has_error("is an input")
    assert run_cli("predict m t.csv -o out").status == 0
    assert json.loads(run_cli("evaluate out t.csv --json").out)["n_cases"] == 3


def test_train_skips_or_uses_unlabelled_scans(run_cli, cases, fits):
    Path("labels/b.nii.gz").unlink()
    assert run_cli(TRAIN).has_error("b.nii.gz", "--skip-unlabelled")
    assert "b.nii.gz: no labels" in run_cli(f"{TRAIN} --skip-unlabelled").err
    write_image(cases[0][1], "more/d.nii.gz")
    for directory in ("images", "more"):
        assert run_cli(f"{TRAIN} --force --unlabelled {directory}").status == 0
    labelled = ["".join(Path(scan.name).name[0] for scan in fit.images) for fit in fits]
    unlabelled = [
        "".join(Path(scan.name).name[0] for scan in fit.unlabelled_images) for fit in fits
    ]
    assert (labelled, unlabelled) == (["ac"] * 3, ["", "b", "bd"])


def test_train_stores_names_and_description(run_cli, cases):
    assert run_cli(TRAIN, "--name", "200=Left ball", "--description", "For balls.").status == 0
    card = run_cli("info new").out
    assert "For balls." in card and "200 Left ball" in card and "mL" in card
    run_cli("predict new images -o out")
    assert read_labels("out/a.nii.gz").label_names[200] == "Left ball"
    assert run_cli(f"{TRAIN} --force --name Liver").has_error("VALUE=NAME", status=2)


def test_train_applies_missing_option(run_cli, cases):
    mask = cases[1][0]
    write_image(mask.with_array(np.where(mask.array == 500, 0, mask.array)), "labels/a.nii.gz")
    assert run_cli(f"{TRAIN} --missing unannotated").status == 0
    assert load_model("new").missing_labels == "unannotated"
    run_cli("predict new images -o out")
    assert (read_labels("out/a.nii.gz").array == 500).any()


def test_train_from_warm_starts_model(run_cli, cases):
    first = "train images labels -o first --method perceptron --set max_rows=2000"
    assert run_cli(first, "--description", "Kept.").status == 0
    mask = cases[1][0]
    grown = mask.array.copy()
    grown[:4, :4, :4] = 7
    write_image(mask.with_array(grown), "labels/a.nii.gz")
    assert run_cli("train images labels -o second --from first").status == 0
    second = load_model("second")
    assert second.classes_.tolist() == [0, 7, 200, 500]
    assert not second.warm_start
    assert "Kept." in run_cli("info second").out
    assert run_cli("train images labels -o first --from first --force").has_error("is an input")
    assert run_cli(f"{TRAIN} --from first").has_error("not both", status=2)


def test_predict_and_train_apply_spacing_and_orientation(run_cli, model, cases):
    scan = cases[0][0]
    Path("bare").mkdir()
    np.save("bare/a.npy", scan.array)
    spacing = ",".join(map(str, scan.spacing))
    result = run_cli(f"predict m bare -o out --spacing {spacing} --orientation RAS --csv out.csv")
    assert (result.status, result.err) == (0, "")
    assert np.array_equal(np.load("out/a.npy"), model.predict([scan])[0].array)
    assert "volume_ml" in read_rows("out.csv")[0]
    Path("truth").mkdir()
    np.save("truth/a.npy", cases[1][0].array)
    assert run_cli("train bare truth -o new --method quick --spacing 2").status == 0
    assert load_model("new").preprocessor_.spacing_ == pytest.approx([2, 2, 2])
    assert run_cli("predict m bare -o other --spacing thick").has_error("--spacing", status=2)


def test_tune_and_compare_apply_spacing_and_orientation(run_cli, cases):
    expected = json.loads(run_cli("compare images labels --method quick --json").out)["methods"]
    for directory, images in zip(("images", "labels"), cases, strict=True):
        Path(directory, "a.nii.gz").unlink()
        np.save(f"{directory}/a.npy", images[0].array)
    geometry = f"--spacing {','.join(map(str, cases[0][0].spacing))} --orientation RAS"
    compared = run_cli(f"compare images labels --method quick --json --masks out {geometry}")
    assert json.loads(compared.out)["methods"]["quick"]["mean"] == expected["quick"]["mean"]
    assert (
        run_cli(f"tune images labels -o m --method quick --grid tol=0.1,0.2 {geometry}").status == 0
    )


@pytest.mark.parametrize("option", ["", "--no-quality", "--jobs 2"])
def test_predict_csv_has_structure_volumes(run_cli, model, option):
    assert run_cli(f"predict m images -o out --csv t.csv {option}").status == 0
    rows = read_rows("t.csv")
    assert [(row["case"], row["structure"]) for row in rows] == [
        (case, value) for case in "abc" for value in ("200", "500")
    ]
    mask = read_labels("out/a.nii.gz")
    inside = mask.array == 200
    assert float(rows[0]["volume_ml"]) == pytest.approx(inside.sum() * np.prod(mask.spacing) / 1000)
    mean = read_image("images/a.nii.gz").array[inside].mean()
    assert float(rows[0]["mean_intensity"]) == pytest.approx(mean, rel=1e-5)
    assert bool(rows[0]["quality"]) == (option != "--no-quality")


def test_predict_rejects_or_flags_blank_scan(run_cli, model, cases):
    write_image(cases[0][0].with_array(np.zeros(cases[0][0].shape)), "images/blank.nii.gz")
    assert run_cli("predict m images -o out").has_error("blank.nii.gz", "--no-input-check")
    assert not Path("out/blank.nii.gz").exists()
    forced = run_cli("predict m images -o all --no-input-check")
    assert forced.status == 0
    assert "flagged" in forced.out and "  blank: " in forced.out


@pytest.mark.parametrize("format", ["nifti", "metaimage"])
def test_predict_force_removes_stale_probabilities(run_cli, model, format):
    run_cli(f"predict m images -o out --probabilities --format {format}")
    Path("images/c.nii.gz").unlink()
    assert run_cli("predict m images -o out --force").status == 0
    assert {path.name[0] for path in Path("out").glob("*_probabilities*")} == {"c"}


@pytest.mark.parametrize(
    ("line", "output", "step"),
    [(TRAIN, "new", "fit"), ("predict m images -o out --force", "out/a.nii.gz", "segment")],
)
def test_commands_do_not_overwrite_concurrent_output(
    run_cli, model, monkeypatch, line, output, step
):
    original = getattr(Segmenter, step)

    def write_concurrently(*arguments, **options):
        Path(output).parent.mkdir(exist_ok=True)
        Path(output).write_text("the other run's")
        return original(*arguments, **options)

    monkeypatch.setattr(Segmenter, step, write_concurrently)
    assert run_cli(line).has_error("another run", "is kept as")
    assert Path(output).read_text() == "the other run's"
    assert not Path("out/b.nii.gz").exists()


def test_predict_joins_channels_in_model_order(run_cli, cases):
    for name, scan, mask in zip("abc", *cases, strict=True):
        noise = np.random.default_rng(ord(name)).random(scan.shape)
        write_image(scan, f"d/{name}/signal.nii")
        write_image(scan.with_array(noise), f"d/{name}/noise.nii")
        write_image(mask, f"d/{name}/seg.nii")
    rows = (f"{n},d/{n}/signal.nii,d/{n}/noise.nii,d/{n}/seg.nii" for n in "abc")
    Path("t.csv").write_text("\n".join(["case,signal,noise,label", *rows]))
    assert run_cli("train t.csv t.csv -o m --method quick").status == 0
    assert tuple(load_model("m").channel_names_) == ("signal", "noise")
    shutil.copy("d/a/noise.nii", "d/a/another.nii")
    assert run_cli("predict m d -o out").status == 0
    assert json.loads(run_cli("evaluate out d --json").out)["mean"]["dice"] > 0.8
    Path("d/b/noise.nii").unlink()
    assert run_cli("predict m d -o again").has_error("b/signal.nii", "channel")
    assert Path("again/c.nii").exists()


def test_predict_writes_one_file_per_overlapping_structure(run_cli, cases):
    shutil.rmtree("labels")
    for name, mask in zip("abc", cases[1], strict=True):
        masks = {"both": mask.array > 0, "first": mask.array == 200}
        for structure, inside in masks.items():
            write_image(mask.with_array(inside), f"labels/{name}/{structure}.nii.gz")
    assert run_cli(TRAIN).status == 0
    assert "Wrote 3 masks" in run_cli("predict new images -o out --resume").out
    assert {path.name for path in Path("out/a").iterdir()} >= {"both.nii.gz", "first.nii.gz"}
    assert Segmentation.of(read_labels("out/a")).overlapping
    assert "kept 3" in run_cli("predict new images -o out --resume").out
    scores = json.loads(run_cli("evaluate out labels --json").out)
    assert {row["name"] for row in scores["classes"]} == {"both", "first"}
    assert scores["mean"]["dice"] > 0.8
