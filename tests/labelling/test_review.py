import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sksegment import (
    Image,
    TimeSeries,
    read_image,
    read_labels,
    save_model,
    write_image,
)
from sksegment.batch import predict_files
from sksegment.labelling import LabelFolder, LabellingSession
from sksegment.metrics import evaluate, get_scorer
from sksegment.model_selection import compare_segmenters
from sksegment.quality import QualityLog

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def predict_masks(start_session, draw_scribbles, method, tmp_path):
    """Label a scan and train on it. Return a function that predicts a directory into `masks`."""
    draw_scribbles(start_session().case)
    save_model(method.fit(tmp_path / "images", tmp_path / "labels"), tmp_path / "organs.model")

    def predict_masks(images="images", **options):
        paths = (tmp_path / name for name in ("organs.model", images, "masks"))
        return predict_files(*paths, on_measured=lambda *_: None, **options).written

    return predict_masks


@pytest.mark.parametrize("options", [{"probabilities": True}, {"format": "nrrd"}])
def test_labelling_session_finds_predicted_masks_and_model(
    start_session, predict_masks, tmp_path, options
):
    written = predict_masks(**options)
    session = start_session()
    assert session.mask_directory == tmp_path / "masks" and session.model is not None
    session.open("b")
    predicted = read_labels(written["b"]).array
    np.testing.assert_array_equal(session.read_mask(), predicted)
    status = session.get_review_queue()[1]
    assert status.sizes["Dark"] == pytest.approx((predicted == 2).sum() / 1000)
    assert status.unit == "ml"

    session.train()
    assert session.mask_directory is None and start_session().mask_directory is None


def test_import_labels_marks_predicted_masks_as_accepted(predict_masks, tmp_path):
    predict_masks()
    session = LabellingSession(tmp_path / "images", tmp_path / "new", existing=tmp_path / "masks")
    assert session.case.labels.is_model_labelled.all()


def test_labelling_session_ignores_masks_of_other_scans(start_session, predict_masks, tmp_path):
    for name, other in zip("abc", "bca", strict=True):
        scan = read_image(tmp_path / "images" / f"{other}.nii.gz")
        write_image(scan, tmp_path / "others" / f"{name}.nii.gz")
    predict_masks("others")
    session = start_session()
    assert session.mask_directory is None and session.model is None
    assert start_session(masks=tmp_path / "masks").read_mask() is not None


def test_get_review_queue_tracks_states_and_flags(start_session, predict_masks, tmp_path):
    predict_masks()
    log = QualityLog(tmp_path / "masks")
    for (name, case), quality in zip(log.read().items(), (0.9, 0.6, 0.4), strict=True):
        flag = "low" if quality < 0.7 else ""
        log.add(name, [row._replace(quality=quality, flag=flag) for row in case.structures])
    session = start_session()
    assert [status[:4] for status in session.get_review_queue()] == [
        ("a", "begun", 0.9, ""),
        ("b", "new", 0.6, "Bright (low); Dark (low)"),
        ("c", "new", 0.4, "Bright (low); Dark (low)"),
    ]
    assert session.open(session.find_next_flagged()).name == "c"
    with pytest.raises(ValueError, match="no labels"):
        session.mark_done()
    session.editor.set_preview(session.read_mask())
    session.editor.reject_structure(2)
    assert session.get_review_queue()[2].state == "begun"
    session.editor.accept_all()
    session.mark_done()
    status = start_session().get_review_queue()[2]
    assert status.state == "done" and status.sizes["Dark"] == 0 < status.sizes["Bright"]
    assert session.open(session.find_next_flagged()).name == "b"
    assert session.find_next_flagged() is None
    session.open("c").paint(0, 1)
    assert session.get_review_queue()[2].state == "begun"


def test_scores_exclude_accepted_predictions(start_session, reference_masks, method, tmp_path):
    images, labels = tmp_path / "images", tmp_path / "labels"
    session = start_session()
    for name in "bc":
        session.open(name).accept(reference_masks[name])
    for name in "abc":
        write_image(Image(reference_masks[name], 1.0), tmp_path / "masks" / f"{name}.nii.gz")
    model = method.set_params(validation_fraction=0.5).fit(images, labels)
    assert model.n_validation_scans_ == 0 and not model.validation_dice_
    with pytest.raises(ValueError, match="accepted predictions"):
        model.score(images, labels)

    session.open("a").paint(..., reference_masks["a"])
    session.open("b").paint(..., reference_masks["b"])
    assert method.fit(images, labels).n_validation_scans_ > 0
    message = r"Not scored: c\.nii\.gz"
    with pytest.warns(UserWarning, match=message):
        assert evaluate(labels, tmp_path / "masks").cases == ["a", "b"]
    with pytest.warns(UserWarning, match=message):
        get_scorer("dice")(model, images, labels)
    with pytest.warns(UserWarning, match=message):
        comparison = compare_segmenters({"linear": method}, images, labels)
    assert comparison.scores["linear"].cases == ["a", "b"]


