"""Damaged and oversized files are rejected with one line that names them."""

import gzip
import io
import struct
import tracemalloc
import zlib

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile

from sksegment import Image, read_image, read_labels, write_image
from sksegment.io import MAX_CLASSES, as_image, as_labels

NOISE = np.random.default_rng(0).integers(0, 200, (8, 40, 50), "u1")
WRITERS = {
    **dict.fromkeys(
        ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.tif", "a.ome.tif", "a.npy"],
        lambda path: write_image(Image(NOISE), path),
    ),
    **dict.fromkeys(
        ["raw.nrrd", "raw.mha"], lambda path: sitk.WriteImage(sitk.GetImageFromArray(NOISE), path)
    ),
    **dict.fromkeys(["a.png", "a.jpg"], lambda path: PIL.Image.fromarray(NOISE[0]).save(path)),
    "plain.tif": lambda path: tifffile.imwrite(path, NOISE, metadata=None),
    "plain_zip.tif": lambda path: tifffile.imwrite(path, NOISE, metadata=None, compression="zlib"),
    "shaped.tif": lambda path: tifffile.imwrite(path, NOISE),
    "imagej.tif": lambda path: tifffile.imwrite(path, NOISE, imagej=True, metadata={"axes": "ZYX"}),
    "itk.tif": lambda path: sitk.WriteImage(sitk.GetImageFromArray(NOISE), path),
}


def assert_rejected(path, match=""):
    with pytest.raises(ValueError, match=rf"{path.name}.*{match}") as caught:
        read_image(path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", WRITERS)
def test_read_image_rejects_truncated_file(tmp_path, capfd, name):
    WRITERS[name](path := tmp_path / name)
    data = path.read_bytes()
    for fraction in (0, 0.01, 0.3, 0.5, 0.8):
        path.write_bytes(data[: int(len(data) * fraction)])
        assert_rejected(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha", "a.png", "a.tif"])
def test_read_image_detects_flipped_bit(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    data, rejected_count = path.read_bytes(), 0
    expected = read_image(path).array
    for position in np.linspace(0.3 * len(data), 0.95 * len(data), 20, dtype=int):
        path.write_bytes(data[:position] + bytes([data[position] ^ 4]) + data[position + 1 :])
        try:
            assert np.array_equal(read_image(path).array, expected)
        except ValueError:
            rejected_count += 1
    assert rejected_count >= 17


def make_nifti_header(shape):
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header["vox_offset"] = 352
    return header.binaryblock + bytes(100)


def make_npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"shape": shape, "descr": "<f4", "fortran_order": False}
    )
    return file.getvalue()


NRRD = b"NRRD0004\ntype: float\ndimension: 3\nsizes: %d %d %d\nendian: little\nencoding: "
META = b"NDims = 3\nDimSize = %d %d %d\nElementType = MET_FLOAT\n"
HEADER_BUILDERS = {
    "a.nii": make_nifti_header,
    "a.nii.gz": lambda shape: gzip.compress(make_nifti_header(shape)),
    "a.npy": make_npy_header,
    "a.nrrd": lambda shape: NRRD % shape + b"raw\n\n1234",
    "b.nrrd": lambda shape: NRRD % shape + b"gzip\n\n" + gzip.compress(b"1234"),
    "a.mha": lambda shape: META % shape + b"ElementDataFile = LOCAL\n1234",
    "b.mha": lambda shape: META % shape + b"CompressedData = True\nElementDataFile = LOCAL\n1234",
}


@pytest.mark.parametrize("name", HEADER_BUILDERS)
@pytest.mark.parametrize(("size", "cause"), [(30_000, "over the limit"), (1_000, "truncated")])
def test_read_image_rejects_oversized_header_without_allocating(tmp_path, name, size, cause):
    (tmp_path / name).write_bytes(HEADER_BUILDERS[name]((size,) * 3))
    tracemalloc.start()
    try:
        assert_rejected(tmp_path / name, cause)
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


def test_read_image_rejects_oversized_raster(tmp_path):
    WRITERS["a.png"](path := tmp_path / "a.png")
    data = path.read_bytes()
    chunk = b"IHDR" + struct.pack(">II", 10**5, 10**5) + data[24:29]
    path.write_bytes(data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:])
    assert_rejected(path, "limit")
    tifffile.imwrite(path := tmp_path / "a.tif", NOISE[0], metadata=None, compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(10**5)
    assert_rejected(path, "over the limit")


def test_as_image_and_as_labels_enforce_limits():
    with pytest.raises(ValueError, match="over the limit"):
        as_image(np.broadcast_to(0, (2048,) * 3))
    assert as_labels(np.arange(MAX_CLASSES).repeat(9).reshape(-1, 3)).array.max() == MAX_CLASSES - 1
    with pytest.raises(ValueError, match=f"limit of {MAX_CLASSES} classes"):
        as_labels(np.arange(MAX_CLASSES + 1).repeat(9).reshape(-1, 3))


def test_read_image_rejects_foreign_and_missing_files(tmp_path):
    for name in ("a.txt", "a.nii", "a.nrrd", "a.mha", "a.tif", "a.png", "a.npy", "a.dcm"):
        (tmp_path / name).write_text("Not a scan.\n" * 99)
        assert_rejected(tmp_path / name)
    np.save(tmp_path / "b.npy", np.array([[{}, {}], [{}, {}]]))
    assert_rejected(tmp_path / "b.npy", "not real numbers")
    with pytest.raises(FileNotFoundError, match=r"c\.nii does not exist"):
        read_labels(tmp_path / "c.nii")
