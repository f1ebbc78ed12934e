"""What a file specifies about its values, channels and grid is used, or the file is rejected."""

import json
import warnings

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

from sksegment import read_image, read_labels, write_image
from sksegment.core import Header
from sksegment.io import find_cases, load_cases

VOLUME = np.random.default_rng(0).integers(0, 255, (4, 6, 8), dtype=np.uint8)
MASK = np.pad(np.uint8(VOLUME[1:3, 2:5, 3:7] % 3), [(1, 1), (2, 1), (3, 1)])
MICRONS = ("micrometer",) * 3


def write_pyramid(
    path, values, scale=(2, 0.5, 0.5), shift=(0, 0, 0), units=MICRONS, version="0.5", **attributes
):
    axes = [
        {"name": name, "type": "channel" if name == "c" else "space", "unit": unit}
        for name, unit in zip("czyx"[-values.ndim :], units, strict=True)
    ]
    steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": shift}]
    pyramid = {"axes": axes}
    if version != "0.5":
        ends = {"input": {"path": "s0"}, "output": {"name": "physical"}}
        steps = [{"type": "sequence", "transformations": steps, **ends}]
        pyramid = {"coordinateSystems": [{"name": "physical", "axes": axes}]}
    pyramid["datasets"] = [{"path": "s0", "coordinateTransformations": steps}]
    ome = {"version": version, "multiscales": [pyramid], **attributes}
    zarr.create_group(path, attributes={"ome": ome}).create_array("s0", data=values)
    return path


def write_channels(path, names):
    values = np.stack([np.full((2, 6, 8), ord(name), np.uint8) for name in names])
    if path.suffix == ".zarr":
        omero = {"channels": [{"label": name} for name in names]}
        write_pyramid(path, values, (1, 1, 1, 1), (0, 0, 0, 0), (None, *MICRONS), omero=omero)
    else:
        tifffile.imwrite(path, values, metadata={"axes": "CZYX", "Channel": {"Name": list(names)}})


@pytest.mark.parametrize("suffix", [".ome.tif", ".ome.zarr"])
def test_read_image_ome_channel_names(tmp_path, suffix):
    stems = ["a_left", "a_right", "b_left", "b_right"]
    for stem in stems:
        write_channels(tmp_path / f"{stem}{suffix}", "KD")
    image = read_image(tmp_path / f"a_left{suffix}")
    assert image.channel_names == tuple(map(chr, image.array[0, 0, 0])) == ("K", "D")
    assert list(find_cases(tmp_path, n_channels=2, channel_names=["D", "K"])) == stems


@pytest.mark.parametrize("version", ["0.5", "0.6"])
def test_read_image_ome_zarr_versions(tmp_path, version):
    image = read_image(write_pyramid(tmp_path / "a.zarr", VOLUME, shift=(4, 1, 3), version=version))
    assert_array_equal(image.array, VOLUME)
    assert image.spacing == pytest.approx((2e-3, 5e-4, 5e-4))
    assert image.affine[:3, 3] == pytest.approx((4e-3, 1e-3, 3e-3))


def test_read_image_rejects_unknown_ome_zarr_version(tmp_path):
    with pytest.raises(ValueError, match=r"a\.zarr: its OME-Zarr version, 1\.0, is unknown"):
        read_image(write_pyramid(tmp_path / "a.zarr", VOLUME, version="1.0"))


@pytest.mark.parametrize("suffix", [".zarr", ".h5"])
def test_read_image_slice_axis_without_unit_has_no_spacing(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    if suffix == ".zarr":
        write_pyramid(path, VOLUME, shift=(6, 0, 0), units=(None, *MICRONS[1:]))
    else:
        with pytest.importorskip("h5py").File(path, "w") as file:
            tags = [{"key": key, "resolution": 1 if key == "z" else 0.5} for key in "zyx"]
            file["data"] = VOLUME
            file["data"].attrs["axistags"] = json.dumps({"axes": tags})
            file["data"].attrs["axis_units"] = json.dumps({"y": "um", "x": "um"})
    scan = read_image(path)
    assert scan.with_geometry((7, 5e-4, 5e-4)).spacing == pytest.approx((7, 5e-4, 5e-4))
    write_image(scan.with_array(MASK), tmp_path / f"b{suffix}")
    assert read_image(tmp_path / f"b{suffix}").header[Header.NO_SLICE_SPACING]
    assert_array_equal(read_labels(tmp_path / f"b{suffix}", scan).array, MASK)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (MASK[1:3, 2:5, 3:7], {"shift": (12, 11, 11.5)}),
        (MASK, {"scale": (2e3, 500, 500), "shift": (1e4,) * 3, "units": ("nanometer",) * 3}),
        (MASK, {"scale": (1, 1, 1), "units": (None,) * 3}),
        (np.roll(MASK, -2, axis=2), {"shift": (10, 10, 11)}),
    ],
)
def test_read_labels_ome_zarr_uses_scale_and_translation(tmp_path, values, options):
    scan = write_pyramid(tmp_path / "a.zarr", VOLUME, shift=(10, 10, 10))
    mask = write_pyramid(tmp_path / "b.zarr", values, **options)
    assert_array_equal(read_labels(mask, scan).array, MASK)


@pytest.mark.parametrize("options", [{"scale": (2, 1, 1)}, {"shift": (0, 0, 50)}])
def test_read_labels_rejects_ome_zarr_on_other_grid(tmp_path, options):
    scan = write_pyramid(tmp_path / "a.zarr", VOLUME)
    with pytest.raises(ValueError, match=r"b\.zarr .*a\.zarr"):
        read_labels(write_pyramid(tmp_path / "b.zarr", MASK, **options), scan)


