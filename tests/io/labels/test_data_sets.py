"""Masks as users save them, validated as a whole data set."""

import json

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

from sksegment import Image, read_image, read_labels
from sksegment.io import as_labels, label_gaps, load_cases, load_mask_pairs
from sksegment.io._formats._alpha import apply_mask_alpha
from sksegment.metrics import dice, evaluate

LABELS = np.zeros((8, 9), "u1")
LABELS[2:6, 2:4], LABELS[2:6, 4:7] = 1, 2


def load_labels(labels, **options):
    return load_cases([np.zeros(LABELS.shape)] * len(labels), labels, **options)[1]


def save_raster(path, array, mode=None):
    path.parent.mkdir(exist_ok=True)
    PIL.Image.fromarray(array).convert(mode).save(path)
    return path


def test_load_cases_normalizes_white_across_bit_depths(tmp_path):
    white = np.uint8(255 * (LABELS > 0))
    files = [
        save_raster(tmp_path / f"{mode}.png", white, mode) for mode in ("1", "L", "RGB", "RGBA")
    ]
    assert_array_equal([mask.array for mask in load_labels(files)], [white] * 4)
    assert dice(files[0], files[1]) == 1
    assert [mask.values for mask in load_labels(files[:2], ignore_label=255)] == [[1], []]
    assert [mask.sizes() for mask in load_labels(files[:2], names={1: "a"})] == [{1: 20}] * 2
    two_classes = np.uint8([0, 1, 255])[LABELS]
    assert [mask.values for mask in load_labels([two_classes, white])] == [[1, 255], [255]]


@pytest.mark.parametrize("json_directory", [".", "labels"])
def test_load_cases_ignore_label_from_dataset_json(tmp_path, json_directory):
    file = save_raster(tmp_path / "labels" / "a.png", LABELS)
    table = {"background": 0, "organ": 1, "ignore": 2}
    (tmp_path / json_directory / "dataset.json").write_text(json.dumps({"labels": table}))
    (mask,) = load_labels([file])
    assert (mask.label_names, mask.values, mask.ignore_label) == ({1: "organ"}, [1], 2)
    assert_array_equal(load_labels([file], ignore_label=9)[0].array, np.uint8([0, 1, 9])[LABELS])
    (binary,) = load_labels([file], label_threshold=1)
    assert_array_equal(binary.mask(binary.ignore_label), LABELS == 2)
    assert dice(file, np.uint8(LABELS > 0)) == 1


@pytest.mark.parametrize("content", ["", "junk", "{}", "[]", "null", '{"Labels": {"a": 1}}'])
def test_read_labels_warns_of_dataset_json_without_labels(tmp_path, content):
    file = save_raster(tmp_path / "a.png", LABELS)
    (tmp_path / "dataset.json").write_text(content)
    with pytest.warns(UserWarning, match=r"dataset\.json .* no structure names"):
        assert read_labels(file).label_names == {}


@pytest.mark.parametrize(
    "table",
    [
        '{"ignore": 2',
        "null",
        "{}",
        '["background", "organ"]',
        '{"organ": Infinity}',
        '{"organ": NaN}',
        '{"organ": 1e30}',
        '{"organ": 1.5}',
        '{"organ": null}',
        '{"organ": {"value": 1}}',
        '{"1": "organ", "2": "organ"}',
        '{"organ": 1, "lesion": 1}',
        '{"organ": [1, 2], "lesion": 2}, "regions_class_order": [Infinity, 1]',
    ],
)
def test_read_labels_rejects_invalid_dataset_json_labels(tmp_path, table):
    file = save_raster(tmp_path / "a.png", LABELS)
    (tmp_path / "dataset.json").write_text(f'{{"labels": {table}}}')
    with pytest.raises(ValueError, match=r"dataset\.json is damaged"):
        read_labels(file)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_labels_dataset_json_encoding(tmp_path, encoding):
    file = save_raster(tmp_path / "a.png", LABELS)
    (tmp_path / "dataset.json").write_text('{"labels": {"Højre": "1", "b": 2.0}}', encoding)
    assert read_labels(file).label_names == {1: "Højre", 2: "b"}


