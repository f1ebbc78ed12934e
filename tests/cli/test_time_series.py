"""Time series through training, prediction, scoring and model selection."""

import csv
import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sksegment import TimeSeries, load_model, read_image, read_labels, save_model
from sksegment._cases import CaseSources, LabelOptions, MemmapStore
from sksegment.methods import make_segmenter
from sksegment.quality import UnexpectedScanError

TIMED, UNTIMED, DEFAULT_STEP = ("sec", 0.04), ("unknown", 1), ("sec", 1)


def save_frames(path, arrays, affine, timing=TIMED):
    image = nibabel.Nifti1Image(np.stack(arrays, axis=-1), affine)
    image.header.set_xyzt_units("mm", timing[0])
    image.header["pixdim"][4] = timing[1]
    Path(path).parent.mkdir(exist_ok=True)
    nibabel.save(image, path)


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


@pytest.fixture
def save_cines(blobs, run_cli):
    """Write three cines of three frames to `x/`, and masks of their frames 0 and 2 to `y/`."""

    def save_files(timing=TIMED):
        images, labels = blobs(n=9, values=(1, 2))
        for index, name in enumerate("abc"):
            scans, masks = ([i.array for i in items[3 * index :][:3]] for items in (images, labels))
            masks = [mask.astype("u1") * (frame != 1) for frame, mask in enumerate(masks)]
            save_frames(f"x/{name}.nii.gz", scans, images[0].affine, timing)
            save_frames(f"y/{name}.nii.gz", masks, images[0].affine, timing)
        return images, labels

    return save_files


@pytest.mark.parametrize(
    ("timing", "option"), [(TIMED, ""), (DEFAULT_STEP, ""), (UNTIMED, "--frames")]
)
def test_predict_segments_each_frame(run_cli, model, cases, timing, option):
    images = cases[0]
    save_frames("cine.nii.gz", [image.array for image in images], images[0].affine, timing)
    assert run_cli(f"predict m cine.nii.gz -o out --probabilities {option}").status == 0
    mask = nibabel.load("out/cine.nii.gz")
    assert_array_equal(mask.dataobj, np.stack([m.array for m in model.predict(images)], axis=-1))
    assert mask.header.get_zooms() == nibabel.load("cine.nii.gz").header.get_zooms()
    probabilities = read_image("out/cine_probabilities.nii.gz")
    assert_array_equal(probabilities[2].array, model.predict_proba(images[2:])[0].array)


def test_predict_untimed_series_names_frames_option(run_cli, model, cases):
    save_frames("cine.nii.gz", [image.array for image in cases[0]], cases[0][0].affine, UNTIMED)
    assert run_cli("predict m cine.nii.gz -o out").has_error("3 channel", "--frames")


def test_segment_time_series_input_check_tolerates_blank_frame(model, cases):
    scan = cases[0][0]
    blank = scan.with_array(np.zeros(scan.shape))
    prediction = model.segment(TimeSeries([scan, blank, scan]))
    assert [row.frame for row in prediction.quality] == [0, 0, 1, 1, 2, 2]
    with pytest.raises(UnexpectedScanError):
        model.segment(TimeSeries([blank] * 3))


@pytest.mark.parametrize(
    ("timing", "option"), [(TIMED, ""), (DEFAULT_STEP, ""), (UNTIMED, "--frames")]
)
def test_train_evaluate_and_report_labelled_frames(run_cli, save_cines, timing, option):
    save_cines(timing)
    trained = run_cli(f"train x y -o m --method quick {option}")
    assert ["labelled", "frames", "6"] in [line.split() for line in trained.out.splitlines()]
    assert load_model("m").classes_.tolist() == [0, 1, 2]
    assert load_model("m").n_training_scans_ == 6
    assert run_cli(f"predict m x -o out {option}").status == 0
    result = json.loads(run_cli("evaluate out y --json --csv scores.csv").out)
    rows = read_rows("scores.csv")
    assert [(row["case"], row["frame"]) for row in rows[::2]] == [
        (c, f) for c in "abc" for f in "02"
    ]
    predicted, expected = (
        np.asarray(nibabel.load(f"{d}/c.nii.gz").dataobj)[..., 2] == 2 for d in ("out", "y")
    )
    assert float(rows[-1]["dice"]) == pytest.approx(
        2 * (predicted & expected).sum() / (predicted.sum() + expected.sum())
    )
    assert result["intervals"]["dice"]["mean"]["n"] == 3
    assert "6 frames" in run_cli("report x out y").out
    page = Path("report.html").read_text(encoding="utf-8")
    assert "c (frame 2)" in page and "(frame 1)" not in page
    assert "9 frames" in run_cli("report x out --force --pictures 1").out


def test_evaluate_rejects_single_reference_mask(run_cli, save_cines, cases):
    save_cines()
    assert run_cli("evaluate y labels").has_error("time series", "single mask")


def test_load_cases_keeps_frames_in_one_group(save_cines):
    images, _ = save_cines()
    with MemmapStore() as store:
        cases = CaseSources.from_inputs("x", "y").load_cases(LabelOptions(), store)
        assert cases.compute_group_indices().tolist() == [0, 0, 2, 2, 4, 4]
        assert_array_equal(cases.images[3].array, images[5].array)


def test_load_cases_empty_frame_is_labelled_beside_ignored_frames(blobs):
    (image,), (mask,) = blobs(n=1)
    masks = TimeSeries(
        mask.with_array(mask.array * keep + fill) for keep, fill in [(0, 9), (0, 0), (1, 0)]
    )
    sources = CaseSources.from_inputs([TimeSeries([image] * 3)], [masks])
    with MemmapStore() as store:
        cases = sources.load_cases(LabelOptions(ignore_label=9), store)
        assert [image.frame for image in cases.images] == [1, 2]
        assert not cases.find_duplicate_samples()


def test_compare_and_tune_hold_out_whole_series(run_cli, save_cines):
    _, labels = save_cines()
    assert run_cli("compare x y --method quick --csv scores.csv --masks masks").status == 0
    rows = read_rows("scores.csv")
    assert len(rows) == 12
    assert len({(row["case"], row["fold"]) for row in rows}) == len({r["fold"] for r in rows}) == 3
    masks = read_labels("masks/quick/b.nii.gz").to_array()
    assert (masks[2] == labels[5].array).mean() > 0.95 and not masks[1].any()
    assert (
        run_cli("tune x y -o m --method quick --grid estimator__classifier__tol=0.1,0.01").status
        == 0
    )
    assert load_model("m").n_training_scans_ == 6


def test_train_series_with_single_mask_uses_channels(run_cli, cases):
    for name, image in zip("abc", cases[0], strict=True):
        save_frames(f"x/{name}.nii.gz", [image.array, image.array**2], image.affine)
    with pytest.warns(UserWarning, match="frames are read as channels"):
        model = make_segmenter("quick").fit("x", "labels")
    save_model(model, "m")
    assert run_cli("predict m x -o out").status == 0
    expected = model.predict([read_image("x/a.nii.gz", frames=False)])[0]
    assert_array_equal(read_labels("out/a.nii.gz").array, expected.array)
    assert run_cli("report x out labels").status == 0
