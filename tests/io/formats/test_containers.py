"""What nibabel reads beyond NIfTI, HDF5 and OME-Zarr."""

import itertools
import json
import sys
from importlib.util import find_spec
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import zarr
from nibabel.affines import apply_affine
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from sksegment import Image, read_image, read_labels, write_image
from sksegment.io import mask_path

VALUES = np.random.default_rng(0).integers(0, 3, (5, 6, 7), dtype=np.uint8)
CHANNELS = np.stack([VALUES, VALUES + 9], axis=-1)


def with_h5py(name):
    return pytest.param(name, marks=pytest.mark.skipif(not find_spec("h5py"), reason="no h5py"))


@pytest.mark.parametrize("name", ["a.hdr", with_h5py("a.h5")])
def test_read_image_oblique_volumes_from_itk(tmp_path, name):
    original = sitk.GetImageFromArray(VALUES)
    original.SetSpacing([0.5, 2, 3])
    original.SetOrigin([4, -5, 6])
    original.SetDirection(Rotation.from_rotvec([0.2, 0.3, 0.4]).as_matrix().ravel())
    sitk.WriteImage(original, tmp_path / name)
    image = read_image(tmp_path / name)
    assert image.array.size == VALUES.size and image.has_orientation
    for index in itertools.product((0, 3), repeat=3):
        point = apply_affine(image.affine, index) * [-1, -1, 1]
        continuous_index = original.TransformPhysicalPointToContinuousIndex(point)
        assert_allclose(continuous_index, np.round(continuous_index), atol=1e-4)
        assert original[original.TransformPhysicalPointToIndex(point)] == image.array[index]


def test_read_image_analyze_has_spacing_without_orientation(tmp_path):
    nibabel.save(nibabel.AnalyzeImage(VALUES, np.diag([1, 1, 2, 1])), tmp_path / "a.hdr")
    for name in ("a.hdr", "a.img"):
        image = read_image(tmp_path / name)
        assert_array_equal(image.array, VALUES)
        assert (image.spacing, image.has_spacing, image.has_orientation) == ((1, 1, 2), True, False)
    assert mask_path(tmp_path / "a.hdr", tmp_path).name == "a.nii.gz"
    (tmp_path / "a.img").write_bytes(b"short")
    with pytest.raises(ValueError, match="truncated"):
        read_image(tmp_path / "a.hdr")
    (tmp_path / "a.img").unlink()
    with pytest.raises(ValueError, match=r"'a\.img' is missing"):
        read_image(tmp_path / "a.hdr")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "test.mgz",
        "tiny.mnc",
        with_h5py("small.mnc"),
        "phantom_EPI_asc_CLEAR_2_1.PAR",
        "scaled+tlrc.HEAD",
    ],
)
def test_read_image_freesurfer_minc_philips_and_afni(name):
    path = Path(nibabel.__file__).parent / "tests/data" / name
    if not path.exists():
        pytest.skip("this nibabel was installed without its sample files")
    expected, image = nibabel.load(path), read_image(path, frames=False)
    assert_allclose(image.array, np.squeeze(expected.dataobj))
    assert_allclose(image.affine, expected.affine)


def test_read_image_minc2_names_missing_library(tmp_path, monkeypatch):
    (tmp_path / "a.mnc").write_bytes(b"\x89HDF\r\n\x1a\n")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match="MINC2 files needs h5py: run `pip install h5py`"):
        read_image(tmp_path / "a.mnc")


def create_hdf5(path):
    return pytest.importorskip("h5py").File(path, "w")


def write_ilastik_file(path, values, keys, resolutions=None, units=None):
    flags = {"t": 8, "c": 1}
    tags = [
        {"key": k, "typeFlags": flags.get(k, 2), "resolution": (resolutions or {}).get(k, 0)}
        for k in keys
    ]
    with create_hdf5(path) as file:
        file["exported_data"] = values
        file["exported_data"].attrs["axistags"] = json.dumps({"axes": tags})
        if units:
            file["exported_data"].attrs["axis_units"] = json.dumps(units)
    return path


@pytest.mark.parametrize(
    ("keys", "stored", "expected"),
    [
        ("tzyxc", CHANNELS[None], CHANNELS),
        ("cxyz", CHANNELS.T, CHANNELS),
        ("zyxc", VALUES[..., None], VALUES),
        ("yxc", CHANNELS[0], CHANNELS[0]),
    ],
)
def test_read_image_ilastik_axes(tmp_path, keys, stored, expected):
    image = read_image(write_ilastik_file(tmp_path / "a.h5", stored, keys))
    assert_array_equal(image.array, expected)
    assert (image.ndim, image.has_spacing) == (2 + ("z" in keys), False)


