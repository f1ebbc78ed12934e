"""Label values, and their alignment to the scan's grid."""

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.transform import Rotation

from sksegment import Image, read_image, read_labels, write_image
from sksegment.io import as_image, as_labels

AFFINE = nibabel.affines.from_matvec(
    Rotation.from_rotvec([0.1, 0.2, 0.3]).as_matrix() * [0.7, 0.9, 3], [11, -22, 33]
)
LABELS = np.random.default_rng(0).integers(1, 5, (6, 7, 8), "u1")
SCAN = Image(np.zeros(LABELS.shape), affine=AFFINE, name="scan.nii")


def shift_affine(*voxels):
    return AFFINE @ nibabel.affines.from_matvec(np.eye(3), voxels)


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3), st.data())
def test_read_labels_aligns_cropped_and_reoriented_mask(tmp_path, order, signs, data):
    starts = [data.draw(st.integers(0, size - 1)) for size in LABELS.shape]
    box = tuple(
        slice(start, data.draw(st.integers(start + 1, size)))
        for start, size in zip(starts, LABELS.shape, strict=True)
    )
    stored = nibabel.Nifti1Image(LABELS, AFFINE).slicer[box].as_reoriented(np.c_[order, signs])
    nibabel.save(stored, tmp_path / "a.nii")
    expected = np.zeros_like(LABELS)
    expected[box] = LABELS[box]
    mask = read_labels(tmp_path / "a.nii", like=SCAN)
    assert_array_equal(mask.array, expected)
    assert_array_equal(mask.affine, AFFINE)


def test_as_labels_accepts_rounding_and_empty_margins():
    assert_array_equal(
        as_labels(Image(LABELS, affine=shift_affine(0.009, 0, -0.009)), SCAN).array, LABELS
    )
    padded = Image(np.pad(LABELS, 2), affine=shift_affine(-2, -2, -2))
    assert_array_equal(as_labels(padded, SCAN).array, LABELS)


@pytest.mark.parametrize(
    "affine",
    [
        shift_affine(0.5, 0, 0),
        shift_affine(0, 0, 1),
        shift_affine(99, 0, 0),
        AFFINE * [1.02, 1, 1, 1],
        AFFINE * [2, 1, 1, 1],
        AFFINE * [-1, 1, 1, 1],
        np.eye(4),
    ],
)
def test_as_labels_rejects_other_grid_naming_both(affine):
    with pytest.raises(ValueError, match=r"mask\.nii \(shape.*origin.*scan\.nii \(shape.*origin"):
        as_labels(Image(LABELS, affine=affine, name="mask.nii"), SCAN)


def test_as_labels_rejects_mask_without_origin():
    scan = Image(np.zeros((9, 9, 9)), affine=nibabel.affines.from_matvec(np.eye(3), [1, 1, 1]))
    with pytest.raises(ValueError, match="not the origin"):
        as_labels(Image(np.pad(np.ones((3, 3, 3)), 3)), scan)


def test_as_labels_without_position_takes_scan_grid(tmp_path):
    np.save(tmp_path / "a.npy", LABELS)
    nibabel.save(nibabel.Nifti1Image(LABELS, None), tmp_path / "a.nii")
    for source in (LABELS, LABELS[..., None], tmp_path / "a.npy", tmp_path / "a.nii"):
        mask = as_labels(source, SCAN)
        assert_array_equal(mask.array, LABELS)
        assert_array_equal(mask.affine, AFFINE)
    with pytest.raises(ValueError, match="another grid"):
        as_labels(LABELS.T, SCAN)


@pytest.mark.parametrize("shape", [(6, 6), (6, 7)])
def test_read_labels_never_transposes_raster_mask(tmp_path, save_nifti, shape):
    values = LABELS[: shape[0], : shape[1], 0]
    PIL.Image.fromarray(values).save(raster := tmp_path / "a.png")
    sitk.WriteImage(sitk.ReadImage(raster), tmp_path / "itk.nrrd")
    for path in (tmp_path / "itk.nrrd", save_nifti(tmp_path / "array.nii", values)):
        assert_array_equal(read_labels(path, like=raster).array, values)
        assert_array_equal(read_labels(raster, like=path).array, read_labels(path).array)
    scan = read_image(raster)
    for name in ("ours.nii", "ours.nrrd", "ours.mha", "ours.tif"):
        write_image(scan.with_array(values), tmp_path / name)
        assert_array_equal(read_labels(tmp_path / name, like=raster).array, values)


def test_read_labels_rejects_square_raster_on_oblique_slice(tmp_path):
    PIL.Image.fromarray(LABELS[:, :6, 0]).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="transposed"):
        read_labels(tmp_path / "a.png", like=Image(np.zeros((6, 6)), affine=AFFINE))


def test_as_labels_rounds_floats_to_smallest_dtype():
    mask = as_labels([[0.9999999998, 599.9999], [-1.0000001, 1e-9]])
    assert mask.array.tolist() == [[1, 600], [-1, 0]]
    assert mask.array.dtype == np.int16


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ([[0, 0.5], [1, 1]], "not whole numbers.*--label-threshold"),
        ([[0, np.nan], [1, np.inf]], "2 NaN or infinite"),
        ([[0, 1e30], [1, 1]], "beyond"),
        (Image(np.full((4, 4, 3), 1 / 3), channel_axis=-1), "3 channels"),
    ],
)
def test_as_labels_rejects_non_label_values(mask, cause):
    with pytest.raises(ValueError, match=cause):
        as_labels(mask)


def test_as_image_bare_array_channel_axis(tmp_path):
    values = np.zeros((3, 4, 5))
    assert as_image(values).shape == (3, 4, 5)
    assert as_image(values, channel_axis=0).shape == (4, 5)
    assert as_image(values[..., None]).shape == (3, 4, 5)
    assert as_image(values[..., :1]).shape == (3, 4)
    np.save(tmp_path / "a.npy", np.zeros((2, 3, 4, 5)))
    assert as_image(tmp_path / "a.npy", channel_axis=0).n_channels == 2
    with pytest.raises(ValueError, match=r"a\.npy.*channel_axis"):
        as_image(tmp_path / "a.npy")


def test_read_image_joins_channels_by_position(tmp_path, save_nifti):
    first = save_nifti(tmp_path / "a.nii", LABELS, AFFINE)
    reoriented = nibabel.Nifti1Image(LABELS / 2, AFFINE).as_reoriented([[2, -1], [0, 1], [1, -1]])
    nibabel.save(reoriented, tmp_path / "b.nii")
    assert_array_equal(read_image([first, tmp_path / "b.nii"]).channels, [LABELS, LABELS / 2])
