"""An interrupted batch resumes, and recomputes whatever has changed."""

import os
import signal
from pathlib import Path

import pytest

from sksegment import Segmenter, predict_files, save_model, write_image
from sksegment.batch._journal import Journal

PREDICT = "predict m images -o out"


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).glob("[!.]*")}


@pytest.fixture
def segmented(run_cli, model, monkeypatch):
    """Interrupt a batch at the scan c, and from then on list the scans that are segmented."""
    names = []
    segment = Segmenter.segment

    def record_scan(self, image, **options):
        names.append(Path(image.name).name[0])
        if names == list("abc") and stop:
            raise stop.pop()
        return segment(self, image, **options)

    stop = [KeyboardInterrupt]
    monkeypatch.setattr(Segmenter, "segment", record_scan)
    assert run_cli(f"{PREDICT} --probabilities").status == 130
    names.clear()
    return names


def test_predict_resume_segments_only_remaining_scans(run_cli, segmented):
    assert run_cli(PREDICT).has_error("already exists", "--resume")
    assert "Wrote 1 mask to out; kept 2" in run_cli(f"{PREDICT} --probabilities --resume").out
    assert "Wrote 0 masks to out; kept 3" in run_cli(f"{PREDICT} --probabilities --resume").out
    assert segmented == ["c"]
    run_cli("predict m images -o whole --probabilities")
    assert read_files("out") == read_files("whole")
    assert len(read_files("whole")) == 6


def test_predict_resume_repeats_case_with_missing_file(run_cli, segmented):
    Path("out/a.nii.gz").unlink()
    with Path("out/.sksegment-resume").open("ab") as journal:
        journal.write(b"\n0123 torn \xff")
    assert run_cli(f"{PREDICT} --probabilities --resume").status == 0
    assert run_cli(f"{PREDICT} --probabilities --resume").status == 0
    assert segmented == ["a", "c"]


@pytest.mark.parametrize("change", ["model", "scan", "journal"])
def test_predict_resume_requires_force_after_change(run_cli, segmented, model, cases, change):
    if change == "model":
        save_model(model.set_params(estimator__features__scales=(2,)).fit(*cases), "m")
    elif change == "scan":
        write_image(cases[0][2], "images/a.nii.gz")
    else:
        Path("out/.sksegment-resume").unlink()
    before = read_files("out")
    assert run_cli(f"{PREDICT} --resume").has_error("a.nii.gz", "may have changed", "--force")
    assert read_files("out") == before
    assert run_cli(f"{PREDICT} --resume --force").status == 0
    assert segmented == list("abc" if change in ("model", "journal") else "ac")


def test_predict_files_resume_detects_changed_data_file(model, cases, tmp_path):
    def list_skipped():
        names = []
        predict_files(model, scans, tmp_path / "out", resume=True, force=True, on_kept=names.append)
        return names

    scans = tmp_path / "scans"
    for name in "ab":
        write_image(cases[0][0], scans / f"{name}.mhd")
    assert (list_skipped(), list_skipped()) == ([], ["a", "b"])
    write_image(cases[0][1], tmp_path / "a.mhd")
    (data,) = (path for path in tmp_path.glob("a.*") if path.suffix != ".mhd")
    data.replace(scans / data.name)
    assert list_skipped() == ["b"]


@pytest.mark.parametrize("step", [(Path, "replace"), (Journal, "record_output")])
@pytest.mark.parametrize("is_after", [False, True])
def test_predict_resume_after_sigterm_while_writing(run_cli, model, monkeypatch, step, is_after):
    original = getattr(*step)

    def send_sigterm(*arguments):
        patch.undo()
        if is_after:
            original(*arguments)
        os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(*step, send_sigterm)
        assert run_cli(PREDICT).status == 130
    assert run_cli(f"{PREDICT} --resume").status == 0
    run_cli("predict m images -o whole")
    assert read_files("out") == read_files("whole")


def test_predict_resume_csv_includes_skipped_cases(run_cli, segmented):
    assert run_cli(f"{PREDICT} --probabilities --resume --csv resumed.csv").status == 0
    assert segmented == ["c"]
    assert run_cli(f"{PREDICT} --resume --csv resumed.csv").status == 0
    Path("own.csv").write_text("case,patient")
    assert run_cli(f"{PREDICT} --resume --csv own.csv").has_error("own.csv already exists")
    run_cli("predict m images -o whole --csv whole.csv")
    assert Path("resumed.csv").read_text() == Path("whole.csv").read_text()


@pytest.mark.parametrize("change", ["directory", "cases", "content"])
def test_predict_resume_keeps_other_table(run_cli, model, change):
    assert run_cli(f"{PREDICT} --csv t.csv").status == 0
    if change == "content":
        Path("t.csv").write_text(Path("t.csv").read_text() + "a comment")
    before = Path("t.csv").read_text()
    command = {
        "directory": "predict m images -o other",
        "cases": "predict m images/a.nii.gz -o out",
    }
    result = run_cli(f"{command.get(change, PREDICT)} --resume --csv t.csv")
    assert result.has_error("t.csv already exists")
    assert Path("t.csv").read_text() == before


def test_predict_resume_checks_masks_made_without_input_check(run_cli, model, cases):
    write_image(cases[0][0].with_array(0 * cases[0][0].array), "images/blank.nii.gz")
    assert run_cli(f"{PREDICT} --no-input-check").status == 0
    result = run_cli(f"{PREDICT} --resume")
    assert result.status == 1
    assert "blank.nii.gz is out of distribution" in result.err
    assert "blank.nii.gz is left from a previous run" in result.err
    assert "kept 4" in run_cli(f"{PREDICT} --resume --no-input-check").out


def test_predict_resume_estimates_missing_quality(run_cli, model):
    run_cli(f"{PREDICT} --no-quality")
    assert "Wrote 3 masks" in run_cli(f"{PREDICT} --resume").out
    assert "kept 3" in run_cli(f"{PREDICT} --resume --no-quality").out
