"""Match true masks with predicted ones, and read them a pair at a time."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from ..core import Image, Segmentation, TimeSeries, progress
from ..io._labels._provenance import select_scorable_cases
from ..io._mask_pairs import iter_case_pairs

_ROW_TYPES = (list, int, float, np.number, np.bool_)


def _list_masks(masks: Any) -> list[Any]:
    """Return a list of masks. A numeric array or nested list of up to three axes is one mask."""
    if io.is_path(masks) or isinstance(masks, Image | TimeSeries | Mapping):
        return [masks]
    if not isinstance(masks, np.ndarray):
        masks = io.list_sources(masks)
        first = masks[0][0] if masks and isinstance(masks[0], list) and masks[0] else None
        if not masks or io.is_path(first) or not isinstance(masks[0], _ROW_TYPES):
            return masks
        masks = np.asarray(masks)
    if masks.dtype.kind in "buif" and masks.ndim < 4:
        return [masks[:, None] if masks.ndim == 1 else masks]
    return list(masks)


def _get_case_name(mask: Any) -> str | None:
    path = mask.name if isinstance(mask, Image | TimeSeries) else mask if io.is_path(mask) else None
    return path and io.case_name(path)


def _find_label_files(predictions: list[Any], directory: Any) -> list[Any]:
    """Return the label files in `directory` that match the predictions' source file names."""
    paths = [
        Path(source.name)
        for source in predictions
        if isinstance(source, Image | TimeSeries) and source.name
    ]
    if len(paths) < len(predictions) or len({path.parent for path in paths}) != 1:
        raise ValueError(
            f"{directory} cannot be paired by name with masks that do not come from one "
            "directory's scans; pass two directories or two sequences as y_true and y_pred."
        )
    labels_by_path = {
        io.first_path(source): mask for _, source, mask in io.pair_cases(paths[0].parent, directory)
    }
    return [labels_by_path[path] for path in paths]


def _pair_masks(y_true: Any, y_pred: Any) -> list[tuple[str, Any, Any]]:
    if io.is_path(y_true) and io.is_path(y_pred):
        return io.pair_cases(y_pred, y_true, masks=True)
    predictions, true_masks = _list_masks(y_pred), _list_masks(y_true)
    if io.is_path(y_true) and Path(y_true).is_dir():
        true_masks = _find_label_files(predictions, y_true)
    if len(true_masks) != len(predictions) or not true_masks:
        raise ValueError(
            "y_true and y_pred must hold as many masks as each other, and at least one, or both be "
            f"directories; got {len(true_masks)} and {len(predictions)}."
        )
    return [
        (
            _get_case_name(predicted_mask) or _get_case_name(true_mask) or str(index),
            predicted_mask,
            true_mask,
        )
        for index, (predicted_mask, true_mask) in enumerate(
            zip(predictions, true_masks, strict=True)
        )
    ]


def read_pairs(
    y_true: Any, y_pred: Any, images: Any = None, **read_options: Any
) -> Iterator[tuple[int, str, Segmentation, Segmentation]]:
    """Yield the case index and name, ground truth and prediction of each case or labelled frame."""
    names, predictions, true_masks = zip(*_pair_masks(y_true, y_pred), strict=True)
    if io.is_path(images) and io.is_path(y_true):
        scans = {repr(true_mask): scan for _, scan, true_mask in io.pair_cases(images, y_true)}
        images = [scans[repr(true_mask)] for true_mask in true_masks]
    # A mask that is paired with itself is only measured.
    is_measured = all(map(io.is_path, true_masks + predictions)) and predictions == true_masks
    scored_indices = set(range(len(names)) if is_measured else select_scorable_cases(true_masks))
    pairs = iter_case_pairs(predictions, true_masks, images, **read_options)
    cases = groupby(pairs, key=itemgetter(0))
    for name, (_, frames) in zip(progress(names, "Cases"), cases, strict=True):
        for index, predicted_mask, true_mask in frames:
            if index in scored_indices:
                yield index, name, true_mask, predicted_mask
