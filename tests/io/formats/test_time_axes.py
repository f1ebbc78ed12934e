"""Time axes in files that other libraries write, and in files that they read back."""

import gzip
import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sksegment import Image, Segmentation, TimeSeries, read_image, read_labels, write_image
from sksegment.io import as_image, as_labels, write_labels

#: Frames along the first axis.
VALUES = np.random.default_rng(0).integers(0, 200, (5, 4, 6, 7), np.uint8)
MASKS = VALUES // 70
AFFINE = np.diag([1.5, 2.0, 3.0, 1.0])
TIMES = 0.04 * np.arange(5)
SUFFIXES = [
    ".nii.gz",
    ".nii",
    ".nrrd",
    ".seg.nrrd",
    ".nhdr",
    ".mha",
    ".tif",
    ".ome.tif",
    ".h5",
    ".zarr",
]


def save_nifti(path, frames, unit="sec", step=0.04):
    image = nibabel.Nifti1Image(np.moveaxis(frames, 0, -1), AFFINE)
    image.header.set_xyzt_units("mm", unit)
    image.header["pixdim"][4] = step
    nibabel.save(image, path)
    return path


def skip_without_library(suffix):
    for key, library in {
        "nrrd": "nrrd",
        "nhdr": "nrrd",
        "tif": "tifffile",
        "h5": "h5py",
        "zarr": "zarr",
    }.items():
        if suffix.endswith(key):
            pytest.importorskip(library)


@pytest.mark.parametrize(
    ("name", "unit", "step"),
    [("a.nii.gz", "sec", 0.04), ("a.nii", "msec", 40), ("a.hdr", "usec", 4e4)],
)
def test_read_image_nifti_time_unit(tmp_path, name, unit, step):
    series = read_image(save_nifti(tmp_path / name, VALUES, unit, step))
    assert_array_equal(series.to_array(), VALUES)
    assert_allclose(series.times, TIMES)
    assert (series[4].spacing, series.name) == ((1.5, 2, 3), str(tmp_path / name))
    assert_array_equal(as_image(tmp_path / name).channels, VALUES)


@pytest.mark.parametrize(("unit", "step"), [("unknown", 0.04), ("sec", 1), ("sec", 0), ("hz", 5)])
def test_read_image_nifti_without_timing_has_channels(tmp_path, unit, step):
    path = save_nifti(tmp_path / "a.nii.gz", VALUES, unit, step)
    assert_array_equal(read_image(path).channels, VALUES)
    assert_array_equal(read_image(path, frames=True).to_array(), VALUES)


def test_read_image_time_series_rejects_damaged_gzip(tmp_path):
    data = save_nifti(tmp_path / "a.nii.gz", VALUES).read_bytes()
    truncated = gzip.compress(gzip.decompress(data)[:-9])
    for damaged in (data[:-8] + bytes(4) + data[-4:], truncated):
        (tmp_path / "a.nii.gz").write_bytes(damaged)
        with pytest.raises(ValueError, match=r"damaged|truncated"):
            read_image(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    ("stored", "unit", "step"),
    [
        (VALUES, "msec", 40),
        (VALUES, "unknown", 1),
        (VALUES[:, 0], "unknown", 1),
        (VALUES[:, 0, :, :, None], "sec", 2),
    ],
)
def test_write_image_nifti_keeps_axes_and_timing(tmp_path, stored, unit, step):
    series = read_image(save_nifti(tmp_path / "a.nii", stored, unit, step), frames=True)
    write_image(TimeSeries(f.with_array(f.array > 99) for f in series), tmp_path / "b.nii.gz")
    scan, mask = nibabel.load(tmp_path / "a.nii"), nibabel.load(tmp_path / "b.nii.gz")
    assert_array_equal(mask.dataobj, np.asarray(scan.dataobj) > 99, strict=False)
    assert mask.header.get_zooms() == scan.header.get_zooms()
    assert mask.header.get_xyzt_units() == scan.header.get_xyzt_units()
    assert len(read_labels(tmp_path / "b.nii.gz")) == 5


