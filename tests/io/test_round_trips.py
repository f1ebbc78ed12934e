"""Every format preserves the values and the geometry, and other libraries agree."""

import itertools
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from sksegment import Image, plugins, read_image, read_labels, write_image
from sksegment.io import Format, find_cases, mask_path

AFFINE_SUFFIXES = [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".tif", ".ome.tif"]
DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"]


@st.composite
def affines(draw):
    def draw_floats(low, high):
        return draw(st.lists(st.floats(low, high, width=32), min_size=3, max_size=3))

    shear = np.eye(3)
    shear[np.triu_indices(3, 1)] = draw(st.sampled_from([0, 1])) * np.array(
        draw_floats(-0.25, 0.25)
    )
    steps = np.multiply(draw_floats(0.125, 8), draw(st.sampled_from([1, [1, -1, 1]])))
    axes = Rotation.from_rotvec(draw_floats(-2, 2)).as_matrix() @ shear * steps
    return nibabel.affines.from_matvec(axes, draw_floats(-256, 256))


@st.composite
def images(draw, dtypes=DTYPES, ndims=(2, 3), channels=(1, 2, 3, 4)):
    ndim, count = draw(st.sampled_from(ndims)), draw(st.sampled_from(channels))
    shape = draw(hnp.array_shapes(min_dims=ndim, max_dims=ndim, min_side=2, max_side=5))
    array = draw(hnp.arrays(st.sampled_from(dtypes), shape + ((count,) if count > 1 else ())))
    return Image(array, affine=draw(affines()), channel_axis=-1 if count > 1 else None)


def assert_same(result, image):
    assert_array_equal(result.array, image.array, strict=True)
    assert result.ndim == image.ndim
    assert_allclose(result.affine, image.affine, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("suffix", AFFINE_SUFFIXES)
@given(image=images())
def test_write_image_values_and_geometry_round_trip(tmp_path, suffix, image):
    write_image(image, tmp_path / f"a{suffix}")
    assert_same(read_image(tmp_path / f"a{suffix}"), image)


@given(images(["u1", "u2"], [2], [1]) | images(["u1"], [2], [3]))
def test_write_image_png_round_trip(tmp_path, image):
    write_image(image, tmp_path / "a.png")
    assert_same(read_image(tmp_path / "a.png"), image)


@given(images())
def test_write_image_npy_round_trip(tmp_path, image):
    write_image(image, tmp_path / "a.npy")
    result = read_image(tmp_path / "a.npy", channel_axis=-1 if image.n_channels > 1 else None)
    assert_array_equal(result.array, image.array, strict=True)
    assert result.shape == image.shape


def get_itk_points(image, indices):
    return np.array([image.TransformIndexToPhysicalPoint(index) for index in indices]) * [-1, -1, 1]


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("compress", [False, True])
def test_read_image_and_write_image_match_itk(tmp_path, suffix, channels, compress):
    values = np.random.default_rng(0).integers(-99, 99, (4, 5, 6, channels), "i2").squeeze()
    itk_image = sitk.GetImageFromArray(values, isVector=channels > 1)
    itk_image.SetSpacing((0.5, 0.75, 3))
    itk_image.SetOrigin((10, -20, 30))
    itk_image.SetDirection(Rotation.from_rotvec([0.3, -1, 2]).as_matrix().ravel())
    sitk.WriteImage(itk_image, tmp_path / f"a{suffix}", compress)
    corners = list(itertools.product((0, 5), (0, 4), (0, 3)))

    image = read_image(tmp_path / f"a{suffix}")
    assert_array_equal(image.array.swapaxes(0, 2), values)
    points = nibabel.affines.apply_affine(image.affine, corners)
    assert_allclose(points, get_itk_points(itk_image, corners), atol=1e-4)

    write_image(image.with_array(image.channels[0]), tmp_path / f"b{suffix}")
    reloaded = sitk.ReadImage(tmp_path / f"b{suffix}")
    assert_array_equal(sitk.GetArrayFromImage(reloaded), image.channels[0].T)
    assert_allclose(get_itk_points(reloaded, corners), points, atol=1e-4)


@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mha"])
@pytest.mark.parametrize("shape", [(4, 5), (1, 4, 5)])
def test_write_image_single_slice_keeps_stored_shape(tmp_path, suffix, shape):
    sitk.WriteImage(sitk.GetImageFromArray(np.ones(shape, "f4")), tmp_path / f"a{suffix}")
    image = read_image(tmp_path / f"a{suffix}")
    assert (image.shape, image.n_channels) == ((5, 4), 1)
    write_image(image.with_array(image.array > 0), tmp_path / f"b{suffix}")
    assert sitk.ReadImage(tmp_path / f"b{suffix}").GetSize() == shape[::-1]


@pytest.mark.parametrize(
    "suffix", [*AFFINE_SUFFIXES, ".seg.nrrd", ".png", ".NII.GZ", ".MHA", ".NRRD"]
)
@pytest.mark.parametrize("values", [(0, 255), (200, 500, 600), (0, 1, 70_000)])
def test_write_image_label_values_and_names_round_trip(tmp_path, suffix, values):
    names = {value: f'Hüfte \\ "{value}" := \n' for value in values if value}
    names = {value: name + "x" for value, name in names.items()}
    mask = Image(np.repeat([values] * 4, 3, axis=1), (0.5, 2), label_names=names)
    path = tmp_path / "Schädel scans" / f"案例 1.2.v3{suffix}"
    write_image(mask, path)
    result = read_labels(path, like=mask)
    assert_array_equal(result.array, mask.array)
    assert result.label_names == names


@pytest.mark.parametrize("suffix", [*AFFINE_SUFFIXES, ".npy"])
def test_write_image_negative_labels_round_trip(tmp_path, suffix):
    write_image(Image([[-1, 0], [2, -100]]), tmp_path / f"a{suffix}")
    assert read_labels(tmp_path / f"a{suffix}").array.tolist() == [[-1, 0], [2, -100]]


def test_format_plugin_is_listed_read_and_written(tmp_path):
    def write_table(image, path):
        np.savetxt(path, image.array)

    plugins.register("formats", "table", Format((".tab",), np.loadtxt, write_table))
    try:
        write_image(Image(np.eye(3)), tmp_path / "a.tab")
        assert find_cases(tmp_path) == {"a": tmp_path / "a.tab"}
        assert_array_equal(read_labels(tmp_path / "a.tab").array, np.eye(3))
        assert mask_path(tmp_path / "a.tab", "out").name == "a.tab"
    finally:
        plugins.unregister("formats", "table")


def test_load_cases_imports_only_required_libraries(tmp_path):
    write_image(Image(np.eye(3)), tmp_path / "a.npy")
    code = (
        "import sys, sksegment.io; sksegment.io.load_cases(*[[sys.argv[1]]] * 2);"
        "sksegment.io.find_cases(sys.argv[2]); print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path / "a.npy", tmp_path]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert "sksegment.io._formats._dicom" in loaded
    assert not loaded & {"sklearn", "numba", "nibabel", "pydicom", "tifffile", "nrrd", "PIL"}
