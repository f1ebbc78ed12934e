"""NIfTI, NRRD and MetaImage as other programs write them."""

import gzip

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal

from sksegment import read_image, read_labels, write_image

VALUES = np.arange(120, dtype="i2").reshape(4, 5, 6)
SHEARED = np.array([[1, 0.2, 0, 5], [0, 1.001, 0.3, -7], [0, 0, 2.5, 9], [0, 0, 0, 1]])


@pytest.mark.parametrize(("unit", "factor"), [("meter", 1e3), ("micron", 1e-3), ("unknown", 1)])
def test_read_image_nifti_units_round_trip(tmp_path, save_nifti, unit, factor):
    stored = nibabel.Nifti1Image(VALUES, SHEARED)
    stored.header.set_xyzt_units(unit)
    nibabel.save(stored, tmp_path / "a.nii")
    image = read_image(tmp_path / "a.nii")
    assert_allclose(image.affine[:3], SHEARED[:3] * factor, rtol=1e-6)
    write_image(image.with_array(VALUES > 9), tmp_path / "b.nii")
    reloaded = nibabel.load(tmp_path / "b.nii")
    assert reloaded.header.get_xyzt_units()[0] == unit
    assert_allclose(reloaded.affine, SHEARED, rtol=1e-6)
    # A mask saved with only the scan's affine states no unit.
    mask = read_labels(save_nifti(tmp_path / "c.nii", VALUES % 2, SHEARED), image)
    assert_array_equal(mask.array, VALUES % 2)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_read_image_prefers_sform_and_write_image_keeps_both_forms(tmp_path, kind, channels):
    stored = kind(VALUES, None)
    stored.set_qform(np.diag([-2, 3, 4, 1]), code=1)
    stored.set_sform(SHEARED, code=4)
    stored.header["descrip"] = b"a patient"
    nibabel.save(stored, tmp_path / "a.nii.gz")
    image = read_image(tmp_path / "a.nii.gz")
    assert_allclose(image.affine, SHEARED, rtol=1e-6)
    write_image(image.with_array(np.ones((*VALUES.shape, *channels))), tmp_path / "b.nii.gz")
    reloaded = nibabel.load(tmp_path / "b.nii.gz")
    assert type(reloaded) is kind
    assert reloaded.shape == (*VALUES.shape, *channels)
    assert (reloaded.header["qform_code"], reloaded.header["sform_code"]) == (1, 4)
    assert_array_equal(reloaded.get_qform(), stored.get_qform())
    assert_array_equal(reloaded.get_sform(), stored.get_sform())
    assert reloaded.header["descrip"] == b""


def test_write_image_changed_affine_replaces_forms(tmp_path, save_nifti):
    image = read_image(save_nifti(tmp_path / "a.nii", VALUES))
    image.affine = SHEARED
    write_image(image, tmp_path / "b.nii")
    assert_allclose(nibabel.load(tmp_path / "b.nii").affine, SHEARED, rtol=1e-6)


@pytest.mark.parametrize(
    ("stored", "shape", "n_channels"),
    [
        ((4, 5, 6, 1), (4, 5, 6), 1),
        ((4, 5, 1), (4, 5), 1),
        ((4, 5, 3), (4, 5, 3), 1),
        ((4, 5, 6, 2), (4, 5, 6), 2),
        ((4, 5, 1, 1, 3), (4, 5), 3),
    ],
)
def test_read_image_nifti_axes(tmp_path, save_nifti, stored, shape, n_channels):
    values = np.random.default_rng(0).random(stored)
    image = read_image(save_nifti(tmp_path / "a.nii", values))
    assert (image.shape, image.n_channels) == (shape, n_channels)
    assert_array_equal(image.array, values.squeeze())


def test_read_image_rgb_nifti_has_three_channels(tmp_path, save_nifti):
    rgb = np.arange(360).reshape(4, 5, 6, 3).astype("u1")
    stored = rgb.view([("R", "u1"), ("G", "u1"), ("B", "u1")])[..., 0]
    assert_array_equal(read_image(save_nifti(tmp_path / "a.nii", stored)).array, rgb)


def test_write_image_mask_of_scaled_scan_is_unscaled(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VALUES / 7, np.eye(4), dtype="i2"), tmp_path / "a.nii")
    image = read_image(tmp_path / "a.nii")
    assert_allclose(image.array, VALUES / 7, atol=1e-3)
    write_image(image.with_array(VALUES.astype("i8") % 3 * 300), tmp_path / "b.nii")
    reloaded = nibabel.load(tmp_path / "b.nii").dataobj
    assert (reloaded.slope, reloaded.inter, reloaded.dtype) == (1, 0, "i2")
    assert_array_equal(reloaded, VALUES % 3 * 300)


def test_read_labels_recovers_rescaled_values(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VALUES % 8.0, np.eye(4), dtype="u1"), tmp_path / "a.nii")
    assert (nibabel.load(tmp_path / "a.nii").get_fdata() % 1).any()
    assert_array_equal(read_labels(tmp_path / "a.nii").array, VALUES % 8)


