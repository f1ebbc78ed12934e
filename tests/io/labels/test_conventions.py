"""Label tables, backgrounds other than 0, and sparsely labelled volumes."""

import warnings

import nibabel
import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

from sksegment import Image, read_labels, write_image
from sksegment.inspection import check_dataset
from sksegment.io import load_cases, load_mask_pairs

LABELS = np.pad(np.uint8([[1, 1, 2], [1, 2, 2]]), 4)
ITK_SNAP_TABLE = """\
################################################
# ITK-SnAP Label Description File
    0     0    0    0        0  0  0    "Clear Label"
    1   255    0    0        1  1  1    "liver"
    2     0  255    0     0.50  1  1    "Højre nyre"
    3     0    0  255        1  1  1    "Label 3"
"""


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / name).write_text(content, encoding="utf-8")
        elif name.endswith(".png"):
            PIL.Image.fromarray(content).save(root / name)
        else:
            write_image(Image(content), root / name)


@pytest.mark.parametrize(
    ("mask", "table", "text"),
    [
        ("labels/a.nii", "labels/descriptions.txt", ITK_SNAP_TABLE),
        ("labels/a.nii", "study.label", ITK_SNAP_TABLE),
        (
            "a.nii",
            "a.ctbl",
            "# Color table\n0 none 0 0 0 0\n1 liver 9 0 0 255\n2 Højre_nyre 0 9 0 255",
        ),
        ("sub-1/anat/sub-1_dseg.nii", "dseg.tsv", "index\tname\n1\tliver\n2\tHøjre nyre\n"),
    ],
)
def test_read_labels_names_values_from_adjacent_table(tmp_path, mask, table, text):
    write_files(tmp_path, {mask: LABELS, table: text})
    labels = read_labels(tmp_path / mask, structures=["Højre nyre", "liver"])
    assert_array_equal(labels.array, np.uint8([0, 2, 1])[LABELS])
    assert list(read_labels(tmp_path / mask).label_names) == [1, 2]


def test_read_labels_keeps_values_of_one_name_apart(tmp_path):
    write_files(tmp_path, {"a.nii": LABELS, "t.txt": ITK_SNAP_TABLE.replace("Højre nyre", "liver")})
    assert read_labels(tmp_path / "a.nii").label_names == {1: "liver 1", 2: "liver 2"}


def test_read_labels_rejects_conflicting_tables(tmp_path):
    other_table = ITK_SNAP_TABLE.replace("liver", "lung")
    write_files(tmp_path, {"a.nii": LABELS, "old.txt": ITK_SNAP_TABLE, "new.txt": other_table})
    with pytest.raises(ValueError, match=r"a\.nii could be named by new\.txt"):
        read_labels(tmp_path / "a.nii")


def test_read_labels_names_values_from_nifti_extension(tmp_path):
    entries = "".join(
        f'<Label Key="{value}" Red="1" Green="0" Blue="0.2" Alpha="1"><![CDATA[{name}]]></Label>'
        for value, name in enumerate(["???", "spleen", "liver"])
    )
    document = f"<CaretExtension><LabelTable>{entries}</LabelTable></CaretExtension>"
    image = nibabel.Nifti1Image(LABELS, np.eye(4))
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, document.encode()))
    nibabel.save(image, tmp_path / "a.nii.gz")
    labels = read_labels(tmp_path / "a.nii.gz")
    assert labels.label_names == {1: "spleen", 2: "liver"}
    assert labels.structures[1].color == (255, 0, 51)


def test_load_cases_maps_labelme_exports_by_name(tmp_path):
    for case, names in {"a": ["cyst", "nodule"], "b": ["nodule"]}.items():
        files = dict.fromkeys(["img.png", "label_viz.png"], LABELS * 99)
        files["label.png"] = np.minimum(LABELS, len(names))
        files["label_names.txt"] = "\n".join(["_background_", *names, ""])
        write_files(tmp_path / f"{case}_json", files)
    with pytest.warns(UserWarning, match="label_viz"):
        _, (first, second) = load_cases(tmp_path, tmp_path)
    assert second.label_names == {1: "cyst", 2: "nodule"} and not second.unannotated
    assert_array_equal(first.array, LABELS)
    assert_array_equal(second.array, 2 * (LABELS > 0))


def test_load_cases_never_merges_classes_of_structure_file(tmp_path):
    names = [f"{directory}/{case}.nii" for directory in ("x", "y/ann", "y/bo") for case in "ab"]
    write_files(tmp_path, dict.fromkeys(names, LABELS))
    with pytest.raises(ValueError, match=r"ann.a\.nii has the classes 1, 2"):
        load_cases(tmp_path / "x", tmp_path / "y")
    _, masks = load_cases(tmp_path / "x", tmp_path / "y", label_threshold=1)
    assert masks[0].sizes() == {1: 6, 2: 6}


@pytest.mark.parametrize("levels", [(255, 128, 0), (255, 0, 0)])
def test_load_cases_requires_name_for_white_background(tmp_path, levels):
    stored = np.uint8(levels)[LABELS]
    write_files(tmp_path, {"x/a.png": LABELS, "y/a.png": stored})
    paths = tmp_path / "x", tmp_path / "y"
    for load in (load_cases, load_mask_pairs):
        with pytest.raises(ValueError, match=r"a\.png has the value 255.*--name 255=background"):
            list(load(*paths))
    assert_array_equal(load_cases(*paths, names={0: "background"})[1][0].array, stored)
    assert load_cases(*paths, ignore_label=255)[1][0].ignore_label == 255

    names = {255: "background", 0: "cup"}
    scans, masks = load_cases(*paths, names=names)
    assert masks[0].label_names == {0: "background", 255: "cup"}
    ((_, reference),) = load_mask_pairs(masks, [tmp_path / "y/a.png"], names=names)
    for mask in (masks[0], reference, load_cases(scans, masks, names=names)[1][0]):
        assert_array_equal(mask.array, np.where(stored == 128, 128, 255 - stored))


@pytest.mark.parametrize("axis", range(3))
def test_load_cases_warns_about_unlabelled_slices(axis):
    offsets = np.indices((24, 24, 24)) - 12
    ball = np.uint8(np.linalg.norm(offsets, axis=0) < 10)
    is_labelled = offsets[axis] % 4 == 0
    with pytest.warns(UserWarning, match="1 slice in 4 .*--ignore-label"):
        load_cases([ball], [ball * is_labelled])
    with pytest.warns(UserWarning, match="1 slice in 4"):
        list(load_mask_pairs([ball], [ball * is_labelled]))
    with pytest.warns(UserWarning, match="1 slice in 4"):
        (finding,) = check_dataset([ball], [ball * is_labelled]).findings
    assert "--ignore-label" in finding
    with warnings.catch_warnings(action="error"):
        load_cases([ball], [ball])
        load_cases([ball], [np.where(is_labelled, ball, 255)], ignore_label=255)
