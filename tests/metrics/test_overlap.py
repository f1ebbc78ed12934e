"""Overlap metrics against scikit-learn's, and the handling of empty masks and ignored voxels."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from sklearn import metrics as reference

from sksegment import Image, metrics, write_image

VALUES = [0, 3, 200, 70_000]


@st.composite
def mask_pairs(draw):
    shape = draw(npst.array_shapes(min_dims=2, max_dims=3, min_side=2, max_side=6))
    masks = npst.arrays(np.int32, shape, elements=st.sampled_from(VALUES), fill=st.nothing())
    return draw(masks), np.asfortranarray(draw(masks))


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(mask_pairs(), st.sampled_from([None, 200]))
def test_evaluate_overlap_metrics_match_scikit_learn(pair, ignore_label):
    is_labeled = pair[0] != ignore_label
    true, predicted = (mask[is_labeled] for mask in pair)
    assume(3 in true and 0 in true)
    scores = metrics.evaluate(*pair, labels=[3], ignore_label=ignore_label)
    binary = true == 3, predicted == 3
    expected = {
        "dice": reference.f1_score(*binary),
        "iou": reference.jaccard_score(*binary),
        "accuracy": reference.accuracy_score(*binary),
        "sensitivity": reference.recall_score(*binary),
        "specificity": reference.recall_score(*binary, pos_label=False),
        "balanced_classification_rate": reference.balanced_accuracy_score(*binary),
    }
    for name, value in expected.items():
        assert scores[name][0, 0] == pytest.approx(value)
        single = getattr(metrics, name)(*pair, labels=[3], ignore_label=ignore_label)
        assert single == pytest.approx(value)
    assert metrics.accuracy(*pair, ignore_label=ignore_label) == pytest.approx(
        reference.accuracy_score(true, predicted)
    )
    assert metrics.balanced_classification_rate(*pair, ignore_label=ignore_label) == pytest.approx(
        reference.balanced_accuracy_score(true, predicted)
    )


def test_dice_on_mask_of_several_slabs():
    true, predicted = np.random.default_rng(0).integers(0, 2, (2, 130, 128, 128), dtype=np.uint8)
    expected = 2 * np.sum(true & predicted) / (true.sum() + predicted.sum())
    assert metrics.dice(true, predicted) == pytest.approx(expected)


def test_evaluate_scores_missed_structure_and_skips_absent_one():
    empty = np.zeros((3, 4), dtype=int)
    dot = empty.copy()
    dot[1, 1] = 5
    scores = metrics.evaluate([empty, dot, dot, empty], [empty, dot, empty, dot])
    np.testing.assert_array_equal(scores["dice"][:, 0], [np.nan, 1, 0, 0])
    np.testing.assert_array_equal(scores["hd95"][:, 0], [np.nan, 0, 5, 5])
    np.testing.assert_array_equal(scores["mean_surface_distance"][:, 0], [np.nan, 0, 5, 5])
    np.testing.assert_array_equal(scores["surface_dice"][:, 0], [np.nan, 1, 0, 0])
    assert scores.mean() == pytest.approx(1 / 3)
    assert scores.not_applicable() == {5: 1}
    assert np.isnan(metrics.mean_dice([empty], [empty]))


@pytest.mark.parametrize(
    ("values", "ignore_label", "labels"),
    [([0, 255], None, [255]), ([200, 500, 600], None, [500, 600]), ([0, 1, 2], 0, [2])],
)
def test_evaluate_excludes_background(values, ignore_label, labels):
    mask = np.array([values, values])
    assert metrics.evaluate(mask, mask, ignore_label=ignore_label).labels == labels


def test_evaluate_constant_nonzero_mask_is_structure():
    assert metrics.evaluate(np.ones((2, 2)), np.ones((2, 2))).class_means("hd95") == {1: 0}


def test_dice_accepts_rows_nested_lists_and_stacks():
    assert metrics.dice([0, 1, 1, 1], [0, 0, 0, 1]) == 0.5
    assert metrics.dice([[0, 1], [1, 1]], np.array([[0, 0], [0, 1]])) == 0.5
    assert len(metrics.evaluate(np.ones((5, 2, 2, 2)), np.ones((5, 2, 2, 2))).cases) == 5


def test_evaluate_rejects_invalid_arguments():
    mask = np.eye(3)
    with pytest.raises(ValueError, match="got 2 and 1"):
        metrics.dice([mask, mask], [mask])
    with pytest.raises(ValueError, match=r"grid|shape"):
        metrics.dice(mask, np.eye(4))
    with pytest.raises(ValueError, match="grid"):
        metrics.dice(Image(mask, 1), Image(mask, 1.5))
    with pytest.raises(ValueError, match=r"must be among dice, .*got 'dise'"):
        metrics.evaluate(mask, mask, metrics="dise")
    with pytest.raises(ValueError, match="tolerance"):
        metrics.evaluate(mask, mask, tolerance=-1)


def test_evaluate_pairs_directories_by_name_and_aligns_grids(tmp_path):
    masks = {name: np.zeros((6, 5, 4), np.uint8) for name in ("case_10", "case_2")}
    masks["case_10"][:2], masks["case_2"][3:, :2] = 1, 1
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = 5
    for name, mask in masks.items():
        write_image(Image(mask), tmp_path / "truth" / f"{name}_label.nii.gz")
        write_image(Image(mask[::-1], affine=flip), tmp_path / "masks" / f"{name}.nii")
    scores = metrics.evaluate(tmp_path / "truth", tmp_path / "masks")
    assert (scores.cases, scores.mean()) == (["case_10", "case_2"], 1)
    named = [Image(masks[n], name=str(tmp_path / "masks" / f"{n}.nii")) for n in reversed(masks)]
    assert metrics.dice(tmp_path / "truth", named) == 1
    with pytest.raises(ValueError, match="cannot be paired by name"):
        metrics.dice(tmp_path / "truth", list(masks.values()))


def test_evaluate_matches_structures_by_name():
    mask = np.array([[0, 1, 2, 2]] * 2)
    y_true = Image(mask, label_names={1: "eye", 2: "lens"})
    y_pred = Image((3 - mask) % 3, label_names={2: "eye", 1: "lens"})
    scores = metrics.evaluate(y_true, y_pred)
    assert sorted(scores.label_names.values()) == ["eye", "lens"]
    assert scores.mean() == 1
