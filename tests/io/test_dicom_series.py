"""DICOM series."""

import copy
import shutil

import imagecodecs
import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid

from sksegment import read_image, read_labels
from sksegment.io import find_cases

VALUES = np.random.default_rng(0).integers(-1000, 2000, (5, 32, 36), "i2")
OBLIQUE = {"cosines": (0.8, 0.6, 0, 0, 0, -1), "step": (1.2, -1.6, 0)}


@pytest.mark.parametrize("geometry", [{}, {"step": (0, 0, -2.5)}, OBLIQUE])
def test_read_image_dicom_matches_itk(tmp_path, save_series, geometry):
    save_series(tmp_path, VALUES, RescaleSlope=1, RescaleIntercept=-1024, **geometry)
    itk_image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    image = read_image(tmp_path)
    assert_array_equal(image.array.T, sitk.GetArrayFromImage(itk_image))
    assert image.array.dtype == np.int16
    for index in [(0, 0, 0), (35, 0, 0), (0, 31, 0), (0, 0, 4)]:
        point = nibabel.affines.apply_affine(image.affine, index) * [-1, -1, 1]
        assert_allclose(point, itk_image.TransformIndexToPhysicalPoint(index), atol=1e-5)


def test_read_image_keeps_gantry_tilt(tmp_path, save_series):
    slices = save_series(tmp_path, VALUES, cosines=(1, 0, 0, 0, 0.96, -0.28))
    affine = read_image(tmp_path).affine
    for index, dataset in enumerate(slices):
        point = nibabel.affines.apply_affine(affine, (0, 10, index)) * [-1, -1, 1]
        assert_allclose(point, np.add(dataset.ImagePositionPatient, [0, 4.8, -1.4]))


def test_read_image_rescales_each_slice(tmp_path, save_series):
    slopes, intercepts = np.array([1, 0.37, 900, 1, 1e-3]), np.array([0, 0, 0.5, 32000, -1])

    def set_rescaling(dataset, index):
        dataset.RescaleSlope, dataset.RescaleIntercept = slopes[index], intercepts[index]

    save_series(tmp_path, VALUES, edit=set_rescaling)
    assert_allclose(read_image(tmp_path).array, VALUES.T * slopes + intercepts, rtol=1e-6)


@pytest.mark.parametrize("syntax", [uid.RLELossless, "deflate"])
def test_read_image_dicom_compressed_by_pydicom(tmp_path, save_series, syntax):
    def compress_slice(dataset, index):
        if syntax == "deflate":
            dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        else:
            dataset.compress(syntax)

    values = np.tile(VALUES, (1, 4, 4))
    save_series(tmp_path, values, edit=compress_slice)
    assert_array_equal(read_image(tmp_path).array.T, values)


@pytest.mark.parametrize("dtype", ["i2", "u2"])
@pytest.mark.parametrize("syntax", [uid.JPEGLSLossless, uid.HTJ2KLossless])
def test_read_image_dicom_compressed_by_imagecodecs(tmp_path, save_series, syntax, dtype):
    values = (np.tile(VALUES, (1, 8, 8)).astype(int) - 500 * (dtype == "i2")).astype(dtype)

    def compress_slice(dataset, index):
        if syntax == uid.JPEGLSLossless:  # JPEG-LS has no signed samples.
            data = imagecodecs.jpegls_encode(values[index].view("u2"))
        else:
            data = imagecodecs.htj2k_encode(values[index], reversible=True)
        dataset.PixelData = pydicom.encaps.encapsulate([data])
        dataset.file_meta.TransferSyntaxUID = syntax

    save_series(tmp_path, values, edit=compress_slice)
    assert_array_equal(read_image(tmp_path).array.T, values)


@pytest.mark.parametrize(
    ("compressor", "syntax"), [("JPEG", uid.JPEGLosslessSV1), ("JPEG2000", uid.JPEG2000Lossless)]
)
@pytest.mark.parametrize("dtype", ["i2", "u2"])
def test_read_image_dicom_compressed_by_gdcm(tmp_path, compressor, syntax, dtype):
    values = VALUES[:1].astype(dtype)
    sitk.WriteImage(sitk.GetImageFromArray(values), tmp_path / "a.dcm", True, compressor=compressor)
    assert pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID == syntax
    assert_array_equal(read_image(tmp_path).array.T, values[0])


