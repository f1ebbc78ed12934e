"""Python callers get the flags and the rejections that the command line gives."""

import warnings
from contextlib import nullcontext

import numpy as np
import pytest

from sksegment import Image, make_segmenter, metrics
from sksegment.quality import QualityWarning, UnexpectedScanError
from sksegment.quality._failure import check_expected_dice


def make_scan(radius, seed=0):
    """Return a noisy image with a bright disc, and the disc's mask."""
    mask = np.hypot(*(np.indices((48, 48)) - 24)) < radius
    return Image(np.random.default_rng(seed).normal(100 + 80 * mask, 5), spacing=1), mask * 1


def fit_segmenter(radii):
    scans, masks = zip(*map(make_scan, radii, range(len(radii))), strict=True)
    preprocessing = {"preprocessor__normalization": None}
    return make_segmenter("perceptron", **preprocessing).fit(scans, masks)


@pytest.fixture(scope="module")
def organ_model():
    return fit_segmenter([10, 11, 12, 11])


def test_predict_warns_of_flagged_mask(organ_model):
    scan = make_scan(11)[0]
    cut_scan = Image(scan.array[22:], spacing=1)
    with pytest.warns(QualityWarning, match=r"X\[1\]: class 1 .*field of view") as caught:
        organ_model.predict([scan, cut_scan])
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(QualityWarning):
        organ_model.predict_image(cut_scan)
    with warnings.catch_warnings(action="error", category=QualityWarning):
        organ_model.predict([cut_scan], quality=False)
        organ_model.score([cut_scan], [make_scan(11)[1][22:]])


@pytest.mark.parametrize("quality", [True, False])
def test_segment_rejects_scan_with_expected_dice_near_zero(organ_model, quality):
    scan = make_scan(11)[0]
    scan = scan.with_array(200 - scan.array)
    assert organ_model.input_check_.objections(scan) == []
    with pytest.raises(UnexpectedScanError, match="expected Dice is near 0"):
        organ_model.segment(scan, quality=quality)
    assert not organ_model.segment(scan, check_input=False).mask.array.any()


@pytest.mark.parametrize(
    ("dice", "is_rejected"),
    [
        ([0, 0, 0.02, 0.5], True),
        ([0, 0, 0.02, 0.9], False),  # A short scan contains only one of the organs.
        ([0, 0, 0.5], False),
        ([0, 0, 0, 0.3, 0.4, 0.5], False),
        ([0, np.nan], True),
    ],
)
def test_check_expected_dice_with_several_structures(organ_model, dice, is_rejected):
    (row,) = organ_model.segment(make_scan(11)[0]).quality
    rows = [row._replace(quality=value) for value in dice]
    with pytest.raises(UnexpectedScanError, match="near 0") if is_rejected else nullcontext():
        check_expected_dice(organ_model.quality_, rows, "a", tolerance=1)


def test_get_scorer_scores_rejected_scan(organ_model):
    assert metrics.get_scorer()(organ_model, [make_scan(0)[0]], [make_scan(11)[1]]) == 0


def test_segment_accepts_scan_without_lesion():
    (row,) = fit_segmenter([4, 16, 7, 11]).segment(make_scan(0)[0]).quality
    assert row.size == 0 and "not detected" in row.flag
