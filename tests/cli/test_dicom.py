"""Directories of DICOM patients, with the structures' names kept from the labels to the scores."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sksegment import load_model, read_image, write_image

pydicom = pytest.importorskip("pydicom")

TRAIN = "train patients patients -o m --method quick"
NAMES = ("Bright ball", "Dark ball")


def write_series(array, directory, description="planning"):
    uid = pydicom.uid.generate_uid
    shared = {
        "SOPClassUID": pydicom.uid.CTImageStorage,
        "Modality": "CT",
        "PatientName": "SECRET^NAME",
        "PatientID": "SECRET-ID",
        "SeriesDescription": description,
        **{
            f"{level}UID": uid()
            for level in ("StudyInstance", "SeriesInstance", "FrameOfReference")
        },
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [1, 1],
        "SliceThickness": 1.5,
    }
    directory.mkdir(parents=True)
    for index, plane in enumerate(array.T.astype(np.int16)):
        dataset = pydicom.Dataset()
        dataset.update(shared | {"ImagePositionPatient": [-10, 5, 1.5 * index]})
        dataset.set_pixel_data(np.ascontiguousarray(plane), "MONOCHROME2", 16)
        dataset.save_as(directory / f"IM{index}", enforce_file_format=True)


@pytest.fixture
def patients(blobs, tmp_path):
    """Write three patients whose structure sets number the same structures differently."""
    for number, (image, mask) in enumerate(zip(*blobs(n=3, values=(1, 2)), strict=True)):
        directory = tmp_path / "patients" / f"p{number}"
        write_series(image.array, directory / "CT")
        values = [2, 1] if number % 2 else [1, 2]
        renumbered = np.array([0, *values])[mask.array]
        labels = read_image(directory).with_array(renumbered, dict(zip(values, NAMES, strict=True)))
        write_image(labels, directory / "RS.dcm", format="rtstruct")
        structure_set = pydicom.dcmread(directory / "RS.dcm")
        structure_set.ApprovalStatus = "APPROVED"
        structure_set.save_as(directory / "RS.dcm")


def parse_dice_by_name(outcome):
    assert (outcome.status, outcome.err) == (0, "")
    return {row["name"]: row["dice"] for row in json.loads(outcome.out)["classes"]}


def test_predict_preserves_names_in_every_format(run_cli, patients):
    assert "2 Dark ball" in run_cli(TRAIN).out
    assert b"SECRET" not in Path("m").read_bytes()
    scores = []
    for format in ("rtstruct", "seg", "nrrd", "nifti"):
        assert run_cli(f"predict m patients -o {format} --format {format} --probabilities")[0] == 0
        scores.append(parse_dice_by_name(run_cli(f"evaluate {format} patients --json")))
    assert list(scores[0]) == list(NAMES)
    assert min(scores[0].values()) > 0.8
    assert all(other == scores[0] for other in scores)
    series = pydicom.dcmread("patients/p1/CT/IM0").SeriesInstanceUID
    assert pydicom.dcmread("seg/p1.dcm").ReferencedSeriesSequence[0].SeriesInstanceUID == series
    regions = pydicom.dcmread("rtstruct/p1.dcm").StructureSetROISequence
    assert tuple(region.ROIName for region in regions) == NAMES


def test_train_selects_structures_by_name(run_cli, patients):
    assert run_cli(TRAIN, "--structure", "Liver").has_error("'Liver'", *NAMES)
    assert run_cli(TRAIN, "--structure", "dark_ball=7").status == 0
    assert load_model("m").classes_.tolist() == [0, 7]
    assert run_cli("predict m patients -o out --format rtstruct").status == 0
    scores = parse_dice_by_name(run_cli("evaluate out patients --json --structure", "Dark ball"))
    assert len(scores) == 1 and min(scores.values()) > 0.8


def test_evaluate_requires_images_for_separate_structure_sets(run_cli, patients):
    Path("sets").mkdir()
    for directory in Path("patients").iterdir():
        shutil.move(directory / "RS.dcm", f"sets/{directory.name}.dcm")
    assert run_cli("evaluate sets sets").has_error("p0.dcm")
    assert parse_dice_by_name(
        run_cli("evaluate sets sets --images patients --json")
    ) == dict.fromkeys(NAMES, 1)


def test_predict_selects_series(run_cli, patients):
    write_series(np.zeros((6, 6, 3)), Path("patients/p0/other"), "scout")
    assert run_cli(TRAIN).status == 0
    assert run_cli("predict m patients -o some").has_error("planning", "scout", "--series")
    assert run_cli("predict m patients -o out --series planning").status == 0
    assert read_image("out/p0.nii.gz").shape == (20, 22, 18)


def test_compare_and_tune_use_same_structures_and_series_in_all_folds(run_cli, patients):
    write_series(np.zeros((6, 6, 3)), Path("patients/p0/other"), "scout")
    result = json.loads(run_cli("compare patients patients --method quick --json").out)
    assert [(row["case"], row["name"]) for row in result["cases"]] == [
        (f"p{number}", name) for number in range(3) for name in NAMES
    ]
    assert min(row["dice"] for row in result["cases"]) > 0.8
    tune = "tune patients patients -o m --method quick --grid scales=1,2 --structure dark_ball=7"
    assert run_cli(tune).status == 0
    assert load_model("m").classes_.tolist() == [0, 7]


def test_predict_appends_to_copy_of_structure_set(run_cli, patients):
    def read_roi_names(path):
        return [region.ROIName for region in pydicom.dcmread(path).StructureSetROISequence]

    original_bytes = Path("patients/p0/RS.dcm").read_bytes()
    assert run_cli(TRAIN, "--structure", NAMES[0]).status == 0
    assert run_cli("predict m patients -o one --append").status == 0
    assert run_cli(TRAIN, "--structure", NAMES[1], "--force").status == 0
    assert run_cli("predict m patients -o two --append-to one").status == 0
    assert read_roi_names("two/p0.dcm")[:3] == read_roi_names("one/p0.dcm")
    assert (read_roi_names("one/p0.dcm")[:2], len(read_roi_names("two/p0.dcm"))) == (list(NAMES), 4)
    assert Path("patients/p0/RS.dcm").read_bytes() == original_bytes
    assert run_cli("predict m patients -o one --append-to one --force").has_error("is an input")
    assert run_cli("predict m patients -o seg --append --format seg").has_error("Only an RTSTRUCT")


@pytest.mark.parametrize("format", ["rtstruct", "seg"])
def test_commands_name_predictions_used_as_labels(run_cli, patients, format):
    assert run_cli(TRAIN).status == 0
    assert run_cli(f"predict m patients -o out --format {format}").err == ""
    assert run_cli("report patients out -o report.html").err == ""
    for command in ("check patients out", "evaluate patients out --images patients"):
        result = run_cli(command)
        assert "not approved: 'Bright ball', 'Dark ball'" in result.err and "p0.dcm" in result.err
