import re

import numpy as np
import pytest

from sksegment import Image, write_image
from sksegment.core import Segmentation
from sksegment.inspection import check_dataset
from sksegment.io import load_cases, pair_cases

pytestmark = pytest.mark.filterwarnings("ignore:.*(Not annotated|Learnt as absent)")
AFFINE = np.diag([2, 2, 5, 1])


@pytest.fixture
def study():
    """Six scans with a left and a right organ, of 10 x 10 x 6 voxels each."""
    rng = np.random.default_rng(0)
    scans, masks = {}, {}
    for name in "abcdef":
        mask = np.zeros((48, 40, 12), np.uint8)
        x, y = rng.integers(3, 7, 2)
        mask[x : x + 10, y : y + 10, 3:9] = 1
        mask[x + 24 : x + 34, y : y + 10, 3:9] = 2
        scans[name] = Image(rng.normal(100, 10, mask.shape) + 80 * (mask > 0), affine=AFFINE)
        masks[name] = mask
    return scans, masks


def list_issues(scans, masks):
    return check_dataset(scans, list(masks.values())).findings


def test_check_dataset_describes_valid_dataset(study, tmp_path):
    scans, masks = study
    for number, name in enumerate(scans):
        directory = tmp_path / f"p{number // 2}"
        write_image(scans[name], directory / f"{name}.nii.gz")
        if name != "f":
            write_image(scans[name].with_array(masks[name]), directory / f"{name}_seg.nii.gz")
    result = check_dataset(
        tmp_path / "{patient}/{case}.nii.gz", tmp_path / "{patient}/{case}_seg.nii.gz"
    )
    facts = dict(result.facts)
    assert (facts["cases"], facts["patients"]) == ("5", "3")
    assert (facts["shapes"], facts["spacings"]) == ("48 x 40 x 12", "2 x 2 x 5 mm")
    assert "{case}_seg.nii.gz" in facts["paired as"] and "1 more" in facts["without labels"]
    assert result.structures[1] == ["1", "5", "12 mL", "12 mL", "12 mL"]
    assert result.findings == []


def swap_labels(mask):
    return np.choose(mask, [0, 2, 1])


def make_voxel_setter(index, value):
    def set_voxel(mask):
        mask[index] = value
        return mask

    return set_voxel


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (swap_labels, "c: class 1 and class 2 are in reversed positions .* left and right swapped"),
        (make_voxel_setter((0, 39, 0), 7), "c: class 7 has only 1 voxel"),
        (
            make_voxel_setter((47, 39, 0), 1),
            r"c: class 1 has a small isolated component .* \(47, 39, 0\)",
        ),
        (lambda mask: mask % 2, "c: class 2 is missing"),
        (lambda mask: np.where((mask == 2) & (np.arange(12) > 3), 0, mask), "c: class 2 has 2 mL"),
        (lambda mask: mask % 2 + 2 * (mask[:, ::-1] == 2), "c: class 2 lies on much darker"),
    ],
)
def test_check_dataset_reports_only_annotation_error(study, corrupt, expected):
    scans, masks = study
    masks["c"] = corrupt(masks["c"])
    (finding,) = list_issues(scans, masks)
    assert re.match(expected, finding)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda scans: scans["a"].with_array(scans["a"].array * 3), "a, c: duplicate scans"),
        (lambda scans: Image(scans["c"].array, affine=AFFINE * [9, 9, 9, 1]), "c: voxels of 18 mm"),
        (lambda scans: Image(scans["c"].array), "c: no spacing"),
        (lambda scans: Image(scans["c"].array[0], spacing=2), "c: 2D with 1 channel"),
        (lambda scans: scans["c"].with_array(0 * scans["c"].array), "c: out of distribution"),
    ],
)
def test_check_dataset_reports_outlier_scan(study, change, expected):
    scans, _ = study
    result = check_dataset(scans | {"c": change(scans)})
    assert [finding[: len(expected)] for finding in result.findings] == [expected]
    assert result.structures == []


def test_check_dataset_measures_overlapping_and_unannotated(study):
    scans, masks = study
    for name, mask in masks.items():
        drawn = {1: mask > 0} if name == "b" else {1: mask > 0, 2: mask == 2}
        masks[name] = Segmentation.from_masks(
            scans[name], drawn, {1: "Both", 2: "Right"}, unannotated={2} - drawn.keys()
        )
    result = check_dataset(scans, list(masks.values()))
    assert [row[:3] for row in result.structures[1:]] == [
        ["1 Both", "6", "24 mL"],
        ["2 Right", "5", "12 mL"],
    ]
    assert result.findings == ["b: class 2 Right is not annotated."]


def test_check_dataset_detects_swapped_real_parotids(data):
    directory = data / "headneck/train"
    names, *sources = zip(*pair_cases(directory / "images", directory / "labels")[:5], strict=True)
    scans, masks = load_cases(*map(list, sources))
    masks[2] = masks[2].renumber({3: 4, 4: 3})
    issues = check_dataset(dict(zip(names, scans, strict=True)), masks).findings
    (swapped,) = [finding for finding in issues if "swapped" in finding]
    assert swapped.startswith(f"{names[2]}: class 3 and class 4")
