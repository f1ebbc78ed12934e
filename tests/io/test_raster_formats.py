"""PNG, JPEG and TIFF, as scans and as masks."""

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from sksegment import Image, read_image, read_labels, write_image
from sksegment.io import load_cases

RADIUS = np.hypot(*(np.indices((40, 50)) - 20.3))
CLASSES = (RADIUS < 15).astype("u1") + (RADIUS < 7)
DISC = CLASSES > 0


def save_raster(path, values, **options):
    PIL.Image.fromarray(values).save(path, **options)
    return path


def test_read_labels_palette_indices_and_read_image_colors(tmp_path):
    raster = PIL.Image.fromarray(CLASSES)
    raster.putpalette([9, 9, 9, 200, 0, 0, 0, 100, 0])
    raster.save(tmp_path / "a.png", transparency=0)
    assert_array_equal(read_labels(tmp_path / "a.png").array, CLASSES)
    assert read_image(tmp_path / "a.png").array[20, 20].tolist() == [0, 100, 0]


def test_load_cases_rejects_inconsistent_palettes(tmp_path):
    paths = [tmp_path / "a.png", tmp_path / "b.png"]
    for path, indices, grays in zip(paths, (DISC, ~DISC), ([0, 255], [255, 0]), strict=True):
        raster = PIL.Image.fromarray(indices.astype("u1"))
        raster.putpalette(np.repeat(grays, 3).tolist())
        raster.save(path)
    with pytest.raises(ValueError, match=r"a\.png and .*b\.png.*palette"):
        load_cases([RADIUS] * 2, paths)
    for mask in load_cases([RADIUS] * 2, paths, label_threshold=128)[1]:
        assert_array_equal(mask.array, DISC)


def test_read_labels_rejects_blurred_volume(tmp_path, save_nifti):
    ball = np.pad(np.full((9, 9, 9), 255, "u1"), [(9, 9), (9, 9), (3, 60)])
    with pytest.raises(ValueError, match="--label-threshold"):
        read_labels(save_nifti(tmp_path / "a.nii", ndimage.gaussian_filter(ball, 1)))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_read_labels_one_bit_and_alpha(tmp_path, suffix):
    path, opaque = tmp_path / f"a{suffix}", np.full_like(CLASSES, 255)
    one_bit = read_labels(save_raster(path, DISC)).array
    assert_array_equal(one_bit, DISC.astype("u1"), strict=True)
    assert_array_equal(one_bit.view("u1"), DISC)
    assert_array_equal(read_labels(save_raster(path, np.dstack([CLASSES, opaque]))).array, CLASSES)
    assert (
        read_image(save_raster(path, np.dstack([CLASSES, CLASSES, DISC, opaque]))).n_channels == 3
    )
    painted = np.dstack([opaque, 0 * opaque, 0 * opaque, DISC * opaque])
    assert_array_equal(read_labels(save_raster(path, painted)).array, DISC * 0xFF0000)


def test_read_labels_color_values_are_stable_and_round_trip(tmp_path):
    black, white, blue, green = (0, 0, 0), (255, 255, 255), (0, 0, 255), (0, 128, 0)
    seen = {}
    for colors in ([black, white, blue], [black, white, white], [black, green, black]):
        rgb = np.array(colors, "u1")[CLASSES]
        mask = read_labels(save_raster(tmp_path / "a.png", rgb))
        for index, color in enumerate(colors):
            (value,) = np.unique(mask.array[index == CLASSES])
            assert seen.setdefault(color, value) == value
        write_image(mask, tmp_path / "b.png")
        assert_array_equal(PIL.Image.open(tmp_path / "b.png").convert("RGB"), rgb)
    assert len(set(seen.values())) == 4
    assert (seen[black], seen[white]) == (0, 255)


def test_read_labels_16_bit_color_keeps_low_byte(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([CLASSES] * 3).astype("u2")))
    assert_array_equal(read_labels(tmp_path / "a.png").array, CLASSES)


def generate_blurred_masks(directory):
    white = DISC * np.uint8(255)
    jpeg = save_raster(directory / "a.jpg", white)
    yield jpeg
    yield save_raster(directory / "colour.jpeg", np.dstack([white] * 3))
    for quality in (30, 75, 95):
        with PIL.Image.open(save_raster(jpeg, white, quality=quality)) as raster:
            yield save_raster(directory / f"was_jpeg_{quality}.png", np.array(raster))
    yield save_raster(directory / "jpeg_inside.png", white, format="JPEG")
    yield save_raster(directory / "smooth.png", ndimage.gaussian_filter(white, 1.5))
    fine = np.hypot(*(np.indices((80, 100)) / 2 - 20.55)) < 15
    coarse = (255 * fine.reshape(40, 2, 50, 2).mean(axis=(1, 3))).round().astype("u1")
    yield save_raster(directory / "antialiased.png", coarse)
    yield save_raster(directory / "red.png", np.dstack([coarse, 0 * coarse, 0 * coarse]))


def test_read_labels_blurred_mask_requires_threshold(tmp_path):
    for path in generate_blurred_masks(tmp_path):
        with pytest.raises(ValueError, match=rf"{path.name}.*--label-threshold"):
            read_labels(path)
        mask = read_labels(path, threshold=128).array
        assert np.unique(mask).tolist() == [0, 1]
        assert (mask != DISC).mean() < 0.01


