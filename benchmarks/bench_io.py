"""Time reading a 512x512x300 CT in each format against the bare library calls.

Usage: python benchmarks/bench_io.py [nifti] [files] [dicom] [structures]
"""

import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pydicom
import SimpleITK as sitk
import tifffile
from common import measure_cpu_time, measure_time, write_header, write_row

from sksegment import read_image, read_labels, write_image
from sksegment.core import Segmentation


def make_phantom():
    """Make (slices, rows, columns) of a noisy body in air, which compresses about as CT does."""
    body = np.hypot(*(np.indices((512, 512)) - 256)) < 200
    noise = np.random.default_rng(0).integers(-20, 20, (300, 512, 512), dtype=np.int16)
    return np.where(body, noise, np.int16(-1000))


def read_with_itk(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def read_series_with_itk(directory):
    return read_with_itk(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory)))


def read_series_with_pydicom(directory):
    slices = sorted(
        map(pydicom.dcmread, directory.iterdir()), key=lambda s: s.ImagePositionPatient[2]
    )
    return np.stack([s.pixel_array + np.int16(s.RescaleIntercept) for s in slices])


def compare_readers(label, path, peers, total, repeats=3):
    """Alternate the readers, so that transient load affects all of them alike."""
    readers = {"sksegment": lambda path: read_image(path).array, **peers}
    best = dict.fromkeys(readers, np.inf)
    for _ in range(repeats):
        for name, read in readers.items():
            values, seconds = measure_time(lambda read=read: read(path))
            assert values.sum(dtype=np.int64) == total, name
            best[name] = min(best[name], seconds)
    ours = best.pop("sksegment")
    others = ", ".join(f"{name} {seconds:.3f}" for name, seconds in best.items())
    write_row(label, f"{ours:.3f}", others, f"{ours / min(best.values()):.2f}")


def measure_itk_files(directory, values, suffix, peers):
    for compress in (False, True):
        path = directory / (f"a{suffix}" + ".gz" * (compress and suffix == ".nii"))
        sitk.WriteImage(sitk.GetImageFromArray(values), path, compress)
        label, total = f"`{suffix}`" + ", compressed" * compress, values.sum(dtype=np.int64)
        compare_readers(
            label, path, peers | {"SimpleITK": read_with_itk}, total, 3 if compress else 7
        )


def measure_nifti(directory, values):
    peers = {"nibabel": lambda path: np.asarray(nibabel.load(path, mmap=False).dataobj)}
    measure_itk_files(directory, values, ".nii", peers)


def measure_files(directory, values):
    measure_itk_files(directory, values, ".nrrd", {"pynrrd": lambda path: nrrd.read(str(path))[0]})
    measure_itk_files(directory, values, ".mha", {})
    total = values.sum(dtype=np.int64)
    for label, name, options in [
        ("ImageJ TIFF", "a.tif", {"imagej": True}),
        ("OME-TIFF", "a.ome.tif", {}),
        ("OME-TIFF, compressed", "b.ome.tif", {"compression": "zlib"}),
    ]:
        tifffile.imwrite(directory / name, values, metadata={"axes": "ZYX"}, **options)
        compare_readers(label, directory / name, {"tifffile": tifffile.imread}, total, 7)
    np.save(directory / "a.npy", values)
    compare_readers("`.npy`", directory / "a.npy", {"NumPy": np.load}, total, 7)


def save_series(directory, values, syntax=None):
    directory.mkdir()
    uids = {f"{key}UID": pydicom.uid.generate_uid() for key in ("StudyInstance", "SeriesInstance")}
    for index, pixels in enumerate(values):
        dataset = pydicom.Dataset()
        dataset.update(uids | {"FrameOfReferenceUID": "1.2.3", "Modality": "CT"})
        dataset.SOPClassUID = pydicom.uid.CTImageStorage
        dataset.ImagePositionPatient = [0, 0, 2 * index]
        dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        dataset.PixelSpacing, dataset.SliceThickness = [1, 1], 2
        dataset.RescaleSlope, dataset.RescaleIntercept = 1, -1024
        dataset.set_pixel_data(pixels + np.int16(1024), "MONOCHROME2", 16)
        if syntax:
            dataset.compress(syntax)
        dataset.save_as(directory / f"{index}.dcm", enforce_file_format=True)
    return directory


def measure_dicom(directory, values):
    peers = {"pydicom": read_series_with_pydicom, "SimpleITK": read_series_with_itk}
    for label, syntax in [("DICOM", None), ("DICOM, JPEG-LS", pydicom.uid.JPEGLSLossless)]:
        series = save_series(directory / label, values, syntax)
        compare_readers(label, series, peers, values.sum(dtype=np.int64), 2 if syntax else 5)


def measure_structures(directory, values):
    """Write and read ten ellipsoids and the body around them, and then forty that overlap."""
    scan = read_image(save_series(directory / "scan", values))
    ball = np.linalg.norm(np.indices((60, 60, 60)) - 29.5, axis=0) < 30

    def iter_masks(count, step):
        yield 1, (values > -1000).T
        for index in range(count):
            z, x = step * index, 130 + 65 * (index % 4)
            mask = np.zeros(values.shape, bool)
            mask[z : z + 60, 220:280, x : x + 60] = ball
            yield index + 2, mask.T

    label_map = scan.with_array(Segmentation.from_masks(scan, iter_masks(10, 25)).array)
    overlapping = Segmentation.from_masks(scan, iter_masks(39, 6))
    write_header(
        "Labels", "Format", "Writing (CPU s)", "Reading (CPU s)", "In memory (bytes a voxel)"
    )
    for title, labels in [("11 classes", label_map), ("40 overlapping structures", overlapping)]:
        for format, name in [("rtstruct", "a.dcm"), ("seg", "a.dcm"), ("nrrd", "a.seg.nrrd")]:
            _, writing = measure_cpu_time(
                partial(write_image, labels, directory / name, format=format), 2
            )
            result, reading = measure_cpu_time(partial(read_labels, directory / name, scan))
            assert np.array_equal(result.array, labels.array)
            assert result.overlaps() == Segmentation.of(labels).overlaps()
            size = len(pickle.dumps(result)) / values.size
            write_row(title, format, f"{writing:.1f}", f"{reading:.1f}", f"{size:.1f}")


if __name__ == "__main__":
    sections = {
        "nifti": measure_nifti,
        "files": measure_files,
        "dicom": measure_dicom,
        "structures": measure_structures,
    }
    for section in sys.argv[1:] or sections:
        if section != "structures":
            write_header("Format", "sksegment (s)", "Bare calls (s)", "Ratio to the fastest")
        with tempfile.TemporaryDirectory() as temporary_directory:
            sections[section](Path(temporary_directory), make_phantom())
