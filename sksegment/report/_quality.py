"""The model's own assessment of its predictions: quality estimates and uncertain regions."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..core import Image, progress
from ..metrics import Scores
from ..persistence import load_model
from ..quality import (
    QualityLog,
    StructureQuality,
    doubtful_cases,
    scan_quality,
    size_unit,
    uncertainty_map,
)
from ..segmenter import BaseSegmenter

#: A voxel is uncertain where some structure's probability is between a tenth and nine tenths.
_MIN_UNCERTAINTY = 0.2
#: A mask whose sizes differ by more than this fraction is not the one that was assessed.
_MAX_SIZE_DIFFERENCE = 0.05

Model = BaseSegmenter | str | os.PathLike[str]


class QualitySection:
    """The structures' quality, from a model or from the log that `predict` wrote with the masks."""

    def __init__(
        self,
        scores: Scores,
        grids: Sequence[Image],
        read_scan: Callable[[int], Image],
        model: Model | None,
        mask_path: str | os.PathLike[str] | None,
    ) -> None:
        self._scores = scores
        self._grids = grids
        self._read_scan = read_scan
        self._loaded: dict[Model, BaseSegmenter] = {}
        self._models: dict[int, Model | None] = {}
        self.rows: dict[int, list[StructureQuality]] = {}
        #: The expected Dice, laid out as the scores are.
        self.expected = np.full(scores["predicted_volume"].shape, np.nan)
        indices = range(len(scores.cases))
        if model is not None:
            for index in progress(indices, "Estimating quality"):
                prediction = self._load_segmenter(model).segment(
                    read_scan(index), check_input=False
                )
                self._add_case(index, prediction.quality, model)
        elif mask_path is not None:
            directory = Path(mask_path) if Path(mask_path).is_dir() else Path(mask_path).parent
            logged = QualityLog(directory).read()
            for index in indices:
                if scores.cases[index] in logged:
                    structures, logged_model = logged[scores.cases[index]]
                    rows = [row for row in structures if row.frame in (None, scores.frames[index])]
                    self._add_case(index, rows, logged_model)
        #: The cases with a flag, worst first.
        self.flagged = doubtful_cases(self.rows)

    def _load_segmenter(self, model: Model) -> BaseSegmenter:
        if model not in self._loaded:
            self._loaded[model] = _as_segmenter(model)
        return self._loaded[model]

    def _add_case(self, index: int, rows: list[StructureQuality], model: Model | None) -> None:
        if math.isnan(scan_quality(rows)) or not self._is_mask_unchanged(index, rows):
            return
        self.rows[index] = rows
        self._models[index] = model
        for column, row in self._match_columns(rows):
            self.expected[index, column] = row.quality

    def _match_columns(
        self, rows: list[StructureQuality]
    ) -> Iterator[tuple[int, StructureQuality]]:
        """Find the rows in the scores, by name or else by value."""
        columns = {str(label): column for column, label in enumerate(self._scores.labels)}
        columns |= {name: columns[str(label)] for label, name in self._scores.label_names.items()}
        for row in rows:
            if (column := columns.get(row.structure, columns.get(str(row.label)))) is not None:
                yield column, row

    def _is_mask_unchanged(self, index: int, rows: list[StructureQuality]) -> bool:
        """Return whether the mask is still the one that was assessed."""
        volumes = self._scores["predicted_volume"][index]
        volumes = volumes / 1000 if size_unit(self._grids[index]) == "ml" else volumes
        return not any(
            abs(volumes[column] - row.size) > _MAX_SIZE_DIFFERENCE * row.size
            for column, row in self._match_columns(rows)
        )

    def find_uncertain_voxels(self, index: int) -> np.ndarray | None:
        """Return a flagged case's uncertain voxels, by segmenting it again if possible."""
        model = self._models.get(index)
        if index not in self.flagged or model is None:
            return None
        try:
            segmenter = self._load_segmenter(model)
            prediction = segmenter.segment(
                self._read_scan(index), probabilities=True, check_input=False
            )
        except (OSError, ValueError, ImportError) as error:
            warnings.warn(f"No uncertain regions are drawn; pass --model. {error}", stacklevel=3)
            return None
        if prediction.probabilities is None or not self._is_mask_unchanged(
            index, prediction.quality
        ):
            return None
        return uncertainty_map(prediction.probabilities) > _MIN_UNCERTAINTY


def _as_segmenter(model: Model) -> BaseSegmenter:
    loaded = load_model(model) if isinstance(model, str | os.PathLike) else model
    segmenter = getattr(loaded, "best_estimator_", loaded)
    if not isinstance(segmenter, BaseSegmenter):
        raise ValueError(f"model must be a segmenter; got a {type(segmenter).__name__}.")
    return segmenter
