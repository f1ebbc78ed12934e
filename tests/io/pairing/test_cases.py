"""Finding and pairing cases."""

import json
from pathlib import Path

import numpy as np
import pytest

from sksegment import Image
from sksegment.io import find_cases, list_sources, load_cases, pair_cases


def create_files(directory, names):
    directory.mkdir(exist_ok=True)
    for name in names.split("|"):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).touch()
    return directory


def summarize_pairs(pairs):
    def format_names(source):
        return "+".join(path.name for path in source) if isinstance(source, list) else source.name

    return "|".join(
        f"{name}:{format_names(scan)}:{format_names(mask)}" for name, scan, mask in pairs
    )


def test_find_cases_skips_clutter_and_keeps_unusual_names(tmp_path):
    clutter = "._a.nii.gz|.DS_Store|Thumbs.db|dataset.json|b.raw|a_probabilities.nii.gz"
    create_files(tmp_path, f"{clutter}|a.NII.GZ|b.mhd|Schädel 1.2.3.nrrd|c.ome.tif|d.seg.nrrd")
    assert list(find_cases(tmp_path)) == ["Schädel 1.2.3", "a", "b", "c", "d"]


@pytest.mark.parametrize(
    ("images", "labels", "expected"),
    [
        ("a.jpg|b.jpg", "a.png|b.png", "a:a.jpg:a.png|b:b.jpg:b.png"),
        ("a.png|a_b.png", "a_b_mask.png|a_mask.png", "a:a.png:a_mask.png|a_b:a_b.png:a_b_mask.png"),
        (
            "image_1.nii|image_10.nii",
            "label_10.nii|Label-01.nii",
            "image_1:image_1.nii:Label-01.nii|image_10:image_10.nii:label_10.nii",
        ),
        (
            "a_0000.nii|a_0001.nii|b_0000.nii|b_0001.nii",
            "a.nii|b.nii",
            "a:a_0000.nii+a_0001.nii:a.nii|b:b_0000.nii+b_0001.nii:b.nii",
        ),
        ("case_007_0000.nii", "case_007.nii", "case_007:case_007_0000.nii:case_007.nii"),
        (
            "im_0000.png|im_0001.png",
            "im_0000.png|im_0001.png",
            "im_0000:im_0000.png:im_0000.png|im_0001:im_0001.png:im_0001.png",
        ),
        ("a.nrrd", "a.seg.nrrd", "a:a.nrrd:a.seg.nrrd"),
        ("\u00e9.png", "e\u0301.png", "\u00e9:\u00e9.png:e\u0301.png"),
    ],
)
def test_pair_cases_by_name(tmp_path, images, labels, expected):
    pairs = pair_cases(create_files(tmp_path / "x", images), create_files(tmp_path / "y", labels))
    assert summarize_pairs(pairs) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("a.png|a_mask.png|b.nrrd|b.seg.nrrd", "a:a.png:a_mask.png|b:b.nrrd:b.seg.nrrd"),
        (
            "p1/imaging.nii|p1/segmentation.nii|p2/ct.nii|p2/mask.nii",
            "p1:imaging.nii:segmentation.nii|p2:ct.nii:mask.nii",
        ),
    ],
)
def test_pair_cases_scans_and_masks_in_one_directory(tmp_path, files, expected):
    assert summarize_pairs(pair_cases(create_files(tmp_path, files), tmp_path)) == expected
    assert [source for _, source, _ in pair_cases(tmp_path, tmp_path)] == list_sources(tmp_path)
    names, _, masks = zip(*pair_cases(tmp_path, tmp_path), strict=True)
    predicted = create_files(tmp_path / ".out", "|".join(f"{name}.nii" for name in names))
    assert [mask for *_, mask in pair_cases(predicted, tmp_path, masks=True)] == list(masks)


@pytest.mark.parametrize(
    ("images", "labels", "listed"),
    [
        ("a.png|b.png", "a.png", r"b\.png has no partner"),
        ("a.png", "a.png|c.png", r"c\.png has no partner"),
        ("a.png|b.png", "c.png|d.png", r"a\.png.*b\.png.*c\.png.*d\.png"),
        ("a.png", "b.png", "no partner"),
        ("1_2.png|3.png", "12.png|3.png", "no partner"),
        ("knee_as.png|b.png", "knee_a.png|b.png", "no partner"),
        ("a.png", "a_mask.png|a_seg.png", r"a_mask\.png.*a_seg\.png match the same case"),
        ("a.png|a.jpg", "a.png", r"a\.jpg.*a\.png.*(all match|match the same case)"),
        ("a_0000.nii|a_0002.nii", "a.nii", "no partner"),
    ],
)
def test_pair_cases_lists_unpaired_and_ambiguous_files(tmp_path, images, labels, listed):
    with pytest.raises(ValueError, match=listed):
        pair_cases(create_files(tmp_path / "x", images), create_files(tmp_path / "y", labels))


def test_find_cases_numbered_channels_depend_on_n_channels(tmp_path):
    create_files(tmp_path, "a_0000.nii|a_0001.nii")
    assert list(find_cases(tmp_path, n_channels=2)) == ["a"]
    assert list(find_cases(tmp_path, n_channels=1)) == ["a_0000", "a_0001"]
    create_files(tmp_path, "|".join(f"a_{number:04}.nii" for number in range(30)))
    assert len(find_cases(tmp_path)) == 30


def test_find_cases_rejects_duplicate_names_and_empty_directory(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no scans"):
        find_cases(tmp_path)
    with pytest.raises(ValueError, match="two candidates"):
        find_cases(create_files(tmp_path, "a.nii|a.nii.gz"))


@pytest.mark.parametrize(
    "names", [{"0": "background", "1": "liver"}, {"background": 0, "liver": 1}]
)
def test_load_cases_decathlon_directory_with_names(tmp_path, save_nifti, names):
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": names}))
    for case in (2, 10):
        for channel in (0, 1):
            values = np.full((3, 4, 5), case + channel, "i2")
            save_nifti(tmp_path / "imagesTr" / f"c{case}_000{channel}.nii.gz", values)
        save_nifti(tmp_path / "labelsTr" / f"c{case}.nii.gz", np.full((3, 4, 5), case == 2, "u1"))
    images, labels = load_cases(tmp_path / "imagesTr", str(tmp_path / "labelsTr"))
    assert [image.array[0, 0, 0].tolist() for image in images] == [[10, 11], [2, 3]]
    assert [mask.array.max() for mask in labels] == [0, 1]
    assert [mask.label_names for mask in labels] == [{1: "liver"}] * 2
    with pytest.raises(ValueError, match="no reliable order"):
        load_cases(tmp_path / "imagesTr", labels)


def test_list_sources_sequences():
    array = np.zeros((4, 5), "u1")
    assert len(list_sources(Image(array))) == 1
    assert len(list_sources(item for item in (array, Image(array)))) == 2
    assert list_sources(np.array([Path("a"), Path("b")])) == [Path("a"), Path("b")]
    with pytest.raises(ValueError, match="2 images and 1 masks"):
        load_cases([array, array], [array])
    for invalid in (array, None, {"a", "b"}):
        with pytest.raises(ValueError, match="Expected"):
            list_sources(invalid)
