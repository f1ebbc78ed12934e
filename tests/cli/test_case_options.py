"""The commands take the same cases and options, and hold few scans in memory."""

import dataclasses
import json
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import typer

from sksegment import Segmenter, load_model, read_labels
from sksegment._cases import LabelOptions
from sksegment.cli._case_options import ImageArguments, LabelArguments, PatientArguments
from sksegment.cli._main import app

GEOMETRY = "--spacing 1,2,3 --orientation LPS"


@pytest.fixture
def arrays(blobs, tmp_path):
    """Write `images/` and `labels/` as .npy files, which have no geometry, and return the masks."""
    images, labels = blobs(n=3)
    for kind, items in {"images": images, "labels": labels}.items():
        (tmp_path / kind).mkdir()
        for name, item in zip("abc", items, strict=True):
            np.save(tmp_path / kind / name, item.array)
    return [mask.array for mask in labels]


@pytest.mark.parametrize("command", ["train", "tune", "compare", "check", "suggest", "report"])
def test_commands_have_same_case_options(command):
    groups = [ImageArguments, PatientArguments] + [LabelArguments] * (command != "suggest")
    expected = {field.name for group in groups for field in dataclasses.fields(group)}
    assert expected <= {
        param.name for param in typer.main.get_command(app).commands[command].params
    }


def test_label_arguments_cover_label_options():
    params = LabelArguments(0.5, 9, ["a"], ["1=a"], "absent").parse_params()
    assert params.keys() == LabelOptions().get_params().keys() - {"channel_axis"}


def test_commands_apply_spacing_and_orientation(run_cli, arrays):
    volumes = [6.0 * np.count_nonzero(mask) for mask in arrays]
    assert "1 x 2 x 3 mm" in run_cli(f"check images labels {GEOMETRY}").out

    tune = "tune images labels -o m --method quick --folds 2 --grid tol=0.1"
    assert run_cli(f"{tune} {GEOMETRY}").status == 0
    assert load_model("m").preprocessor_.spacing_ == (1, 2, 3)

    compared = run_cli(f"compare images labels --method quick --folds 2 --json {GEOMETRY}")
    assert [row["true_volume"] for row in json.loads(compared.out)["cases"]] == volumes

    assert run_cli(f"report images labels labels {GEOMETRY}").status == 0
    page = Path("report.html").read_text("utf-8")
    assert "at 1 \N{MULTIPLICATION SIGN} 2 \N{MULTIPLICATION SIGN} 3" in page
    assert f"<td>{volumes[0] / 1000:.2f}</td>" in page

    np.save("images/d", np.load("images/a.npy")[::-1])
    suggested = run_cli(f"suggest m images -o drafts --format nifti {GEOMETRY}")
    assert (suggested.status, suggested.err) == (0, "")
    np.testing.assert_array_equal(np.diag(read_labels("drafts/d.nii.gz").affine), [-1, -2, 3, 1])


def test_check_counts_patients_from_table(run_cli, arrays):
    Path("p.csv").write_text("case,patient\na,X\nb,X\nc,Y\n")
    lines = run_cli("check images labels --groups p.csv").out.splitlines()
    assert ["patients", "2"] in map(str.split, lines)


@pytest.mark.parametrize("options", ["", GEOMETRY])
def test_train_reads_each_file_once(run_cli, arrays, monkeypatch, options):
    reads, load = Counter(), np.load
    monkeypatch.setattr(np, "load", lambda path, **kw: reads.update([path]) or load(path, **kw))
    assert run_cli(f"train images labels -o m --method quick {options}").status == 0
    assert sorted(reads.values()) == [1] * 6


@pytest.mark.parametrize(
    "line",
    [
        "train images labels -o m",
        "tune images labels -o m --folds 2 --grid tol=0.1",
        "compare images labels --folds 2",
    ],
)
def test_commands_hold_no_scan_in_memory_when_fitting_starts(run_cli, monkeypatch, line):
    scans = np.random.default_rng(0).random((4, 300, 300))
    for kind, items in {"images": scans, "labels": (scans > 0.99).astype(np.uint8)}.items():
        Path(kind).mkdir()
        for index, item in enumerate(items):
            np.save(f"{kind}/{index}", item)
    allocated = []

    def measure_arrays(*_):
        numpy_only = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        traces = tracemalloc.take_snapshot().filter_traces([numpy_only]).traces
        allocated.append(sum(trace.size for trace in traces))
        raise KeyboardInterrupt

    monkeypatch.setattr(Segmenter, "_fit_training_set", measure_arrays)
    tracemalloc.start()
    try:
        assert run_cli(f"{line} --method quick --spacing 2").status == 130
    finally:
        tracemalloc.stop()
    assert allocated[0] < scans[0].nbytes
