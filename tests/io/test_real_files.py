"""Files that other programs wrote."""

import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from sksegment import read_image, read_labels


@pytest.fixture
def formats(data):
    return data / "formats"


@pytest.mark.parametrize(
    "name",
    [
        "metaimage/2DMRI-T1_brain.mha",
        "metaimage/fixed.mhd",
        "metaimage/mask_fixed.mhd",
        "slicer/CTChest4.nrrd",
        "dicom-seg/liver_seg.nrrd",
        "dicom-seg/series",
        "rtstruct",
    ],
)
def test_read_image_real_scans_match_itk(formats, name):
    path = formats / name
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
    itk_image, image = sitk.ReadImage(files), read_image(path)
    assert_array_equal(image.array.T, sitk.GetArrayFromImage(itk_image))
    for corner in (np.zeros(image.ndim, int), np.array(image.shape) - 1):
        point = (image.affine[:3, : image.ndim] @ corner + image.affine[:3, 3]) * [-1, -1, 1]
        expected = itk_image.TransformIndexToPhysicalPoint(corner.tolist())
        assert_allclose(point[: image.ndim], expected, atol=1e-3)


def test_read_image_real_ome_tiff(formats):
    stack, channels = (formats / "ome-tiff" / f"{n}.ome.tif" for n in ("z-series", "multi-channel"))
    assert (read_image(stack).shape, read_image(channels).shape) == ((5, 167, 439), (167, 439))
    assert_array_equal(read_image(stack).array, tifffile.imread(stack))
    assert_array_equal(read_image(channels).channels, tifffile.imread(channels))


def test_read_labels_real_seg_matches_nrrd(formats):
    directory = formats / "dicom-seg"
    expected = nrrd.read(str(directory / "liver_seg.nrrd"))[0]
    for like in (None, directory / "series", directory / "liver_seg.nrrd"):
        mask = read_labels(directory / "liver.dcm", like)
        assert_array_equal(mask.array, expected)
        assert mask.label_names == {1: "Liver"}


def test_read_labels_real_overlapping_seg(formats):
    path, scan = (
        formats / "dicom-seg/partial_overlaps.dcm",
        read_image(formats / "dicom-seg/series"),
    )
    labels = read_labels(path, scan)
    names = labels.label_names
    dataset, expected = pydicom.dcmread(path), np.zeros((6, *scan.shape), bool)
    for frame, pixels in zip(
        dataset.PerFrameFunctionalGroupsSequence, dataset.pixel_array, strict=True
    ):
        z_position = frame.PlanePositionSequence[0].ImagePositionPatient[2] - scan.affine[2, 3]
        number = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        expected[number, :, :, round(z_position)] = pixels.T
    assert len(names) == 5
    for number, name in names.items():
        assert_array_equal(labels.mask(number), expected[number])
        assert_array_equal(read_labels(path, scan, structures=[name]).array, expected[number])


def test_read_labels_real_rtstruct_volume_matches_polygons(formats):
    mask = read_labels(formats / "rtstruct", like=formats / "rtstruct")
    (roi,) = pydicom.dcmread(formats / "rtstruct/DCM_RS_00041.dcm").ROIContourSequence
    area = 0
    for contour in roi.ContourSequence:
        x, y, _ = np.reshape(contour.ContourData, (-1, 3)).T
        area += abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    assert mask.label_names == {1: "GTV-1"}
    assert mask.array.sum() * np.prod(mask.spacing) == pytest.approx(area * 3, rel=0.03)


def test_read_labels_real_slicer_segmentations(formats):
    scan, path = (
        read_image(formats / "slicer/CTChest4.nrrd"),
        formats / "slicer/Segmentation.seg.nrrd",
    )
    mask = read_labels(path, scan)
    assert_array_equal(mask.array, nrrd.read(str(path))[0])
    assert (len(mask.label_names), mask.label_names[5]) == (7, "right lung")
    path = path.with_name("SegmentationOverlapping.seg.nrrd")
    layers = nrrd.read(str(path))[0]
    for name, expected in [("overlapping sphere", layers[1] == 1), ("ribs", layers[0] == 1)]:
        assert_array_equal(read_labels(path, scan, structures=[name]).array, expected)