@pytest.mark.parametrize(
    ("syntax", "bits"), [(uid.JPEGBaseline8Bit, 8), (uid.JPEGExtended12Bit, 12)]
)
def test_read_image_dicom_lossy_jpeg(tmp_path, save_series, syntax, bits):
    values = np.linspace(0, 2**bits - 1, VALUES.size).reshape(VALUES.shape)
    values = values.astype("u1" if bits == 8 else "u2")

    def compress_slice(dataset, index):
        data = imagecodecs.jpeg8_encode(values[index], level=95, bitspersample=bits)
        dataset.PixelData = pydicom.encaps.encapsulate([data])
        dataset.BitsStored, dataset.HighBit = bits, bits - 1
        dataset.file_meta.TransferSyntaxUID = syntax

    save_series(tmp_path, values, edit=compress_slice)
    assert_allclose(read_image(tmp_path).array.T, values.astype(int), atol=3)


def test_read_image_ignores_other_dicom_objects(tmp_path, save_series, save_rtstruct):
    slices = save_series(tmp_path / "study" / "CT", VALUES)
    save_rtstruct(tmp_path / "RS.dcm", slices, {})
    save_series(tmp_path, VALUES[:2], prefix="dose", SOPClassUID=uid.RTDoseStorage)
    scout = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], **OBLIQUE}
    save_series(tmp_path, VALUES[:1], prefix="scout", **scout)
    same = {"SeriesInstanceUID": slices[0].SeriesInstanceUID}
    save_series(tmp_path, VALUES[:1, :9], prefix="inner", **scout, **same)
    for name in ("notes.txt", "._IM0.dcm", "Thumbs.db"):
        (tmp_path / name).write_text("clutter")
    (tmp_path / "voxels.raw").write_bytes(np.full(500, 8, "<i2").tobytes())
    with pytest.warns(UserWarning, match="inner0 left out"):
        assert_array_equal(read_image(tmp_path).array.T, VALUES)


def test_read_image_lists_and_selects_series(tmp_path, save_series):
    save_series(tmp_path, VALUES, SeriesDescription="Plain")
    attributes = {"SeriesNumber": 7, "SeriesDescription": "Late phase", "Modality": "MR"}
    other = save_series(tmp_path, VALUES + 1, prefix="B", **attributes)
    for series in (None, "missing"):
        with pytest.raises(ValueError, match=r"--series.*7.*Late phase.*Plain.*5 files"):
            read_image(tmp_path, series=series)
    for series in (7, "7", "late phase", "MR", other[0].SeriesInstanceUID):
        assert_array_equal(read_image(tmp_path, series=series).array.T, VALUES + 1)
    (image,) = map(read_image, find_cases(tmp_path, series=2).values())
    assert_array_equal(image.array.T, VALUES)


def test_find_cases_merges_series_of_one_study(tmp_path, save_series, save_rtstruct):
    patient, study = tmp_path / "p1", {"StudyInstanceUID": "1.2.3"}
    ct = save_series(patient / "CT", VALUES, **study)
    mr = save_series(patient / "MR", VALUES + 1, Modality="MR", **study)
    with pytest.raises(ValueError, match="2 series; choose one with --series"):
        read_image(find_cases(patient)["p1"])
    assert_array_equal(read_image(find_cases(patient, series="MR")["p1"]).array.T, VALUES + 1)
    # Series that each have their own labels, as the phases of a 4D CT may, are cases.
    for name, series in {"CT": ct, "MR": mr}.items():
        save_rtstruct(patient / name / "RS.dcm", series, {"Cord": []})
    assert list(find_cases(patient)) == ["CT", "MR"]


@pytest.mark.parametrize("other", [{"PatientID": "other"}, {"StudyInstanceUID": "1.2.4"}])
def test_find_cases_separates_patients_and_studies(other, tmp_path, save_series):
    save_series(tmp_path / "a", VALUES, StudyInstanceUID="1.2.3")
    save_series(tmp_path / "b", VALUES, **{"StudyInstanceUID": "1.2.3"} | other)
    assert list(find_cases(tmp_path)) == ["a", "b"]