def test_load_cases_finds_labels_in_bioformats2raw_store(tmp_path):
    store = tmp_path / "a.ome.zarr"
    zarr.create_group(store).create_group("OME")
    write_pyramid(store / "0", VOLUME)
    with pytest.raises(ValueError, match="is the scan, and has no label image"):
        load_cases(store, store)
    zarr.create_group(store / "0/labels", attributes={"ome": {"labels": ["cells"]}})
    write_pyramid(store / "0/labels/cells", MASK)
    for images, labels in [(store, store), (tmp_path, tmp_path), (store, store / "0/labels/cells")]:
        assert_array_equal(load_cases(images, labels)[1][0].array, MASK)


@pytest.mark.parametrize("shape", [(4, 6, 8, 3), (6, 8, 3)])
def test_read_image_fiji_rgb_hdf5(tmp_path, shape):
    values = np.random.default_rng(0).integers(0, 255, shape, dtype=np.uint8)
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file["t0/channel0"] = values
        file["t0/channel0"].attrs["element_size_um"] = [2, 0.5, 0.25]
    image = read_image(tmp_path / "a.h5")
    assert_array_equal(image.array, values)
    assert image.spacing == pytest.approx((2e-3, 5e-4, 2.5e-4)[4 - len(shape) :])


def write_imagej(path, values, calibration):
    description = "\n".join(["ImageJ=1.54f", *calibration.split(), ""])
    tifffile.imwrite(path, values, description=description, metadata=None)
    return path


def test_read_image_applies_imagej_calibration(tmp_path):
    signed = np.int16([[-1000, 0], [1, 1994]])
    path = write_imagej(tmp_path / "a.tif", np.uint16(signed + 32768.0), "cf=0 c0=-32768.0 c1=1.0")
    assert_array_equal(read_image(path).array, signed)
    assert_array_equal(read_labels(path).array, signed)
    write_imagej(path, MASK[1], "cf=1 c0=-5 c1=0.5 c2=2")
    assert_array_equal(read_image(path).array, -5 + 0.5 * MASK[1] + 2 * MASK[1] ** 2)
    assert_array_equal(read_labels(path).array, MASK[1])
    with pytest.raises(ValueError, match=r"a\.tif: its ImageJ calibration"):
        read_image(write_imagej(path, MASK[1], "cf=4 c0=1 c1=1"))


@pytest.mark.parametrize("magic", ["P2", "P5", "P3", "P6"])
@pytest.mark.parametrize("max_value", [2, 255, 4095, 65535])
def test_read_image_netpbm_keeps_stored_values(tmp_path, magic, max_value):
    shape = (3, 4, 3) if magic in "P3 P6" else (3, 4)
    values = np.random.default_rng(0).integers(0, max_value + 1, shape)
    data = values.astype(">u2" if max_value > 255 else "u1").tobytes()
    if magic in "P2 P3":
        data = b"# A comment.\n" + " ".join(map(str, values.ravel())).encode() + b"\n"
    (tmp_path / "a.pnm").write_bytes(f"{magic}\n4 3\n{max_value}\n".encode() + data)
    assert_array_equal(read_image(tmp_path / "a.pnm").array, values)
    if (len(shape), max_value) == (2, 2):
        assert_array_equal(read_labels(tmp_path / "a.pnm").array, values)


@pytest.mark.parametrize(("shape", "bits"), [((6, 8, 3), 16), ((6, 8), 12), ((6, 8), 16)])
def test_read_image_jpeg_2000_keeps_stored_values(tmp_path, shape, bits):
    values = np.random.default_rng(0).integers(0, 2**bits, shape, dtype=np.uint16)
    data = imagecodecs.jpeg2k_encode(values, bitspersample=bits, reversible=True)
    (tmp_path / "a.jp2").write_bytes(data)
    assert_array_equal(read_image(tmp_path / "a.jp2").array, values)


def test_read_image_rejects_deep_sgi_and_avif(tmp_path):
    values = np.resize(VOLUME, (16, 16, 3))
    PIL.Image.fromarray(values).save(tmp_path / "a.sgi", bpc=2)
    (tmp_path / "a.avif").write_bytes(imagecodecs.avif_encode(np.uint16(values), bitspersample=10))
    for name in ("a.sgi", "a.avif"):
        with pytest.raises(ValueError, match="more than 8 bits"):
            read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("orientation", "width", "is_ambiguous"),
    [(3, 8, True), (6, 6, True), (6, 8, False), (1, 8, False)],
)
def test_read_labels_warns_about_exif_rotation(tmp_path, orientation, width, is_ambiguous):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(VOLUME[0, :, :width]).save(tmp_path / "a.jpg", exif=exif)
    scan = read_image(tmp_path / "a.jpg")
    PIL.Image.fromarray(np.uint8(scan.array > 99)).save(tmp_path / "drawn.png")
    write_image(scan.with_array(np.uint8(scan.array > 99)), tmp_path / "predicted.png")
    with warnings.catch_warnings(record=True, action="always") as caught:
        read_labels(tmp_path / "predicted.png", scan)
        assert not caught
        assert_array_equal(read_labels(tmp_path / "drawn.png", scan).array, scan.array > 99)
    assert ["a.jpg is rotated" in str(item.message) for item in caught] == [True] * is_ambiguous
