"""Unspecified geometry is completed from the training set's, or else rejected."""

import warnings

import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from numpy.testing import assert_array_equal

from sksegment import Image, ImagePreprocessor, read_image, write_image
from sksegment.persistence._migrations._table import migrate_state

PIXELS = np.random.default_rng(0).integers(1, 255, (12, 16), dtype=np.uint8)
VOLUME = np.random.default_rng(0).integers(1, 255, (8, 10, 6), dtype=np.uint8)
LPS = np.diag([-4, -4, 2.5, 1])


def make_png(directory):
    PIL.Image.fromarray(PIXELS).save(directory / "a.png")
    return read_image(directory / "a.png")


def make_dicom(directory, **tags):
    dataset = pydicom.Dataset()
    dataset.update({"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage, **tags})
    dataset.set_pixel_data(PIXELS, "MONOCHROME2", 8)
    dataset.save_as(directory / "a.dcm", enforce_file_format=True)
    return read_image(directory / "a.dcm")


def make_sagittal_dicom(directory):
    position_tags = {
        "ImagePositionPatient": [1, 2, 3],
        "ImageOrientationPatient": [0, 1, 0, 0, 0, -1],
    }
    return make_dicom(directory, PixelSpacing=[0.3, 0.2], **position_tags)


def make_calibrated_tiff(directory):
    tifffile.imwrite(directory / "a.tif", PIXELS, resolution=(50, 50), resolutionunit="centimeter")
    return read_image(directory / "a.tif")


def make_itk_nifti(directory):
    sitk.WriteImage(sitk.GetImageFromArray(PIXELS), directory / "a.nii")
    return read_image(directory / "a.nii")


def make_converted_dicom(directory):
    write_image(make_dicom(directory), directory / "b.png")
    return read_image(directory / "b.png")


def make_nifti(directory, affine=LPS):
    nibabel.save(nibabel.Nifti1Image(VOLUME, affine), directory / "b.nii")
    return read_image(directory / "b.nii")


def as_format_1(preprocessor):
    vars(preprocessor).update(migrate_state(ImagePreprocessor, vars(preprocessor), 1))
    return preprocessor


@pytest.mark.filterwarnings("ignore:.*specifies")
@pytest.mark.parametrize("make_unoriented", [make_png, make_dicom, make_converted_dicom])
@pytest.mark.parametrize(
    "make_other", [make_png, make_dicom, make_sagittal_dicom, make_calibrated_tiff, make_itk_nifti]
)
def test_prepare_2d_image_is_format_independent(tmp_path, make_unoriented, make_other):
    pair = [make_unoriented(tmp_path), make_other(tmp_path)]
    for training in (pair[:1], pair[1:], pair):
        first, second = map(ImagePreprocessor().fit(training).prepare, pair)
        assert_array_equal(first.array, second.array)
        assert first.spacing == pytest.approx(second.spacing)


def test_prepare_dicom_keeps_row_order_for_array_model(tmp_path):
    prepared = (
        ImagePreprocessor(normalization=None).fit([Image(PIXELS)]).prepare(make_dicom(tmp_path))
    )
    assert_array_equal(prepared.array, PIXELS)


def test_prepare_warns_of_assumed_spacing_and_restore_omits_it(tmp_path):
    preprocessor = ImagePreprocessor().fit([make_calibrated_tiff(tmp_path)])
    scan = make_png(tmp_path)
    with pytest.warns(UserWarning, match=r"a\.png specifies no spacing.*0\.2 x 0\.2 mm.*--spacing"):
        prepared = preprocessor.prepare(scan)
    blocks = [(np.s_[0:12, 0:16], np.stack([-prepared.array, prepared.array], axis=-1))]
    mask, _ = preprocessor.restore(blocks, scan, np.array([0, 1]))
    assert_array_equal(mask.array, prepared.array > 0)
    assert not mask.has_spacing
    with warnings.catch_warnings(action="error"):
        assert preprocessor.prepare(scan.with_geometry(spacing=0.4)).shape == (24, 32)


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.nii"])
def test_prepare_rejects_unoriented_volume_until_specified(tmp_path, name):
    oriented = make_nifti(tmp_path)
    np.save(tmp_path / "a.npy", VOLUME)
    tifffile.imwrite(tmp_path / "a.tif", VOLUME.T)
    nibabel.save(nibabel.Nifti1Image(VOLUME, None), tmp_path / "a.nii")
    unoriented = read_image(tmp_path / name)
    preprocessor = ImagePreprocessor().fit([oriented])
    for attempt in (
        lambda: preprocessor.prepare(unoriented),
        lambda: ImagePreprocessor().fit([oriented, unoriented]),
        lambda: ImagePreprocessor().fit([unoriented]).prepare(oriented),
    ):
        with pytest.raises(ValueError, match="--orientation"):
            attempt()
    with pytest.warns(UserWarning, match="specifies no spacing"):
        actual = preprocessor.prepare(
            unoriented.with_geometry(orientation="SPL" if "tif" in name else "LPS")
        )
    assert_array_equal(actual.array, preprocessor.prepare(oriented).array)


@pytest.mark.parametrize("affine", [np.diag([2, 2, 2, 1]), LPS])
def test_prepare_rejects_3d_array_for_oriented_model(tmp_path, affine):
    oriented, scan = make_nifti(tmp_path, affine), Image(VOLUME, spacing=2)
    with pytest.raises(ValueError, match="with_geometry"):
        ImagePreprocessor().fit([oriented]).prepare(scan)
    with pytest.raises(ValueError, match="with_geometry"):
        ImagePreprocessor().fit([oriented, scan])


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_prepare_accepts_array_if_training_files_are_saved_arrays(tmp_path, name):
    scan = Image(VOLUME, spacing=2)
    write_image(scan, tmp_path / name)
    saved = read_image(tmp_path / name)
    preprocessor = ImagePreprocessor(normalization=None).fit([saved])
    assert_array_equal(preprocessor.prepare(scan).array, preprocessor.prepare(saved).array)
    assert_array_equal(preprocessor.prepare(scan).array, VOLUME)
    with pytest.raises(ValueError, match="with_geometry"):
        ImagePreprocessor().fit([saved, make_nifti(tmp_path, np.diag([2, 2, 2, 1]))]).prepare(scan)


def test_prepare_array_model_never_reorders_a_volume(tmp_path):
    preprocessor = ImagePreprocessor(normalization=None).fit([Image(VOLUME)])
    for scan in (Image(VOLUME), Image(VOLUME, affine=np.eye(4))):
        assert_array_equal(preprocessor.prepare(scan).array, VOLUME)
    with pytest.raises(ValueError, match=r"b\.nii specifies the orientation LPS"):
        preprocessor.prepare(make_nifti(tmp_path))


def test_prepare_format_2_array_model_reorients_to_ras():
    preprocessor = ImagePreprocessor(normalization=None).fit([Image(VOLUME)])
    preprocessor.conventions_["is_ras"] = True
    scan = Image(VOLUME, affine=np.diag([-1, 1, 1, 1]))
    assert_array_equal(preprocessor.prepare(scan).array, VOLUME[::-1])


def test_conform_completes_missing_slice_spacing(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME, resolution=(50, 50), resolutionunit="centimeter")
    preprocessor = ImagePreprocessor().fit([Image(VOLUME, (0.9, 0.3, 0.3))])
    assert preprocessor.conform(read_image(tmp_path / "a.tif")).spacing == pytest.approx(
        (0.9, 0.2, 0.2)
    )


def test_prepare_gray_rgb_image_keeps_three_channels(tmp_path):
    PIL.Image.fromarray(PIXELS).convert("RGB").save(tmp_path / "a.png")
    gray = read_image(tmp_path / "a.png")
    color = Image(np.dstack([PIXELS, PIXELS, 255 - PIXELS]), channel_axis=-1)
    prepared = ImagePreprocessor(normalization=None).fit([gray, color]).prepare(gray)
    assert_array_equal(prepared.array, np.dstack([PIXELS] * 3))


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({"photometric": "miniswhite"}, 1),
        ({"colormap": np.arange(768, dtype="u2").reshape(3, 256) * 80}, 1),
        ({"resolution": (400, 400)}, 25.4 / 400),
        *(({"extratags": [(274, "H", 1, orientation, True)]}, 1) for orientation in range(2, 9)),
    ],
)
def test_prepare_format_1_model_reads_tiff_as_stored(tmp_path, options, spacing):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    legacy = as_format_1(ImagePreprocessor(normalization=None).fit([Image(PIXELS, spacing)]))
    assert_array_equal(legacy.prepare(read_image(tmp_path / "a.tif")).array, PIXELS)


def test_prepare_format_1_model_reads_dicom_transposed_without_nominal_spacing(tmp_path):
    legacy = as_format_1(ImagePreprocessor(normalization=None).fit([Image(PIXELS)]))
    scan = make_dicom(tmp_path, NominalScannedPixelSpacing=[0.1, 0.1])
    assert_array_equal(legacy.prepare(scan).array, PIXELS.T[::-1, ::-1])
