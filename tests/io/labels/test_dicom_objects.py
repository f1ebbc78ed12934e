"""Reading and writing RTSTRUCT and SEG."""

import shutil
import subprocess

import nibabel
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from matplotlib.path import Path as Outline
from numpy.testing import assert_array_equal

from sksegment import Image, read_image, read_labels, write_image
from sksegment.io import load_cases, load_mask_pairs, pair_cases
from sksegment.io._formats._dicom._polygons import extract_contours, rasterize_polygons
from sksegment.metrics import evaluate

BLANK = np.zeros((6, 19, 21), "u2")
GEOMETRIES = {
    "axial": {},
    "oblique": {"cosines": (0.8, 0.6, 0, 0, 0, -1), "step": (1.2, -1.6, 0)},
    "tilted": {"cosines": (1, 0, 0, 0, 0.96, -0.28), "origin": (-123.456789, 1 / 3, -1234.5678)},
}
NAMES = {2: "Rückenmark", 200: "Ring", 500: "Absent"}


def make_square(low, high):
    return [(low, low), (high, low), (high, high), (low, high)]


def make_ring_mask(scan):
    """A ring with an island in its hole, lone pixels at the edges, and an empty slice between."""
    radius = np.hypot(*(np.indices(scan.shape[:2]) - 9))
    values = np.zeros(scan.shape, "u2")
    values[(radius < 8) & (radius > 4) | (radius < 2), 1:3] = 200
    values[0, 0, 1] = values[-1, -1, 4] = 2
    return scan.with_array(values, NAMES)


@given(hnp.arrays(bool, hnp.array_shapes(min_dims=2, max_dims=2, max_side=14), fill=st.nothing()))
def test_extract_contours_round_trip(mask):
    polygons, result = list(extract_contours(mask)), np.zeros_like(mask)
    centers = np.argwhere(np.ones_like(mask))
    united = np.any([Outline(polygon).contains_points(centers) for polygon in polygons], axis=0)
    if polygons:
        result[rasterize_polygons(polygons, mask.shape)] = True
    assert_array_equal(result, mask)
    assert_array_equal(united, mask.ravel())
    assert all(len(polygon) >= 3 for polygon in polygons)


@pytest.mark.parametrize("seed", range(5))
def test_extract_contours_satisfies_winding_rule(seed):
    mask = np.random.default_rng(seed).random((25, 25)) < 0.8
    centers = np.argwhere(np.ones_like(mask))
    for polygon in (polygons := list(extract_contours(mask))):
        offsets = (polygon @ [1, 1j])[None] - (centers @ [1, 1j])[:, None]
        windings = np.angle(np.roll(offsets, -1, axis=1) / offsets).sum(axis=1) / (2 * np.pi)
        assert mask.ravel()[np.abs(windings) > 0.5].all()
    assert_array_equal(rasterize_polygons(polygons, mask.shape), np.nonzero(mask))


@given(st.integers(0, 999))
def test_rasterize_polygons_matches_matplotlib(seed):
    polygon = np.random.default_rng(seed).uniform(-5, 20, (7, 2))
    centers = np.argwhere(np.ones((12, 15)))
    inside = Outline(polygon).contains_points(centers)
    assert_array_equal(rasterize_polygons([polygon], (12, 15)), centers[inside].T)


@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_read_labels_rtstruct_with_holes_repeats_and_no_references(
    tmp_path, save_series, save_rtstruct, geometry
):
    series = save_series(tmp_path, BLANK, **geometry)
    outer, hole = make_square(1.5, 9.5), make_square(3.5, 6.5)
    regions = {
        "Isocentre": [(0, [(3, 3)])],
        "Ring": [(2, outer), (2, hole), (2, hole)],
        "Through centres": [(3, make_square(12, 15))],
    }
    mask = read_labels(save_rtstruct(tmp_path / "RS", series, regions, refer=False))
    expected = np.zeros(BLANK.shape)
    expected[2, 2:10, 2:10] = 2
    expected[2, 4:7, 4:7] = 0
    expected[3, 12:16, 12:16] = 3
    assert mask.label_names == {2: "Ring", 3: "Through centres"}
    assert_array_equal(
        mask.array.T if geometry is not GEOMETRIES["oblique"] else mask.array.T[::-1], expected
    )