def test_load_cases_unnamed_among_named_masks_requires_option():
    masks = [LABELS, Image(np.uint8([0, 2, 1])[LABELS], label_names={1: "lesion", 2: "organ"})]
    for options in ({}, {"structures": ["lesion", "organ"]}):
        with pytest.raises(ValueError, match=r"unnamed classes.*--structure NAME=VALUE"):
            load_labels(masks, **options)
    assert_array_equal(
        [m.array for m in load_labels(masks, structures={"organ": 1, "lesion": 2})], [LABELS] * 2
    )
    first, second = load_labels(masks, names={1: "organ", 2: "lesion"})
    assert_array_equal(first.array, second.array)
    assert first.sizes() == {1: 12, 2: 8}


def test_load_cases_accepts_unambiguous_unnamed_masks():
    assert (
        len(load_labels([LABELS, Image(LABELS, label_names={1: "Segment_1", 2: "Segment_2"})])) == 2
    )
    assert load_labels([LABELS % 2, Image(LABELS % 2, label_names={1: "a"})])[0].label_names == {
        1: "a"
    }


def make_cell_image(seed, *, shuffled=True, tissues=False):
    rng, labels = np.random.default_rng(seed), np.zeros((40, 40), "u2")
    grid_indices = rng.permutation(25)[:15]
    for value, grid_index in enumerate(
        {True: grid_indices, False: range(15), "rows": sorted(grid_indices)}[shuffled], 1
    ):
        row, column = 8 * np.array(divmod(grid_index, 5))
        labels[row : row + 5, column : column + 5] = value
    return rng.normal(labels if tissues else labels > 0, 0.2), labels


@pytest.mark.parametrize("shuffled", [True, "rows"])
def test_load_cases_rejects_instance_labels(shuffled):
    scans, labels = zip(
        *(make_cell_image(seed, shuffled=shuffled) for seed in range(4)), strict=True
    )
    with pytest.raises(ValueError, match=r"15 unnamed values.*--label-threshold 1"):
        load_cases(scans, labels)
    assert load_cases(scans, labels, label_threshold=1)[1][0].values == [1]


@pytest.mark.parametrize("options", [{"shuffled": False}, {"tissues": True}])
def test_load_cases_accepts_classes_with_consistent_position_or_intensity(options):
    scans, labels = zip(*(make_cell_image(seed, **options) for seed in range(4)), strict=True)
    assert len(load_cases(scans, labels)[1][0].values) == 15


