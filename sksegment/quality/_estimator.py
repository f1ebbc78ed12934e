"""Estimate a mask's Dice without ground truth."""

import math
from collections.abc import Iterable, Mapping
from typing import Self, TypedDict

import numpy as np
from sklearn.base import BaseEstimator

from sksegment.core import Image, Segmentation
from sksegment.core._completeness import (
    MIN_UNLABELLED_FRACTION,
    compute_truncation,
    compute_unlabelled_fraction,
)
from sksegment.core._tags import ImageInputMixin

from ._confidence import N_BINS, Confidence
from ._measurements import (
    StructureQuality,
    count_components,
    format_size,
    measure_structures,
    size_unit,
    structure_size,
)

#: The prior for the ratio of the error odds, (1 - Dice) / Dice, to a prediction's uncertainty.
_PRIOR_FACTOR = 2.0
_MIN_UNCERTAINTY = 0.004
#: The prior has the weight of this many held-out scans. Its shrinkage of the log factor is capped,
#: since some methods' probabilities are calibrated very differently.
_PRIOR_SCANS = 4
_MAX_SHRINKAGE = 1.0
_MIN_CALIBRATION_DICE = 0.3
_MAX_CALIBRATION_DICE = 0.995
#: A structure in at least this fraction of the training scans is expected in every scan.
_MIN_PRESENCE_FRACTION = 0.9
#: The prior standard deviation of a structure's log size.
_PRIOR_LOG_SIZE_STD = 0.35
#: The flag threshold is this far below the held-out median Dice, clipped to these bounds.
_FLAG_DICE_MARGIN = 0.08
_FLAG_DICE_BOUNDS = (0.65, 0.85)
#: The flag threshold of a structure that no held-out scan contains.
_UNCALIBRATED_FLAG_DICE = 0.7
#: Uncertainty outside a structure is flagged above this value and twice the held-out median.
_FLAG_OUTER_UNCERTAINTY = 0.03
#: Truncation is flagged above this value, at which a ball has lost 0.1% of its volume, and above
#: this multiple of the training scans' upper quartile, since an aorta, say, is always cut.
_FLAG_TRUNCATION = 0.1
_FLAG_TRUNCATION_FACTOR = 1.5


class TrainingRecord(TypedDict):
    """One training scan's structures. The keys are stored in model files.

    A size is NaN if the scan is only partly labelled. ``parts`` counts connected components,
    and ``truncation`` holds the results of `compute_truncation`.
    """

    unit: str
    sizes: dict[int, float]
    parts: dict[int, int]
    unannotated: list[int]
    truncation: dict[int, float]


class StructureFeatures(TypedDict):
    """The features from which a structure's Dice is estimated. Model files store the keys."""

    label: int
    size: float
    unit: str
    parts: int
    histogram: np.ndarray


