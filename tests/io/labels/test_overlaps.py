"""Every format preserves overlapping structures and their descriptions."""

import json
import shutil
import subprocess

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal

from sksegment import Image, read_image, read_labels, write_image
from sksegment.core import Segmentation, StructureInfo
from sksegment.io import find_structure_set, label_paths, load_cases, write_labels
from sksegment.metrics import evaluate

BLANK = np.zeros((6, 19, 21), "u2")
SQUARE = [(0.5, 0.5), (4.5, 0.5), (4.5, 4.5), (0.5, 4.5)]
CODES = {
    "category": ("123037004", "SCT", "Anatomical Structure"),
    "type": ("39607008", "SCT", "Lung"),
    "type_modifier": ("7771000", "SCT", "Left"),
    "region": ("51185008", "SCT", "Thorax"),
}
BODY_CODES = {
    "category": ("91723000", "SCT", "Anatomical Structure"),
    "type": ("38266002", "SCT", "Entire body"),
}
INFOS = {
    1: StructureInfo("BODY", (0, 255, 0), "EXTERNAL"),
    2: StructureInfo("PTV 60/30", (255, 0, 0), "PTV"),
    3: StructureInfo("Lunge_ä", (31, 120, 200), "ORGAN", CODES),
}
needs_validator = pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")


def make_nested_masks(scan):
    masks = {value: np.zeros(scan.shape, bool) for value in INFOS}
    masks[1][1:-1, 1:-1] = True
    masks[2][3:12, 4:9, ...] = masks[3][8:15, 6:16, ...] = True
    if scan.ndim == 3:
        masks[2][..., :2] = masks[3][..., 4:] = False
    return masks, Segmentation.from_masks(scan, masks, INFOS)


def assert_structures_equal(labels, masks):
    assert {value: labels.label_names[value] for value in masks} == {
        v: INFOS[v].name for v in masks
    }
    for value, mask in masks.items():
        assert_array_equal(labels.mask(value), mask)


def list_validator_errors(path):
    report = subprocess.run(["dciodvfy", path], capture_output=True).stderr.decode(errors="replace")
    return [line for line in report.splitlines() if line.startswith("Error")]


@pytest.fixture
def series(tmp_path, save_series):
    return save_series(tmp_path / "p1" / "CT", BLANK)


@pytest.fixture
def scan(tmp_path, series):
    return read_image(tmp_path / "p1")


@pytest.mark.parametrize(
    ("name", "format", "source"),
    [
        ("a.dcm", "rtstruct", "a.dcm"),
        ("a.dcm", "seg", "a.dcm"),
        ("a.seg.nrrd", None, "a.seg.nrrd"),
        ("a.nii.gz", None, "a"),
        ("a.mhd", None, "a"),
        ("a.tif", None, "a"),
    ],
)
def test_write_labels_overlaps_and_descriptions_round_trip(tmp_path, scan, name, format, source):
    masks, labels = make_nested_masks(scan)
    written = write_labels(labels, tmp_path / name, format=format)
    assert written == label_paths(tmp_path / name, labels.label_names, format)
    reloaded = read_labels(tmp_path / source, scan)
    assert_structures_equal(reloaded, masks)
    for value, info in reloaded.structures.items():
        codes = BODY_CODES if (format, value) == ("seg", 1) else INFOS[value].codes
        assert (info.color, info.codes) == (INFOS[value].color, codes)
        assert info.type == ("" if format == "seg" else INFOS[value].type)


@pytest.mark.parametrize("name", ["a.png", "a.seg.nrrd"])
def test_write_labels_2d_overlaps_round_trip(tmp_path, name):
    masks, labels = make_nested_masks(scan := Image(np.zeros((19, 21))))
    first, *others = write_labels(labels, tmp_path / name)
    assert_structures_equal(read_labels(first.parent if others else first, scan), masks)


def test_write_image_overlaps_match_other_readers(tmp_path, scan, series):
    masks, labels = make_nested_masks(scan)
    write_image(labels, tmp_path / "a.dcm", format="seg")
    seg = pytest.importorskip("highdicom").seg.segread(tmp_path / "a.dcm")
    frames = seg.get_pixels_by_source_instance([item.SOPInstanceUID for item in series])
    assert_array_equal(frames.T, list(masks.values()))
    assert seg.SegmentsOverlap == "YES"
    assert seg.get_segment_description(3).segmented_property_type.meaning == "Lung"

    write_image(labels, tmp_path / "a.seg.nrrd")
    layers, fields = nrrd.read(str(tmp_path / "a.seg.nrrd"))
    for number, mask in enumerate(masks.values()):
        layer = layers[int(fields[f"Segment{number}_Layer"])]
        assert_array_equal(layer == int(fields[f"Segment{number}_LabelValue"]), mask)

    with pytest.warns(UserWarning, match="each has a file"):
        write_image(labels, tmp_path / "a.nii.gz")
    assert_array_equal(nibabel.load(tmp_path / "a" / "PTV 60_30.nii.gz").dataobj, masks[2])


