"""Invariants of file pairing, on generated directory layouts and case names."""

import os
from contextlib import nullcontext
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sksegment.io import find_layout, source_files

#: The two arguments, and templates of one case's scan files and mask files.
LAYOUTS = [
    ("x", "y", ["x/{0}.nii"], ["y/{0}.nii"]),
    ("x", "y", ["x/{0}.nii.gz"], ["y/{0}_mask.nrrd"]),
    ("x", "y", ["x/{0}_0000.nii", "x/{0}_0001.nii"], ["y/{0}.nii"]),
    ("x", "y", ["x/{0}.nii"], ["y/{0}/liver.nii", "y/{0}/spleen.nii"]),
    ("d", "d", ["d/{0}.nii"], ["d/{0}_seg.nii"]),
    ("d", "d", ["d/images/{0}.nii"], ["d/labels/{0}.nii"]),
    ("d", "d", ["d/{0}/imaging.nii"], ["d/{0}/segmentation.nii"]),
    ("d", "d", ["d/{0}/{0}_t1.nii", "d/{0}/{0}_t2.nii"], ["d/{0}/{0}_seg.nii"]),
    ("d", "d", ["d/{0}/ct.nii"], ["d/{0}/masks/liver.nii", "d/{0}/masks/spleen.nii"]),
    ("x/{case}.nii", "y/{case}_v2.nii", ["x/{0}.nii"], ["y/{0}_v2.nii"]),
]
DISTRACTORS = [
    ".DS_Store",
    "Thumbs.db",
    "README",
    "notes.txt",
    "{0}.json",
    "{0}.zip",
    "._{0}.nii",
    "{0}_probabilities.nii",
    "__MACOSX/{0}.nii",
    ".cache/{0}.nii",
]

layouts = st.sampled_from(LAYOUTS)


@st.composite
def case_names(draw, min_size=2, max_size=5):
    """Draw the names of one cohort. Small numbers make one name a prefix of another."""
    template = draw(st.sampled_from(["{}", "p{}", "case_{:03}", "sub-{}", "Hüfte {}", "A{}_v1"]))
    numbers = st.lists(st.integers(0, 120), min_size=min_size, max_size=max_size, unique=True)
    return [template.format(number) for number in draw(numbers)]


def format_paths(templates, names):
    return {template.format(name): name for name in names for template in templates}


