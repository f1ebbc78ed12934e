"""Shape measures against formulas, scipy, scikit-image and SimpleITK."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from sksegment import Image, Segmentation, measure_masks, read_image, read_labels

SPACINGS = [(0.7, 0.7, 0.8), (0.4, 0.4, 1.5)]


def make_coordinates(spacing, size):
    """Return open grids of millimetres around a point that is not on a voxel's centre."""
    return np.ix_(*(np.arange(-size / 2, size / 2, step) + 0.3 * step for step in spacing))


def make_shell(spacing, radius, thickness):
    distances = np.sqrt(sum(x**2 for x in make_coordinates(spacing, 2 * (radius + thickness) + 4)))
    return Image((radius <= distances) & (distances < radius + thickness), spacing)


def measure_mask(mask, **options):
    (row,) = measure_masks([mask], **options).rows
    return row


def read_stl(path):
    content = path.read_bytes()
    records = np.frombuffer(content, [("vectors", "<f4", (4, 3)), ("padding", "<u2")], offset=84)
    assert len(records) == int.from_bytes(content[80:84], "little")
    return records["vectors"][:, 0], records["vectors"][:, 1:].astype(float)


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("thickness", [1.5, 2.3, 5])
def test_measure_masks_spherical_shell(spacing, thickness):
    row, outer = measure_mask(make_shell(spacing, 12, thickness)), 12 + thickness
    assert row["mean_thickness_mm"] == pytest.approx(thickness, rel=0.02)
    assert row["p5_thickness_mm"] == pytest.approx(thickness, rel=0.08)
    assert row["volume_ml"] == pytest.approx(4 / 3 * np.pi * (outer**3 - 12**3) / 1000, rel=0.02)
    assert row["surface_area_mm2"] == pytest.approx(4 * np.pi * (outer**2 + 12**2), rel=0.02)
    assert row["feret_diameter_mm"] == pytest.approx(2 * outer, rel=0.02)
    assert (row["component_count"], row["truncated"]) == (1, 0)


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize(("thickness", "tilt"), [(1.5, 25), (2, 45), (3.3, 70), (5, 15)])
@pytest.mark.parametrize("width", [28, 1000])
def test_measure_masks_tilted_slab(spacing, thickness, tilt, width):
    x, y, z = make_coordinates(spacing, 44)
    axes = Rotation.from_euler("xz", [tilt, 20], degrees=True).as_matrix().T
    u, v, normal = (abs(a * x + b * y + c * z) for a, b, c in axes)
    row = measure_mask(Image((normal < thickness / 2) & (np.maximum(u, v) < width / 2), spacing))
    assert row["mean_thickness_mm"] == pytest.approx(thickness, rel=0.05)
    assert row["truncated"] == (width > 44)


@pytest.mark.parametrize("diameter", [1.5, 3, 6])
def test_measure_masks_thin_tube(diameter):
    x, y, z = make_coordinates((1, 1, 1), 50)
    along = (0.3 * x + 0.5 * y + 0.81 * z) / np.linalg.norm([0.3, 0.5, 0.81])
    inside = (x**2 + y**2 + z**2 - along**2 < diameter**2 / 4) & (abs(along) < 20)
    row = measure_mask(Image(inside, 1))
    assert row["mean_thickness_mm"] == pytest.approx(diameter, abs=0.5)  # Half a voxel.
    area = np.pi * diameter * (40 + diameter / 2)
    # The grid does not resolve the curvature of a tube that is under three voxels wide.
    assert row["surface_area_mm2"] == pytest.approx(area, rel=0.03 if diameter >= 3 else 0.45)


@pytest.mark.parametrize("spacing", [(2, 2), (2, 2, 2), (2, 2, 7)])
def test_measure_masks_single_voxel(spacing):
    row = measure_mask(Image(np.pad(np.ones([1] * len(spacing), int), 1), spacing))
    assert row["mean_thickness_mm"] == pytest.approx(2, rel=0.01)


def test_measure_masks_ring_in_2d():
    row = measure_mask(make_shell((0.5, 0.9), 20, 3))
    assert row["mean_thickness_mm"] == pytest.approx(3, rel=0.02)
    assert row["perimeter_mm"] == pytest.approx(2 * np.pi * 43, rel=0.02)
    assert row["area_mm2"] == pytest.approx(np.pi * (23**2 - 20**2), rel=0.02)


def test_measure_masks_thickness_map_of_varying_shell(tmp_path):
    spacing = 0.4, 0.4, 1.5
    x, y, z = make_coordinates(spacing, 40)
    radii = np.sqrt(x**2 + y**2 + z**2)
    inside = (radii < 17) & ((x - 1.5) ** 2 + y**2 + z**2 > 14**2)
    row = measure_mask(Image(inside, spacing), thickness_maps=tmp_path)
    thickness_map = read_image(tmp_path / "0_thickness.nii.gz")
    np.testing.assert_allclose(thickness_map.spacing, spacing, rtol=1e-6)
    np.testing.assert_array_equal(thickness_map.array > 0, inside)
    errors = (thickness_map.array - (3 - 1.5 * x / radii))[inside]
    assert np.abs(errors).mean() < 0.15
    assert row["p5_thickness_mm"] == pytest.approx(3 - 1.5 * 0.9, abs=0.15)


