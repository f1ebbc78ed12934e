"""Reject a scan on which a model that works on its held-out scans finds nothing plausible."""

import math
from collections.abc import Sequence

import numpy as np

from ._estimator import QualityEstimator
from ._input_check import make_rejection_error
from ._measurements import StructureQuality

#: An expected Dice up to this is near 0.
_MAX_FAILED_DICE = 0.1
#: On other anatomy, a model of many structures mistakes something for a few of them. If most
#: structures fail, and at least this many, the others' expected Dice must be above this value.
_MIN_FAILED_COUNT = 3
_MAX_SPURIOUS_DICE = 0.65
#: Below this median held-out Dice, a structure's failure says nothing about the scan.
_MIN_HELD_OUT_DICE = 0.5
#: A structure whose log size has a larger standard deviation is a lesion, and may well be absent.
_MAX_ORGAN_LOG_SIZE_STD = 0.6


def check_expected_dice(
    estimator: QualityEstimator, rows: Sequence[StructureQuality], title: str, tolerance: float
) -> None:
    """Raise UnexpectedScanError if the expected Dice in `rows` shows that nothing was found."""
    rows = [row for row in rows if not math.isnan(row.quality)]
    failed = [row for row in rows if row.quality <= _MAX_FAILED_DICE / tolerance]
    if not any(_is_reliable_organ(estimator, row) for row in failed):
        return
    if len(failed) == len(rows):
        raise make_rejection_error(title, ["the expected Dice is near 0 for every structure"])
    max_dice = max(row.quality for row in rows)
    is_majority = len(failed) >= _MIN_FAILED_COUNT and 2 * len(failed) > len(rows)
    if is_majority and max_dice <= _MAX_SPURIOUS_DICE / tolerance:
        reason = (
            f"the expected Dice is near 0 for {len(failed)} of {len(rows)} structures, and at most "
            f"{max_dice:.2f} for the others"
        )
        raise make_rejection_error(title, [reason])


def _is_reliable_organ(estimator: QualityEstimator, row: StructureQuality) -> bool:
    """Return whether a structure has a consistent size, and was found in the held-out scans."""
    held_out = [dice for features, dice in estimator.held_out_ if features["label"] == row.label]
    if not held_out or np.median(held_out) < _MIN_HELD_OUT_DICE:
        return False
    records = [record for record in estimator.training_ if row.label not in record["unannotated"]]
    if not all(row.label in record["sizes"] for record in records):
        return False
    log_sizes = np.log(estimator.training_sizes(row.label, row.unit))
    return len(log_sizes) < 2 or float(log_sizes.std(ddof=1)) <= _MAX_ORGAN_LOG_SIZE_STD