def test_read_image_keeps_nan_and_reads_named_file(tmp_path, save_nifti):
    save_nifti(tmp_path / "a.nii", VALUES)
    path = save_nifti(tmp_path / "a.nii.gz", np.full((2, 2, 2), np.nan))
    assert np.isnan(read_image(path).array).all()


def test_read_image_big_endian_and_misnamed_nifti(tmp_path):
    stored = nibabel.Nifti1Image(
        VALUES, np.eye(4), nibabel.Nifti1Header(endianness=">"), dtype="i2"
    )
    (tmp_path / "a.nii.gz").write_bytes(stored.to_bytes())
    (tmp_path / "b.nii").write_bytes(gzip.compress(stored.to_bytes() + b"padding"))
    for name in ("a.nii.gz", "b.nii"):
        assert_array_equal(read_image(tmp_path / name).array, VALUES, strict=True)


@pytest.mark.parametrize(
    ("space", "signs"), [("RAS", [1, 1]), ("left-anterior-superior", [-1, 1]), ("LPS", [-1, -1])]
)
@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
def test_read_image_nrrd_spaces_and_encodings(tmp_path, space, signs, encoding):
    fields = {"space": space, "space directions": SHEARED[:3, :3].T, "space origin": SHEARED[:3, 3]}
    nrrd.write(str(tmp_path / "a.nrrd"), VALUES.astype(">i2"), fields | {"encoding": encoding})
    image = read_image(tmp_path / "a.nrrd")
    assert_array_equal(image.array, VALUES, strict=True)
    assert_allclose(image.affine, np.diag([*signs, 1, 1]) @ SHEARED)


@pytest.mark.parametrize(
    "fields",
    [
        {"space": "LPS", "space directions": np.diag([1, 2, 3]), "space units": ["microns"] * 3},
        {"spacings": [1, 2, 3], "units": ["um"] * 3},
    ],
)
def test_read_image_nrrd_in_microns(tmp_path, fields):
    nrrd.write(str(tmp_path / "a.nrrd"), VALUES, fields)
    image = read_image(tmp_path / "a.nrrd")
    assert_allclose(image.spacing, [0.001, 0.002, 0.003])
    write_image(image.with_array(VALUES > 9), tmp_path / "b.nrrd")
    assert_allclose(sitk.ReadImage(tmp_path / "b.nrrd").GetSpacing(), [1, 2, 3])
    assert_allclose(read_image(tmp_path / "b.nrrd").affine, image.affine)


def test_read_image_nrrd_channels_on_any_axis(tmp_path):
    values = np.stack([VALUES, -VALUES], axis=-1)
    for axis in range(4):
        kinds = np.insert(["domain"] * 3, axis, "list").tolist()
        nrrd.write(str(tmp_path / "a.nrrd"), np.moveaxis(values, -1, axis), {"kinds": kinds})
        assert_array_equal(read_image(tmp_path / "a.nrrd").array, values)
    nrrd.write(str(tmp_path / "a.nrrd"), values)
    with pytest.raises(ValueError, match="which 3 of its axes"):
        read_image(tmp_path / "a.nrrd")


def test_read_image_nrrd_with_several_gzip_members(tmp_path):
    header = b"NRRD0004\ntype: short\ndimension: 3\nsizes: 4 5 6\nendian: little\nencoding: gz\n\n"
    data = VALUES.tobytes("F")
    (tmp_path / "a.nrrd").write_bytes(header + gzip.compress(data[:99]) + gzip.compress(data[99:]))
    assert_array_equal(read_image(tmp_path / "a.nrrd").array, VALUES)


@pytest.mark.parametrize("skip", [7, -1])
def test_read_image_minimal_mhd_header(tmp_path, skip):
    (tmp_path / "my data.raw").write_bytes(b"ignored" + VALUES.astype(">i2").tobytes("F"))
    (tmp_path / "a.mhd").write_bytes(
        b"NDims = 3\r\nDimSize = 4 5 6\r\nElementSize = 1 2 3\r\nPosition = 4 5 6\r\n"
        b"ElementByteOrderMSB = True\r\nElementType = MET_SHORT\r\nHeaderSize = %d\r\n"
        b"ElementDataFile = my data.raw\r\n" % skip
    )
    image, itk_image = read_image(tmp_path / "a.mhd"), sitk.ReadImage(tmp_path / "a.mhd")
    assert_array_equal(image.array, sitk.GetArrayFromImage(itk_image).T)
    assert_array_equal(image.array, VALUES)
    assert image.spacing == itk_image.GetSpacing()
    assert_array_equal(image.affine[:3, 3] * [-1, -1, 1], itk_image.GetOrigin())
    (tmp_path / "my data.raw").unlink()
    with pytest.raises(ValueError, match=r"my data\.raw' is missing"):
        read_image(tmp_path / "a.mhd")
