"""Reject pairings that rest on a number which may be a channel's instead of a case's."""

import re

from ._grouping import MAX_CHANNELS, NUMBERED_CHANNEL, is_channel_sequence
from ._inputs import InputListing
from ._matching import PairingResult
from ._names import get_case_key
from ._records import AmbiguityError, FileRecord
from ._selection import ScanCandidates, generate_matches

#: A number after one of these words is a channel's. "c" may stand for a case too.
_CHANNEL_PREFIX = "t|ch|chan|channel"


def check_number_ambiguity(
    match: PairingResult, scans: ScanCandidates, labels: InputListing
) -> None:
    """Raise AmbiguityError if the scans' channel numbers could be their case numbers."""
    if scans.records is not None or scans.are_masks or not 1 < len(match.scans) <= MAX_CHANNELS:
        return
    label_numbers = [_get_case_number(records[0]) for records in match.labels.values()]
    if not all(label_numbers) or _has_labels_in_case_directories(match):
        return
    subject = f"The numbers of the scans in {scans.files[0].root}"
    if len(match.scans) == len(scans.files):
        if patterns := _find_single_case_patterns(match, label_numbers):
            raise AmbiguityError(subject, patterns)
    elif other := _find_transposed_match(match, scans, labels):
        raise AmbiguityError(subject, dict(map(_describe_grouping, (match, other))))


def _get_case_number(label: FileRecord) -> str:
    """Return the number by which a label was matched, or "" if it also matched by a word."""
    key = "".join(get_case_key(" ".join(label.name_parts)))
    return key if key.isdecimal() else ""


def _has_labels_in_case_directories(match: PairingResult) -> bool:
    """Return whether each case has a directory of its own that contains its labels too."""
    directories = {case: records[0].file.path.parent for case, records in match.scans.items()}
    return len(set(directories.values())) == len(directories) and all(
        records[0].file.path.absolute().is_relative_to(directories[case].absolute())
        for case, records in match.labels.items()
    )


def _find_transposed_match(
    match: PairingResult, scans: ScanCandidates, labels: InputListing
) -> PairingResult | None:
    """Find another complete match, as the masks 1 and 2 have with c1_1, c1_2, c2_1 and c2_2."""
    file_sets = {frozenset(record.file for record in case) for case in match.scans.values()}
    for trim in (False, True):
        for other in generate_matches(scans, labels, trim=trim):
            first_case = frozenset(record.file for record in next(iter(other.scans.values())))
            has_channels_as_cases = all(
                re.fullmatch(rf"(?i)({_CHANNEL_PREFIX})\d", case) for case in other.scans
            )
            if not (any(other.mismatch_counts) or first_case in file_sets or has_channels_as_cases):
                return other
    return None


def _describe_grouping(match: PairingResult) -> tuple[str, str]:
    return f"the cases {', '.join(match.scans)}", _format_pattern(match)


def _format_pattern(match: PairingResult) -> str:
    """Replace the numbers that vary between the scans' paths by {case} or {channel}."""
    records = [record for records in match.scans.values() for record in records]
    tokens = []
    for column in zip(*(re.split(r"(\d+)", r.file.relative) for r in records), strict=False):
        values_by_case = {(record.case, text) for record, text in zip(records, column, strict=True)}
        placeholder = "{case}" if len(values_by_case) == len(match.scans) else "{channel}"
        tokens.append(placeholder if len(set(column)) > 1 else column[0])
    return f"{records[0].file.root}/{''.join(tokens)}"


def _find_single_case_patterns(match: PairingResult, numbers: list[str]) -> dict[str, str]:
    """Return a pattern for either reading if the cases may be channels, as p5_t1 and p5_t2 are."""
    files = [records[0].file for records in match.scans.values()]
    keys = [get_case_key(" ".join(file.names)) for file in files]
    varying = [i for i, words in enumerate(zip(*keys, strict=False)) if len(set(words)) > 1]
    if len(varying) != 1 or len(set(map(len, keys))) > 1:
        return {}
    (index,), key = varying, min(keys)
    if not is_channel_sequence({other[index] for other in keys}):
        return {}
    number_indices = [i for i, word in enumerate(key) if word.isdecimal() and i != index]
    is_nnunet = key[index:] == ("0",) and NUMBERED_CHANNEL.fullmatch(files[0].names[-1])
    if not is_nnunet and not (index and re.fullmatch(_CHANNEL_PREFIX, key[index - 1])):
        # A number such as a year is a case's only if it is also a label's, or labels are missing.
        number_indices = [
            i
            for i in number_indices
            if i < index and key[i - 1] != "t" and (match.unlabeled_cases or key[i] in numbers)
        ]
    if not number_indices:
        return {}
    pattern = _format_pattern(match)
    return {
        "a case in each file": pattern,
        "the channels of one case": pattern.replace("{case}", "{channel}"),
    }
