"""Raster images are read and written as viewers show them."""

import json

import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
from numpy.testing import assert_array_equal

from sksegment import read_image, read_labels, write_image
from sksegment.io import load_cases, mask_path

GRAY = np.random.default_rng(0).integers(0, 256, (6, 9), dtype=np.uint8)
STACK = np.random.default_rng(0).integers(0, 3, (5, 6, 9), dtype=np.uint8)
OTHER_SUFFIXES = ["bmp", "dib", "gif", "im", "jp2", "pcx", "pgm", "sgi", "tga", "webp"]


@pytest.mark.parametrize("suffix", OTHER_SUFFIXES)
def test_read_image_and_read_labels_other_raster_formats(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    PIL.Image.fromarray(GRAY).save(path, lossless=True)
    assert_array_equal(read_image(path).array, GRAY)
    assert mask_path(path, tmp_path).name == "a.png"
    PIL.Image.fromarray(np.uint8(GRAY > 99) * 255).save(path, lossless=True)
    assert_array_equal(read_labels(path).array, (GRAY > 99) * 255)


def test_read_image_bmp_from_itk(tmp_path):
    sitk.WriteImage(sitk.GetImageFromArray(GRAY), tmp_path / "a.bmp")
    assert_array_equal(read_image(tmp_path / "a.bmp").array, GRAY)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_read_image_detects_raster_format_by_content(tmp_path, name):
    PIL.Image.fromarray(GRAY).save(tmp_path / name, "WEBP", lossless=True)
    assert_array_equal(read_image(tmp_path / name).array, GRAY)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_read_image_converts_gray_rgb_to_grayscale(tmp_path, suffix, mode):
    PIL.Image.fromarray(GRAY).convert(mode).save(tmp_path / f"a.{suffix}")
    assert_array_equal(read_image(tmp_path / f"a.{suffix}").array, GRAY)


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "miniswhite"},
        {"colormap": np.random.default_rng(0).integers(0, 256, (3, 256), dtype="u2") * 257},
        *({"extratags": [(274, "H", 1, orientation, True)]} for orientation in range(1, 9)),
    ],
)
def test_read_image_tiff_matches_pillow(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", GRAY, compression="zlib", **options)
    with PIL.Image.open(tmp_path / "a.tif") as raster:
        shown = np.array(raster.convert("RGB" if "colormap" in options else "L"))
    assert_array_equal(read_image(tmp_path / "a.tif").array, shown)


def test_read_image_ignores_imagej_lookup_table(tmp_path):
    green = np.outer([0, 257, 0], np.arange(256)).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", GRAY, imagej=True, colormap=green)
    assert_array_equal(read_image(tmp_path / "a.tif").array, GRAY)


def test_load_cases_rejects_inconsistent_tiff_palettes(tmp_path):
    paths = [tmp_path / "a.tif", tmp_path / "b.tif"]
    for path, grays in zip(paths, ([0, 255], [255, 0]), strict=True):
        raster = PIL.Image.fromarray(np.uint8(GRAY > 99))
        raster.putpalette(np.repeat(grays, 3).tolist())
        raster.save(path)
    with pytest.raises(ValueError, match="palette"):
        load_cases([GRAY] * 2, paths)


@pytest.mark.parametrize(
    ("dots", "unit", "spacing"),
    [
        *((dpi, "inch", None) for dpi in (1, 72, 180, 240, 350, 400, 1200)),
        *((dots, "centimeter", None) for dots in (28.35, 37.8, 118.11)),
        (50, "centimeter", 0.2),
        (254, "inch", 0.1),
        (25.4 / 0.3, "inch", 0.3),
        (20_000, "centimeter", 0.0005),
    ],
)
def test_read_image_ignores_print_resolution(tmp_path, dots, unit, spacing):
    tifffile.imwrite(tmp_path / "a.tif", GRAY, resolution=(dots, dots), resolutionunit=unit)
    image = read_image(tmp_path / "a.tif")
    assert image.has_spacing == (spacing is not None)
    assert image.spacing == pytest.approx([spacing or 1] * 2)


def test_read_image_nnunet_spacing_sidecar(tmp_path):
    tifffile.imwrite(tmp_path / "c1_0000.tif", STACK)
    (tmp_path / "c1.json").write_text(json.dumps({"spacing": [5, 1, 2]}))
    assert read_image(tmp_path / "c1_0000.tif").spacing == (5, 1, 2)
    (tmp_path / "c1.json").write_text(json.dumps({"spacing": [5, 0, 2]}))
    with pytest.raises(ValueError, match=r"c1\.json must be 2 or 3 positive"):
        read_image(tmp_path / "c1_0000.tif")
    (tmp_path / "c1.json").write_text(json.dumps({"shapes": []}))
    assert not read_image(tmp_path / "c1_0000.tif").has_spacing


@pytest.mark.parametrize(("n_slices", "imagej"), [(5, True), (4, False), (3, False)])
def test_read_labels_interprets_channels_as_slices(tmp_path, n_slices, imagej):
    stack = STACK[:n_slices]
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    options = {"imagej": True} if imagej else {"photometric": "rgb", "planarconfig": "separate"}
    tifffile.imwrite(tmp_path / "b.tif", stack, **options)
    assert_array_equal(read_labels(tmp_path / "b.tif", like=tmp_path / "a.tif").array, stack)


@pytest.mark.parametrize(("name", "values"), [("a.png", GRAY), ("a.tif", GRAY), ("a.tif", STACK)])
@pytest.mark.parametrize("source", ["b.nii", "b.mha"])
def test_write_image_raster_keeps_row_order(tmp_path, source, name, values):
    original = sitk.GetImageFromArray(values)
    original.SetSpacing([0.5, 2, 3][: values.ndim])
    sitk.WriteImage(original, tmp_path / source)
    scan = read_image(tmp_path / source)
    write_image(scan, tmp_path / name)
    assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / name)), values)
    reloaded = read_image(tmp_path / name)
    assert_array_equal(reloaded.array, scan.array)
    assert_array_equal(reloaded.affine, scan.affine)


def test_read_labels_rejects_cellpose_pickle(tmp_path):
    np.save(tmp_path / "a_seg.npy", {"masks": GRAY})
    with pytest.raises(ValueError, match="from Cellpose as TIFF or PNG"):
        read_labels(tmp_path / "a_seg.npy")
