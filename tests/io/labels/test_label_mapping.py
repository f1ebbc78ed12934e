"""Named structures: selection, overlaps, and one value across cases."""

import nrrd
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sksegment import Image, read_labels, write_image
from sksegment.io import as_labels, load_cases, load_mask_pairs

SCAN = Image(np.zeros((6, 6, 6)))


def make_box(start, stop):
    values = np.zeros(SCAN.shape, "u1")
    values[start:stop] = 1
    return values


def save_layers(path, layers, *, old=False):
    fields = {
        "space": "RAS",
        "space directions": [[np.nan] * 3, *np.eye(3)],
        "kinds": ["list", "domain", "domain", "domain"],
    }
    for number, name in enumerate(layers):
        fields[f"Segment{number}_Name"] = name
        if not old:
            fields |= {f"Segment{number}_Layer": number, f"Segment{number}_LabelValue": 1}
    nrrd.write(str(path), np.array(list(layers.values())), fields)
    return path


def get_column(mask):
    return mask.array[:, 0, 0].tolist()


def make_named_mask(values, names):
    return Image(np.broadcast_to(np.reshape(values, (6, 1, 1)), SCAN.shape), label_names=names)


@pytest.fixture(params=[False, True])
def layered(request, tmp_path):
    layers = {"Spinal cord": make_box(1, 3), "Body": make_box(0, 5), "Tumour": make_box(2, 5)}
    return save_layers(tmp_path / "a.seg.nrrd", layers, old=request.param)


def test_read_labels_overlap_shows_smaller_structure(layered):
    mask = read_labels(layered)
    assert get_column(mask) == [2, 1, 1, 3, 3, 0]
    assert mask.label_names == {1: "Spinal cord", 2: "Body", 3: "Tumour"}
    assert_array_equal(
        [mask.mask(v) for v in (1, 2, 3)], [make_box(1, 3), make_box(0, 5), make_box(2, 5)]
    )


def test_read_labels_overlap_shows_last_selected_structure(layered):
    assert get_column(read_labels(layered, structures=["spinal_cord", "TUMOUR"])) == [
        0,
        1,
        2,
        2,
        2,
        0,
    ]
    hidden = read_labels(layered, structures=["Tumour", "Body"])
    assert get_column(hidden) == [2, 2, 2, 2, 2, 0]
    assert_array_equal(hidden.mask(1), make_box(2, 5))


@pytest.mark.filterwarnings("error")
def test_read_labels_selects_or_merges_structures(layered):
    assert get_column(read_labels(layered, structures="Tumour")) == [0, 0, 1, 1, 1, 0]
    merged = read_labels(layered, structures={"Tumour": 7, "SpinalCord": 7, "Myelon": 7})
    assert (get_column(merged), merged.label_names) == ([0, 7, 7, 7, 7, 0], {7: "Tumour"})


def test_read_labels_unknown_structure_lists_choices(layered):
    with pytest.raises(ValueError, match=r"no structure 'Liver'.*'Spinal cord', 'Body', 'Tumour'"):
        read_labels(layered, structures=["Liver"])
    with pytest.raises(ValueError, match="choose from: none"):
        as_labels(make_box(0, 2), structures=["Liver"])
    for invalid in ([], [1], {"Body": 0}):
        with pytest.raises(ValueError, match="structures must"):
            read_labels(layered, structures=invalid)


def test_load_cases_assigns_one_value_per_name(tmp_path):
    first = save_layers(
        tmp_path / "a.seg.nrrd", {"Liver": make_box(0, 1), "Kidney": make_box(1, 2)}
    )
    write_image(
        make_named_mask([5, 1, 0, 0, 0, 0], {1: "kidney", 5: "liver"}), tmp_path / "b.seg.nrrd"
    )
    cases = [SCAN, SCAN], [first, tmp_path / "b.seg.nrrd"]
    for options, values in [
        ({}, [2, 1]),
        ({"structures": ["Liver"]}, [1, 0]),
        ({"label_names": {9: "Liver", 4: "Kidney"}}, [9, 4]),
        ({"label_names": {9: "Liver", 4: "Kidney"}, "structures": ["Kidney"]}, [0, 4]),
    ]:
        _, labels = load_cases(*cases, **options)
        assert [get_column(mask)[:2] for mask in labels] == [values] * 2
        assert labels[0].label_names == labels[1].label_names
        assert [get_column(m)[:2] for m in load_cases(cases[0], labels, **options)[1]] == [
            values
        ] * 2
    with pytest.raises(ValueError, match="unnamed classes"):
        load_cases([SCAN] * 3, [*cases[1], make_box(0, 1)])
    with pytest.raises(ValueError, match="none of the structures 'Heart'"):
        load_cases(*cases, label_names={1: "Heart"})


def test_load_cases_warns_about_missing_structure():
    labels = [make_named_mask([1] * 6, {1: "Tumour"}), make_named_mask([1] * 6, {1: "Tumor"})]
    with pytest.warns(UserWarning, match="Not annotated.*'Tumor' in 1 of 2"):
        load_cases([SCAN, SCAN], labels)


def test_load_cases_keeps_ignore_label_when_mapping():
    mask = make_named_mask([1, 2, -1, 9, 0, 0], {1: "a", 2: "b", 9: "ignore"})
    _, (result,) = load_cases([SCAN], [mask], label_names={2: "a", 1: "b"})
    assert get_column(result) == [2, 1, -1, 9, 0, 0]


def test_read_labels_empty_slicer_segmentation(tmp_path):
    fields = {"space": "LPS", "space directions": np.eye(3) * 7, "space origin": [0.5] * 3}
    nrrd.write(str(tmp_path / "a.seg.nrrd"), np.zeros((1, 1, 1), "u1"), fields)
    assert_array_equal(read_labels(tmp_path / "a.seg.nrrd", SCAN).array, SCAN.array)


def test_load_mask_pairs_matches_structures_by_name(tmp_path):
    layers = {"Body": make_box(0, 6), "Liver": make_box(0, 2), "Kidney": make_box(3, 4)}
    reference = save_layers(tmp_path / "a.seg.nrrd", layers)
    prediction = make_named_mask([7, 7, 0, 0, 0, 0], {7: "liver", 3: "kidney"})
    with pytest.warns(UserWarning, match="Not scored.*'Body'"):
        ((predicted, labels),) = load_mask_pairs([prediction], [reference])
    assert (get_column(predicted), get_column(labels)) == ([7, 7, 0, 0, 0, 0], [7, 7, 0, 3, 0, 0])


@pytest.mark.parametrize("max_cached_voxels", [0, 2**27])
def test_load_mask_pairs_keeps_false_positive_outside_cropped_labels(
    monkeypatch, max_cached_voxels
):
    monkeypatch.setattr("sksegment.io._mask_pairs._MAX_CACHED_VOXELS", max_cached_voxels)
    cropped = Image(np.ones((2, 6, 6), "u1"))
    ((predicted, labels),) = load_mask_pairs([Image(make_box(0, 5))], [cropped])
    assert (get_column(predicted), get_column(labels)) == ([1, 1, 1, 1, 1, 0], [1, 1, 0, 0, 0, 0])


def test_load_mask_pairs_bare_array_takes_spacing():
    with_spacing = Image(make_box(0, 2), spacing=(1, 2, 3))
    for pair in load_mask_pairs([make_box(0, 1), with_spacing], [with_spacing, make_box(0, 1)]):
        assert [mask.spacing for mask in pair] == [(1, 2, 3)] * 2