@pytest.mark.parametrize("format", ["rtstruct", "seg"])
@pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
def test_write_image_dicom_round_trip_onto_reoriented_scan(tmp_path, save_series, format, geometry):
    save_series(tmp_path / "scan", BLANK, **geometry)
    mask = make_ring_mask(scan := read_image(tmp_path / "scan"))
    write_image(mask, path := tmp_path / "a.dcm", format=format)
    structures = {name: value for value, name in NAMES.items()}
    assert list(read_labels(path, scan).label_names.values()) == list(NAMES.values())
    assert_array_equal(read_labels(path, scan, structures=structures).array, mask.array)
    reoriented = nibabel.Nifti1Image(mask.array, mask.affine).as_reoriented(
        [[2, -1], [0, 1], [1, -1]]
    )
    like = Image(reoriented.dataobj, affine=reoriented.affine)
    assert_array_equal(read_labels(path, like, structures=structures).array, like.array)


@pytest.fixture(params=[*GEOMETRIES, "enhanced", "empty"])
def mask(request, tmp_path, save_series, save_enhanced):
    series = save_series(tmp_path / "scan", BLANK, **GEOMETRIES.get(request.param, {}))
    source = tmp_path / "scan"
    if request.param == "enhanced":
        source = save_enhanced(tmp_path / "enhanced.dcm", series)
    scan = read_image(source)
    return scan.with_array(BLANK.T, NAMES) if request.param == "empty" else make_ring_mask(scan)


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize(
    ("format", "iod"), [("rtstruct", "RTStructureSet"), ("seg", "Segmentation")]
)
def test_write_image_dicom_conforms_to_standard(tmp_path, mask, format, iod):
    write_image(mask, tmp_path / "a.dcm", format=format)
    report = subprocess.run(["dciodvfy", tmp_path / "a.dcm"], capture_output=True).stderr
    lines = report.decode(errors="replace").splitlines()
    assert iod in lines
    assert [line for line in lines if line.startswith("Error")] == []


def test_write_image_rtstruct_references_match_highdicom(tmp_path, mask):
    highdicom = pytest.importorskip("highdicom")
    write_image(mask, tmp_path / "a.dcm", format="rtstruct")
    dataset, frames = pydicom.dcmread(tmp_path / "a.dcm"), mask.header["dicom"].frames
    indices = {(f.dataset.SOPInstanceUID, f.index + 1): index for index, f in enumerate(frames)}
    result, centers = np.zeros_like(mask.array), np.argwhere(np.ones(mask.shape[:2]))
    for roi in dataset.ROIContourSequence:
        for contour in roi.get("ContourSequence", []):
            assert max(len(str(number)) for number in contour.ContourData) <= 16
            (source,) = contour.ContourImageSequence
            number = source.get("ReferencedFrameNumber")
            index = indices[source.ReferencedSOPInstanceUID, number or 1]
            to_pixels = highdicom.spatial.ReferenceToPixelTransformer.for_image(
                frames[index].dataset, frame_number=number, round_output=False
            )
            points = to_pixels(np.reshape(contour.ContourData, (-1, 3)))
            assert np.abs(points[:, 2]).max() < 1e-4
            inside = centers[Outline(points[:, :2]).contains_points(centers)]
            result[*inside.T, index] = roi.ReferencedROINumber
    assert_array_equal(result, mask.array)
    assert [roi.ROIName for roi in dataset.StructureSetROISequence] == list(NAMES.values())
    assert dataset.PatientID == "phantom-id"


def test_write_image_seg_refers_to_each_slice(tmp_path, mask):
    highdicom = pytest.importorskip("highdicom")
    write_image(mask, tmp_path / "a.dcm", format="seg")
    seg, frames = highdicom.seg.segread(tmp_path / "a.dcm"), mask.header["dicom"].frames
    uids, options = [f.dataset.SOPInstanceUID for f in frames], {"combine_segments": True}
    options["assert_missing_frames_are_empty"] = True
    if len(set(uids)) == 1:
        numbers = seg.get_pixels_by_source_frame(uids[0], [f.index + 1 for f in frames], **options)
    else:
        numbers = seg.get_pixels_by_source_instance(uids, **options)
    assert_array_equal(np.array([0, *NAMES])[numbers], mask.array.T)
    assert [segment.SegmentLabel for segment in seg.SegmentSequence] == list(NAMES.values())


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_read_labels_every_seg_type(tmp_path, save_series, kind):
    highdicom = pytest.importorskip("highdicom")
    blanks = [
        "PatientBirthDate",
        "PatientSex",
        "StudyDate",
        "StudyTime",
        "StudyID",
        "AccessionNumber",
    ]
    series = save_series(tmp_path, BLANK, **dict.fromkeys(blanks, ""))
    fraction = np.random.default_rng(0).choice([0, 0.3, 0.7], BLANK.shape)
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    segment = highdicom.seg.SegmentDescription(1, "Liver", tissue, tissue, "MANUAL")
    pixels = fraction if kind == "FRACTIONAL" else fraction > 0.5
    seg = highdicom.seg.Segmentation(
        series, pixels, kind, [segment], "1.2.3", 1, "1.2.4", 1, "a", "b", "c", "d"
    )
    seg.save_as(tmp_path / "seg.dcm")
    for like in (None, tmp_path):
        mask = read_labels(tmp_path / "seg.dcm", like)
        assert_array_equal(mask.array.T, fraction > 0.5)
        assert mask.label_names == {1: "Liver"}
    if kind == "LABELMAP":
        # The segment 0 is an ordinary one if the padding value is another.
        seg.add_new("PixelPaddingValue", "US", 1)
        seg.SegmentSequence[0].SegmentLabel = "Lung"
        seg.save_as(tmp_path / "seg.dcm")
        mask = read_labels(tmp_path / "seg.dcm", tmp_path)
        assert mask.label_names == {1: "Lung"}
        assert_array_equal(mask.array.T, fraction <= 0.5)


