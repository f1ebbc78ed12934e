"""Name, validate and fit the members of an ensemble."""

import copy
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sksegment._cases import LoadedCases, MemmapStore
from sksegment.core import Image
from sksegment.segmenter import BaseSegmenter, TrainingSet
from sksegment.segmenter._training_set import Blocks
from sksegment.segmenter._validation import subsample_held_out

from ._averaging import StoredPrediction

#: Held-out probabilities only decide masks and histograms, and ten scans' are stored at once.
_VALIDATION_DTYPE = np.float16


def name_members(estimators: Any) -> list[tuple[str, Any]]:
    """Return (name, segmenter) pairs; an unnamed segmenter is named as `make_pipeline` would."""
    items = list(estimators) if isinstance(estimators, list | tuple) else []
    totals = Counter(map(type, items))
    counts: Counter[type] = Counter()
    pairs = []
    for item in items:
        if isinstance(item, list | tuple) and len(item) == 2:
            pairs.append((item[0], item[1]))
        else:
            counts[type(item)] += 1
            suffix = f"-{counts[type(item)]}" if totals[type(item)] > 1 else ""
            pairs.append((type(item).__name__.lower() + suffix, item))
    return pairs


def select_members(
    estimators: Any, weights: ArrayLike | None, reserved_names: Sequence[str]
) -> tuple[dict[str, BaseSegmenter], np.ndarray]:
    """Return the members that are not dropped, by name, and their weights, which sum to 1."""
    pairs = name_members(estimators)
    names = [name for name, _ in pairs]
    for name, member in pairs:
        if not (isinstance(member, BaseSegmenter) or member == "drop"):
            raise TypeError(
                f"estimators must hold segmenters or 'drop'; got {member!r}. Wrap a classifier in "
                "Segmenter, and build a named method with make_segmenter."
            )
        if not isinstance(name, str) or "__" in name or [*names, *reserved_names].count(name) > 1:
            raise ValueError(
                "The names in estimators must be distinct strings without '__', and must not be "
                f"parameters of VotingSegmenter; got {name!r}."
            )
    values = np.ones(len(pairs)) if weights is None else np.asarray(weights, dtype=float)
    if values.shape != (len(pairs),) or not np.all((values >= 0) & np.isfinite(values)):
        raise ValueError(
            f"weights must be {len(pairs)} finite numbers of at least 0, one for each of "
            f"estimators; got {weights!r}."
        )
    indices = [i for i, (_, member) in enumerate(pairs) if member != "drop" and values[i]]
    if not indices:
        raise ValueError(
            "estimators must be a list with at least one segmenter whose weight is above 0; got "
            f"{estimators!r}."
        )
    return dict(pairs[index] for index in indices), values[indices] / values[indices].sum()


def store_prediction(
    member: BaseSegmenter, scan: Image, weight: float, store: MemmapStore, dtype: type = np.float32
) -> list[StoredPrediction]:
    """Predict a scan's probabilities into `store`, with one result for each layer segmenter."""
    predictions = []
    for model, blocks in member._iter_scan_blocks(scan):
        predictions.append(StoredPrediction(model._compute_block_grid(scan), model.layers_, weight))
        for _ in predictions[-1].record_blocks(blocks, store, dtype):
            pass
    return predictions


def fit_member(
    member: BaseSegmenter,
    weight: float,
    cases: LoadedCases,
    training: TrainingSet,
    held_out: list[int],
    store: MemmapStore,
) -> dict[int, list[StoredPrediction]]:
    """Fit a member in place, and return its predictions for the validation scans, by index.

    They are made before it trains on any of `held_out`: during its own validation, or else by a
    copy that is fitted on the other cases.
    """
    initial_member = copy.deepcopy(member)
    predictions: dict[int, list[StoredPrediction]] = defaultdict(list)

    def record_blocks(model: BaseSegmenter, index: int, blocks: Blocks) -> Blocks:
        grid = model._compute_block_grid(cases.images[index])
        predictions[index].append(StoredPrediction(grid, model.layers_, weight))
        return predictions[index][-1].record_blocks(blocks, store, _VALIDATION_DTYPE)

    def is_predicted(index: int) -> bool:
        labels = {v for p in predictions[index] for v in np.concatenate(p.layers).tolist()}
        return labels >= set(training.classes[training.annotated[index]].tolist())

    if not held_out:
        member._fit_inputs(cases, None, None)
        return {}
    member._fit_inputs(cases, None, None, fixed_held_out=held_out, record_blocks=record_blocks)
    validation_indices = subsample_held_out(held_out)
    if all(map(is_predicted, validation_indices)):
        return predictions
    initial_member._fit_inputs(_exclude_cases(cases, held_out), None, None)
    return {
        index: store_prediction(
            initial_member, cases.images[index], weight, store, _VALIDATION_DTYPE
        )
        for index in validation_indices
    }


def _exclude_cases(cases: LoadedCases, indices: Sequence[int]) -> LoadedCases:
    fields = {name: getattr(cases, name) for name in ("names", "images", "labels", "groups")}
    subsets: dict[str, Any] = {
        name: [value for index, value in enumerate(values) if index not in indices]
        for name, values in fields.items()
    }
    return replace(cases, **subsets)