class QualityEstimator(ImageInputMixin, BaseEstimator):
    """Estimate each predicted structure's Dice without ground truth, and flag likely failures.

    The estimate is based on the uncertainty of the probabilities in and around a structure,
    calibrated on the held-out scans. It is lowered for a size far outside the training
    distribution. A structure is flagged for a low estimate, for such a size, for far more connected
    components than in training, for high uncertainty around it (possible under-segmentation), for
    being cut by the field of view more than in training, or for being absent although nearly all
    training scans contain it.

    Every segmenter fits one, as ``quality_``, and uses it in ``segment``.

    Attributes
    ----------
    training_ : list of dict
        Each training scan's structures: their sizes, connected-component counts and truncation.
    held_out_ : list of (dict, float)
        For each structure in each held-out scan, its features and its true Dice.

    See Also
    --------
    InputCheck : Rejects out-of-distribution scans.
    """

    def fit(self, labels: Iterable[Image], ignore_label: int | None = None) -> Self:
        """Record the structures' sizes and connected-component counts in the training scans.

        Parameters
        ----------
        labels : iterable of Image or Segmentation
            The training scans' labels.
        ignore_label : int, optional
            The label value that marks unknown voxels.

        Returns
        -------
        self
            The fitted estimator, not yet calibrated.
        """
        self.training_: list[TrainingRecord] = []
        self.held_out_: list[tuple[StructureFeatures, float]] = []
        for mask in labels:
            self.partial_fit(mask, ignore_label)
        return self

    def partial_fit(
        self, labels: Image, ignore_label: int | None = None, image: Image | None = None
    ) -> Self:
        """Add one training scan.

        Parameters
        ----------
        labels : Image or Segmentation
            Its labels.
        ignore_label : int, optional
            The label value that marks unknown voxels. The default is ``labels.ignore_label``.
        image : Image, optional
            The scan, whose constant padding is then outside the field of view.

        Returns
        -------
        self
            The fitted estimator.
        """
        if not hasattr(self, "training_"):
            self.fit([])
        mask = Segmentation.of(labels)
        ignored_label = mask.ignore_label if ignore_label is None else ignore_label
        mask = mask.replace(ignore_label=ignored_label)
        n_unknown = 0 if ignored_label is None else np.count_nonzero(mask.array == ignored_label)
        unit = size_unit(mask)
        record = TrainingRecord(
            unit=unit, sizes={}, parts={}, unannotated=sorted(mask.unannotated), truncation={}
        )
        for label, box in mask.boxes().items():
            if label != ignored_label:
                inside = mask.mask(label, box)
                record["sizes"][label] = math.nan
                fraction = compute_unlabelled_fraction(mask, label, box)
                if fraction < MIN_UNLABELLED_FRACTION:
                    record["sizes"][label] = structure_size(mask, inside, box)
                if n_unknown < np.count_nonzero(inside) / 2 or fraction < MIN_UNLABELLED_FRACTION:
                    record["truncation"][label] = compute_truncation(mask, inside, box, image)
                    record["parts"][label] = count_components(inside)
        self.training_.append(record)
        return self

    def calibrate(self, mask: Image, confidence: Confidence, dice: Mapping[int, float]) -> Self:
        """Calibrate the estimate with one held-out scan.

        Parameters
        ----------
        mask : Image or Segmentation
            The predicted mask.
        confidence : Confidence
            The histograms of the probabilities that gave `mask`.
        dice : mapping of int to float
            Each structure's true Dice. Missing and NaN entries are skipped.

        Returns
        -------
        self
            The calibrated estimator.
        """
        if not hasattr(self, "training_"):
            self.fit([])
        for features in _compute_structure_features(mask, confidence):
            if not math.isnan(score := float(dice.get(features["label"], math.nan))):
                self.held_out_.append((features, score))
        return self

    def assess(self, image: Image, mask: Image, confidence: Confidence) -> list[StructureQuality]:
        """Estimate one prediction's quality. An unfitted estimator uses only the probabilities.

        Parameters
        ----------
        image : Image
            The scan.
        mask : Image or Segmentation
            Its predicted mask.
        confidence : Confidence
            The histograms of the probabilities that gave `mask`.

        Returns
        -------
        list of StructureQuality
            One for each of the model's structures.
        """
        rows = measure_structures(image, mask, confidence.labels)
        segmentation = Segmentation.of(mask)
        truncation = {
            label: compute_truncation(mask, segmentation.mask(label, box), box, image)
            for label, box in segmentation.boxes().items()
        }
        assessments = (
            self._evaluate_structure(features, truncation.get(features["label"], 0))
            for features in _compute_structure_features(mask, confidence)
        )
        return [
            row._replace(quality=quality, flag=flag)
            for row, (quality, flag) in zip(rows, assessments, strict=True)
        ]

    def training_sizes(self, label: int, unit: str) -> np.ndarray:
        """Return a structure's sizes in the training scans that are fully labelled.

        Parameters
        ----------
        label : int
            The structure's label value.
        unit : {"ml", "mm2", "voxels"}
            Scans that were measured in another unit are excluded.

        Returns
        -------
        ndarray
            The sizes.
        """
        records = [record for record in getattr(self, "training_", []) if record["unit"] == unit]
        sizes = np.array([record["sizes"].get(label, math.nan) for record in records])
        return sizes[sizes > 0]

    def _evaluate_structure(
        self, features: StructureFeatures, truncation: float
    ) -> tuple[float, str]:
        label = features["label"]
        records = [r for r in getattr(self, "training_", []) if label not in r["unannotated"]]
        if not features["size"]:
            n_present = sum(label in record["sizes"] for record in records)
            if not records or n_present < _MIN_PRESENCE_FRACTION * len(records):
                return math.nan, ""
            return 0.0, f"not detected but present in {n_present} of {len(records)} training scans"

        held_out = self._get_calibration_pairs()
        factor = _estimate_calibration_factor(held_out, label)
        quality = 1 / (1 + factor * _compute_uncertainty(features["histogram"]))
        reasons = []
        sizes = self.training_sizes(label, features["unit"])
        if len(sizes) and (excess := _compute_size_excess(features["size"], sizes)):
            quality *= 2 / (1 + math.exp(excess))
            size = format_size(features["size"], features["unit"])
            size_range = f"{format_size(sizes.min())} to {format_size(sizes.max())}"
            reasons.append(f"atypical size of {size} vs. {size_range} in training")
        max_components = max(
            (r["parts"][label] for r in records if label in r["parts"]), default=math.inf
        )
        if features["parts"] > 2 * max_components:
            reasons.append(
                f"{features['parts']} connected components vs. at most {max_components} in training"
            )
        label_pairs = [pair for pair in held_out if pair[0]["label"] == label]
        threshold = _UNCALIBRATED_FLAG_DICE
        if label_pairs:
            median_dice = np.median([dice for _, dice in label_pairs])
            threshold = np.clip(median_dice - _FLAG_DICE_MARGIN, *_FLAG_DICE_BOUNDS)
            histograms = [pair[0]["histogram"] for pair in label_pairs]
            median_outer = np.median(
                [_compute_inner_outer_uncertainty(histogram)[1] for histogram in histograms]
            )
            _, outer = _compute_inner_outer_uncertainty(features["histogram"])
            if outer > max(_FLAG_OUTER_UNCERTAINTY, 2 * median_outer):
                reasons.append("possibly under-segmented")
        if reasons or quality < threshold:
            reasons.insert(0, f"expected Dice {quality:.2f}")
        if truncation > _FLAG_TRUNCATION and self._is_truncation_atypical(features, truncation):
            reasons.append("cut by the field of view, so its size is a lower bound")
        return float(quality), ", ".join(reasons)

    def _is_truncation_atypical(self, features: StructureFeatures, truncation: float) -> bool:
        label, records = features["label"], getattr(self, "training_", [])
        if training := [r["truncation"][label] for r in records if label in r["truncation"]]:
            return bool(truncation > _FLAG_TRUNCATION_FACTOR * np.quantile(training, 0.75))
        # Without a record, as in format 2, a cut structure is atypical if it is also small.
        sizes = self.training_sizes(label, features["unit"])
        return not len(sizes) or bool(features["size"] < np.median(sizes))

    def _get_calibration_pairs(self) -> list[tuple[StructureFeatures, float]]:
        """Return `held_out_` without scribble-only structures, whose Dice ignores boundaries."""
        fully_labelled = {
            label for record in getattr(self, "training_", []) for label in record["parts"]
        }
        return [
            pair for pair in getattr(self, "held_out_", []) if pair[0]["label"] in fully_labelled
        ]


