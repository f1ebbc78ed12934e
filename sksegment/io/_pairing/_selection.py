"""Select the grouping of the scans that the labels match best."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ._files import InputFile
from ._grouping import generate_groupings, generate_mask_groupings
from ._inputs import InputListing, generate_label_candidates
from ._matching import PairingResult, assign_labels, can_be_channels, check_channels
from ._records import FileRecord, group_by_case
from ._slices import infer_ndim, stack_slices


@dataclass
class ScanCandidates:
    """The scans to be paired: specified records, or files that may be grouped in several ways."""

    records: list[FileRecord] | None
    files: list[InputFile]
    #: Whether they are masks, such as predictions, whose content names are structures.
    are_masks: bool = False

    def generate_groupings(self) -> Iterable[list[FileRecord]]:
        if self.records is not None:
            return [self.records]
        return (
            generate_mask_groupings(self.files)
            if self.are_masks
            else generate_groupings(self.files, len(self.files))
        )


def select_best_match(
    scans: ScanCandidates, labels: InputListing, trims: Iterable[bool] = (False, True)
) -> PairingResult:
    """Try each grouping, and stop at the first that matches perfectly."""
    matches = []
    for trim in trims:
        for match in generate_matches(scans, labels, trim=trim):
            if not any(match.mismatch_counts):
                return match
            matches.append(match)
        if any(map(_is_conclusive, matches)):
            break
    return min(matches, key=lambda match: match.mismatch_counts)


def _is_conclusive(match: PairingResult) -> bool:
    """Return whether `match` makes trimming unnecessary.

    If a single case has labels under its full name, trimming would only pair its channels with the
    labels of missing scans.
    """
    is_single_labeled_case = len(match.scans) == len(match.labels) == 1 and not match.errors
    return is_single_labeled_case or not match.mismatch_counts[0]


def generate_matches(
    scans: ScanCandidates, labels: InputListing, *, trim: bool
) -> Iterator[PairingResult]:
    """Match the labels to each grouping of the scans."""
    are_inferred = scans.records is None, labels.records is None
    for label_records in _generate_label_records(scans, labels):
        for grouping in scans.generate_groupings():
            match = assign_labels(group_by_case(grouping), label_records, trim=trim)
            if _has_scans_among_labels(match, labels):
                continue
            if not scans.are_masks:
                check_channels(match)
                if all(are_inferred) and not can_be_channels(match):
                    continue
            elif scans.records is None:
                match.resolve_structures(match.scans)
            if labels.records is None:
                match.resolve_structures(match.labels)
            yield match


def _generate_label_records(
    scans: ScanCandidates, labels: InputListing
) -> Iterator[list[FileRecord]]:
    if labels.records is not None:
        yield labels.records
        return
    ndim = infer_ndim(scans.files[0])
    for files in generate_label_candidates(labels):
        if not files:
            raise labels.make_empty_error("labels")
        stacked = stack_slices(files, ndim, allow_root=ndim == 3 and len(scans.files) == 1)
        yield [FileRecord(file, "") for file in stacked]


def _has_scans_among_labels(match: PairingResult, labels: InputListing) -> bool:
    """Return whether a case has both files that are named as masks and files that are not."""
    if not (labels.scans and labels.masks):
        return False
    non_masks = set(labels.scans)
    return any(
        len({record.file in non_masks for record in records}) > 1
        for records in match.labels.values()
    )
