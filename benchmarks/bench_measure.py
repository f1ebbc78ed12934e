"""The accuracy and speed of `measure_masks`.

Usage: python benchmarks/bench_measure.py thickness | area | agreement | speed | ejection MODEL

thickness  Spherical shells and tilted slabs, against their true thickness.
area       The surface area of spheroids, by each definition, against the formula.
agreement  Real labels' volume, surface area and diameter, against SimpleITK and scikit-image.
speed      A volume of 512 x 512 x 300 with 40 structures, against the same libraries.
ejection   The left-ventricular ejection fraction of a model's masks on acdc/test.
"""

import itertools
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
from common import list_cases, measure_cpu_time, parse_path, write_header, write_line, write_row
from scipy import ndimage
from scipy.spatial.transform import Rotation
from scipy.special import elliprg
from skimage import measure

from sksegment import Image, TimeSeries, load_model, measure_masks, read_labels, write_image

SPACINGS = (0.7, 0.7, 0.8), (0.4, 0.4, 1.5)
THICKNESSES = np.linspace(1.5, 5, 8)
LEFT_VENTRICLE = 3
REPEATS = 3


def make_coordinates(spacing, size, rng):
    """Return open grids of millimetres, with a random sub-voxel offset."""
    return np.ix_(*(np.arange(-size / 2, size / 2, step) + rng.random() * step for step in spacing))


def make_shell(spacing, thickness, radius, rng):
    distances = np.sqrt(sum(x**2 for x in make_coordinates(spacing, 2 * radius + 16, rng)))
    return (radius <= distances) & (distances < radius + thickness)


def make_slab(spacing, thickness, tilt, rng):
    """Return a square of 40 mm, whose normal is `tilt` degrees from that of the slices."""
    x, y, z = make_coordinates(spacing, 62, rng)
    axes = Rotation.from_euler("xz", [tilt, rng.uniform(0, 360)], degrees=True).as_matrix().T
    u, v, normal = (abs(a * x + b * y + c * z) for a, b, c in axes)
    return (normal < thickness / 2) & (np.maximum(u, v) < 20)


def measure_thickness():
    shapes = {
        "Shells of radius 8, 15 and 30 mm": (make_shell, [8, 15, 30]),
        "Slabs tilted by 10 to 80 degrees": (make_slab, range(10, 90, 10)),
        "Slabs tilted by 5 degrees": (make_slab, [5]),
    }
    rng = np.random.default_rng(0)
    write_header("Shape", "Voxel, mm", "Masks", "Mean error, %", "Largest error, %")
    for (title, (make_mask, variants)), spacing in itertools.product(shapes.items(), SPACINGS):
        errors = []
        for thickness, variant in itertools.product(THICKNESSES, variants):
            mask = Image(make_mask(spacing, thickness, variant, rng), spacing)
            (measured,) = measure_masks([mask], measures=["thickness"])["mean_thickness_mm"]
            errors.append(100 * abs(measured / thickness - 1))
        write_row(title, spacing, len(errors), f"{np.mean(errors):.1f}", f"{max(errors):.1f}")


def measure_area():
    rng = np.random.default_rng(0)
    write_line(
        "\nThe range of the errors in percent, for spheroids 50 mm wide and 30 to 100 mm high."
    )
    write_header("Voxel, mm", "Smooth area", "Mesh area", "SimpleITK")
    for spacing in (1, 1, 1), *SPACINGS, (4, 4, 2.5), (1.5, 1.5, 10):
        errors = []
        for height in 30, 50, 70, 100:
            x, y, z = make_coordinates(spacing, max(height, 50) + 24, rng)
            inside = (x**2 + y**2) / 25**2 + (2 * z / height) ** 2 < 1
            expected = 2 * np.pi * 25**2 * height * elliprg(25**-2, 25**-2, 4 / height**2)
            (row,) = measure_masks([Image(inside, spacing)], measures=["surface"]).rows
            image = sitk.GetImageFromArray(inside.T.astype(np.uint8))
            image.SetSpacing(spacing)
            shapes = sitk.LabelShapeStatisticsImageFilter()
            shapes.Execute(image)
            areas = row["surface_area_mm2"], row["mesh_surface_area_mm2"], shapes.GetPerimeter(1)
            errors.append(100 * (np.divide(areas, expected) - 1))
        write_row(spacing, *(f"{x.min():.1f} to {x.max():.1f}" for x in np.transpose(errors)))


def iter_peer_errors(path):
    """Yield each structure's signed differences from the peers, in percent."""
    image = sitk.Cast(sitk.ReadImage(path), sitk.sitkUInt8)
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.ComputeFeretDiameterOn()
    shapes.Execute(image)
    values = np.pad(sitk.GetArrayFromImage(image), 1)
    boxes = ndimage.find_objects(values)
    for row in measure_masks(path, measures=["surface", "diameter"]).rows:
        label = row["label"]
        inside = np.pad(values[boxes[label - 1]] == label, 1)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            mesh = measure.marching_cubes(inside, 0.5, spacing=image.GetSpacing()[::-1])
        references = {
            "volume_ml": shapes.GetPhysicalSize(label) / 1000,
            "feret_diameter_mm": shapes.GetFeretDiameter(label),
            "mesh_surface_area_mm2": measure.mesh_surface_area(*mesh[:2]),
            "surface_area_mm2": shapes.GetPerimeter(label),
        }
        yield [100 * (row[column] / value - 1) for column, value in references.items()]


