import sys
from types import SimpleNamespace

import numpy as np

import sksegment.napari
from sksegment import load_model, read_labels
from sksegment.labelling import LabellingSession
from sksegment.metrics import mean_dice


def test_train_accepts_label_directory(run_cli, cases, tmp_path):
    images, labels = cases
    references = [np.searchsorted([0, 200, 500], mask.array) for mask in labels]
    session = LabellingSession("images", "mine", structures=["Bright", "Dark", "Not yet"])
    session.case.paint(np.s_[:, :, 6], references[0][:, :, 6])
    session.open("b").accept(references[1], np.s_[:, :, 12])

    assert run_cli("train images mine -o m --method quick").status == 0
    model = load_model(tmp_path / "m")
    assert 255 not in model.classes_ and model.n_training_scans_ == 2
    assert {1: "Bright", 2: "Dark"}.items() <= model.label_names_.items()
    assert mean_dice(references[2:], model.predict(images[2:]), labels=[1, 2]) > 0.7


def test_label_opens_masks_and_model_of_readme_loop(run_cli, cases, monkeypatch):
    sessions = []
    monkeypatch.setitem(vars(sksegment.napari), "check_desktop", lambda: None)
    monkeypatch.setitem(vars(sksegment.napari), "open_viewer", sessions.append)
    monkeypatch.setitem(sys.modules, "napari", SimpleNamespace(run=lambda: None))
    assert run_cli("label images -o mine --structure Bright --structure Dark").status == 0
    sessions[0].case.paint(..., np.searchsorted([0, 200, 500], cases[1][0].array))
    assert run_cli("train images mine --unlabelled images -o m --method quick").status == 0
    assert run_cli("predict m images -o masks").status == 0
    assert run_cli("label images -o mine").status == 0
    sessions[1].open("b")
    assert sessions[1].model is not None
    np.testing.assert_array_equal(sessions[1].read_mask(), read_labels("masks/b.nii.gz").array)


def test_label_without_napari_prints_install_command(run_cli, cases, monkeypatch, snapshot):
    monkeypatch.setitem(sys.modules, "napari", None)
    before = snapshot()
    assert run_cli("label images -o mine").has_error("`pip install napari PyQt6`")
    assert snapshot() == before
