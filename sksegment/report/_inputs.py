"""Match each scan with its predicted and reference masks, and read them one case at a time."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from .. import io
from .._cases import CaseSources, LabelOptions
from ..core import Image, Segmentation, TimeSeries, progress
from ..io._frame_axis import get_frame, make_blank_scan, match_mask_frame
from ..metrics import Scores


def pair_predictions(
    images: Any, y_pred: Any, y_true: Any, **options: Any
) -> tuple[CaseSources, list[Any]]:
    """Return the cases with their reference labels, and each case's prediction.

    Without reference labels, the cases' labels are the predictions. `options` are passed to
    `CaseSources.from_inputs`.
    """
    if y_pred is None:
        raise ValueError("y_pred must be the predicted masks; got None.")

    def pair_masks(masks: Any) -> CaseSources:
        # A scan that the input check rejected has no mask, and must not prevent the report.
        sources = CaseSources.from_inputs(images, masks, unlabelled="skip", **options)
        return sources.select_labelled()

    def list_identifiers(sources: CaseSources) -> list[Any]:
        # Two layouts of one directory may name the same scan differently.
        return [*map(str, sources.images)] if io.is_path(images) else sources.keys

    predictions = pair_masks(y_pred)
    if not has_reference_labels(images, y_true):
        return predictions, predictions.labels
    references = pair_masks(y_true).select_scorable()
    indices = {key: index for index, key in enumerate(list_identifiers(predictions))}
    keys = list_identifiers(references)
    if names := [references.names[i] for i, key in enumerate(keys) if key not in indices]:
        raise ValueError(
            f"{io.listing(names)}: reference labels, but no prediction. Predict these cases, with "
            "--no-input-check if necessary, so that the scores include every failure."
        )
    predictions = predictions.select_cases([indices[key] for key in keys])
    sources = replace(
        predictions,
        labels=references.labels,
        groups=references.groups or predictions.groups,
        input_paths=[*predictions.input_paths, *references.input_paths],
    )
    return sources, predictions.labels


def has_reference_labels(images: Any, y_true: Any) -> bool:
    """Return whether reference labels are passed, either directly or in a Layout."""
    return y_true is not None or isinstance(images, io.Layout)


def read_grids(
    sources: CaseSources, channel_axis: int | None, check: Callable[[Image, Image], object]
) -> list[Image | TimeSeries]:
    """Pass each scan or its first frame, and its empty grid, to `check`; return only the grids."""
    grids: list[Image | TimeSeries] = []
    for index in progress(range(len(sources)), "Reading"):
        scan = sources.read_scan(index, channel_axis)
        grids.append(make_blank_scan(scan))
        image = get_frame(scan, 0)
        check(image, io.blank(image))
        if image.ndim != (expected_ndim := get_frame(grids[0], 0).ndim):
            raise ValueError(
                f"{scan.title} is {image.ndim}D, but the previous scans are {expected_ndim}D; "
                "write one report for the 2D scans and one for the 3D scans."
            )
    return grids


def make_row_reader(
    scores: Scores, read_case: Callable[[int], Image | TimeSeries]
) -> Callable[[int], Image]:
    """Return a function that reads the scan or frame of a row. It caches the last series."""

    @lru_cache(maxsize=1)
    def read_series(case_index: int) -> Image | TimeSeries:
        frame = scores.frames[scores.case_indices.index(case_index)]
        return match_mask_frame(read_case(case_index), frame)

    def read_row(row: int) -> Image:
        case_index, frame = scores.case_indices[row], scores.frames[row]
        if frame is None:
            return get_frame(match_mask_frame(read_case(case_index), None), None)
        return get_frame(read_series(case_index), frame)

    return read_row


def iter_mask_pairs(
    y_pred: Sequence[Any],
    y_true: Sequence[Any],
    grids: Sequence[Image | TimeSeries],
    row_count: int,
    options: LabelOptions,
    frames: bool | None,
) -> Iterator[tuple[int, Segmentation, Segmentation]]:
    """Yield each row's index, prediction and reference, with the scored values."""
    pairs = io.load_mask_pairs(y_pred, y_true, grids, frames=frames, **options.to_io_arguments())
    for index in progress(range(row_count), "Measuring and drawing"):
        with warnings.catch_warnings(action="ignore"):  # Scoring has already issued them.
            predicted, reference = next(pairs)
        yield index, predicted, reference