@pytest.mark.parametrize("suffix, frames", [(".nii.gz", None), (".npy", True)])
def test_labelling_session_labels_and_trains_on_frames(blobs, method, tmp_path, suffix, frames):
    images, masks = blobs(n=3)
    path = tmp_path / "images" / f"cine{suffix}"
    write_image(TimeSeries(images, times=[0, 0.1, 0.2]), path)
    options = {"structures": ["Ball"], "method": method, "frames": frames}
    session = LabellingSession(path, tmp_path / "labels", **options)
    session.open("cine", 2).accept(masks[2].array)
    session.open("cine", 1).paint(..., masks[1].array)
    with pytest.raises(ValueError, match="frame must be from 0 to 2"):
        session.open("cine", 3)

    session = LabellingSession(path, tmp_path / "labels", **options)
    assert session.case.image.frame == 1 and not session.case.labels.is_model_labelled.any()
    np.testing.assert_array_equal(session.open("cine", 2).labels.accepted, masks[2].array)
    assert session.train().n_training_scans_ == 2
    assert (session.open("cine", 0).labels.values == 255).all()
    assert (session.preview(from_model=True).mask == masks[0].array).mean() > 0.98

    copy = LabellingSession(
        path.parent, tmp_path / "copy", existing=tmp_path / "labels", frames=frames
    )
    np.testing.assert_array_equal(copy.open("cine", 2).labels.accepted, masks[2].array)


def test_labelling_session_single_mask_makes_frames_channels(blobs, tmp_path):
    images, masks = blobs(n=3)
    write_image(TimeSeries(images, times=[0, 0.1, 0.2]), tmp_path / "a.nii.gz")
    paths = tmp_path / "a.nii.gz", tmp_path / "labels"
    LabellingSession(*paths, structures=["Ball"], frames=False).case.paint(..., masks[0].array)
    case = LabellingSession(*paths).case
    assert case.series is None and case.image.n_channels == 3
    np.testing.assert_array_equal(case.labels.values, masks[0].array)


def test_labelling_session_opens_format_1(tmp_path):
    shutil.copytree(STORED / "format_1", tmp_path, dirs_exist_ok=True)
    session = LabellingSession(tmp_path / "images", tmp_path / "labels")
    assert session.folder.structures == {1: "Leber", 2: "Rückenmark"}
    expected = np.load(tmp_path / "expected.npz")
    for name in "abc":
        labels = session.open(name).labels
        np.testing.assert_array_equal(labels.painted, expected[f"{name}_painted"])
        np.testing.assert_array_equal(labels.accepted, expected[f"{name}_accepted"])
        mask = session.preview(from_model=True).mask
        np.testing.assert_array_equal(mask, expected[f"{name}_preview"])


def test_labelling_session_opens_format_2(tmp_path):
    shutil.copytree(STORED / "format_2", tmp_path, dirs_exist_ok=True)
    session = LabellingSession(tmp_path / "images", tmp_path / "labels")
    assert [status.state for status in session.get_review_queue()] == ["done", "begun", "new"]
    expected = np.load(tmp_path / "expected.npz")
    for name in "abc":
        labels = session.open(name).labels
        np.testing.assert_array_equal(labels.painted, expected[f"{name}_painted"])
        np.testing.assert_array_equal(labels.accepted, expected[f"{name}_accepted"])
        np.testing.assert_array_equal(labels.is_prompted, expected[f"{name}_prompted"])
        np.testing.assert_array_equal(session.editor.get_mask(), expected[f"{name}_displayed"])
        assert session.editor.has_marks == (name == "b")


def test_label_folder_rejects_newer_format(tmp_path):
    metadata = {"labels": {"background": 0, "ignore": 255}, "sksegment_label": 99}
    (tmp_path / "dataset.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="upgrade sksegment"):
        LabelFolder(tmp_path)