@pytest.mark.parametrize("count", [4, 5, 40])
def test_read_image_rejects_missing_dicom_slice(tmp_path, save_series, count):
    slices = save_series(tmp_path, np.zeros((count, 4, 4), "u2"))
    slices[2].filename.unlink()
    with pytest.raises(ValueError, match=rf"{slices[1].filename.name} and .* gap of 5 mm"):
        read_image(tmp_path)


def test_read_image_rejects_duplicates_and_mixed_stacks(tmp_path, save_series):
    slices = save_series(tmp_path, VALUES)
    shutil.copy(slices[2].filename, tmp_path / "copy")
    with pytest.raises(ValueError, match="copy are duplicates"):
        read_image(tmp_path)
    (tmp_path / "copy").unlink()
    for change, cause in [
        ({"PixelSpacing": [0.6, 0.8]}, "pixel spacing"),
        ({"ImageOrientationPatient": [0, 1, 0, 1, 0, 0]}, "orientation"),
        ({"ImagePositionPatient": [-5, 20, 10]}, "not evenly spaced"),
        ({"ImagePositionPatient": None}, "no positions"),
        ({"Rows": 16}, "differ in size"),
    ]:
        modified = copy.deepcopy(slices[2])
        modified.update(change)
        modified.save_as(slices[2].filename, enforce_file_format=True)
        with pytest.raises(ValueError, match=cause):
            read_image(tmp_path)


def test_read_image_accepts_rounded_positions(tmp_path, save_series):
    def round_position(dataset, index):
        dataset.ImagePositionPatient[2] = round(0.625 * index, 1)

    save_series(tmp_path, np.zeros((9, 4, 4), "u2"), edit=round_position)
    assert_allclose(read_image(tmp_path).spacing, [0.8, 0.5, 0.625])


@pytest.mark.parametrize("end_offset", [0, 140, 400, 700, -100])
def test_read_image_rejects_truncated_end_slice(tmp_path, save_series, end_offset):
    file = save_series(tmp_path, VALUES)[-1].filename
    file.write_bytes(file.read_bytes()[:end_offset])
    with pytest.raises(ValueError, match=file.name):
        read_image(file.rename(file.with_suffix(".dcm")).parent)


def test_read_image_rejects_oversized_dicom(tmp_path, save_series):
    save_series(tmp_path, VALUES, edit=lambda d, _: d.update({"Rows": 60000, "Columns": 60000}))
    with pytest.raises(ValueError, match="over the limit"):
        read_image(tmp_path)


def test_read_image_dicom_without_preamble(tmp_path, save_series):
    for dataset in save_series(tmp_path, VALUES):
        bare = pydicom.Dataset(dict(dataset.items()))
        bare.save_as(dataset.filename, implicit_vr=True, little_endian=True)
    assert_array_equal(read_image(tmp_path).array.T, VALUES)


def test_read_image_enhanced_multi_frame(tmp_path, save_series, save_enhanced):
    classic = save_series(tmp_path / "classic", VALUES, **OBLIQUE)
    image = read_image(save_enhanced(tmp_path / "a.dcm", classic))
    expected = read_image(tmp_path / "classic")
    assert_array_equal(image.array, expected.array)
    assert_allclose(image.affine, expected.affine)


def test_read_labels_png_mask_of_radiograph(tmp_path, save_series):
    def remove_position(dataset, index):
        del dataset.ImagePositionPatient, dataset.ImageOrientationPatient
        dataset.PhotometricInterpretation = "MONOCHROME1"

    values = VALUES[:2, :, :32].astype("u1")
    save_series(tmp_path / "images", values, edit=remove_position)
    cases = find_cases(tmp_path / "images")
    assert list(cases) == ["IM0", "IM1"]
    image = read_image(cases["IM0"])
    assert image.spacing == (0.8, 0.5)
    assert_array_equal(image.array.T, 255 - values[0])
    PIL.Image.fromarray(values[0] > 99).save(tmp_path / "mask.png")
    assert_array_equal(read_labels(tmp_path / "mask.png", image).array, image.array < 156)
