"""DICOM at any depth, and beside other formats."""

import numpy as np
import pytest

from sksegment.io import find_cases, find_layout

pytest.importorskip("pydicom")
BLANK = np.zeros((3, 4, 4), "u2")


@pytest.mark.filterwarnings("ignore:Left out .* beside a DICOM series")  # find_cases skips masks.
@pytest.mark.parametrize(
    ("series", "masks", "expected_first"),
    [
        ("p#/DICOM", "d/p#/Ground/i0.png d/p#/Ground/i1.png d/p#/Ground/i2.png", "p1 p1 3*i0"),
        ("p#/ct", "d/p#/drawn/1.png d/p#/drawn/2.png d/p#/drawn/3.png", "p1 p1 3*1"),
        ("p#", "d/p#/liver.nii d/p#/spleen.nii", "p1 p1 liver=liver,spleen=spleen"),
        ("p#/CT", "d/p#/converted.nii d/p#/mask.nii", "p1 p1 mask"),
        ("p#", "d/labels/p#.nii", "p1 p1 p1"),
        ("images/p#", "d/labels/p#.nii", "p1 p1 p1"),
        ("collection/p#/study/series", "d/masks/p#.nii", "p1 p1 p1"),
    ],
)
def test_find_layout_dicom_with_masks_in_other_formats(
    series, masks, expected_first, make_tree, format_pairs, tmp_path, save_series
):
    for number in "12":
        save_series(tmp_path / "d" / series.replace("#", number), BLANK, PatientID=number)
    make_tree(masks)
    assert format_pairs("d")[0] == expected_first
    assert list(find_cases("d")) == ["p1", "p2"]


def test_find_layout_labeled_studies_are_cases(tmp_path, save_series, save_rtstruct):
    for directory in ("p1/before", "p1/after", "p2/before", "p2/after"):
        series = save_series(tmp_path / directory / "CT", BLANK)
        save_rtstruct(tmp_path / directory / "RS.dcm", series, {"Cord": []})
    layout = find_layout(tmp_path, tmp_path)
    assert layout.patients == ["p1", "p1", "p2", "p2"]
    assert layout.cases[0][:3] == ("p1_after", tmp_path / "p1/after", tmp_path / "p1/after")


def test_find_layout_matches_separate_structure_sets(
    tmp_path, save_series, save_rtstruct, format_pairs
):
    for name in ("p1", "p2"):
        series = save_series(tmp_path / "scans" / name, BLANK)
        for kind in ("organs", "targets"):
            save_rtstruct(tmp_path / "sets" / f"{name}_{kind}.dcm", series, {kind: []})
    assert format_pairs(tmp_path / "scans", tmp_path / "sets")[0] == "p1 p1 p1_organs+p1_targets"
