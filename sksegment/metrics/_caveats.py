"""Find what a case's scores and volumes leave out."""

from .._utils.text import format_truncated_list
from ..core import Segmentation
from ..core._completeness import (
    MIN_UNLABELLED_FRACTION,
    compute_truncation,
    compute_unlabelled_fraction,
)

UNSCORED = "predicted but not annotated"
PARTLY_LABELLED = "partly labelled"
TRUNCATED = "cut by the field of view"
CAVEATS = (UNSCORED, PARTLY_LABELLED, TRUNCATED)


class UnscoredPredictionWarning(UserWarning):
    """A mean leaves out predictions of structures that are not annotated in their cases."""


def format_unscored_line(structure: str, names: list[str], noun: str = "case") -> str:
    """Count and name the cases in which `structure` is predicted but not annotated."""
    return (
        f"{structure}: predicted in {len(names)} {noun}{'s' * (len(names) > 1)} where it is not "
        f"annotated, which the scores leave out: {format_truncated_list(names, 10)}. If it is "
        "absent there, count these false positives with --missing absent."
    )


class CaseCaveats:
    """One case's caveats. Volumes are checked if `has_volumes`, and truncation `is_scan_grid`."""

    def __init__(
        self,
        true_mask: Segmentation,
        predicted_mask: Segmentation,
        *,
        has_volumes: bool,
        is_scan_grid: bool,
    ) -> None:
        self._labels: dict[str, set[int]] = {caveat: set() for caveat in CAVEATS}
        self._described_labels = set(true_mask.unannotated)
        self._is_absence_uncertain = False
        if true_mask.unannotated:
            self._labels[UNSCORED] = set(predicted_mask.boxes()) & true_mask.unannotated
        if has_volumes and true_mask.ignore_label is not None:
            self._find_partly_labelled(true_mask)
        for mask in (true_mask, predicted_mask) if has_volumes and is_scan_grid else ():
            for label, box in mask.boxes().items():
                if label != mask.ignore_label and compute_truncation(
                    mask, mask.mask(label, box), box
                ):
                    self._labels[TRUNCATED].add(label)

    def _find_partly_labelled(self, mask: Segmentation) -> None:
        boxes = mask.boxes()
        boxes.pop(mask.ignore_label or 0, None)
        self._described_labels |= boxes.keys()
        for label, box in boxes.items():
            if compute_unlabelled_fraction(mask, label, box) >= MIN_UNLABELLED_FRACTION:
                self._labels[PARTLY_LABELLED].add(label)
        fraction = compute_unlabelled_fraction(mask, 0, None)
        self._is_absence_uncertain = fraction >= MIN_UNLABELLED_FRACTION

    def has_caveat(self, caveat: str, label: int) -> bool:
        """Return whether `caveat`, one of `CAVEATS`, applies to the structure `label`."""
        if caveat == PARTLY_LABELLED and label not in self._described_labels:
            return self._is_absence_uncertain
        return label in self._labels[caveat]
