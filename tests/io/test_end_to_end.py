"""From files, through a model, to files."""

import json
import pickle
import zipfile

import nibabel
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from sksegment import Image, Segmenter, VoxelFeatureExtractor, read_image, read_labels, write_image
from sksegment.cli import main

SPACING = (1.0, 1.2, 2.0)


@pytest.fixture(scope="module")
def model(blobs):
    # Signed derivatives and position change with any flip that is not undone.
    features = VoxelFeatureExtractor((1.5,), ["smoothed", "derivatives", "position"])
    classifier = make_pipeline(features, LinearDiscriminantAnalysis())
    scans, labels = blobs(3, values=(200, 500), spacing=SPACING)
    scans = [scan.with_geometry(orientation="RAS") for scan in scans]
    return Segmenter(classifier, random_state=0).fit(scans, labels)


@given(
    order=st.permutations(range(3)),
    signs=st.tuples(*[st.sampled_from([1, -1])] * 3),
    suffix=st.sampled_from([".nii.gz", ".nrrd", ".mha", ".tif"]),
    spacing=st.sampled_from([SPACING, (0.8, 1.5, 1.7)]),
)
def test_predict_is_invariant_to_stored_axis_order(
    tmp_path, blobs, model, order, signs, suffix, spacing
):
    (scan,), _ = blobs(1, values=(200, 500), spacing=spacing, seed=1)
    (expected,) = model.predict([scan.with_geometry(orientation="RAS")])
    assert np.unique(expected.array).tolist() == [0, 200, 500]
    orientation = np.c_[order, signs]
    stored = nibabel.Nifti1Image(scan.array, scan.affine).as_reoriented(orientation)
    write_image(Image(stored.dataobj, affine=stored.affine), tmp_path / f"scan{suffix}")

    write_image(model.predict([tmp_path / f"scan{suffix}"])[0], tmp_path / f"mask{suffix}")

    mask = read_labels(tmp_path / f"mask{suffix}")
    assert_array_equal(mask.array, nibabel.apply_orientation(expected.array, orientation))
    assert_array_equal(mask.affine, read_image(tmp_path / f"scan{suffix}").affine)


def test_read_image_dicom_pickle_round_trip(tmp_path, save_series):
    save_series(tmp_path / "scan", np.zeros((3, 200, 200), "u2"))
    scan = pickle.loads(data := pickle.dumps(read_image(tmp_path / "scan")))
    assert len(data) < 1.2 * scan.array.nbytes
    write_image(scan.with_array(scan.array + 1), tmp_path / "a.dcm", format="seg")
    assert read_labels(tmp_path / "a.dcm", scan).array.all()


def copy_patient(source, directory, seed):
    """Copy a real patient with new noise and identifiers."""
    rng = np.random.default_rng(seed)

    def replace_uid(dataset, element):
        if element.VR == "UI" and element.value.is_private:
            element.value = pydicom.uid.generate_uid(entropy_srcs=[element.value, str(seed)])

    directory.mkdir(parents=True)
    for file in sorted(source.iterdir()):
        dataset = pydicom.dcmread(file)
        dataset.walk(replace_uid)
        dataset.PatientName, dataset.PatientID = f"Secret^{seed}", f"secret-{seed}"
        if "PixelData" in dataset:
            pixels = dataset.pixel_array
            dataset.PixelData = (pixels + rng.integers(0, 9, pixels.shape, pixels.dtype)).tobytes()
        dataset.save_as(directory / file.name, enforce_file_format=True)


@pytest.mark.filterwarnings("ignore:Some scans are duplicates")
def test_main_trains_and_predicts_on_real_dicom(data, tmp_path, monkeypatch, capsys):
    def run_command(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train/secret-a", "train/secret-b", "test/c"]):
        copy_patient(data / "formats" / "rtstruct", tmp_path / name, seed)
    run_command(
        "train train train -o model --method perceptron --set max_rows=20000 --set spacing=3"
    )
    with zipfile.ZipFile("model") as archive:
        assert not any(b"secret" in archive.read(name).lower() for name in archive.namelist())

    reference, masks = read_labels("test/c").array > 0, []
    for format, name in [("rtstruct", "c.dcm"), ("seg", "c.dcm"), ("nifti", "c.nii.gz")]:
        run_command(f"predict model test -o {format} --format {format}")
        mask = read_labels(tmp_path / format / name, like="test/c")
        assert mask.label_names == {1: "GTV-1"}
        masks.append(mask.array > 0)
        assert_array_equal(masks[-1], masks[0])
        dice = 2 * (reference & masks[0]).sum() / (reference.sum() + masks[0].sum())
        assert dice > 0.7
        (row,) = json.loads(run_command(f"evaluate {format} test --json"))["cases"]
        assert (row["case"], row["name"], row["dice"]) == ("c", "GTV-1", pytest.approx(dice))
