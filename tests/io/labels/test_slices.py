"""Masks with a file for each slice, and series whose slices are unevenly spaced."""

import numpy as np
import PIL.Image
import pydicom
import pytest
from numpy.testing import assert_array_equal

from sksegment import read_image, read_labels, write_image
from sksegment.io import Slices, mask_path
from sksegment.metrics import dice, volumes

BLANK = np.zeros((5, 7, 9), "u2")
LABELS = np.uint8(255 * (np.random.default_rng(0).random(BLANK.shape) < 0.3))


def save_slices(directory, stems, modes="L"):
    directory.mkdir()
    for index, (stem, plane) in enumerate(zip(stems, LABELS, strict=False)):
        PIL.Image.fromarray(plane).convert(modes[index % len(modes)]).save(
            directory / f"{stem}.png"
        )
    return directory


def test_read_labels_stacks_slices_of_any_bit_depth(tmp_path):
    directory = save_slices(tmp_path / "a", [f"z{n}" for n in range(8, 13)], ["1", "L", "RGB"])
    for source in (directory, Slices(tuple(directory / f"z{n}.png" for n in range(8, 13)))):
        assert_array_equal(read_labels(source).array, LABELS)


@pytest.mark.parametrize("prefix", ["IM", "mask_"])
def test_read_labels_matches_slices_by_name_or_number(tmp_path, save_series, prefix):
    series = save_series(tmp_path / "CT", BLANK)
    directory = save_slices(tmp_path / "masks", [f"{prefix}{s.InstanceNumber}" for s in series])
    labels = read_labels(directory, tmp_path / "CT")
    assert_array_equal(labels.array.T, LABELS)
    write_image(labels, tmp_path / "a.nii")
    assert dice([directory], [tmp_path / "a.nii"]) == 1


def test_read_labels_rejects_ambiguous_slice_order(tmp_path, save_series):
    save_series(tmp_path / "CT", BLANK)
    with pytest.raises(ValueError, match="name them after the slices' files"):
        read_labels(save_slices(tmp_path / "masks", range(20, 25)), tmp_path / "CT")


def test_read_labels_numbered_structures_are_not_slices(tmp_path, save_nifti):
    for number in (1, 2):
        save_nifti(tmp_path / f"rib_{number}.nii", LABELS)
    assert read_labels(tmp_path).label_names == {1: "rib_1", 2: "rib_2"}


@pytest.mark.parametrize("format", ["rtstruct", "seg"])
def test_write_image_dicom_on_uneven_slices(tmp_path, save_series, format):
    z_positions = [0, 2, 4, 8, 12]

    def set_position(dataset, index):
        dataset.ImagePositionPatient = [0, 0, z_positions[index]]

    save_series(tmp_path / "CT", BLANK, edit=set_position, spacing=(1, 1))
    mask = read_image(tmp_path / "CT").with_array(LABELS.T)
    assert mask_path(tmp_path / "CT", tmp_path).suffix == ".dcm"
    write_image(mask, tmp_path / "a.dcm", format=format)
    reloaded = read_labels(tmp_path / "a.dcm", tmp_path / "CT")
    assert_array_equal(reloaded.array, mask.array)
    assert volumes(reloaded)[255] == pytest.approx((LABELS > 0).sum(axis=(1, 2)) @ [2, 2, 3, 4, 4])
    written = pydicom.dcmread(tmp_path / "a.dcm").iterall()
    keywords = ("ContourData", "ImagePositionPatient")
    assert {item.value[2] for item in written if item.keyword in keywords} == set(z_positions)
    with pytest.warns(UserWarning, match="unevenly spaced"):
        write_image(mask, tmp_path / "a.nii")
