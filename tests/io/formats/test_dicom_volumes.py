"""DICOM series with several volumes, clips, parametric maps, and masks as image series."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sksegment import Segmentation, read_image, read_labels
from sksegment.io import load_cases, write_labels

pydicom = pytest.importorskip("pydicom")

#: Volumes, slices, rows, columns.
VALUES = np.random.default_rng(0).integers(0, 255, (4, 3, 48, 64)).astype("u2")
EXPECTED = VALUES.transpose(0, 3, 2, 1)


def make_item(**attributes):
    item = pydicom.Dataset()
    item.update(attributes)
    return item


@pytest.fixture
def save_volumes(tmp_path, save_series):
    """Write VALUES as one series, with each volume's attributes and in reversed file order."""

    def save_files(attributes, values=VALUES):
        uids = {
            f"{key}UID": pydicom.uid.generate_uid()
            for key in ("SeriesInstance", "StudyInstance", "FrameOfReference")
        }
        for index, (volume, tags) in enumerate(zip(values, attributes, strict=True)):
            save_series(tmp_path / "scan", volume, prefix=f"{9 - index}_", **uids, **tags)
        return tmp_path / "scan"

    return save_files


def save_object(path, pixels, sop_class, syntax=None, photometric="MONOCHROME2", **attributes):
    dataset = make_item(SOPClassUID=sop_class, SOPInstanceUID=pydicom.uid.generate_uid())
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update(attributes)
    if syntax is not None and syntax.is_compressed:
        dataset.compress(syntax)
    elif syntax is not None:
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def make_groups(slice_index, **macros):
    return make_item(
        PlanePositionSequence=[make_item(ImagePositionPatient=[0, 0, 2 * slice_index])],
        PlaneOrientationSequence=[make_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[make_item(PixelSpacing=[1, 1])],
        **{macro: [make_item(**attributes)] for macro, attributes in macros.items()},
    )


@pytest.mark.parametrize(
    ("keyword", "times"),
    [("TriggerTime", [0.001, 0.005, 0.04, 0.1]), ("TemporalPositionIdentifier", None)],
)
@pytest.mark.parametrize("slice_count", [1, 3])
def test_read_image_dicom_cine(save_volumes, keyword, times, slice_count):
    directory = save_volumes(
        [{keyword: value} for value in (1, 5, 40, 100)], VALUES[:, :slice_count]
    )
    series = read_image(directory)
    assert_array_equal(series.to_array(), EXPECTED[..., :slice_count].squeeze())
    assert series.times is None if times is None else np.allclose(series.times, times)


@pytest.mark.parametrize("keyword", ["DiffusionBValue", "EchoTime", "AcquisitionNumber"])
def test_read_image_dicom_volumes_are_channels(save_volumes, keyword):
    directory = save_volumes([{keyword: value} for value in (0, 50, 400, 1000)])
    assert_array_equal(read_image(directory).channels, EXPECTED)
    assert_array_equal(read_image(directory, frames=True).to_array(), EXPECTED)


def test_read_image_dicom_cine_with_two_echoes(save_volumes):
    directory = save_volumes([{"TriggerTime": t, "EchoTime": e} for t in (0, 40) for e in (2, 10)])
    frames = [frame.channels for frame in read_image(directory)]
    assert_array_equal(frames, EXPECTED.reshape(2, 2, *EXPECTED.shape[1:]))


def test_read_image_dicom_rejects_incomplete_and_copied_volumes(save_volumes):
    directory = save_volumes([{"TriggerTime": 40 * index} for index in range(4)])
    shutil.move(directory / "7_1", directory.parent)
    with pytest.raises(ValueError, match="from 3 to 4 images each"):
        read_image(directory)
    shutil.copy(directory / "8_1", directory / "copy")
    with pytest.raises(ValueError, match="duplicates"):
        read_image(directory)


@pytest.mark.parametrize(
    "syntax",
    [
        "ExplicitVRLittleEndian",
        "ImplicitVRLittleEndian",
        "DeflatedExplicitVRLittleEndian",
        "RLELossless",
    ],
)
def test_read_image_ultrasound_clip(tmp_path, syntax):
    sop_class, syntax = pydicom.uid.UltrasoundMultiFrameImageStorage, getattr(pydicom.uid, syntax)
    series = read_image(
        save_object(tmp_path / "a.dcm", VALUES[:, 0], sop_class, syntax, FrameTime=25)
    )
    assert_array_equal(series.to_array(), EXPECTED[..., 0])
    assert_allclose(series.times, [0, 0.025, 0.05, 0.075])


def test_read_image_clip_without_timing_needs_frames_option(tmp_path):
    path = save_object(tmp_path / "a.dcm", VALUES[:, 0], pydicom.uid.XRayAngiographicImageStorage)
    with pytest.raises(ValueError, match="--frames"):
        read_image(path)
    assert len(read_image(path, frames=True)) == 4


def test_read_image_enhanced_cine_with_magnitude_and_phase(tmp_path):
    groups = [
        make_groups(
            slice_index,
            FrameContentSequence={"TemporalPositionIndex": time},
            MRImageFrameTypeSequence={"ComplexImageComponent": component},
        )
        for time in (1, 2)
        for component in ("PHASE", "MAGNITUDE")
        for slice_index in range(3)
    ]
    pixels, sop_class = VALUES.reshape(12, 48, 64), pydicom.uid.EnhancedMRImageStorage
    path = save_object(
        tmp_path / "a.dcm", pixels, sop_class, PerFrameFunctionalGroupsSequence=groups
    )
    assert_array_equal(
        [frame.channels for frame in read_image(path)], [EXPECTED[[1, 0]], EXPECTED[[3, 2]]]
    )


def test_read_image_float_parametric_map(tmp_path):
    values = (VALUES[0] / 1e5).astype("<f4")
    dataset = pydicom.dcmread(
        save_object(tmp_path / "a.dcm", VALUES[0], pydicom.uid.ParametricMapStorage)
    )
    for keyword in ("PixelData", "BitsStored", "HighBit", "PixelRepresentation"):
        del dataset[keyword]
    dataset.BitsAllocated, dataset.FloatPixelData = 32, values.tobytes()
    dataset.PerFrameFunctionalGroupsSequence = list(map(make_groups, range(3)))
    dataset.save_as(tmp_path / "a.dcm")
    assert_array_equal(read_image(tmp_path / "a.dcm").array, values.T, strict=True)


@pytest.mark.parametrize("frame_count", [1, 2])
def test_read_image_decompressed_ybr_422(tmp_path, frame_count):
    rgb = VALUES[:frame_count].transpose(0, 2, 3, 1).astype("u1")
    path = save_object(
        tmp_path / "a.dcm",
        pydicom.pixels.convert_color_space(rgb, "RGB", "YBR_FULL").squeeze(),
        pydicom.uid.UltrasoundMultiFrameImageStorage,
        photometric="YBR_FULL",
        PhotometricInterpretation="YBR_FULL_422",
        FrameTime=25,
    )
    with pytest.warns(UserWarning, match="not subsampled"):
        image = read_image(path)
    last = image if frame_count == 1 else image[-1]
    assert_allclose(last.array.astype(int), rgb[-1].swapaxes(0, 1), atol=1)


@pytest.mark.parametrize("format", ["seg", "rtstruct"])
def test_load_cases_dicom_objects_label_their_referenced_frames(tmp_path, save_volumes, format):
    directory = save_volumes([{"TriggerTime": 40 * index} for index in range(4)])
    frame = read_image(directory)[2]
    inside = np.zeros(frame.shape, np.uint8)
    inside[10:20, 5:30, :2] = 1
    write_labels(Segmentation(frame, inside, {1: "LV"}), tmp_path / "labels.dcm", format=format)
    with pytest.warns(UserWarning, match="unreviewed|approved|predict"):
        (scan,), (mask,) = load_cases([directory], [tmp_path / "labels.dcm"])
    assert_array_equal(scan.array, EXPECTED[2])
    assert_array_equal(mask.array, inside)
    assert mask.frame == 2


def test_read_labels_dicom_image_series(tmp_path, save_series):
    save_series(tmp_path / "scan", VALUES[0])
    structures = {"lesion": VALUES[0] > 200, "liver": VALUES[0] > 100}
    for name, inside in structures.items():
        save_series(tmp_path / "masks" / name, inside * np.uint8(255))
    labels = read_labels(tmp_path / "masks", tmp_path / "scan")
    for value, name in labels.label_names.items():
        assert_array_equal(labels.mask(value), structures.pop(name).T)
    assert not structures
    assert_array_equal(read_labels(tmp_path / "masks/liver").array, 255 * (EXPECTED[0] > 100))
    with pytest.raises(ValueError, match="no RTSTRUCT or SEG"):
        read_labels(tmp_path / "scan")


@pytest.mark.parametrize(
    ("scan", "mask", "arguments"),
    [
        ("data/{}/PATIENT_DICOM", "data/{}/MASKS_DICOM/liver", ("data", "data")),
        ("images/{}", "labels/{}", ("images", "labels")),
        ("images/{}", "labels/{}/liver", ("images", "labels")),
    ],
)
def test_load_cases_pairs_dicom_mask_series(tmp_path, save_series, scan, mask, arguments):
    for index, name in enumerate(["p1", "p2"]):
        save_series(tmp_path / scan.format(name), VALUES[index])
        save_series(tmp_path / mask.format(name), np.uint8(VALUES[index] > 100))
    scans, masks = load_cases(*(tmp_path / name for name in arguments))
    assert_array_equal([image.array for image in scans], EXPECTED[:2])
    assert_array_equal([image.array for image in masks], EXPECTED[:2] > 100)