@pytest.mark.parametrize(
    ("axes", "options", "metadata"),
    [
        ("TYX", {"imagej": True}, {"finterval": 0.04}),
        ("TZYX", {"imagej": True}, {"finterval": 40, "tunit": "ms"}),
        ("TYX", {"ome": True}, {"TimeIncrement": 40, "TimeIncrementUnit": "ms"}),
        ("TYX", {"ome": True}, {"Plane": {"DeltaT": TIMES.tolist()}}),
        ("ZTYX", {"ome": True, "compression": "zlib"}, {"TimeIncrement": 0.04}),
        ("TCYX", {"ome": True}, {"TimeIncrement": 0.04}),
    ],
)
def test_read_image_tiff_time_axis(tmp_path, axes, options, metadata):
    frames = VALUES if len(axes) == 4 else VALUES[:, 0]
    stored = np.moveaxis(frames, 0, axes.index("T"))
    pytest.importorskip("tifffile").imwrite(
        tmp_path / "a.tif",
        stored,
        photometric="minisblack",
        metadata={"axes": axes} | metadata,
        **options,
    )
    series = read_image(tmp_path / "a.tif")
    assert_array_equal(series.to_array(), np.moveaxis(frames, 1, -1) if "C" in axes else frames)
    assert_allclose(series.times, TIMES)
    if axes == "TYX":
        assert_array_equal(read_image(tmp_path / "a.tif", frames=False).array, frames)


def test_read_image_imagej_frames_with_slice_spacing_are_slices(tmp_path):
    metadata = {"axes": "TYX", "spacing": 2.5, "unit": "mm"}
    pytest.importorskip("tifffile").imwrite(
        tmp_path / "a.tif", VALUES[:, 0], imagej=True, metadata=metadata
    )
    assert read_image(tmp_path / "a.tif").spacing == (2.5, 1, 1)


def test_read_image_ome_zarr_and_ilastik_time_axis(tmp_path):
    zarr, h5py = pytest.importorskip("zarr"), pytest.importorskip("h5py")
    axes = [{"name": "time", "type": "time", "unit": "millisecond"}, {"name": "y"}, {"name": "x"}]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [40, 2, 3]}]}
    attributes = {"multiscales": [{"axes": axes, "datasets": [level]}]}
    zarr.create_group(tmp_path / "a.zarr", attributes=attributes)["0"] = VALUES[:, 0]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = VALUES[:, 0].T
        tags = [
            {"key": key, "resolution": step} for key, step in zip("xyt", (3, 2, 40), strict=True)
        ]
        file["data"].attrs.update(axistags=json.dumps({"axes": tags}), axis_units='{"t": "ms"}')
    for name in ("a.zarr", "a.h5"):
        series = read_image(tmp_path / name)
        assert_array_equal(series.to_array(), VALUES[:, 0])
        assert_allclose(series.times, TIMES)
        assert series[0].spacing == (2, 3)


@pytest.mark.parametrize("axis", [0, 3])
@pytest.mark.parametrize("kind", ["list", "time"])
def test_read_image_nrrd_sequence(tmp_path, axis, kind):
    def insert_value(values, value):
        return [*values[:axis], value, *values[axis:]]

    fields = {
        "space": "RAS",
        "kinds": insert_value(["domain"] * 3, kind),
        "space directions": np.array(insert_value(list(AFFINE[:3, :3]), [np.nan] * 3)),
        "units": insert_value([""] * 3, "ms"),
    }
    if kind == "list":
        fields[f"axis {axis} index values"] = "0 40 80 120 160"
    else:
        fields["spacings"] = insert_value([np.nan] * 3, 40)
    pytest.importorskip("nrrd").write(
        str(tmp_path / "a.nrrd"), np.moveaxis(VALUES, 0, axis), fields
    )
    series = read_image(tmp_path / "a.nrrd")
    assert_array_equal(series.to_array(), VALUES)
    assert_allclose(series.times, TIMES)
    assert_allclose(series[0].affine, AFFINE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "axis"),
    [
        ("minc1_4d.mnc", 0),
        ("minc2_4d.mnc", 0),
        ("example4d+orig.HEAD", 3),
        ("phantom_EPI_asc_CLEAR_2_1.PAR", 3),
    ],
)
def test_read_image_minc_afni_and_philips_time_axis(name, axis):
    pytest.importorskip("h5py")
    path = Path(nibabel.__file__).parent / "tests/data" / name
    if not path.exists():
        pytest.skip("this nibabel was installed without its sample files")
    expected, series = nibabel.load(path), read_image(path)
    assert_allclose(series.to_array(), np.moveaxis(np.asarray(expected.dataobj), axis, 0))
    assert_allclose(series[0].affine, expected.affine)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("ndim", "times"), [(2, None), (3, [0.5, 0.6, 0.8, 0.9, 1.3])])