@pytest.mark.parametrize("format", ["rtstruct", "seg"])
def test_read_labels_rejects_labels_of_another_scan(tmp_path, save_series, format):
    series = save_series(tmp_path / "scan", BLANK)
    scan, path = read_image(tmp_path / "scan"), tmp_path / "a.dcm"
    write_image(
        scan.with_array(np.pad(np.ones((5, 5, 4), "u1"), [(8, 8), (7, 7), (1, 1)])),
        path,
        format=format,
    )
    same = {"FrameOfReferenceUID": series[0].FrameOfReferenceUID}
    save_series(tmp_path / "phase", BLANK, **same)
    assert read_labels(path, tmp_path / "phase").array.sum() == 100
    for name, values, options, cause in [
        ("patient", BLANK, {}, "another scan"),
        ("short", BLANK[:3], same, "off the"),
        ("between", BLANK, {"origin": (-10, 20, 6.2), **same}, "off the"),
        ("beside", BLANK, {"origin": (70, 20, 5), **same}, "outside|off the"),
        ("finer", BLANK.repeat(2, axis=0), {"step": (0, 0, 1.25), **same}, "striped|thinner"),
    ]:
        save_series(tmp_path / name, values, **options)
        with pytest.raises(ValueError, match=rf"a\.dcm.*({cause})"):
            read_labels(path, tmp_path / name)


@pytest.mark.parametrize("format", ["rtstruct", "seg"])
def test_read_labels_rejects_truncated_dicom(tmp_path, save_series, format):
    save_series(tmp_path / "scan", BLANK)
    scan, path = read_image(tmp_path / "scan"), tmp_path / "a.dcm"
    write_image(make_ring_mask(scan), path, format=format)
    data = path.read_bytes()
    for fraction in (0.1, 0.3, 0.5, 0.7, 0.9, 0.99):
        path.write_bytes(data[: int(fraction * len(data))])
        with pytest.raises(ValueError, match=r"a\.dcm"):
            read_labels(path, scan)


@pytest.mark.parametrize("format", ["rtstruct", "seg"])
def test_write_image_dicom_rejects_unsupported_masks(tmp_path, save_series, format):
    save_series(tmp_path / "scan", BLANK)
    scan = read_image(tmp_path / "scan")
    for mask, cause in [
        (Image(BLANK), "not made from one"),
        (scan.with_array(BLANK.T + 0.5), "only masks of integers"),
        (scan.with_array(BLANK.T, {1: "a\\b"}), "backslash"),
    ]:
        with pytest.raises(ValueError, match=cause):
            write_image(mask, tmp_path / "a.dcm", format=format)
    with pytest.raises(ValueError, match="rtstruct"):
        write_image(scan, tmp_path / "a.dcm")


def test_read_labels_skips_other_frame_of_reference(tmp_path, save_series, save_rtstruct):
    series = save_series(tmp_path, BLANK)

    def split_frames(dataset):
        matching, other = dataset.StructureSetROISequence
        matching.ReferencedFrameOfReferenceUID = series[0].FrameOfReferenceUID
        other.ReferencedFrameOfReferenceUID = "1.2.3"

    regions = {name: [(1, make_square(0.5, 2.5))] for name in ("On CT", "On MR")}
    path = save_rtstruct(tmp_path / "RS", series, regions, edit=split_frames)
    assert read_labels(path).label_names == {1: "On CT"}


def test_read_labels_warns_about_sparse_and_cropped_contours(tmp_path, save_series, save_rtstruct):
    regions = {"Couch": [(index, make_square(-9.5, 2.5)) for index in (0, 2, 4)]}
    path = save_rtstruct(tmp_path / "RS", save_series(tmp_path, BLANK), regions)
    with pytest.warns(UserWarning, match="cut off"), pytest.warns(UserWarning, match="striped"):
        assert read_labels(path).array.sum() == 27