def test_read_labels_accepts_many_classes_and_thin_scribbles(tmp_path):
    atlas = np.kron(np.arange(144).reshape(12, 12), np.ones((4, 4))).astype("u1")
    scribbles = np.full((40, 40), 255, "u1")
    scribbles[2:32:5, 3:30] = np.arange(0, 240, 40)[:, None]
    diagonal = np.full((40, 40), 255, "u1")
    for value in range(6):
        diagonal[np.eye(40, k=5 * value, dtype=bool)] = value
    for values in (atlas, scribbles, diagonal):
        assert_array_equal(read_labels(save_raster(tmp_path / "a.png", values)).array, values)


def test_read_labels_threshold_keeps_binary_mask(tmp_path):
    path = save_raster(tmp_path / "a.png", DISC.astype("u1"))
    assert_array_equal(read_labels(path, threshold=128).array, DISC)


def test_read_image_applies_exif_orientation(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    image = read_image(save_raster(tmp_path / "a.jpg", DISC * np.uint8(255), exif=exif))
    assert_array_equal(image.array > 127, np.rot90(DISC, -1))


def test_write_image_png_rejects_unsupported_values(tmp_path):
    for values in (np.ones((3, 3, 3), "u1"), np.full((3, 3), 0.5), np.full((3, 3), -1)):
        with pytest.raises(ValueError, match=r"a\.png: PNG holds"):
            write_image(Image(values), tmp_path / "a.png")
    with pytest.raises(ValueError, match="jpeg cannot be written"):
        write_image(Image(CLASSES), tmp_path / "a.jpg")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("axes", "stored", "options", "shape", "n_channels"),
    [
        ("ZYX", (3, 5, 6), {"imagej": True}, (3, 5, 6), 1),
        ("CYX", (3, 5, 6), {"imagej": True}, (5, 6), 3),
        ("ZCYX", (4, 2, 5, 6), {"imagej": True}, (4, 5, 6), 2),
        ("CZYX", (2, 4, 5, 6), {"ome": True}, (4, 5, 6), 2),
        ("YXS", (5, 6, 3), {"photometric": "rgb"}, (5, 6), 3),
        ("QYX", (3, 5, 6), {"metadata": None}, (3, 5, 6), 1),
    ],
)
def test_read_image_uses_tiff_axes(tmp_path, axes, stored, options, shape, n_channels):
    values = np.random.default_rng(0).integers(0, 255, stored, "u1")
    options = {"photometric": "minisblack", "metadata": {"axes": axes}} | options
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    image = read_image(tmp_path / "a.tif")
    assert (image.shape, image.n_channels) == (shape, n_channels)
    assert_array_equal(image.array, np.moveaxis(values, axes.find("C"), -1))


def test_read_image_tiff_saved_page_by_page(tmp_path):
    for page in (CLASSES, CLASSES + 1, CLASSES + 2):
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    assert_array_equal(read_image(tmp_path / "a.tif").array, [CLASSES, CLASSES + 1, CLASSES + 2])
    tifffile.imwrite(tmp_path / "a.tif", CLASSES.T, append=True)
    with pytest.raises(ValueError, match="holds 4 images"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.tif", {"imagej": True, "metadata": {"unit": "micron", "spacing": 2}}),
        ("a.tif", {"imagej": True, "metadata": {"unit": "\\u00B5m", "spacing": 2}}),
        (
            "a.ome.tif",
            {
                "metadata": {
                    "PhysicalSizeX": 0.25,
                    "PhysicalSizeY": 0.5,
                    "PhysicalSizeZ": 2000,
                    "PhysicalSizeZUnit": "nm",
                }
            },
        ),
    ],
)
def test_read_image_tiff_in_microns(tmp_path, name, options):
    options["metadata"]["axes"] = "ZYX"
    tifffile.imwrite(tmp_path / name, np.stack([CLASSES] * 5), resolution=(4, 2), **options)
    image = read_image(tmp_path / name)
    assert_allclose(image.spacing, [0.002, 0.0005, 0.00025])
    write_image(image.with_array(image.array > 0), tmp_path / "out" / name)
    assert_allclose(read_image(tmp_path / "out" / name).spacing, image.spacing)
    with tifffile.TiffFile(tmp_path / "out" / name) as file:
        assert (file.series[0].axes, file.is_ome) == ("ZYX", ".ome" in name)


def test_read_image_plain_tiff_ignores_screen_resolution(tmp_path):
    assert read_image(save_raster(tmp_path / "a.tif", CLASSES, dpi=(72, 72))).spacing == (1, 1)
    itk_image = sitk.GetImageFromArray(CLASSES)
    itk_image.SetSpacing((0.5, 0.7))
    sitk.WriteImage(itk_image, tmp_path / "b.tif")
    assert_allclose(read_image(tmp_path / "b.tif").spacing, [0.7, 0.5], rtol=1e-5)


def test_read_labels_uncalibrated_mask_takes_tiff_spacing(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", CLASSES, resolution=(40, 40), resolutionunit="centimeter")
    mask = read_labels(save_raster(tmp_path / "b.png", CLASSES), like=tmp_path / "a.tif")
    assert mask.spacing == (0.25, 0.25)
