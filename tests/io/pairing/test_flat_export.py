"""Series patterns, and directories that hold several patients' DICOM files."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydicom import filereader

from sksegment import read_image, write_image
from sksegment.io import (
    find_cases,
    find_layout,
    find_structure_set,
    load_cases,
    load_mask_pairs,
    source_files,
)

DESCRIPTIONS = ["T2 SPIR ax", "t1_tse_fs_tra", "AxFLAIR", "Rectum T10", "DWI", "DWI [ADC]"]
SQUARE = [(0.5, 0.5), (2.5, 0.5), (2.5, 2.5), (0.5, 2.5)]


def make_volume(value):
    return np.full((3, 4, 4), value, "u2")


@pytest.fixture(scope="module")
def patient(tmp_path_factory, save_series):
    directory = tmp_path_factory.mktemp("patient")
    for index, description in enumerate(DESCRIPTIONS):
        attributes = {"SeriesDescription": description, "SeriesNumber": 20 + index}
        save_series(directory, make_volume(index), prefix=f"{index}_", Modality="MR", **attributes)
    return directory


@pytest.mark.parametrize(
    ("series", "index"),
    [
        ("T2", 0),
        ("T1", 1),
        ("t1 TSE", 1),
        ("flair", 2),
        ("axflair", 2),
        ("*FS*tra", 1),
        ("t? spir*", 0),
        ("dwi", 4),
        ("*[adc]", 5),
        ("PD|flair|T2", 2),
        (23, 3),
    ],
)
def test_read_image_series_pattern(patient, series, index):
    assert read_image(patient, series=series).array.max() == index


@pytest.mark.parametrize(("series", "count"), [(2, 0), ("CT", 0), ("", 0), ("_", 0), ("t*", 2)])
def test_read_image_series_pattern_without_unique_match(patient, series, count):
    with pytest.raises(ValueError, match=f"holds {count} series that match.*T2 SPIR ax"):
        read_image(patient, series=series)


@pytest.fixture
def export(tmp_path, save_series, save_rtstruct):
    directory = tmp_path / "export" / "DICOM"
    patients = {"p1": "T2 SPIR ax", "p2": "t2_tse_fs_tra", "../p3": "eT2W"}
    for index, (patient_id, description) in enumerate(patients.items(), start=1):
        for value, text in ((index, description), (100, "T1")):
            attributes = {"PatientID": patient_id, "SeriesDescription": text}
            prefix = f"IM{index}{value}_"
            series = save_series(directory, make_volume(value), prefix=prefix, **attributes)
            if value == index:
                save_rtstruct(
                    directory / f"RS{4 - index}",
                    series,
                    {"Cord": [(index - 1, SQUARE)]},
                    edit=lambda dataset, text=patient_id: setattr(dataset, "PatientID", text),
                )
    return directory


@pytest.mark.parametrize("is_nested", [False, True])
def test_find_cases_groups_flat_export_by_patient(export, is_nested):
    cases = find_cases(export.parent if is_nested else export, series="t2")
    assert {name: read_image(source).array.max() for name, source in cases.items()} == {
        "p1": 1,
        "p2": 2,
        "___p3": 3,
    }
    assert len(source_files(cases["p2"])) == 7
    assert find_structure_set(read_image(cases["p1"])) == export / "RS3"
    with pytest.raises(ValueError, match=r"holds 2 series.*--series"):
        read_image(find_cases(export)["p1"])


def test_load_cases_flat_export_uses_referenced_series(export):
    assert "DICOM" in str(find_layout(export, export))
    for scan, mask in zip(*load_cases(export, export), strict=True):
        expected = np.zeros(scan.shape)
        expected[1:3, 1:3, scan.array.max() - 1] = 1
        assert_array_equal(mask.array, expected)


def test_load_mask_pairs_flat_export_reads_grow_linearly(tmp_path, save_series, monkeypatch):
    def count_reads(patient_count):
        export, masks = tmp_path / f"export{patient_count}", tmp_path / f"masks{patient_count}"
        for index in range(patient_count):
            save_series(export, make_volume(1), prefix=f"{index}_", PatientID=f"p{index}")
        for name, source in find_cases(export).items():
            mask = read_image(source)
            write_image(mask, export / f"RS_{name}.dcm", format="rtstruct")
            write_image(mask, masks / f"{name}.nii")
        with monkeypatch.context() as patch:
            patch.setattr(filereader, "read_partial", spy := Mock(wraps=filereader.read_partial))
            sizes = [pair[-1].array.sum() for pair in load_mask_pairs(masks, export)]
        assert sizes == [48] * patient_count
        return spy.call_count

    with pytest.warns(UserWarning, match="not approved"):
        assert count_reads(8) <= 4.2 * count_reads(2)


def test_find_cases_flat_export_rejects_damaged_file(export):
    (export / "damaged.dcm").write_text("no header")
    with pytest.raises(ValueError, match=r"damaged\.dcm is damaged"):
        find_cases(export)


def test_find_cases_flat_export_names_stay_distinct(tmp_path, save_series):
    for index, patient_id in enumerate(["a/b", "A_B", ""]):
        save_series(tmp_path, make_volume(index), prefix=f"{index}_", PatientID=patient_id)
    assert len({name.casefold() for name in find_cases(tmp_path)}) == 3
