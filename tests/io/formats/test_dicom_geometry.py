"""Series that are not one even stack, and 2D images with their spacing in rarer tags."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal

from sksegment import read_image, write_image
from sksegment.io import mask_path

VALUES = np.random.default_rng(0).integers(0, 4, (7, 6, 9)).astype("u2")


def make_item(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def make_position_editor(z_positions, numbers=range(7)):
    def set_position(dataset, index):
        dataset.ImagePositionPatient[2] = z_positions[index]
        dataset.InstanceNumber = numbers[index]

    return set_position


def test_read_image_keeps_uneven_slice_positions(tmp_path, save_series):
    z_positions = [0, 2, 4, 6, 10, 14, 18]
    save_series(tmp_path / "ct", VALUES, edit=make_position_editor(z_positions))
    image = read_image(tmp_path / "ct")
    assert_array_equal(image.array.T, VALUES)
    assert_allclose(image.affine[2, 2] * image.slice_positions + image.affine[2, 3], z_positions)
    assert mask_path(tmp_path / "ct", tmp_path).name == "ct.dcm"
    with pytest.warns(UserWarning, match="unevenly spaced"):
        write_image(image, tmp_path / "a.nii")
    assert_array_equal(read_image(tmp_path / "a.nii").slice_positions, image.slice_positions)


@pytest.mark.parametrize(
    "set_position",
    [
        make_position_editor([0, 2, 4, 8, 10, 12, 14]),
        make_position_editor([0, 2, 4, 6, 8, 10, 14]),
        make_position_editor([0, 2, 4, 8, 12, 14, 16], [1, 2, 3, 5, 7, 8, 9]),
    ],
)
def test_read_image_distinguishes_missing_from_uneven_slices(tmp_path, save_series, set_position):
    save_series(tmp_path, VALUES, edit=set_position)
    with pytest.raises(ValueError, match="gap of 4 mm where others have 2; add the missing"):
        read_image(tmp_path)


def test_read_image_skips_overview_with_warning(tmp_path, save_series):
    same = {"SeriesInstanceUID": save_series(tmp_path, VALUES)[0].SeriesInstanceUID}
    save_series(tmp_path, VALUES[:1, :4], prefix="side", cosines=(0, 1, 0, 0, 0, -1), **same)
    with pytest.warns(UserWarning, match="side0 left out"):
        assert_array_equal(read_image(tmp_path).array.T, VALUES)


def test_write_image_tilted_series_position_matches_itk(tmp_path, save_series):
    slices = save_series(tmp_path / "ct", VALUES, cosines=(1, 0, 0, 0, 0.96, 0.28))
    path = mask_path(tmp_path / "ct", tmp_path)
    write_image(read_image(tmp_path / "ct"), path)
    corner = sitk.ReadImage(path).TransformIndexToPhysicalPoint((0, 0, 6))
    assert_allclose(corner, np.array(slices[6].ImagePositionPatient, float))


def make_ultrasound_region(x, y, unit=3):
    units = {"PhysicalUnitsXDirection": unit, "PhysicalUnitsYDirection": 3}
    return make_item(PhysicalDeltaX=x, PhysicalDeltaY=y, **units)


@pytest.mark.parametrize(
    ("tags", "spacing"),
    [
        ({}, None),
        ({"PixelSpacing": [0, 0]}, None),
        ({"NominalScannedPixelSpacing": [0.1, 0.3]}, (0.3, 0.1)),
        ({"ImagePlanePixelSpacing": [0.4, 0.5]}, (0.5, 0.4)),
        (
            {
                "SequenceOfUltrasoundRegions": [
                    make_ultrasound_region(1, 1, 4),
                    make_ultrasound_region(0.02, -0.03),
                ]
            },
            (0.2, 0.3),
        ),
        (
            {
                "SequenceOfUltrasoundRegions": [
                    make_ultrasound_region(0.02, 0.02),
                    make_ultrasound_region(0.04, 0.04),
                ]
            },
            None,
        ),
    ],
)
def test_read_image_dicom_2d_spacing_tags(tmp_path, save_series, tags, spacing):
    def remove_position(dataset, index):
        del dataset.ImagePositionPatient, dataset.PixelSpacing
        dataset.update(tags)

    save_series(tmp_path, VALUES[:1], edit=remove_position)
    image = read_image(tmp_path)
    assert (image.has_spacing, image.has_orientation) == (spacing is not None, False)
    assert image.spacing == pytest.approx(spacing or (1, 1))


def test_read_image_inverts_monochrome1_after_modality_lut(tmp_path, save_series):
    table = np.array([0, 10, 100, 1000], "<u2")

    def add_table(dataset, index):
        dataset.PhotometricInterpretation = "MONOCHROME1"
        lut = make_item()
        lut.add_new("LUTDescriptor", "US", [4, 0, 16])
        lut.add_new("LUTData", "OW", table.tobytes())
        dataset.ModalityLUTSequence = [lut]

    save_series(tmp_path, VALUES, edit=add_table)
    assert_array_equal(read_image(tmp_path).array.T, 65535 - table[VALUES])


def test_read_image_monochrome1_slices_use_one_scale(tmp_path, save_series):
    def set_rescaling(dataset, index):
        dataset.update({"PhotometricInterpretation": "MONOCHROME1", "RescaleSlope": index + 1})

    save_series(tmp_path, VALUES, edit=set_rescaling)
    assert np.ptp(read_image(tmp_path).array.T + VALUES * np.arange(1, 8)[:, None, None]) == 0