@needs_validator
@pytest.mark.parametrize("format", ["rtstruct", "seg"])
def test_write_image_overlaps_and_codes_conform(tmp_path, scan, format):
    write_image(make_nested_masks(scan)[1], tmp_path / "a.dcm", format=format)
    assert list_validator_errors(tmp_path / "a.dcm") == []


@pytest.mark.skipif(not shutil.which("plastimatch"), reason="plastimatch is not installed")
def test_write_image_overlaps_match_plastimatch(tmp_path, scan):
    masks, labels = make_nested_masks(scan)
    write_image(labels, tmp_path / "a.dcm", format="rtstruct")
    write_image(scan, tmp_path / "scan.mha")
    options = "--input a.dcm --fixed scan.mha --output-prefix out"
    subprocess.run(["plastimatch", "convert", *options.split()], cwd=tmp_path, check=True)
    masks_read = [read_labels(path, scan).array > 0 for path in (tmp_path / "out").rglob("*.mha")]
    assert_array_equal(sorted(masks_read, key=np.sum), sorted(masks.values(), key=np.sum))


@pytest.mark.parametrize("suffix", [".nii", ".ome.zarr"])
def test_write_labels_removes_stale_and_keeps_foreign_files(tmp_path, scan, suffix):
    labels, path = make_nested_masks(scan)[1], tmp_path / f"a{suffix}"
    write_labels(labels, path)
    (tmp_path / "a" / "notes.txt").write_text("mine")
    write_labels(labels.renumber({1: 0, 2: 0}), path, overlapping=True)
    names = {file.name for file in (tmp_path / "a").iterdir()}
    assert names == {f"Lunge_ä{suffix}", "notes.txt", "structures.json"}
    (tmp_path / "a" / f"BODY{suffix}").write_text("mine")
    with pytest.raises(FileExistsError, match="BODY"):
        write_labels(labels, path)


def test_load_cases_missing_file_is_unannotated_and_empty_is_absent(tmp_path, save_nifti):
    full, empty = np.ones((3, 3, 3), "u1"), np.zeros((3, 3, 3), "u1")
    first = {name: save_nifti(tmp_path / "a" / f"{name}.nii", full) for name in ("cyst", "liver")}
    save_nifti(tmp_path / "b" / "liver.nii", empty)
    with pytest.warns(UserWarning, match="Not annotated.*'cyst' in 1 of 2"):
        _, (a, b) = load_cases([full, full], [first, tmp_path / "b"])
    assert (a.sizes(), a.unannotated) == ({1: 27, 2: 27}, set())
    assert (b.sizes(), b.unannotated) == ({1: 0, 2: 0}, {1})


@pytest.mark.filterwarnings("ignore:.*are not approved")  # The DICOM file is a prediction.
@pytest.mark.parametrize("name", ["a.dcm", "a.seg.nrrd", "a.nii"])
def test_write_image_unannotated_round_trip(tmp_path, scan, name):
    full = Segmentation(scan, np.indices(scan.shape)[0] % 3, {1: "a", 2: "b"})
    partial = Segmentation(scan, full.array % 2, full.structures, unannotated=[2])
    write_image(partial, tmp_path / name)
    assert read_labels(tmp_path / name, scan).sizes()[1] == full.sizes()[1]
    _, (_, reloaded) = load_cases([scan] * 2, [full, tmp_path / name], label_names=full.label_names)
    assert reloaded.unannotated == {2}


def test_read_labels_completed_empty_segment_is_absent(tmp_path, scan):
    write_image(scan.with_array(BLANK.T, {1: "a"}), tmp_path / "a.seg.nrrd")
    assert read_labels(tmp_path / "a.seg.nrrd").unannotated == set()


def test_read_labels_slicer_colors_and_terminology(data):
    labels = read_labels(data / "formats/slicer/SegmentationOverlapping.seg.nrrd")
    lung = labels.structures[5]
    assert labels.overlapping
    assert (lung.name, lung.color) == ("right lung", (22, 197, 71))
    assert lung.codes["type_modifier"] == ("24028007", "SCT", "Right")


def test_read_labels_dataset_json_regions(tmp_path, save_nifti):
    stored = np.arange(30, dtype="u1").reshape(5, 3, 2) % 5
    regions = {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "enhancing": 3, "ignore": 4}
    description = {"labels": regions, "regions_class_order": [1, 2, 3]}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    labels = read_labels(save_nifti(tmp_path / "labelsTr" / "a.nii", stored))
    assert labels.label_names == {1: "whole", 2: "core", 3: "enhancing"}
    assert labels.ignore_label == 4
    assert_array_equal(labels.array, stored)
    for value in (1, 2, 3):
        assert_array_equal(labels.mask(value), (stored >= value) & (stored < 4))