def test_load_cases_directory_of_dicom_patients(tmp_path, save_series, save_rtstruct):
    regions = {"Cord": [(1, make_square(0.5, 2.5))], "Lung": [(2, make_square(0.5, 4.5))]}
    series = save_series(tmp_path / "p1", BLANK + 1)
    save_rtstruct(tmp_path / "p1" / "RS.dcm", series, regions)
    save_series(tmp_path / "p2" / "study" / "A", BLANK + 9)
    series = save_series(tmp_path / "p2" / "study" / "B", BLANK + 2)
    save_rtstruct(tmp_path / "p2" / "study" / "RS" / "1", series, dict(reversed(regions.items())))
    images, labels = load_cases(tmp_path, tmp_path)
    assert [image.array.max() for image in images] == [1, 2]
    assert [np.bincount(mask.array.ravel())[1:].tolist() for mask in labels] == [[4, 16]] * 2
    assert labels[1].label_names == {1: "Cord", 2: "Lung"}
    for patient, value in [("p1", 1), ("p2", 2), ("p2/study", 2)]:
        (image,), _ = load_cases(tmp_path / patient, tmp_path / patient)
        assert image.array.max() == value
    save_rtstruct(tmp_path / "p2" / "RS2.dcm", series, {"Cord": regions["Lung"]})
    with pytest.raises(ValueError, match=r"several candidates for 'Cord' \(RS2\.dcm, study"):
        load_cases(tmp_path, tmp_path)
    save_series(tmp_path / "p3", BLANK)
    with pytest.raises(ValueError, match="p3 has no partner"):
        pair_cases(tmp_path, tmp_path)


def test_evaluate_pairs_mask_with_patient_directory(tmp_path, save_series, save_rtstruct):
    patient = tmp_path / "p1"
    save_series(patient / "other", BLANK[:2], StudyInstanceUID="1.2.3", Modality="MR")
    series = save_series(patient / "CT", BLANK, StudyInstanceUID="1.2.3")
    save_rtstruct(patient / "RS" / "1.dcm", series, {"Cord": [(1, make_square(0.5, 2.5))]})
    write_image(read_labels(patient), tmp_path / "out" / "p1.nii.gz")
    scores = evaluate(patient, tmp_path / "out")
    assert (scores.cases, scores.mean("dice")) == (["p1"], 1)


def test_load_mask_pairs_two_segs_keep_values_on_one_grid(tmp_path, save_series):
    save_series(tmp_path / "scan", BLANK)
    scan = read_image(tmp_path / "scan")
    for name, slices in [("a", [0, 1]), ("b", [1, 2, 5])]:
        values = np.zeros(scan.shape, "u2")
        values[3, 4, slices] = 300
        write_image(scan.with_array(values), tmp_path / f"{name}.dcm", format="seg")
    with pytest.warns(UserWarning, match="not approved"):
        ((first, second),) = load_mask_pairs(tmp_path / "a.dcm", tmp_path / "b.dcm")
    assert first.array[3, 4].tolist() == [300, 300, 0, 0, 0, 0]
    assert second.array[3, 4].tolist() == [0, 300, 300, 0, 0, 300]
    write_image(scan.with_array(values), path := tmp_path / "out" / "c.dcm", format="rtstruct")
    with pytest.raises(ValueError, match="--images"):
        list(load_mask_pairs(path, path))
    ((first, _),) = load_mask_pairs(path, path, tmp_path / "scan")
    assert_array_equal(first.array, values)


@pytest.mark.skipif(not shutil.which("plastimatch"), reason="plastimatch is not installed")
def test_write_image_rtstruct_matches_plastimatch(tmp_path, save_series):
    save_series(tmp_path / "scan", BLANK)
    mask = make_ring_mask(scan := read_image(tmp_path / "scan"))
    write_image(mask, tmp_path / "a.dcm", format="rtstruct")
    write_image(scan, tmp_path / "scan.mha")
    options = "--input a.dcm --fixed scan.mha --output-prefix out"
    subprocess.run(["plastimatch", "convert", *options.split()], cwd=tmp_path, check=True)
    masks_read = [read_labels(path, scan).array > 0 for path in (tmp_path / "out").iterdir()]
    expected = [mask.array == value for value in NAMES if (mask.array == value).any()]
    assert_array_equal(
        *(sorted(filter(np.any, masks), key=np.sum) for masks in (masks_read, expected))
    )
