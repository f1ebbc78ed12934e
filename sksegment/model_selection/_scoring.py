"""Fit a segmenter to one fold, and score its held-out cases."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from .. import metrics
from .._cases import LabelOptions, MemmapStore
from ..core import Image, Seed, Segmentation
from ..segmenter import BaseSegmenter
from ._packed_cases import PackedCase, PackedLabels, collect_label_names

#: The metrics that can rank segmenters, each with its sign and the value of a perfect mask.
OBJECTIVES = {
    "dice": (1, 1.0),
    "iou": (1, 1.0),
    "accuracy": (1, 1.0),
    "sensitivity": (1, 1.0),
    "specificity": (1, 1.0),
    "surface_dice": (1, 1.0),
    "hd95": (-1, 0.0),
    "mean_surface_distance": (-1, 0.0),
}


def check_objective(metric: str, tolerance: float = 1.0) -> None:
    """Raise ValueError if `metric` cannot rank segmenters, or `tolerance` is negative."""
    if metric not in OBJECTIVES:
        raise ValueError(f"metric must be one of {', '.join(OBJECTIVES)}; got {metric!r}.")
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more millimetres; got {tolerance}.")


def clone_with_seed(segmenter: BaseSegmenter, random_state: Seed, seed: int) -> BaseSegmenter:
    """Clone a segmenter, and seed it if it has no seed: all candidates must sample the same rows.

    The seed is `random_state` if that is an integer, and otherwise `seed`.
    """
    copy = clone(segmenter)
    if copy.get_params().get("random_state", seed) is None:
        copy.set_params(random_state=random_state if isinstance(random_state, Integral) else seed)
    return copy


def fit_fold(segmenter: BaseSegmenter, cases: Sequence[PackedCase]) -> BaseSegmenter:
    """Fit a clone without the label options, which `pack_cases` has already applied."""
    options, defaults = LabelOptions.from_estimator(segmenter), LabelOptions().get_params()
    model = clone(segmenter).set_params(
        **{name: defaults[name] for name in options.get_changed_params() if name != "channel_axis"}
    )
    groups = [case.group for case in cases for _ in case.labels]
    metadata = {"groups": groups} if len(set(groups)) < len(groups) else {}
    scans, masks = [], []
    with MemmapStore() as store:
        for scan, mask in (s for case in cases for s in case.iter_samples(options.channel_axis)):
            scan = store.store_image(scan)  # Rebound, so that the last scan is freed too.
            scans.append(scan)
            masks.append(mask.regrid(mask, store.store_array))
        return model.fit(scans, masks, **metadata)


def score_case(
    fitted: BaseSegmenter, case: PackedCase, **scoring: Any
) -> tuple[list[PackedLabels], metrics.Scores]:
    """Segment and score one case, or each of its labelled frames.

    `scoring` is passed to `evaluate`, and includes ``labels``.
    """
    masks, tables = [], []
    for scan, y_true in case.iter_samples(fitted.channel_axis):
        y_pred, scores = _score_sample(fitted, scan, y_true, scoring)
        masks.append(PackedLabels.from_segmentation(y_pred))
        tables.append(scores)
    return masks, concatenate_scores(tables, [case])


def _score_sample(
    fitted: BaseSegmenter, scan: Image, y_true: Segmentation, scoring: dict[str, Any]
) -> tuple[Segmentation, metrics.Scores]:
    # An out-of-distribution held-out scan must be scored, not rejected.
    (y_pred,) = fitted.predict([scan], check_input=False, quality=False)
    # Without structure names, which `evaluate` would renumber from this case alone.
    unnamed = [[Segmentation.of(mask).replace(structures={})] for mask in (y_true, y_pred)]
    return y_pred, metrics.evaluate(*unnamed, ignore_label=y_true.ignore_label, **scoring)


def concatenate_scores(
    tables: Sequence[metrics.Scores], cases: Sequence[PackedCase]
) -> metrics.Scores:
    """Concatenate the cases' scores, which have the same structures and metrics."""
    first = tables[0]
    names = collect_label_names(cases)
    return replace(
        first,
        cases=[case.name for case in cases for _ in case.labels],
        frames=[frame for case in cases for frame in case.labels],
        case_indices=[index for index, case in enumerate(cases) for _ in case.labels],
        label_names={
            value: name for value, name in names.items() if name and value in first.labels
        },
        values={key: np.concatenate([table[key] for table in tables]) for key in first.values},
        caveats={key: np.concatenate([t.caveats[key] for t in tables]) for key in first.caveats},
    )