def test_read_image_ilastik_and_fiji_spacing(tmp_path):
    units = {"z": "mm", "y": "\u03bcm", "x": "\u03bcm"}
    path = write_ilastik_file(
        tmp_path / "a.h5", VALUES, "zyx", {"z": 0.002, "y": 0.5, "x": 0.25}, units
    )
    with create_hdf5(tmp_path / "b.h5") as file:
        file["t0/channel0"] = VALUES
        file["t0/channel0"].attrs["element_size_um"] = [2, 0.5, 0.25]
    for source in (path, tmp_path / "b.h5"):
        assert read_image(source).spacing == pytest.approx((2e-3, 5e-4, 2.5e-4))


def test_read_image_hdf5_selects_array_by_name(tmp_path):
    with create_hdf5(tmp_path / "a.h5") as file:
        file.update({"image": VALUES + 50, "label": VALUES})
    assert_array_equal(read_image(tmp_path / "a.h5").array, VALUES + 50)
    assert_array_equal(read_labels(tmp_path / "a.h5").array, VALUES)
    with create_hdf5(tmp_path / "a.h5") as file:
        file.update({"before": VALUES, "after": VALUES})
    with pytest.raises(ValueError, match=r"2 arrays \(/after \(5, 6, 7\), /before"):
        read_image(tmp_path / "a.h5")


def write_pyramid(group, values, axes, scale, version):
    group.create_array("s0", data=values)
    group.create_array("s1", data=values[..., ::2, ::2])
    transforms = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": scale}]
    levels = [{"path": path, "coordinateTransformations": transforms} for path in ("s0", "s1")]
    kinds = {"t": {"type": "time"}, "c": {"type": "channel"}}
    named = [{"name": a, **kinds.get(a, {"type": "space", "unit": "nanometer"})} for a in axes]
    attributes = {"multiscales": [{"axes": named, "datasets": levels}]}
    group.attrs.update(attributes if version == 2 else {"ome": attributes})


@pytest.mark.parametrize("version", [2, 3])
def test_read_image_ome_zarr_full_resolution_with_labels(tmp_path, version):
    root = zarr.create_group(tmp_path / "a.ome.zarr", zarr_format=version)
    write_pyramid(
        root, np.moveaxis(CHANNELS, -1, 0)[None], "tczyx", [1, 1, 2000, 500, 250], version
    )
    label_index = {"labels": ["cells"]}
    labels = root.create_group(
        "labels", attributes=label_index if version == 2 else {"ome": label_index}
    )
    write_pyramid(labels.create_group("cells"), VALUES, "zyx", [2000, 500, 250], version)
    image = read_image(tmp_path / "a.ome.zarr")
    assert_array_equal(image.array, CHANNELS)
    assert image.spacing == pytest.approx((2e-3, 5e-4, 2.5e-4))
    assert_array_equal(read_labels(tmp_path / "a.ome.zarr", image).array, VALUES)

    path = mask_path(tmp_path / "a.ome.zarr", tmp_path / "out")
    write_image(image.with_array(VALUES), path)
    (written,) = json.loads((path / ".zattrs").read_text())["multiscales"]
    assert [(a["name"], a["unit"]) for a in written["axes"]] == [(a, "micrometer") for a in "zyx"]
    for step in written["datasets"][0]["coordinateTransformations"]:
        assert step[step["type"]] == pytest.approx([2, 0.5, 0.25])
    assert_array_equal(zarr.open_array(path / "0"), VALUES)


@pytest.mark.parametrize("name", [with_h5py("a.h5"), "a.ome.zarr"])
def test_write_image_containers_round_trip_and_overwrite(tmp_path, save_nifti, name):
    scan = read_image(save_nifti(tmp_path / "a.nii", CHANNELS, np.diag([-1, 2, 3, 1])))
    flat = Image(VALUES[0], (2, 3), label_names={1: "cell"})
    for image in (scan, flat):
        write_image(image, tmp_path / name)
        reloaded = read_image(tmp_path / name)
        assert_array_equal(reloaded.array, image.array, strict=True)
        assert_allclose(reloaded.affine, image.affine)
        assert (reloaded.label_names, reloaded.has_orientation) == (
            image.label_names,
            image.has_orientation,
        )


def test_read_image_rejects_oversized_containers(tmp_path):
    shape = (4000, 4000, 4000)
    zarr.create_array(tmp_path / "a.zarr", shape=shape, dtype="u1")
    with create_hdf5(tmp_path / "a.h5") as file:
        file.create_dataset("data", shape, "u1", chunks=True)
    for name in ("a.zarr", "a.h5"):
        with pytest.raises(ValueError, match="over the limit"):
            read_image(tmp_path / name)
