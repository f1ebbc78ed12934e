"""No score or volume hides what it leaves out."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from sksegment import Image, Segmentation, metrics, write_image
from sksegment.plotting import BlandAltmanDisplay
from sksegment.segmenter import BaseSegmenter

UNSCORED = (
    "2 Tumour: predicted in 2 cases where it is not annotated, which the scores leave out: b, c"
)


@pytest.fixture
def false_tumours(run_cli, blobs):
    """Write references in which only `a` has a tumour, and predictions with one in every case."""
    for name, image, mask in zip("abc", *blobs(n=3, values=(1, 2)), strict=True):
        predicted = Segmentation(mask, mask.array, {1: "Organ", 2: "Tumour"})
        write_image(image, f"images/{name}.nii.gz")
        write_image(predicted, f"masks/{name}.nii.gz")
        reference = predicted if name == "a" else predicted.renumber({2: 0})
        write_image(reference, f"labels/{name}.nii.gz")


def test_evaluate_names_predictions_in_unannotated_cases(run_cli, false_tumours):
    result = run_cli("evaluate masks labels --csv scores.csv")
    assert UNSCORED in result.out and result.err == ""
    rows = csv.DictReader(Path("scores.csv").read_text().splitlines())
    assert [row["case"] for row in rows if row["flag"] == "predicted but not annotated"] == [
        "b",
        "c",
    ]
    classes = json.loads(run_cli("evaluate masks labels --json").out)["classes"]
    assert [row.get("predicted_but_not_annotated") for row in classes] == [None, ["b", "c"]]
    result = run_cli("evaluate masks labels --missing absent")
    assert "0.333" in result.out and "leave out" not in result.out


def test_dice_warns_of_predictions_in_unannotated_cases(false_tumours):
    with pytest.warns(UserWarning, match=UNSCORED) as caught:
        assert metrics.dice("labels", "masks") == 1
    assert caught[0].filename == __file__


def test_report_names_predictions_in_unannotated_cases(run_cli, false_tumours):
    assert run_cli("report images masks labels -o page.html").status == 0
    page = Path("page.html").read_text()
    assert UNSCORED in page and "leaves out 2 predictions" in page


def test_compare_names_predictions_in_unannotated_cases(run_cli, blobs):
    for name, image, mask in zip("abcd", *blobs(values=(1, 2)), strict=True):
        labels = Segmentation(mask, mask.array, {1: "Organ", 2: "Tumour"})
        write_image(image, f"images/{name}.nii.gz")
        write_image(labels.renumber({2: 0} if name == "d" else {}), f"labels/{name}.nii.gz")
    result = run_cli("compare images labels --method quick --folds 2")
    assert "quick, 2 Tumour: predicted in 1 case where it is not annotated" in result.out


def test_fit_warns_of_predictions_in_unannotated_held_out_scans():
    class ThresholdSegmenter(BaseSegmenter):
        _handles_layers = True
        preprocessor = ignore_label = label_threshold = structures = channel_axis = None

        def _fit_training_set(self, training):
            training.validate([1])

        def _predict_prepared(self, image):
            return np.eye(3)[np.digitize(image.array, np.unique(image.array)[1:3])]

    scans = [np.random.default_rng(seed).integers(3, size=(9, 9)) for seed in range(2)]
    labels = [Segmentation.of(make_named(scan)) for scan in scans]
    with pytest.warns(UserWarning) as caught:
        ThresholdSegmenter().fit(scans, [labels[0], labels[1].renumber({2: 0})])
    assert any("2 Tumour: predicted in 1 held-out scan" in str(w.message) for w in caught)


def make_named(values):
    return Image(values, label_names={1: "Organ", 2: "Tumour"})


@pytest.fixture
def partly_labelled(run_cli, blobs):
    """Write three cases; half of the first one's structure is unlabelled. Return the full sizes."""
    images, masks = blobs(n=3, spacing=10)
    for name, image, mask in zip("abc", images, masks, strict=True):
        write_image(image, f"images/{name}.nii.gz")
        write_image(mask, f"masks/{name}.nii.gz")
        is_unlabelled = (name == "a") & (np.indices(mask.shape)[2] > 4)
        write_image(
            mask.with_array(np.where(is_unlabelled, 9, mask.array)), f"labels/{name}.nii.gz"
        )
    Path("labels/dataset.json").write_text('{"labels": {"Liver": 1, "ignore": 9}}')
    return [np.count_nonzero(mask.array) for mask in masks]


def test_train_omits_size_of_partly_labelled_structure(run_cli, partly_labelled):
    lines = run_cli("train images labels -o m --method quick").out.splitlines()
    assert any(line.endswith("largest  partly labelled") for line in lines)
    check_row, card_row = (line.split() for line in lines if line.startswith("1 Liver"))
    smallest, largest = map(str, sorted(partly_labelled[1:]))
    assert check_row[-5:] == [smallest, "mL", largest, "mL", "1"]
    assert f"({smallest} to {largest})" in " ".join(card_row)


@pytest.mark.parametrize("masks", ["labels", "masks labels"])
def test_report_omits_size_of_partly_labelled_structure(run_cli, partly_labelled, masks):
    partial_size = int(metrics.evaluate("labels", "masks")["true_volume"][0, 0] / 1000)
    assert run_cli(f"report images {masks} -o page.html").status == 0
    page = Path("page.html").read_text()
    assert "1 Liver: partly labelled, so it has no volume, in a." in page
    assert f"<td>{partly_labelled[1]}</td>" in page
    assert f"<td>{partial_size}</td>" not in page and f"<td>{partial_size}.0</td>" not in page


def test_volumes_of_partly_labelled_structure_is_nan(partly_labelled):
    assert np.isnan(metrics.volumes("labels/a.nii.gz")[1])
    assert metrics.volumes("labels/b.nii.gz") == {1: pytest.approx(partly_labelled[1] * 1000)}
    (axes,) = BlandAltmanDisplay(metrics.evaluate("labels", "masks")).plot().axes_
    assert len(axes.collections[0].get_offsets()) == 2


def test_report_and_check_name_truncated_structure(run_cli, blobs):
    for name, image, mask in zip("ab", *blobs(n=2), strict=True):
        for directory, array in (("images", image.array), ("masks", mask.array)):
            write_image(Image(array[6:] if name == "b" else array, 1), f"{directory}/{name}.nii.gz")
    assert "largest  cut by the field of view" in run_cli("check images masks").out
    assert run_cli("report images masks -o page.html").status == 0
    assert "field of view, so its volume is a lower bound, in b." in Path("page.html").read_text()
