"""The codes, colours and dimension organisation of written SEG objects."""

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sksegment import read_image, read_labels, write_image
from sksegment.core import Segmentation, StructureInfo
from sksegment.io._formats._dicom._colors import convert_lab_to_rgb, convert_rgb_to_lab

LEFT, RIGHT, TISSUE, ANATOMY = "7771000", "24028007", "85756007", "91723000"
EXPECTED_CODES = {
    "liver": (ANATOMY, "10200004", None),
    "Brainstem": (ANATOMY, "119238007", None),
    "SpinalCord": (ANATOMY, "2748008", None),
    "Parotid_L": (ANATOMY, "45289007", LEFT),
    "RightParotid": (ANATOMY, "45289007", RIGHT),
    "kidney right": (ANATOMY, "64033007", RIGHT),
    "Lungs": (ANATOMY, "39607008", None),
    "Bowel_Small": (ANATOMY, "30315005", None),
    "OpticNrv_R": (ANATOMY, "18234004", RIGHT),
    "Atrium_L": (ANATOMY, "82471001", None),
    "tumour": ("49755003", "108369006", None),
    **dict.fromkeys(
        ["SpinalCord_PRV", "Lung-GTV", "Lung L R", "Ventricle", "L", "Label 3"],
        (TISSUE, TISSUE, None),
    ),
}
colors = st.tuples(*[st.integers(0, 255)] * 3)


@pytest.fixture
def scan(tmp_path, save_series):
    save_series(tmp_path / "scan", np.zeros((6, 5, 7), "u2"), IssuerOfPatientID="Site")
    return read_image(tmp_path / "scan")


def write_and_read(mask, directory):
    write_image(mask, directory / "a.dcm", format="seg")
    return pydicom.dcmread(directory / "a.dcm")


def get_code_values(segment):
    (kind,) = segment.SegmentedPropertyTypeCodeSequence
    modifiers = kind.get("SegmentedPropertyTypeModifierCodeSequence")
    category = segment.SegmentedPropertyCategoryCodeSequence[0].CodeValue
    return category, kind.CodeValue, modifiers and modifiers[0].CodeValue


def test_write_image_seg_codes_common_organs(tmp_path, scan):
    mask = scan.with_array(np.ones(scan.shape, "u1"), dict(enumerate(EXPECTED_CODES, start=1)))
    segments = write_and_read(mask, tmp_path).SegmentSequence
    assert {s.SegmentLabel: get_code_values(s) for s in segments} == EXPECTED_CODES


def test_write_image_seg_prefers_stored_codes(tmp_path, scan):
    info = StructureInfo("Kidney_L", codes={"type": ("123", "99LOCAL", "Transplant")})
    dataset = write_and_read(Segmentation(scan, np.ones(scan.shape, "u1"), {1: info}), tmp_path)
    assert get_code_values(dataset.SegmentSequence[0]) == (TISSUE, "123", None)
    assert dataset.IssuerOfPatientID == "Site"


def test_write_image_seg_indexes_segments_then_positions(tmp_path, scan):
    values = np.zeros(scan.shape, "u1")
    values[0, 0, [1, 4]], values[1, 1, [2, 4]] = 2, 3
    dataset = write_and_read(scan.with_array(values, {1: "a", 2: "b", 3: "c"}), tmp_path)
    pointers = [item.DimensionIndexPointer for item in dataset.DimensionIndexSequence]
    assert pointers == [0x0062000B, 0x00200032]
    assert "DimensionOrganizationType" not in dataset
    assert [
        (
            group.SegmentIdentificationSequence[0].ReferencedSegmentNumber,
            group.PlanePositionSequence[0].ImagePositionPatient[2],
            *group.FrameContentSequence[0].DimensionIndexValues,
        )
        for group in dataset.PerFrameFunctionalGroupsSequence
    ] == [(2, 7.5, 1, 1), (2, 15, 1, 3), (3, 10, 2, 2), (3, 15, 2, 3)]
    np.testing.assert_array_equal(read_labels(tmp_path / "a.dcm", scan).array, values)


@given(colors)
def test_convert_rgb_to_lab_round_trip(color):
    assert convert_lab_to_rgb(convert_rgb_to_lab(color)) == color


@given(colors)
def test_convert_rgb_to_lab_matches_highdicom(color):
    expected = pytest.importorskip("highdicom").color.CIELabColor.from_rgb(*color).value
    np.testing.assert_allclose(convert_rgb_to_lab(color), expected, atol=10)
