"""DICOM labels belong to one patient and one series, and predictions are not labels."""

import numpy as np
import pydicom
import pytest
from pydicom.uid import generate_uid

from sksegment import read_image, read_labels
from sksegment.io import find_structure_set, load_cases, write_labels

BLANK = np.zeros((6, 19, 21), "u2")
SQUARE = [(2.5, 2.5), (8.5, 2.5), (8.5, 8.5), (2.5, 8.5)]
REGIONS = {"Liver": [(1, SQUARE), (2, SQUARE)]}
FRAME = {"FrameOfReferenceUID": generate_uid()}


def make_mask(scan, name="Tumour"):
    values = np.zeros(scan.shape, np.uint8)
    values[10:14, 10:14, 1:3] = 1
    return scan.with_array(values, {1: name})


@pytest.mark.parametrize("format", ["rtstruct", "seg"])
@pytest.mark.parametrize(
    "other", [{"PatientID": "other"}, {"PatientID": "", "PatientName": "Other^Name"}]
)
def test_read_labels_rejects_other_patient(tmp_path, save_series, format, other):
    shared = FRAME | {"SeriesInstanceUID": generate_uid()}
    save_series(tmp_path / "a", BLANK, **shared)
    save_series(tmp_path / "b", BLANK, **shared, **other)
    write_labels(make_mask(read_image(tmp_path / "a")), tmp_path / "a.dcm", format=format)
    assert read_labels(tmp_path / "a.dcm", tmp_path / "a").sizes() == {1: 32}
    with pytest.raises(ValueError, match=r"a\.dcm.* another patient"):
        read_labels(tmp_path / "a.dcm", tmp_path / "b")


def test_write_labels_append_rejects_other_patient(tmp_path, save_series, save_rtstruct):
    series = save_series(tmp_path / "a", BLANK, **FRAME)
    save_series(tmp_path / "b", BLANK, PatientID="other", **FRAME)
    original = save_rtstruct(
        tmp_path / "a.dcm",
        series,
        REGIONS,
        refer=False,
        edit=lambda d: d.update({"PatientID": "phantom-id"}),
    )
    other = read_image(tmp_path / "b")
    assert find_structure_set(read_image(tmp_path / "a")) == original
    assert find_structure_set(other) is None
    with pytest.raises(ValueError, match="another patient"):
        write_labels(make_mask(other), tmp_path / "out.dcm", append_to=original)


@pytest.mark.parametrize("refer", [True, False])
def test_write_labels_append_rejects_set_of_other_series(
    tmp_path, save_series, save_rtstruct, refer
):
    series = save_series(tmp_path / "CT", BLANK, **FRAME)
    save_series(tmp_path / "PET", BLANK, step=(0, 0, 4), Modality="PT", **FRAME)
    original = save_rtstruct(tmp_path / "RS.dcm", series, REGIONS, refer=refer)
    pet = read_image(tmp_path / "PET")
    assert find_structure_set(pet) == (None if refer else original)
    with pytest.raises(ValueError, match="another scan" if refer else "off the slices"):
        write_labels(make_mask(pet), tmp_path / "out.dcm", append_to=original)
    assert not (tmp_path / "out.dcm").exists()


@pytest.mark.parametrize("shared", [{}, {"SeriesInstanceUID": generate_uid()}])
def test_read_image_names_two_patients(tmp_path, save_series, shared):
    save_series(tmp_path, BLANK, **shared)
    save_series(tmp_path, BLANK, prefix="B", origin=(-10, 20, 20), PatientID="other", **shared)
    with pytest.raises(ValueError, match=r"scans of 2 patients.*B0.*IM0"):
        read_image(tmp_path)


@pytest.mark.parametrize("is_appended", [True, False])
def test_load_cases_prefers_drawn_contours(tmp_path, save_series, save_rtstruct, is_appended):
    def load_sizes(**options):
        (mask,) = load_cases([tmp_path / "CT"], [tmp_path / "sets"], **options)[1]
        return {mask.label_names[value]: size for value, size in mask.sizes().items()}

    series = save_series(tmp_path / "CT", BLANK)
    original = save_rtstruct(
        tmp_path / ("RS.dcm" if is_appended else "sets/RS.dcm"), series, REGIONS
    )
    path = tmp_path / "sets" / "predicted.dcm"
    mask = make_mask(read_image(tmp_path / "CT"))
    write_labels(mask, path, format="rtstruct", append_to=original if is_appended else None)
    with pytest.warns(UserWarning, match="left out 'Tumour', as unapproved predictions"):
        assert load_sizes() == {"Liver": 72}
    with pytest.warns(UserWarning, match="not approved: 'Tumour'"):
        assert load_sizes(structures=["Tumour"]) == {"Tumour": 32}
    dataset = pydicom.dcmread(path)
    dataset.ApprovalStatus = "APPROVED"
    dataset.save_as(path)
    assert load_sizes() == {"Liver": 72, "Tumour": 32}


def test_load_cases_warns_of_other_software_predictions(tmp_path, save_series, save_rtstruct):
    def mark_automatic(dataset):
        dataset.ApprovalStatus = "UNAPPROVED"
        dataset.StructureSetROISequence[0].ROIGenerationAlgorithm = "AUTOMATIC"

    series = save_series(tmp_path / "CT", BLANK)
    regions = REGIONS | {"Drawn": [(4, SQUARE)]}
    path = save_rtstruct(tmp_path / "RS.dcm", series, regions, edit=mark_automatic)
    with pytest.warns(UserWarning, match=r"RS\.dcm .* not approved: 'Liver'\."):
        assert len(load_cases([tmp_path / "CT"], [path])[1][0].values) == 2