def test_read_labels_selects_structures_from_several_sets(tmp_path, scan, series, save_rtstruct):
    patient = tmp_path / "p1"
    save_rtstruct(patient / "targets.dcm", series, {"GTV": [(1, SQUARE)], "Body": [(1, SQUARE)]})
    save_rtstruct(patient / "organs.dcm", series, {"Cord": [(2, SQUARE)], "Body": [(3, SQUARE)]})
    for source in (patient, [patient / "targets.dcm", patient / "organs.dcm"]):
        labels = read_labels(source, scan, structures=["GTV", "Cord"])
        assert labels.array[2, 2].tolist() == [0, 1, 2, 0, 0, 0]
        with pytest.raises(ValueError, match="several candidates for 'Body'"):
            read_labels(source, scan)


def test_write_labels_append_keeps_existing_contours(tmp_path, scan, series, save_rtstruct):
    def set_approved(dataset):
        dataset.update({"ApprovalStatus": "APPROVED", "ReviewerName": "A^B"})
        dataset.SpecificCharacterSet = "ISO_IR 100"

    regions = {"Body": [(1, SQUARE)], "Rückenmark": [(2, SQUARE)]}
    original = save_rtstruct(tmp_path / "p1" / "RS.dcm", series, regions, edit=set_approved)
    assert (
        find_structure_set(scan)
        == find_structure_set(read_image(original.parent / "CT"))
        == original
    )
    masks, labels = make_nested_masks(scan)
    with pytest.warns(UserWarning, match="'BODY_auto'"):
        write_labels(
            labels.renumber({3: 0}), first := tmp_path / "a" / "p1.dcm", append_to=original
        )
    second = tmp_path / "b" / "p1.dcm"
    previous = find_structure_set(scan, first.parent)
    write_labels(labels.renumber({1: 0, 2: 0}), second, append_to=previous)

    before, after = pydicom.dcmread(original), pydicom.dcmread(second)
    assert list(after.ROIContourSequence[:2]) == list(before.ROIContourSequence)
    names = [roi.ROIName for roi in after.StructureSetROISequence]
    assert names == [*regions, "BODY_auto", "PTV 60/30", "Lunge_ä"]
    assert after.SOPInstanceUID != before.SOPInstanceUID
    assert (after.ApprovalStatus, after.get("ReviewerName")) == ("UNAPPROVED", None)
    assert_array_equal([read_labels(second, scan).mask(v) for v in (3, 4, 5)], [*masks.values()])
    # The prediction of the body is scored, not the patient's own contour against itself.
    scores = evaluate(original, second, structures=["Body"], metrics="dice")
    assert scores.mean() == pytest.approx(2 * 16 / (16 + masks[1].sum()))


@needs_validator
def test_write_labels_append_conforms_and_checks_scan(tmp_path, scan, save_series):
    labels = make_nested_masks(scan)[1]
    write_labels(labels.renumber({3: 0}), original := tmp_path / "own.dcm", format="rtstruct")
    stripped = pydicom.dcmread(original)
    del stripped.OperatorsName, stripped.FrameOfReferenceUID
    stripped.save_as(original)
    write_labels(labels.renumber({1: 0, 2: 0}), tmp_path / "both.dcm", append_to=original)
    assert list_validator_errors(tmp_path / "both.dcm") == []
    save_series(tmp_path / "p2", BLANK)
    other = read_image(tmp_path / "p2")
    assert find_structure_set(other) is None
    with pytest.raises(ValueError, match="another scan"):
        write_labels(make_nested_masks(other)[1], tmp_path / "wrong.dcm", append_to=original)


def test_write_labels_append_keeps_unnamed_class_separate(tmp_path, scan, series, save_rtstruct):
    original = save_rtstruct(tmp_path / "RS.dcm", series, {"Body": [(1, SQUARE)]})
    write_labels(scan.with_array(BLANK.T + 1), tmp_path / "a.dcm", append_to=original)
    assert read_labels(tmp_path / "a.dcm", scan).sizes() == {1: 16, 2: BLANK.size}


def test_write_labels_append_contour_too_long_for_explicit_vr(tmp_path, save_series, save_rtstruct):
    series = save_series(tmp_path / "CT", np.zeros((2, 120, 120), "u2"))
    original = save_rtstruct(tmp_path / "RS.dcm", series, {"Body": [(1, SQUARE)]})
    scan = read_image(tmp_path / "CT")
    porous_mask = np.random.default_rng(0).random(scan.shape) < 0.8
    write_labels(
        scan.with_array(porous_mask, {1: "Sponge"}), tmp_path / "a.dcm", append_to=original
    )
    assert_array_equal(
        read_labels(tmp_path / "a.dcm", scan, structures="Sponge").array, porous_mask
    )