def test_load_cases_accepts_nearly_empty_cases_and_nested_classes():
    scan, labels = make_cell_image(0)
    assert len(load_cases([scan] * 2, [np.ones_like(labels), labels])[1][1].values) == 15
    rng = np.random.default_rng(0)
    rings = [np.hypot(*(np.indices((40, 40)).T - rng.normal(20, 1, 2)).T) // 3 for _ in range(3)]
    assert len(load_cases(list(rng.random((3, 40, 40))), rings, missing="absent")[1]) == 3


def test_dice_accepts_noisy_prediction():
    noise = np.random.default_rng(0).integers(0, 145, (60, 60))
    assert dice(np.sort(noise, axis=None).reshape(60, 60), noise) < 0.1


def test_label_gaps_class_missing_from_one_map():
    masks = [LABELS, LABELS, LABELS % 2, LABELS]
    with pytest.warns(UserWarning, match=r"class 2 in 1 of 4.*--missing unannotated"):
        assert label_gaps(load_labels(masks)) == [(2, "", [2], False)]
    with pytest.warns(UserWarning, match="Not annotated"):
        assert label_gaps(load_labels(masks, missing="unannotated")) == [(2, "", [2], True)]
    with pytest.raises(ValueError, match="missing must be"):
        load_labels(masks, missing="maybe")


@pytest.mark.filterwarnings("error")
def test_load_cases_missing_absent_marks_nothing_unannotated():
    masks = [Image(LABELS, label_names={1: "a", 2: "b"}), Image(LABELS % 2, label_names={1: "a"})]
    assert load_labels(masks, missing="absent")[1].unannotated == set()


@pytest.mark.parametrize("names", [{}, {1: "air", 2: "a", 3: "b"}])
def test_load_cases_shifts_scribble_values(names):
    painted = np.indices(LABELS.shape)[0] % 2 == 0
    scribbles = Image((LABELS + 1) * painted, label_names=names)
    (mask,) = load_labels([scribbles], ignore_label=0)
    assert_array_equal(mask.array, np.where(painted, LABELS, mask.ignore_label))
    assert mask.label_names == {value - 1: name for value, name in names.items()}
    structures = {value: name for value, name in mask.label_names.items() if value}
    for source in (scribbles, mask):
        for known in (mask.label_names, structures):
            assert_array_equal(
                load_labels([source], ignore_label=0, label_names=known)[0].array, mask.array
            )
    assert dice(scribbles, Image(LABELS, label_names=structures), ignore_label=0) == 1
    assert dice(scribbles, Image(LABELS + 1, label_names=names), ignore_label=0) == 1


def test_evaluate_detects_scribbles_without_last_class():
    full, without_last = np.array([[0, 0, 1, 1, 2]]), np.array([[0, 0, 1, 1, 0]])
    scribbles = np.array([[1, 0, 2, 2, 0]])
    assert evaluate(scribbles, full, ignore_label=0).class_means("dice")[1] == 1
    scores = evaluate(full, without_last, labels=[1, 2], ignore_label=0)
    assert scores.class_means("dice") == {1: 1, 2: 0}


def test_as_labels_on_jpeg_grid_keeps_exact_values(tmp_path):
    PIL.Image.new("L", (3, 1)).save(tmp_path / "scan.jpg")
    scan = read_image(tmp_path / "scan.jpg")
    scores = evaluate([[0, 255, 250]], scan.with_array([[0, 1, 1]]), label_threshold=128)
    assert scores.mean("dice") == 1
    assert dice([[0, 1, 2]], scan.with_array([[0, 1, 2]])) == 1
    assert as_labels(scan.with_array([[0, 1, 2]])).values == [1, 2]


def test_dice_warns_if_background_is_one():
    with pytest.warns(UserWarning, match="as if the background were 1"):
        dice(LABELS, LABELS + 1)


@pytest.mark.parametrize("values", [[1, 2], [0, 1, 2], [1, 2, 0]])
def test_as_labels_one_hot_with_or_without_background(tmp_path, values):
    one_hot = LABELS[..., None] == values
    np.save(tmp_path / "a.npy", np.moveaxis(one_hot, -1, 0).astype("f4"))
    for source in (Image(one_hot, channel_axis=-1), one_hot, tmp_path / "a.npy"):
        assert_array_equal(as_labels(source, LABELS).array, LABELS)


def test_as_labels_overlapping_channels():
    labels = as_labels(Image([LABELS > 0, LABELS > 1], channel_axis=0))
    assert (labels.sizes(), labels.overlaps()[1, 2]) == ({1: 20, 2: 12}, 12)


def test_read_labels_merges_several_masks(tmp_path):
    first = save_raster(tmp_path / "a.png", np.uint8(255 * (LABELS == 1)), "1")
    second = save_raster(tmp_path / "b.png", np.uint8(255 * (LABELS == 2)))
    assert_array_equal(read_labels([first, second]).array, 255 * (LABELS > 0))
    ((_, reference),) = load_mask_pairs([second], [[first, second]])
    assert reference.sizes() == {255: 20}
    assert dice([[first, second]], [second]) == 2 * 12 / 32


def test_apply_mask_alpha_labels_only_visible_pixels():
    rgba = np.zeros((*LABELS.shape, 4), "u1")
    rgba[LABELS > 0] = 255, 0, 0, 255
    rgba[LABELS == 2, 3] = 0
    assert_array_equal(apply_mask_alpha(rgba).any(axis=-1), LABELS == 1)
    rgba[LABELS == 2] = 0, 0, 0, 255
    assert len(np.unique(apply_mask_alpha(rgba).reshape(-1, 3), axis=0)) == 3
    rgba[LABELS == 0, 3], rgba[LABELS == 2, 3] = 255, 0
    assert_array_equal(apply_mask_alpha(rgba).any(axis=-1), LABELS == 1)
