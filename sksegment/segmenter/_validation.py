"""Score predictions for held-out scans, and fit the quality control, for any method."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sksegment._cases import LoadedCases
from sksegment._utils.warning import warn_caller
from sksegment.core import Segmentation, class_title, count_values, progress
from sksegment.metrics._caveats import UnscoredPredictionWarning, format_unscored_line
from sksegment.preprocessing import ImagePreprocessor
from sksegment.quality import InputCheck, QualityEstimator

from ._layers import extract_layer
from ._prediction import LayerPrediction

MAX_VALIDATION_SCANS = 10


@dataclass(frozen=True)
class ValidationPrediction:
    """One layer's prediction for a held-out scan, with the reference mask on the same grid."""

    layer: LayerPrediction
    reference: Segmentation

    def apply_postprocessors(self, steps: Sequence[object]) -> ValidationPrediction:
        """Return a copy with the mask post-processors in `steps` applied."""
        return ValidationPrediction(self.layer.apply_postprocessors(steps), self.reference)

    @cached_property
    def dice(self) -> dict[int, float]:
        """The Dice, on the known voxels, of each annotated structure that is in either mask."""
        y_true, y_pred = self.reference.array, self.layer.mask.array
        if self.reference.ignore_label is not None:
            y_pred = y_pred * (y_true != self.reference.ignore_label)
        sizes = count_values(y_true), count_values(y_pred)
        intersections = count_values(y_pred * (y_pred == y_true))
        return {
            label: 2 * intersections.get(label, 0) / total
            for label in self.layer.classes[1:].tolist()
            if (total := sum(counts.get(label, 0) for counts in sizes))
            and label not in self.reference.unannotated
        }


def subsample_held_out(held_out: Sequence[int]) -> list[int]:
    """Limit the number of validation scans, spacing them evenly over the list of patients."""
    count = min(len(held_out), MAX_VALIDATION_SCANS)
    return [int(held_out[i]) for i in np.linspace(0, len(held_out) - 1, count).astype(int)]


def predict_held_out(
    cases: LoadedCases,
    indices: Sequence[int],
    predict_layers: Callable[[int], list[LayerPrediction]],
) -> dict[int, list[ValidationPrediction]]:
    """Predict the cases at `indices`, and group the results by each layer's first structure."""
    predictions = defaultdict(list)
    for index in progress(indices, "Scoring held-out scans"):
        for layer in predict_layers(index):
            reference = extract_layer(cases.labels[index], layer.classes)
            predictions[int(layer.classes[1])].append(ValidationPrediction(layer, reference))
    return dict(predictions)


def collect_dice(predictions: Sequence[ValidationPrediction]) -> dict[int, list[float]]:
    """Return each structure's Dice in the scans that score it, in order of label value."""
    labels = sorted({label for prediction in predictions for label in prediction.dice})
    return {label: [p.dice[label] for p in predictions if label in p.dice] for label in labels}


def warn_about_unscored(
    predictions: Sequence[ValidationPrediction], names: Sequence[str], label_names: dict[int, str]
) -> None:
    """Warn of structures that are predicted in held-out scans in which they are not annotated."""
    unscored = defaultdict(list)
    for name, prediction in zip(names, predictions, strict=True):
        for label in prediction.reference.unannotated:
            if np.any(prediction.layer.mask.array == label):
                unscored[label].append(name)
    for label, case_names in sorted(unscored.items()):
        line = format_unscored_line(class_title(label, label_names), case_names, "held-out scan")
        warn_caller(line, UnscoredPredictionWarning)


def fit_quality_control(
    cases: LoadedCases,
    indices: Iterable[int],
    preprocessor: ImagePreprocessor,
    input_check: InputCheck | None,
    quality: QualityEstimator | None,
) -> tuple[InputCheck | None, QualityEstimator]:
    """Return copies of `input_check` and `quality` that have also seen the cases at `indices`.

    A missing `input_check` stays missing: fitted on a warm start's new scans alone, it would reject
    the model's previous training scans.
    """
    input_check = copy.deepcopy(input_check)
    quality = copy.deepcopy(quality) or QualityEstimator()
    for index in indices:
        quality.partial_fit(cases.labels[index], image=cases.images[index])
        if input_check:
            input_check.partial_fit(preprocessor.conform(cases.images[index]))
    return input_check, quality