def measure_agreement():
    write_line("\nThe mean and, in parentheses, the largest absolute difference, in percent.")
    write_header(
        "Set",
        "Structures",
        "Volume, SimpleITK",
        "Diameter, SimpleITK",
        "Mesh area, scikit-image",
        "Smooth area, SimpleITK",
    )
    for name in "hippocampus", "atrium", "headneck", "acdc":
        paths = list_cases(name, "test")[1][: 3 if name == "atrium" else 10]
        errors = np.abs([errors for path in paths for errors in iter_peer_errors(path)])
        write_row(name, len(errors), *(f"{x.mean():.2f} ({x.max():.2f})" for x in errors.T))


def make_large_case():
    """Return a noisy CT and 40 ellipsoids with semi-axes of 8 to 70 voxels, as (z, y, x) arrays."""
    rng = np.random.default_rng(0)
    labels = np.zeros((300, 512, 512), np.uint8)
    for label, radius in enumerate(np.geomspace(70, 8, 40), start=1):
        radii = np.round(radius * rng.uniform(0.6, 1, 3)).astype(int)
        center = rng.integers(radii, labels.shape - radii)
        offsets = np.ix_(*(np.arange(-r, r) / r for r in radii))
        box = tuple(map(slice, center - radii, center + radii))
        labels[box][sum(x**2 for x in offsets) < 1] = label
    return rng.integers(-50, 50, labels.shape, np.int16) + 10 * labels.astype(np.int16), labels


def run_simpleitk(labels, scan, measures):
    if "intensity" in measures:
        statistics, inputs = sitk.LabelIntensityStatisticsImageFilter(), (labels, scan)
    else:
        statistics, inputs = sitk.LabelShapeStatisticsImageFilter(), (labels,)
    statistics.SetComputePerimeter("surface" in measures)
    statistics.SetComputeFeretDiameter("diameter" in measures)
    statistics.Execute(*inputs)


def run_skimage(labels, scan, measures):
    properties = ["area"]
    if "intensity" in measures:
        properties += [f"intensity_{name}" for name in ("mean", "std", "min", "median", "max")]
    measure.regionprops_table(labels, scan, properties)


def measure_speed():
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    scan_values, label_values = make_large_case()
    scan, labels = (Image(x.T, (0.8, 0.8, 1.5)) for x in (scan_values, label_values))
    peer_scan, peer_labels = map(sitk.GetImageFromArray, (scan_values, label_values))
    for image in peer_scan, peer_labels:
        image.SetSpacing(scan.spacing)
    write_header("Measures", "Input", "sksegment, CPU s", "SimpleITK", "scikit-image", "Speed-up")

    def compare_times(measures, source, *functions):
        repeats = 1 if "diameter" in measures else REPEATS
        functions[0]()  # Loads the kernels.
        runs = [[measure_cpu_time(function)[1] for function in functions] for _ in range(repeats)]
        seconds, *peer_seconds = np.min(runs, axis=0)
        speedup = f"{min(peer_seconds) / seconds:.1f}" if peer_seconds else ""
        write_row(", ".join(measures), source, seconds, *[*peer_seconds, "", ""][:2], speedup)

    shared = ["size", "intensity", "surface"]
    for measures in shared[:1], shared[:2], shared, [*shared, "diameter"]:
        scans = [scan] if "intensity" in measures else None
        functions = [
            lambda m=measures, scans=scans: measure_masks([labels], scans, measures=m),
            lambda m=measures: run_simpleitk(peer_labels, peer_scan, m),
            lambda m=measures: run_skimage(label_values, scan_values, m),
        ]
        compare_times(measures, "Arrays", *functions[: 2 if "surface" in measures else 3])
    compare_times(["all"], "Arrays", lambda: measure_masks([labels], [scan]))
    with TemporaryDirectory() as directory:
        paths = [Path(directory, name, "case.nii.gz") for name in ("labels", "images")]
        for image, path in zip((labels, scan), paths, strict=True):
            write_image(image, path)
        compare_times(
            shared,
            ".nii.gz",
            lambda: measure_masks(*paths, measures=shared),
            lambda: run_simpleitk(*map(sitk.ReadImage, paths), shared),
        )


def compute_ejection_fractions(masks):
    """Measure each patient's two consecutive masks as one time series."""
    series = [TimeSeries(pair) for pair in itertools.batched(masks, 2, strict=True)]
    table = measure_masks(series, measures=["size"])
    return table["ejection_fraction"][(table["label"] == LEFT_VENTRICLE) & (table["frame"] == 0)]


def measure_ejection(model_path):
    model_path = parse_path(model_path)
    images, labels = list_cases("acdc", "test")
    masks = load_model(model_path).predict(images, check_input=False, quality=False)
    errors = compute_ejection_fractions(masks) - compute_ejection_fractions(
        map(read_labels, labels)
    )
    write_header("Model", "Patients", "Mean absolute error, points", "Bias", "Largest error")
    statistics = np.abs(errors).mean(), errors.mean(), np.abs(errors).max()
    write_row(model_path.stem, len(errors), *(f"{value:.1f}" for value in statistics))


if __name__ == "__main__":
    {
        "thickness": measure_thickness,
        "area": measure_area,
        "agreement": measure_agreement,
        "speed": measure_speed,
        "ejection": measure_ejection,
    }[sys.argv[1]](*sys.argv[2:])