def create_files(root, paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def list_pairs(root, layout, **options):
    """Return each case's scan files and mask files, relative to `root`."""
    cases = find_layout(root / layout[0], root / layout[1], **options).cases
    return [
        tuple(
            tuple(file.relative_to(root).as_posix() for file in source_files(source))
            for source in (case.image, case.labels)
        )
        for case in cases
    ]


def get_expected_pair(layout, name):
    return tuple(tuple(format_paths(templates, [name])) for templates in layout[2:])


def create_dataset(tmp_path_factory, layout, names):
    root = tmp_path_factory.mktemp("pairing")
    create_files(root, format_paths(layout[2] + layout[3], names))
    return root


@given(layout=layouts, names=case_names(), random=st.randoms(use_true_random=False))
def test_find_layout_is_invariant_to_listing_order(tmp_path_factory, layout, names, random):
    root = create_dataset(tmp_path_factory, layout, names)
    expected, scandir = list_pairs(root, layout), os.scandir

    def list_shuffled(path):
        entries = list(scandir(path))
        random.shuffle(entries)
        return nullcontext(entries)

    with mock.patch("os.scandir", side_effect=list_shuffled) as patched:
        assert list_pairs(root, layout) == expected
    assert patched.called


@given(layout=layouts, names=case_names(), data=st.data())
def test_find_layout_is_invariant_to_distractor_files(tmp_path_factory, layout, names, data):
    root = create_dataset(tmp_path_factory, layout, names)
    expected = list_pairs(root, layout)
    directories = sorted(path for path in root.rglob("*") if path.is_dir())
    distractors = st.tuples(*map(st.sampled_from, (directories, DISTRACTORS, names)))
    for directory, template, name in data.draw(st.lists(distractors, min_size=1, max_size=6)):
        create_files(directory, [template.format(name)])
    assert list_pairs(root, layout) == expected


@given(layout=layouts, names=case_names(3, 3), new_names=case_names(3, 3))
def test_find_layout_is_invariant_to_renaming_cases(tmp_path_factory, layout, names, new_names):
    for cohort in (names, new_names):
        root = create_dataset(tmp_path_factory, layout, cohort)
        expected = [get_expected_pair(layout, name) for name in cohort]
        assert sorted(list_pairs(root, layout)) == sorted(expected)


@given(names=case_names(), data=st.data())
def test_find_layout_is_invariant_to_table_row_order(tmp_path_factory, names, data):
    layout = ("cases.csv", "cases.csv", ["x/{0}.nii"], ["y/{0}.nii"])
    root = create_dataset(tmp_path_factory, layout, names)
    rows = [f"{name},x/{name}.nii,y/{name}.nii" for name in data.draw(st.permutations(names))]
    (root / "cases.csv").write_text("\n".join(["case,image,label", *rows]), encoding="utf-8")
    assert list_pairs(root, layout) == [get_expected_pair(layout, name) for name in sorted(names)]


@pytest.mark.parametrize("layout", LAYOUTS)
@given(names=case_names(), data=st.data())
def test_find_layout_never_pairs_mask_with_other_case(tmp_path_factory, layout, names, data):
    # The files of a single scan could as well be cases: c_7_0000 and c_7_0001, with the mask c_1.
    scan_names = data.draw(st.lists(st.sampled_from(names), min_size=2, unique=True))
    mask_names = data.draw(st.lists(st.sampled_from(names), min_size=1, unique=True))
    cases_by_path = format_paths(layout[2], scan_names) | format_paths(layout[3], mask_names)
    create_files(root := tmp_path_factory.mktemp("pairing"), cases_by_path)
    try:
        pairs = list_pairs(root, layout, unlabelled="skip")
    except ValueError:
        assert set(mask_names) != set(scan_names)  # Only incomplete data sets may be rejected.
        return
    for scans, masks in pairs:
        assert len({cases_by_path[path] for path in scans + masks}) == 1
    assert len(pairs) == len(mask_names)


@pytest.mark.parametrize(
    ("layout", "scan_names", "mask_names"),
    [
        (LAYOUTS[0], ["A1_v1", "A2_v1"], ["A2_v1", "A3_v1"]),
        (LAYOUTS[4], ["A0_v1", "A1_v1"], ["A0_v1", "A1_v1", "A3_v1"]),
        (LAYOUTS[0], ["case_000", "case_001"], ["case_003"]),
        (LAYOUTS[2], ["case_000"], ["case_000", "case_001"]),
        (LAYOUTS[2], ["p1", "p2"], ["p0", "p1"]),
        (LAYOUTS[7], ["p0", "p1"], ["p2"]),
    ],
)
def test_find_layout_rejects_mask_of_missing_scan(layout, scan_names, mask_names, tmp_path):
    create_files(
        tmp_path, format_paths(layout[2], scan_names) | format_paths(layout[3], mask_names)
    )
    with pytest.raises(ValueError, match=r"do not pair by name"):
        list_pairs(tmp_path, layout, unlabelled="skip")


@pytest.mark.parametrize(
    ("layout", "scan_names", "mask_names"),
    [
        (LAYOUTS[2], ["0", "1", "2"], ["0"]),
        (LAYOUTS[2], ["p0", "p1", "p2"], ["p0", "p1"]),
        (LAYOUTS[3], ["p 1", "p 2", "p 3"], ["p 2"]),
    ],
)
def test_find_layout_does_not_read_unlabeled_cases_as_channels(
    layout, scan_names, mask_names, tmp_path
):
    create_files(
        tmp_path, format_paths(layout[2], scan_names) | format_paths(layout[3], mask_names)
    )
    expected = [get_expected_pair(layout, name) for name in mask_names]
    assert list_pairs(tmp_path, layout, unlabelled="skip") == expected
