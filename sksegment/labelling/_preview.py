"""Predict the open case, from the scribbles or with a trained model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from sksegment.core import map_threads, n_threads, progress, tiles
from sksegment.quality import StructureQuality, uncertainty_map

from ._blocks import Block
from ._case import LabellingCase
from ._directory import get_file_fingerprint
from ._features import ScanFeatures
from ._labels import BACKGROUND, CaseLabels
from ._locality import DistancePrior, PreviewHistory
from ._scribble_classifier import (
    ScribbleClassifier,
    TrainingRows,
    TrainingRowSampler,
    load_compiled_kernels,
)

#: The number of other cases, the most recently edited, on which the scribble classifier also
#: trains.
_MAX_OTHER_CASES = 4
_TILE_VOXELS = 2**18


class Preview(NamedTuple):
    """A prediction of a scan, or of a block of it, that agrees with its labels.

    Attributes
    ----------
    mask : ndarray of int
        The label where there is one, and elsewhere the predicted value.
    uncertainty : ndarray of float32
        From 0 to 1, as in `sksegment.quality.uncertainty_map`; 0 for labelled voxels.
    """

    mask: np.ndarray
    uncertainty: np.ndarray


def apply_labels(predicted: Preview, labels: CaseLabels, block: Block) -> Preview:
    """Overwrite the prediction of a block with the labels."""
    values = labels.values[block]
    is_unknown = values == labels.unknown
    mask = np.where(is_unknown, predicted.mask, values).astype(values.dtype, copy=False)
    return Preview(mask, predicted.uncertainty * is_unknown)


class _SingleEntryCache:
    """Memoizes a function's most recent call."""

    def __init__(self, compute: Callable[..., Any]) -> None:
        self._compute = compute
        self._arguments: tuple[Any, ...] | None = None
        self._result: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if arguments != self._arguments:
            self._arguments = self._result = None  # Free the previous result first.
            self._result = self._compute(*arguments)
            self._arguments = arguments
        return self._result


class Previewer:
    """Computes previews and caches their intermediate results. Not thread-safe."""

    def __init__(
        self, files: Mapping[str, Path], read_case: Callable[[str], LabellingCase]
    ) -> None:
        self._files = files
        self._read_case = read_case
        self._unit: float | None = None
        self._rows_by_file: dict[tuple[Path, tuple[int, ...]], TrainingRows] = {}
        self._get_sampler = _SingleEntryCache(self._make_sampler)
        self._get_classifier = _SingleEntryCache(self._fit_classifier)
        self._get_history = _SingleEntryCache(lambda case: PreviewHistory())
        self._get_prediction = _SingleEntryCache(self._predict_with_model)
        #: The structures that a model last predicted for each case.
        self.structures: dict[str, list[StructureQuality]] = {}

    def predict_from_model(self, case: LabellingCase, block: Block, model: Any) -> Preview:
        """Return a block of a model's prediction, which is computed once for the whole scan."""
        prediction = self._get_prediction(case, model)
        return Preview(prediction.mask[block], prediction.uncertainty[block])

    def predict_from_scribbles(
        self, case: LabellingCase, block: Block, use_position: bool
    ) -> Preview | None:
        """Predict a block with the scribble classifier; return None if it lacks classes."""
        labels = case.labels
        classifier = self._get_classifier(case, labels, use_position)
        if classifier is None:
            return None
        features = self._get_sampler(case).features
        mask = np.empty(features.shape, dtype=labels.values.dtype)
        uncertainty = np.empty(features.shape, dtype=np.float32)
        prior = (
            DistancePrior(labels, case.image.spacing, classifier.classes) if use_position else None
        )

        def predict(tile: Block) -> None:
            probabilities = classifier.predict_proba(features.compute_block(tile))
            if prior is not None:
                probabilities = prior.apply_prior(probabilities, tile)
            shape = mask[tile].shape
            mask[tile] = classifier.classes[probabilities.argmax(axis=1)].reshape(shape)
            uncertainty[tile] = uncertainty_map(probabilities).reshape(shape)

        _map_tiles(predict, block, "Previewing")
        if use_position:
            mask[block] = self._get_history(case).restrict_changes(mask[block], labels, block)
        return Preview(mask[block], uncertainty[block])

    def fill_cache(self, case: LabellingCase) -> None:
        """Compute the features ahead of the first stroke."""
        load_compiled_kernels()
        features = self._get_sampler(case).features
        if features.is_cacheable:
            full_block = tuple(slice(0, size) for size in features.shape)
            _map_tiles(features.compute_block, full_block, "Computing features")

    def _predict_with_model(self, case: LabellingCase, model: Any) -> Preview:
        result = model.segment(case.image, probabilities=True, check_input=False)
        other_frames = [
            r for r in self.structures.get(case.name, []) if r.frame != case.image.frame
        ]
        self.structures[case.name] = [*other_frames, *result.quality]
        return Preview(result.mask.array, uncertainty_map(result.probabilities))

    def _make_sampler(self, case: LabellingCase) -> TrainingRowSampler:
        self._unit = self._unit or min(case.image.spacing)
        return TrainingRowSampler(ScanFeatures(case.image, self._unit))

    def _fit_classifier(
        self, case: LabellingCase, labels: CaseLabels, use_position: bool
    ) -> ScribbleClassifier | None:
        case_rows = self._get_sampler(case).sample_rows(labels)
        # Scans with a different number of channels have different feature columns.
        other_rows = [
            rows
            for rows in self._sample_other_cases(case)
            if rows.features.shape[1] == case_rows.features.shape[1]
        ]
        row_sets = [case_rows, *other_rows]
        values = set(np.concatenate([rows.values for rows in row_sets]).tolist())
        if BACKGROUND not in values or len(values) < 2:
            return None
        return ScribbleClassifier(row_sets, use_position)

    def _sample_other_cases(self, case: LabellingCase) -> list[TrainingRows]:
        fingerprints = {
            name: get_file_fingerprint(file)
            for name, file in self._files.items()
            if name != case.name
        }
        by_mtime = sorted(filter(fingerprints.get, fingerprints), key=fingerprints.__getitem__)
        latest = by_mtime[-_MAX_OTHER_CASES:]
        row_sets = []
        for name in progress(latest, "Reading other cases' labels"):
            key = (self._files[name], fingerprints[name])
            if key not in self._rows_by_file:
                other = self._read_case(name)
                self._rows_by_file[key] = self._make_sampler(other).sample_rows(other.labels)
            row_sets.append(self._rows_by_file[key])
        return row_sets


def _map_tiles(function: Callable[[Block], object], block: Block, description: str) -> None:
    """Call `function` on each tile of a block on all threads; cancellable between batches."""
    block_tiles = tiles(block, _TILE_VOXELS)
    for batch in progress(list(gen_batches(len(block_tiles), n_threads())), description):
        map_threads(function, block_tiles[batch])
