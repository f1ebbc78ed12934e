import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sksegment import Image, read_image, read_labels, write_image
from sksegment.labelling import LabelFolder, LabellingCase, LabellingSession, _directory

UNKNOWN = 255
EDITS = st.lists(
    st.tuples(
        st.sampled_from(["paint", "accept", "withdraw"]),
        st.integers(0, 3),
        st.integers(1, 4),
        st.sampled_from([0, 1, UNKNOWN]),
    ),
    max_size=6,
)


@given(EDITS)
def test_labelling_case_saves_any_edit_sequence(tmp_path_factory, edits):
    root = tmp_path_factory.mktemp("edits")
    np.save(root / "scan.npy", np.eye(4))
    directory = LabelFolder(root / "labels", {1: "Liver"})
    case = LabellingCase("scan", root / "scan.npy", directory)
    painted, accepted = [UNKNOWN] * 4, [UNKNOWN] * 4
    for action, first, last, value in edits:
        rows = slice(first, last)
        if action == "paint":
            case.paint(rows, value)
            painted[rows] = [value for _ in painted[rows]]
        elif action == "accept":
            case.accept(np.full((4, 4), value), rows)
            for row in range(4)[rows]:
                if painted[row] == accepted[row] == UNKNOWN:
                    accepted[row] = value
        else:
            case.withdraw(rows)
            accepted[rows] = [UNKNOWN for _ in accepted[rows]]
    reopened = LabellingCase("scan", root / "scan.npy", directory).labels
    expected = [a if p == UNKNOWN else p for p, a in zip(painted, accepted, strict=True)]
    assert reopened.values[:, 0].tolist() == expected
    assert reopened.painted[:, 0].tolist() == painted
    assert (root / "labels" / "scan.npy").exists() == (set(expected) != {UNKNOWN})


@pytest.mark.parametrize("edit", ["accept", "paint"])
@pytest.mark.parametrize("n_written", [0, 1])
def test_labelling_case_interrupted_write_preserves_provenance(
    start_session, monkeypatch, edit, n_written
):
    case = start_session().case
    ones = np.ones(case.image.shape, dtype=int)
    case.paint(0, 2)
    case.accept(ones, 1)
    remaining_writes = iter(range(n_written))

    def write_or_interrupt(image, path):
        if next(remaining_writes, None) is None:
            raise KeyboardInterrupt
        write_image(image, path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(_directory, "write_image", write_or_interrupt)
        case.accept(ones, 2) if edit == "accept" else case.paint((1, 0), 2)
    labels = start_session().case.labels
    assert (labels.painted[0] == 2).all() and (labels.accepted[1, 1:] == 1).all()
    assert not (labels.painted == 1).any()


@pytest.mark.parametrize(
    "suffix, saved",
    [
        (".nii", ".nii.gz"),
        (".nrrd", ".nrrd"),
        (".mhd", ".mha"),
        (".tif", ".tif"),
        (".npy", ".npy"),
        (".png", ".png"),
        (".zarr", ".nii.gz"),
    ],
)
def test_labelling_session_saves_in_scan_grid_and_format(tmp_path, suffix, saved):
    affine = np.array([[0, -2, 0, 5], [1.5, 0, 0, 6], [0, 0, 3, 7], [0, 0, 0, 1]])
    values = np.arange(6 * 7 * 5, dtype=np.uint8).reshape(6, 7, 5)
    path = tmp_path / f"scan{suffix}"
    write_image(Image(values[..., 0]) if suffix == ".png" else Image(values, affine=affine), path)
    case = LabellingSession(path, tmp_path / "labels", structures=["Liver"]).case
    case.paint((1, 2), 1)
    case.accept(np.zeros(case.image.shape, dtype=int), 4)

    stored = read_labels(tmp_path / "labels" / f"scan{saved}")
    np.testing.assert_allclose(stored.affine, read_image(path).affine)
    np.testing.assert_array_equal(stored.array, case.labels.values)
    assert stored.label_names == {1: "Liver"} and stored.ignore_label == UNKNOWN
    reopened = LabellingSession(path, tmp_path / "labels").case.labels
    np.testing.assert_array_equal(reopened.accepted, case.labels.accepted)


def test_labelling_session_saves_dicom_labels_as_nifti(data, tmp_path):
    session = LabellingSession(data / "formats" / "rtstruct", tmp_path, structures=["Tumour"])
    session.case.paint((10, 20, 1), 1)
    stored = read_labels(next(tmp_path.glob("*.nii.gz")), session.case.image)
    assert np.argwhere(stored.array == 1).tolist() == [[10, 20, 1]]


def test_add_structure_writes_dataset_json(tmp_path):
    directory = LabelFolder(tmp_path, {2: "Niere"})
    assert directory.add_structure(" Livr ") == 1
    directory.rename_structure(1, "Rückenmark")
    metadata = json.loads((tmp_path / "dataset.json").read_bytes())
    assert metadata["labels"] == {"background": 0, "Rückenmark": 1, "Niere": 2, "ignore": 255}


@pytest.mark.parametrize("name", ["liver", "Background", "ignore", "7", " "])
def test_add_structure_rejects_ambiguous_name(tmp_path, name):
    directory = LabelFolder(tmp_path, {1: "Liver"})
    with pytest.raises(ValueError, match="choose another"):
        directory.add_structure(name)
    assert directory.structures == {1: "Liver"}


def test_paint_rejects_undefined_value(start_session):
    session = start_session()
    with pytest.raises(ValueError, match="value 3"):
        session.case.paint(0, 3)
    assert session.labelled == []


def test_labelling_session_rejects_directory_with_other_files(reference_masks, tmp_path):
    before = sorted((tmp_path / "images").iterdir())
    with pytest.raises(FileExistsError, match="--import"):
        LabellingSession(tmp_path / "images", tmp_path / "images")
    assert sorted((tmp_path / "images").iterdir()) == before


def test_paint_rejects_concurrent_modification(start_session):
    first, second = start_session(), start_session()
    first.case.paint(0, 1)
    with pytest.raises(FileExistsError, match="another window"):
        second.case.paint(1, 2)
    assert (second.open("a").labels.values[0] == 1).all()


def test_import_labels_preserves_values_and_corrections(start_session, reference_masks, tmp_path):
    old = np.where(reference_masks["b"] == 1, 255, 0)
    write_image(Image(old), tmp_path / "old" / "b.nii.gz")
    session = start_session(existing=tmp_path / "old", structures=[])
    assert session.labelled == ["b"] and session.folder.unknown == 65535
    np.testing.assert_array_equal(session.case.labels.values, old)

    session.case.paint(0, 255)
    assert (
        start_session(existing=tmp_path / "old", structures=[]).case.labels.values[0] == 255
    ).all()
    np.testing.assert_array_equal(read_labels(tmp_path / "old" / "b.nii.gz").array, old)
