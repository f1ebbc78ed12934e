"""Files that are not on their scan's grid, or that have no world coordinates."""

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from nibabel.affines import from_matvec
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from sksegment import read_image, read_labels
from sksegment.io import Slices, mask_path

VALUES = np.random.default_rng(0).integers(0, 3, (10, 12, 8), dtype=np.uint8)
AFFINE = from_matvec(np.diag([1, 1, 2.0]), [-12, -10, 30])


def test_read_labels_aligns_mask_drawn_on_qform(tmp_path):
    scan = nibabel.Nifti1Image(VALUES, AFFINE)
    scan.set_qform(from_matvec(AFFINE[:3, :3], [-9, -10, 30]), code=1)
    nibabel.save(scan, tmp_path / "a.nii")
    drawn = sitk.ReadImage(tmp_path / "a.nii")
    assert drawn.GetOrigin()[0] == 9
    sitk.WriteImage(drawn, tmp_path / "b.nrrd")
    sitk.WriteImage(drawn[2:5], tmp_path / "cropped.nrrd")
    with pytest.warns(UserWarning, match=r"a\.nii: its qform and sform place it 3 mm apart"):
        image = read_image(tmp_path / "a.nii")
    assert_array_equal(read_labels(tmp_path / "b.nrrd", image).array, VALUES)
    with pytest.raises(ValueError, match="either the qform or the sform"):
        read_labels(tmp_path / "cropped.nrrd", image)


def test_read_labels_warns_about_identity_affine(tmp_path, save_nifti):
    scan = save_nifti(tmp_path / "a.nii", VALUES, AFFINE)
    sitk.WriteImage(sitk.GetImageFromArray(VALUES.T), tmp_path / "itk.nii")
    for mask in (save_nifti(tmp_path / "b.nii", VALUES), tmp_path / "itk.nii"):
        with pytest.warns(UserWarning, match="header was lost"):
            assert_array_equal(read_labels(mask, scan).array, VALUES)


def test_read_labels_trusts_identity_affine_on_flipped_scan(tmp_path, save_nifti):
    scan = save_nifti(tmp_path / "a.nii", VALUES, from_matvec(np.diag([-1, 1, 1]), [9, 0, 0]))
    assert_array_equal(
        read_labels(save_nifti(tmp_path / "b.nii", VALUES), scan).array, VALUES[::-1]
    )


def test_read_image_resamples_coarser_channel_like_itk(tmp_path, save_nifti):
    ct = save_nifti(tmp_path / "ct.nii", VALUES, AFFINE)
    axes = Rotation.from_rotvec([0.1, 0, 0.2]).as_matrix() * [2.5, 2.5, 3]
    uptake = np.random.default_rng(1).random((4, 6, 6), dtype=np.float32)
    pet = save_nifti(tmp_path / "pet.nii", uptake, from_matvec(axes, [-10.1, -11.2, 29.3]))
    expected = sitk.Resample(
        sitk.ReadImage(pet), sitk.ReadImage(ct), defaultPixelValue=float(uptake.min())
    )
    image = read_image({"pet": pet, "ct": ct})
    assert image.channel_names == ("pet", "ct")
    assert_allclose(image.affine, AFFINE)
    assert_allclose(image.channels[0], sitk.GetArrayFromImage(expected).T, atol=1e-4)
    assert_array_equal(image.channels[1], VALUES)


def test_read_image_rejects_non_overlapping_channel(tmp_path, save_nifti):
    far = from_matvec(np.diag([2, 2, 2.0]), [100, -10, 30])
    paths = [save_nifti(tmp_path / f"{n}.nii", VALUES, a) for n, a in enumerate([AFFINE, far])]
    with pytest.raises(ValueError, match=r"1\.nii.*mostly outside.*0\.nii"):
        read_image(paths)


@pytest.fixture
def slices(tmp_path):
    files = [tmp_path / f"s2_z{number}.png" for number in range(5, 15)]
    for file, plane in zip(files, VALUES, strict=True):
        PIL.Image.fromarray(plane).save(file)
    return files


def test_read_image_stacks_numbered_files(tmp_path, slices):
    image = read_image(tmp_path)
    assert_array_equal(image.array, VALUES)
    assert not image.has_spacing and not image.has_orientation
    assert_array_equal(read_image(Slices(tuple(slices[::-1]))).array, VALUES[::-1])
    assert mask_path(tmp_path, tmp_path.parent).suffix == ".tif"


def test_read_image_rejects_missing_or_mismatched_slice(tmp_path, slices):
    PIL.Image.fromarray(VALUES[0, :5]).save(slices[4])
    with pytest.raises(ValueError, match=r"z9\.png has shape \(5, 8\)"):
        read_image(tmp_path)
    slices[4].unlink()
    with pytest.raises(ValueError, match=r"z10\.png does not directly follow s2_z8\.png"):
        read_image(tmp_path)
