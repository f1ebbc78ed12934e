import csv
import math

import numpy as np
import pytest

from sksegment.core import Image, Segmentation
from sksegment.quality import (
    Confidence,
    QualityEstimator,
    describe_doubts,
    measure_structures,
    write_measurements,
)

SCAN = Image(np.arange(64.0 * 64).reshape(64, 64), spacing=(0.5, 2))


def make_disc(radius, center=(32, 32), blur=0.2):
    """Return the probability map of a disc whose edge is `blur` voxels wide."""
    distance = np.hypot(*(np.indices(SCAN.shape).T - center).T)
    return (1 + np.tanh((radius - distance) / blur / 2)) / 2


def make_prediction(probability):
    confidence = Confidence([0, 1], SCAN)
    confidence.add(np.stack([1 - probability, probability], axis=-1))
    return SCAN.with_array((probability > 0.5).astype(int)), confidence


def score_prediction(estimator, probability):
    return estimator.assess(SCAN, *make_prediction(probability))[0]


@pytest.fixture
def estimator():
    return QualityEstimator().fit(make_prediction(make_disc(radius))[0] for radius in (9, 10, 11))


def test_assess_quality_decreases_with_blur(estimator):
    rows = [score_prediction(estimator, make_disc(10, blur=blur)) for blur in (0.1, 0.3, 0.6, 5)]
    assert np.all(np.diff([row.quality for row in rows]) < 0)
    assert [bool(row.flag) for row in rows] == [False, False, False, True]


@pytest.mark.parametrize("true_dice", [0.6, 0.95])
def test_calibrate_converges_to_held_out_dice(estimator, true_dice):
    errors = []
    for n_scans in (1, 19):
        for _ in range(n_scans):
            estimator.calibrate(*make_prediction(make_disc(10, blur=0.8)), {1: true_dice})
        errors.append(abs(score_prediction(estimator, make_disc(10, blur=0.8)).quality - true_dice))
    assert errors[-1] < 0.01 < errors[0]


def test_assess_flags_confident_mask_of_atypical_size(estimator):
    row = score_prediction(estimator, make_disc(31))
    assert row.quality < 0.6
    assert "mm2 vs. 24" in row.flag


def test_assess_flags_possible_under_segmentation(estimator):
    estimator.calibrate(*make_prediction(make_disc(10)), {1: 0.9})
    assert not score_prediction(estimator, make_disc(10)).flag
    assert (
        "possibly under-segmented"
        in score_prediction(estimator, np.maximum(make_disc(10), 0.45 * make_disc(14))).flag
    )


def test_assess_flags_many_connected_components(estimator):
    row = score_prediction(estimator, sum(make_disc(5, (x, 32)) for x in (8, 24, 40, 56)))
    assert "4 connected components" in row.flag


def test_assess_flags_truncation_unless_training_structures_are_cut(estimator):
    cut_disc = make_disc(12, (3, 32))
    assert score_prediction(estimator, cut_disc).flag.startswith("cut by the field of view")
    masks = (make_prediction(make_disc(radius, (3, 32)))[0] for radius in (11, 12, 13))
    assert not score_prediction(QualityEstimator().fit(masks), cut_disc).flag


def test_assess_without_truncation_records_flags_small_cut_structure(estimator):
    for record in estimator.training_:
        record["truncation"] = {}
    assert "field of view" in score_prediction(estimator, make_disc(10, (3, 32))).flag
    assert not score_prediction(estimator, make_disc(13, (9, 32))).flag


def test_assess_flags_missing_structure_only_if_expected(estimator):
    empty = np.zeros(SCAN.shape)
    assert score_prediction(estimator, empty)[5:7] == (
        0,
        "not detected but present in 3 of 3 training scans",
    )
    estimator.partial_fit(Segmentation(SCAN, empty.astype(int), unannotated=[1]))
    assert score_prediction(estimator, empty).flag
    row = score_prediction(estimator.partial_fit(make_prediction(empty)[0]), empty)
    assert math.isnan(row.quality)
    assert not row.flag


def test_quality_estimator_ignores_sizes_and_dice_of_scribbles():
    scribbles = np.full(SCAN.shape, 9)
    scribbles[32, 30:34] = 1
    estimator = QualityEstimator().fit([SCAN.with_array(scribbles)], ignore_label=9)
    estimator.calibrate(*make_prediction(make_disc(10, blur=2)), {1: 0.99})
    assert score_prediction(estimator, make_disc(20)) == score_prediction(
        QualityEstimator(), make_disc(20)
    )


def test_measure_structures_includes_overlaps():
    body, cord = make_disc(20) > 0.5, make_disc(4, (20, 30)) > 0.5
    mask = Segmentation.from_masks(SCAN, {1: body, 2: cord}, {1: "Body"})
    rows = measure_structures(SCAN, mask, [1, 2])
    assert [row[1:5] for row in rows] == [
        ("Body", body.sum(), "mm2", (SCAN.array[body].mean(),)),
        ("2", cord.sum(), "mm2", (SCAN.array[cord].mean(),)),
    ]


@pytest.mark.parametrize(
    ("scan", "expected"),
    [
        (
            Image(np.ones((10, 10, 10)), spacing=(1, 2, 3)),
            {"volume_ml": "6", "mean_intensity": "1"},
        ),
        (Image(np.ones((10, 10)), spacing=0.5), {"area_mm2": "25", "mean_intensity": "1"}),
        (
            Image(np.ones((10, 10, 2)) * [1, 2], channel_axis=-1),
            {"voxels": "100", "mean_intensity_1": "1", "mean_intensity_2": "2"},
        ),
    ],
)
def test_write_measurements_names_unit_in_header(tmp_path, scan, expected):
    mask = scan.with_array(np.ones(scan.shape, int), {1: "=liver"})
    write_measurements(tmp_path / "t.csv", {"a": measure_structures(scan, mask, [1])})
    (row,) = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert row == {"case": "a", "structure": "'=liver", **expected, "quality": "", "flag": ""}


def test_describe_doubts_sorts_worst_first(estimator):
    cases = {"fine": make_disc(10), "blurred": make_disc(10, blur=5), "empty": make_disc(-9)}
    lines = describe_doubts({name: [score_prediction(estimator, p)] for name, p in cases.items()})
    assert [line.partition(" (")[0] for line in lines] == ["empty: class 1", "blurred: class 1"]


def test_measure_structures_uneven_slice_thickness():
    scan = Image(np.ones((10, 10, 5)), spacing=1, slice_positions=[0, 1, 2, 6, 10])
    mask = scan.with_array(np.broadcast_to([0, 1, 1, 1, 0], scan.shape))
    assert measure_structures(scan, mask, [1])[0].size == pytest.approx(0.1 * (1 + 2.5 + 4))
