"""Structures that overlap, or were not annotated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sksegment import Image
from sksegment.core import Segmentation
from sksegment.metrics import METRICS, accuracy, evaluate, volumes
from sksegment.plotting import cut_planes

GRID = Image(np.zeros((12, 11, 10)), spacing=(1, 2, 3))


def make_balls(seed):
    rng = np.random.default_rng(seed)
    offsets = np.indices(GRID.shape).T - 5
    return {v: 6 - v > np.linalg.norm(offsets - rng.normal(size=3), axis=-1).T for v in (1, 2, 3)}


@pytest.mark.parametrize("seed", range(3))
def test_evaluate_overlapping_structures_match_single_structures(seed):
    true, predicted = make_balls(seed), make_balls(seed + 9)
    labels = [Segmentation.from_masks(GRID, masks) for masks in (true, predicted)]
    scores = evaluate(*labels)
    for column, value in enumerate(true):
        single_scores = evaluate(GRID.with_array(true[value]), GRID.with_array(predicted[value]))
        for metric in METRICS:
            assert_allclose(scores[metric][0, column], single_scores[metric][0, 0])
    assert volumes(labels[0]) == pytest.approx({v: 6 * mask.sum() for v, mask in true.items()})
    assert accuracy(*labels) == scores.mean("accuracy")


def test_evaluate_excludes_unannotated_structures():
    names = {1: "a", 2: "b"}
    predicted = Image([[0, 1, 2, 2]], label_names=names)
    true_masks = [predicted, Image([[0, 1, 0, 0]], label_names={1: "a"})]
    scores = evaluate(true_masks, [predicted] * 2)
    assert all(np.isnan(scores[metric][1, 1]) for metric in METRICS)
    with pytest.warns(UserWarning, match="where it is not annotated"):
        assert (scores.mean(), accuracy(true_masks, [predicted] * 2)) == (1, 1)
    assert evaluate(true_masks, [predicted] * 2, missing="absent").class_means() == {1: 1, 2: 0.5}


def test_evaluate_structure_missing_from_prediction_scores_zero():
    y_true = Image([[0, 1, 2]], label_names={1: "a", 2: "b"})
    incomplete = Segmentation(y_true, [[0, 1, 0]], y_true.label_names, unannotated=[2])
    assert evaluate(y_true, incomplete).class_means() == {1: 1, 2: 0}


def test_volumes_weight_uneven_slices_by_thickness():
    mask = Image(np.ones((2, 2, 4), "u1") * [1, 0, 0, 2], slice_positions=[0, 0.75, 1.5, 3])
    assert volumes(mask) == pytest.approx({1: 4 * 0.75, 2: 4 * 1.5}, rel=0.3)


def test_cut_planes_keeps_overlapping_structures():
    masks = make_balls(0)
    labels = Segmentation.from_masks(GRID, masks)
    plane = cut_planes(GRID, labels, labels, [1, 2, 3], position=(5, 5, 5), extra=masks[1])[0]
    sizes = {value: mask.take(5, plane.axis).sum() for value, mask in masks.items()}
    assert {value: mask.sum() for value, mask in plane.true_masks.items()} == sizes
    assert_array_equal(plane.predicted_masks[1], plane.extra)
