"""What the page shows of the masks that their model flags."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from sksegment import load_model, read_image, save_model, write_image
from sksegment.report import write_report

Page = runpy.run_path(str(Path(__file__).with_name("test_page.py")))["Page"]
_cli = runpy.run_path(str(Path(__file__).parents[1] / "cli/conftest.py"))
run_cli = _cli["run_cli"]


@pytest.fixture
def predicted(run_cli, blobs):
    """A model, and its masks of three scans, of which b's ball is faint and c's as usual."""
    scans, labels = blobs(n=7, shape=(40, 44))
    save_model(
        _cli["make_quick_segmenter"]().set_params(random_state=0).fit(scans[:4], labels[:4]), "m"
    )
    scans[5].array[labels[5].array > 0] -= 44
    for name, scan, mask in zip("abc", scans[4:], labels[4:], strict=True):
        write_image(scan, f"images/{name}.nii.gz")
        write_image(mask, f"labels/{name}.nii.gz")
    assert run_cli("predict m images -o masks").status == 0


def parse_uncertain_pixels(page, shape):
    painted = np.zeros(shape, bool)
    (path,) = page.root.findall(".//path[@class='uncertain']")
    for start, row, stop in re.findall(r"M(\d+) (\d+)H(\d+)", path.get("d")):
        painted[int(row), int(start) : int(stop)] = True
    return painted


@pytest.mark.parametrize("labels", ["", "labels"])
def test_report_lists_flagged_cases_first_with_uncertain_regions(run_cli, predicted, labels):
    assert run_cli(f"report images masks {labels} --no-zoom").status == 0
    page = Page()
    ((case, why),) = page.get_table("flags")[1:]
    assert case == page.drawn[0] == "b" and why.startswith("class 1: ")
    (probabilities,) = load_model("m").predict_proba(["images/b.nii.gz"])
    expected = np.abs(probabilities.array[..., 1] - 0.5) < 0.4
    np.testing.assert_array_equal(parse_uncertain_pixels(page, expected.shape), expected)
    assert str(Path.cwd()) not in page.source


def test_write_report_with_model_matches_quality_log(predicted):
    write_report("logged.html", "images", "masks")
    model = load_model("m")
    write_report("report.html", "images", model.predict("images"), model=model)
    assert Page().source == Page("logged.html").source


def test_write_report_does_not_flag_corrected_mask(predicted):
    write_image(read_image("labels/b.nii.gz"), "masks/b.nii.gz")
    write_report("report.html", "images", "masks")
    assert "flags none of the 2 cases" in " ".join(Page().source.split())


def test_write_report_without_model_file_omits_only_regions(predicted):
    Path("m").unlink()
    with pytest.warns(UserWarning, match="pass --model"):
        write_report("report.html", "images", "masks")
    assert Page().get_table("flags")[1][0] == "b"


def test_report_requires_prediction_only_for_labelled_scan(run_cli, predicted):
    Path("masks/a.nii.gz").unlink()
    outcome = run_cli("report images masks")
    assert outcome.status == 0 and "a.nii.gz" in outcome.err
    outcome = run_cli("report images masks labels --force")
    assert outcome.status == 1 and "reference labels, but no prediction" in outcome.err