def _estimate_calibration_factor(
    held_out: list[tuple[StructureFeatures, float]], label: int
) -> float:
    """Estimate the ratio of the error odds, (1 - Dice) / Dice, to the uncertainty.

    The structure's median on the held-out scans is shrunk towards the median of all structures,
    which is shrunk towards `_PRIOR_FACTOR`.
    """
    # A mislocated structure is uninformative about the calibration of the others.
    pairs = [
        (features, min(dice, _MAX_CALIBRATION_DICE))
        for features, dice in held_out
        if dice > _MIN_CALIBRATION_DICE
    ]
    labels = np.array([features["label"] for features, _ in pairs])
    log_factors = np.log(
        [(1 / dice - 1) / _compute_uncertainty(features["histogram"]) for features, dice in pairs]
    )
    estimate = math.log(_PRIOR_FACTOR)
    for group in (log_factors, log_factors[labels == label]):
        if len(group):
            median = np.median(group)
            shrinkage = np.clip(estimate - median, -_MAX_SHRINKAGE, _MAX_SHRINKAGE)
            estimate = median + shrinkage * _PRIOR_SCANS / (len(group) + _PRIOR_SCANS)
    return math.exp(estimate)


def _compute_structure_features(mask: Image, confidence: Confidence) -> list[StructureFeatures]:
    """Compute the features of each structure of a prediction."""
    segmentation = Segmentation.of(mask)
    boxes = segmentation.boxes()
    unit = size_unit(mask)
    structures = []
    for label in confidence.labels:
        histogram = confidence.histogram(label)
        features = StructureFeatures(label=label, size=0.0, unit=unit, parts=0, histogram=histogram)
        if label in boxes:
            inside = segmentation.mask(label, boxes[label])
            features["size"] = structure_size(mask, inside, boxes[label])
            features["parts"] = count_components(inside)
        structures.append(features)
    return structures


def _compute_inner_outer_uncertainty(histogram: np.ndarray) -> tuple[float, float]:
    """Compute the uncertainty inside and outside a structure, relative to its total margin."""
    # Upper bin edges, so that the last bin has zero uncertainty.
    probabilities = np.arange(1, N_BINS + 1) / N_BINS
    is_inside = probabilities > 0.5
    margin = histogram @ np.where(is_inside, 2 * probabilities - 1, 0) + 1
    inner = histogram @ np.where(is_inside, 1 - probabilities, 0)
    # Cubed, so that an outside voxel counts only if its probability is near the threshold.
    outer = histogram @ np.where(is_inside, 0, probabilities**3)
    return float(inner / margin), float(outer / margin)


def _compute_uncertainty(histogram: np.ndarray) -> float:
    return sum(_compute_inner_outer_uncertainty(histogram)) + _MIN_UNCERTAINTY


def _compute_size_excess(size: float, sizes: np.ndarray) -> float:
    """Return the log of the factor by which `size` lies outside the plausible range."""
    log_sizes = np.log(sizes)
    std = math.sqrt(
        (log_sizes.var() * len(log_sizes) + 3 * _PRIOR_LOG_SIZE_STD**2) / (len(log_sizes) + 2)
    )
    return max(0.0, abs(math.log(size) - log_sizes.mean()) - 3 * std)