def test_measure_masks_independent_of_axis_order():
    mask = make_shell((0.7, 0.9, 1.6), 6, 2.5)
    expected = measure_mask(mask)
    columns = [column for column in expected if "_m" in column]
    for values, spacing in (mask.array.T, (1.6, 0.9, 0.7)), (mask.array[::-1], mask.spacing):
        row = measure_mask(Image(values.copy(), spacing))
        assert [row[c] for c in columns] == pytest.approx([expected[c] for c in columns], rel=2e-3)


def test_measure_masks_uneven_slices(tmp_path):
    positions = np.cumsum(np.tile([1, 1, 2], 8)) - 1.0
    x, y, _ = make_coordinates((1, 1, 1), 30)
    inside = x**2 + y**2 + (positions - 15.2) ** 2 < 12**2
    grid = Image(inside, affine=np.eye(4), slice_positions=positions)
    row = measure_mask(Segmentation.of(grid.with_array(inside.astype(int))), meshes=tmp_path)
    assert row["volume_ml"] == pytest.approx(4 / 3 * np.pi * 12**3 / 1000, rel=0.02)
    assert row["surface_area_mm2"] == pytest.approx(4 * np.pi * 12**2, rel=0.03)
    assert row["mean_thickness_mm"] == pytest.approx(24, rel=0.03)
    assert read_stl(tmp_path / "0/1.stl")[1][..., 2].mean() == pytest.approx(15.2, abs=0.5)


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=3, max_side=7), elements=st.booleans()),
    st.floats(0.2, 5),
)
def test_measure_masks_matches_brute_force(inside, step):
    inside.flat[0] = True
    affine = np.eye(4)
    affine[:2, :3] = [step, 0.3, 0], [0, -1, 0.2]
    row = measure_mask(Image(inside, affine=affine))
    points = np.argwhere(inside) @ affine[:3, : inside.ndim].T
    assert row["feret_diameter_mm"] == pytest.approx(pdist(points).max(initial=0))
    assert row["component_count"] == ndimage.label(inside, np.ones((3,) * inside.ndim))[1]
    assert row.get("surface_area_mm2", row.get("perimeter_mm")) > 0


@pytest.mark.parametrize("sign", [1, -1])
def test_measure_masks_mesh_is_closed_and_placed(sign, tmp_path):
    inside = np.random.default_rng(0).random((14, 15, 16)) < 0.5
    affine = np.diag([sign * 0.8, 1.1, 2, 1])
    affine[:3] = Rotation.from_euler("y", 0.4).as_matrix() @ affine[:3]
    affine[:3, 3] = 30, -20, 10
    mask = Image(np.pad(inside, [(3, 0), (0, 2), (1, 1)]), affine=affine)
    row = measure_mask(mask, meshes=tmp_path)
    normals, triangles = read_stl(tmp_path / "0/1.stl")

    to_indices = np.linalg.inv(np.diag([-1, -1, 1, 1]) @ affine)
    doubled = np.rint(2 * (triangles @ to_indices[:3, :3].T + to_indices[:3, 3])).astype(int)
    vertices, indices = np.unique(doubled.reshape(-1, 3), axis=0, return_inverse=True)
    padded = np.pad(mask.array, 1)
    assert (padded[*(vertices // 2 + 1).T] != padded[*((vertices + 1) // 2 + 1).T]).all()
    faces = indices.reshape(-1, 3)
    edges = Counter(zip(faces.ravel(), np.roll(faces, 1, axis=1).ravel(), strict=True))
    assert all(count == edges[b, a] == 1 for (a, b), count in edges.items())
    assert np.linalg.det(triangles).sum() / 6000 == pytest.approx(row["volume_ml"], rel=0.25)
    vectors = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2
    assert (vectors * normals).sum() == pytest.approx(row["mesh_surface_area_mm2"], rel=1e-4)


def test_measure_masks_real_scan_matches_peers(data):
    sitk, measure = pytest.importorskip("SimpleITK"), pytest.importorskip("skimage.measure")
    path = sorted((data / "hippocampus/test/labels").iterdir())[0]
    scan_path = data / "hippocampus/test/images" / path.name
    shapes, intensities = sitk.LabelShapeStatisticsImageFilter(), sitk.LabelStatisticsImageFilter()
    shapes.ComputeFeretDiameterOn()
    shapes.Execute(labels := sitk.Cast(sitk.ReadImage(path), sitk.sitkUInt8))
    intensities.Execute(sitk.ReadImage(scan_path), labels)
    table = measure_masks(path, scan_path)
    assert table["label"].tolist() == [1, 2]
    for row in table.rows:
        label = row["label"]
        inside = read_labels(path).mask(label)
        assert row["volume_ml"] == pytest.approx(shapes.GetPhysicalSize(label) / 1000)
        assert row["feret_diameter_mm"] == pytest.approx(shapes.GetFeretDiameter(label))
        assert row["surface_area_mm2"] == pytest.approx(shapes.GetPerimeter(label), rel=0.02)
        area = measure.mesh_surface_area(*measure.marching_cubes(np.pad(inside, 1), 0.5)[:2])
        assert row["mesh_surface_area_mm2"] == pytest.approx(area, rel=0.02)
        assert row["mean_intensity"] == pytest.approx(intensities.GetMean(label))
        assert row["stdev_intensity"] == pytest.approx(intensities.GetSigma(label))
        assert row["median_intensity"] == pytest.approx(
            np.median(read_image(scan_path).array[inside])
        )