def test_write_image_time_series_round_trip(tmp_path, suffix, ndim, times):
    skip_without_library(suffix)
    arrays = MASKS if ndim == 3 else MASKS[:, 0]
    masks = TimeSeries(
        (Segmentation(Image(a, affine=AFFINE), a, {1: "LV", 2: "RV"}) for a in arrays), times
    )
    write_image(masks, tmp_path / f"a{suffix}")
    restored = read_labels(tmp_path / f"a{suffix}")
    assert_array_equal(restored.to_array(), arrays)
    assert_array_equal(restored.times, times)
    assert (restored[4].label_names, restored[4].spacing) == ({1: "LV", 2: "RV"}, masks[0].spacing)
    if suffix != ".seg.nrrd":
        scores = np.stack([arrays / 4, 1 - arrays / 4], axis=-1).astype("f4")
        write_image(TimeSeries(map(masks[0].with_array, scores), times), tmp_path / f"b{suffix}")
        assert_array_equal(read_image(tmp_path / f"b{suffix}").to_array(), scores)


def test_write_image_time_series_is_read_by_other_libraries(tmp_path):
    sitk, tifffile, nrrd = map(pytest.importorskip, ("SimpleITK", "tifffile", "nrrd"))
    series = read_image(save_nifti(tmp_path / "a.nii", VALUES))
    for suffix in (".nii.gz", ".mha", ".tif", ".nrrd", ".npy"):
        write_image(series, tmp_path / f"b{suffix}")
    for suffix in (".nii.gz", ".mha"):
        image = sitk.ReadImage(tmp_path / f"b{suffix}")
        assert_array_equal(sitk.GetArrayFromImage(image), VALUES.transpose(0, 3, 2, 1))
        assert_allclose(image.GetSpacing(), (1.5, 2, 3, 0.04))
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["finterval"]) == ("TZYX", 0.04)
    assert_array_equal(nrrd.read(str(tmp_path / "b.nrrd"))[0], np.moveaxis(VALUES, 0, -1))
    assert_array_equal(np.load(tmp_path / "b.npy"), VALUES)
    assert_array_equal(read_image(tmp_path / "b.npy", frames=True).to_array(), VALUES)
    with pytest.raises(ValueError, match="cannot hold the 5 frames"):
        write_image(series, tmp_path / "b.png")


@pytest.mark.parametrize("suffix", [".nii.gz", ".seg.nrrd"])
def test_write_labels_overlapping_time_series(tmp_path, suffix):
    skip_without_library(suffix)
    grid = Image(VALUES[0], affine=AFFINE)
    structures = [{1: a > 0, 2: (a > 1) & (index > 0)} for index, a in enumerate(MASKS)]
    masks = TimeSeries(Segmentation.from_masks(grid, s, {1: "Heart", 2: "LV"}) for s in structures)
    path = write_labels(masks, tmp_path / f"a{suffix}")[0]
    restored = read_labels(path if path.parent == tmp_path else path.parent)
    for frame, expected in zip(restored, structures, strict=True):
        assert frame.label_names == {1: "Heart", 2: "LV"}
        assert_array_equal([frame.mask(1), frame.mask(2)], list(expected.values()))


@pytest.mark.parametrize(
    ("scan_timing", "mask_timing"),
    [(("sec", 0.04), ("unknown", 1)), (("unknown", 1), ("sec", 0.04)), (("sec", 1), ("sec", 1))],
)
def test_read_labels_time_axis_from_scan_or_mask(tmp_path, scan_timing, mask_timing):
    scan = save_nifti(tmp_path / "scan.nii", VALUES, *scan_timing)
    mask = save_nifti(tmp_path / "mask.nii", MASKS, *mask_timing)
    assert_array_equal(read_labels(mask, scan).to_array(), MASKS)
    with pytest.raises(ValueError, match="has 5 frames, where one image is expected"):
        as_labels(mask, scan)


def test_read_labels_time_series_mismatches(tmp_path):
    scan = read_image(save_nifti(tmp_path / "scan.nii", VALUES))
    with pytest.raises(ValueError, match=r"has 4 frames, but .* has 5"):
        read_labels(save_nifti(tmp_path / "short.nii", MASKS[:4]), scan)
    mask = save_nifti(tmp_path / "mask.nii", MASKS)
    assert_array_equal(read_labels(mask, scan[3]).array, MASKS[3])
    assert_array_equal(read_labels(MASKS[3], scan).array, MASKS[3])
    assert_array_equal(read_labels(MASKS, scan).times, scan.times)
    binary = save_nifti(tmp_path / "binary.nii", MASKS // 2, "unknown")
    with pytest.warns(UserWarning, match="--frames"):
        read_labels(binary, as_image(tmp_path / "scan.nii"))
