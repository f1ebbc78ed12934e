"""Assign each label file to its case, and determine what several files of one case mean."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, product

from sksegment._utils.text import format_truncated_list

from ._files import InputFile
from ._grouping import NameParts, find_modal_content_names, get_content_names, remove_repeated_names
from ._names import (
    ROLE_WORDS,
    SEPARATORS,
    WORD,
    CaseKey,
    count_common_affixes,
    exact_key,
    get_case_key,
    split_camel_case,
    split_fields,
    split_words,
)
from ._records import AmbiguityError, FileRecord, group_by_case, infer_patterns

#: Numbered files with these words in their names are instances of one mask.
_INSTANCE_WORDS = {"lesion", "instance", "object", "nodule", "cell", "tumor", "tumour", "roi"}
#: Files with these words in their names are different raters' versions of one mask.
_RATER = re.compile(r"rater|reader|observer|expert|annotator|\d(st|nd|rd|th)", re.IGNORECASE)
#: Files that are named only with these words are versions of one mask.
_VERSION_WORDS = frozenset(
    {"final", "original", "orig", "draft", "initial", "old", "new", "backup", "copy"}
    | {"auto", "automatic", "corrected", "edited", "revised", "reviewed", "approved", "consensus"}
)


@dataclass
class PairingResult:
    """The result of matching label files to one grouping of the scans."""

    scans: dict[str, list[FileRecord]]
    labels: dict[str, list[FileRecord]] = field(default_factory=dict)
    #: Label files that have no scan.
    unmatched_labels: list[InputFile] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    ambiguity_error: AmbiguityError | None = None

    @property
    def unlabeled_cases(self) -> list[str]:
        return [case for case in self.scans if case not in self.labels]

    @property
    def mismatch_counts(self) -> tuple[int, int, bool]:
        """Errors, unlabelled cases and ambiguity; lower is better, and all zeros is perfect."""
        n_unlabeled = len(self.scans) - len(self.labels)
        return (
            len(self.unmatched_labels) + len(self.errors),
            n_unlabeled,
            self.ambiguity_error is not None,
        )

    def resolve_structures(self, masks: dict[str, list[FileRecord]]) -> None:
        """Apply `resolve_structure_names` to the labels, or to scans that are masks."""
        errors, ambiguity_error = resolve_structure_names(masks)
        self.errors += errors
        self.ambiguity_error = self.ambiguity_error or ambiguity_error


class _CaseIndex:
    """Find the case whose name a label's path starts with, at any directory, or ends with."""

    def __init__(self, cases: Iterable[str], *, trim: bool) -> None:
        self.exact = {exact_key(case): case for case in cases}
        keys = [get_case_key(case) for case in self.exact]
        self.prefix_length, tail = (
            count_common_affixes(keys) if trim and len(set(keys)) > 1 else (0, 0)
        )
        self.prefix = keys[0][: self.prefix_length]
        self.cases: dict[CaseKey, list[str]] = defaultdict(list)
        for key, case in zip(keys, self.exact.values(), strict=True):
            self.cases[key[self.prefix_length : len(key) - tail]].append(case)
        self.key_lengths = sorted({len(key) for key in self.cases} - {0}, reverse=True)

    def find_cases(self, parts: Sequence[CaseKey], skip: int) -> tuple[list[str], int, int]:
        """Return the matching cases, and the range of words that names them. Longer names win."""
        key = sum(parts, ())
        if not key:
            return self.cases.get(key) or [*self.exact.values()][: len(self.exact) == 1], 0, 0
        starts = [skip] if skip else [0, *accumulate(map(len, parts[:-1]))]
        for length in self.key_lengths:
            # In 2_manual1, the number at the end is not the case's.
            is_numbered = length == 1 and key[0].isdecimal() and key[-1].isdecimal() and not skip
            for start in starts if is_numbered else (*starts, max(len(key) - length, 0)):
                if cases := self.cases.get(key[start : start + length]):
                    return cases, start, min(start + length, len(key))
        return [], 0, 0


def assign_labels(
    scans: dict[str, list[FileRecord]], labels: Sequence[FileRecord], *, trim: bool = False
) -> PairingResult:
    """Assign each label to a case. With `trim`, the words common to all names are ignored.

    A record whose case is empty comes from a directory, and is matched by its path. The remainder
    of the path becomes its content name.
    """
    match = PairingResult(scans)
    index = _CaseIndex(scans, trim=trim)
    paths = [remove_repeated_names(_get_name_parts(record)) for record in labels]
    paths = _remove_common_directories(paths)
    skip = _count_common_prefix(paths, index.prefix) if trim else 0
    if skip is None:
        match.unmatched_labels = [record.file for record in labels]
        return match
    first_records: dict[str, FileRecord] = {}
    for record, names in zip(labels, paths, strict=True):
        name_parts, content_text = names, ""
        if (case := index.exact.get(exact_key("_".join(names)))) is not None:
            cases = [case]
        else:
            keys = [get_case_key(name) for name in names]
            cases, start, end = index.find_cases(keys, skip)
            if trim:
                cases = [case for case in cases if not _has_other_number(keys, scans[case][0])]
            if cases:
                name_parts, content_text = _split_case_name(names, start, end)
            if (case := index.exact.get("_".join(name_parts))) in cases:
                cases = [case]  # Of 1 and 01, the one with this spelling.
        if (
            len(cases) == 1
            and record.case
            and first_records.setdefault(cases[0], record).case != record.case
        ):
            first_file = first_records[cases[0]].file
            match.errors.append(f"{first_file}, {record.file} match the same case")
        elif len(cases) == 1:
            content_name = record.content_name if record.case else content_text
            assigned = FileRecord(record.file, cases[0], content_name, record.patient, name_parts)
            match.labels.setdefault(cases[0], []).append(assigned)
        elif cases:
            scan_files = [scans[case][0].file for case in cases]
            match.errors.append(f"{format_truncated_list(scan_files)} all match {record.file}")
        else:
            match.unmatched_labels.append(record.file)
    return match


def _has_other_number(label_keys: Sequence[CaseKey], scan: FileRecord) -> bool:
    """Return whether a label is named like `scan`, but with another case's number.

    Trimming can leave a case only a number that such a label has too: ``A1_v1`` becomes the ``1``
    at the end of ``A3_v1``, and ``p1_t2``, if ``p1`` is read as a channel, the ``2`` of ``p2``.
    """
    scan_keys = get_case_key(scan.case), get_case_key(scan.file.names[-1])
    for label_key, scan_key in product(label_keys, scan_keys):
        pairs = list(zip(label_key, scan_key, strict=False))
        index = next((index for index, (a, b) in enumerate(pairs) if a != b), None)
        if index is None or not all(map(str.isdecimal, pairs[index])):
            continue
        has_same_next_word = any(a == b for a, b in pairs[index + 1 : index + 2])
        # A bare number at the start of a flat name may be a real channel, as in 1_p5.
        is_channel_number = scan_key[index] in split_words(scan.content_name)
        if has_same_next_word or (is_channel_number and (index or scan.file.names[1:])):
            return True
    return False


def _get_name_parts(record: FileRecord) -> NameParts:
    return record.name_parts or ((record.case,) if record.case else record.file.names)


def _remove_common_directories(paths: list[NameParts]) -> list[NameParts]:
    """Drop directories such as ``anat`` that occur in every case's directory."""
    if len({path[0] for path in paths}) < 2:
        return paths
    shared = set.intersection(*(set(path[1:-1]) for path in paths))
    if not shared:
        return paths
    return [(p[0], *(name for name in p[1:-1] if name not in shared), p[-1]) for p in paths]


def _count_common_prefix(paths: list[NameParts], scan_prefix: CaseKey) -> int | None:
    """Count the words that all labels start with; None if they give another patient's number."""
    keys = [sum(map(get_case_key, names), ()) for names in paths]
    start = keys[0][: count_common_affixes(keys)[0]] if len(set(keys)) > 1 else ()
    letters = [[word for word in key if not word.isdecimal()] for key in (start, scan_prefix)]
    is_other = len(start) == len(scan_prefix) and start != scan_prefix and letters[0] == letters[1]
    return None if is_other else len(start)


def _split_case_name(names: NameParts, start: int, end: int) -> tuple[NameParts, str]:
    """Split a path into the parts that contain a range of its key's words, and a content name."""
    name_parts, remainders = [], []
    for name in map(exact_key, names):
        size = len(get_case_key(name))
        low, high = max(start, 0), min(end, size)
        start -= size
        end -= size
        if low >= high:
            remainders.append(name)
            continue
        spans = [word.span() for word in WORD.finditer(name) if not _is_role_word(word[0])]
        first, last = spans[low][0], spans[high - 1][1]
        last += "(" in name[first:last] and name[last : last + 1] == ")"
        name_parts.append(name[first:last])
        remainders += [name[:first], name[last:]]
    return tuple(name_parts), next(
        filter(None, map(_extract_content_name, reversed(remainders))), ""
    )


def _is_role_word(word: str) -> bool:
    return word.casefold() in ROLE_WORDS


@lru_cache(maxsize=1024)
def _extract_content_name(text: str) -> str:
    """Return the last run of non-role words: ``cord`` from ``T2w_label-cord_dseg``."""
    runs = WORD.sub(lambda word: "/" if _is_role_word(word[0]) else word[0], split_camel_case(text))
    named = [run.strip(SEPARATORS + "()[]") for run in runs.split("/")]
    return next(filter(None, reversed(named)), "")


def check_channels(match: PairingResult) -> None:
    """Record an error for each case whose channels differ from the other cases'."""
    common_names, _ = find_modal_content_names(match.scans)
    for case, records in match.scans.items():
        case_names = get_content_names(records)
        if len(set(case_names)) < len(case_names) or (
            len(case_names) > 1 and len(common_names) == 1
        ):
            files = format_truncated_list([record.file for record in records])
            match.errors.append(f"{files} match the same case")
        elif len(common_names) > 1 and case_names != common_names:
            names = format_truncated_list(
                [record.content_name or record.file.names[-1] for record in records],
                len(case_names),
            )
            expected = ", ".join(common_names)
            match.errors.append(f"{case} has {names} where the others have {expected}")


def can_be_channels(match: PairingResult) -> bool:
    """Return whether the labels allow files to be channels. One like ``t1_seg`` is ambiguous."""
    channels = {record.content_name for records in match.scans.values() for record in records}
    content_names = {record.content_name for records in match.labels.values() for record in records}
    label_fields = {
        tuple(split_words(field))
        for content_name in content_names
        for field in split_fields(content_name)
    }
    named = [
        channel
        for channel in channels
        if any(tuple(split_words(field)) in label_fields for field in split_fields(channel))
    ]
    if not named:
        labels = [record for records in match.labels.values() for record in records]
        return not any(
            _is_named_like_channel(label, channels, len(match.scans)) for label in labels
        )
    if (
        named[1:]
        or any(match.mismatch_counts)
        or any(records[1:] for records in match.labels.values())
    ):
        return False
    (channel,) = named
    records = [record for records in match.scans.values() for record in records]
    patterns = {
        "all of a case's scans as channels": infer_patterns(records, "{channel}")[0],
        f"{channel} alone": infer_patterns(
            [record for record in records if record.content_name == channel], channel
        )[0],
    }
    match.ambiguity_error = AmbiguityError(f"The scans in {records[0].file.root}", patterns)
    return True


def _is_named_like_channel(label: FileRecord, channels: set[str], case_count: int) -> bool:
    """Return whether a label is numbered as `channels` are, which makes those cases.

    The label ``p_3`` is not that of a single case ``p`` with channels 1 and 2, nor is ``p0`` that
    of a case ``0000`` with channels ``p1`` and ``p2``.
    """
    if case_count == 1 and all(map(str.isdecimal, channels)):
        case = re.escape(label.name_parts[-1]) if label.name_parts else ""
        return bool(case and re.search(rf"{case}[_\-. ]+\d", exact_key(label.file.relative)))
    if not label.case.isdecimal():
        return False
    prefix, *other_prefixes = {channel.rstrip("0123456789") for channel in channels}
    if other_prefixes or not prefix:
        return False
    return any(re.match(rf"{re.escape(prefix)}\d", name) for name in label.file.names)


def resolve_structure_names(
    cases: dict[str, list[FileRecord]],
) -> tuple[list[str], AmbiguityError | None]:
    """Keep the content names of structures, and clear those of masks to merge.

    Return the error messages, and the error to raise if the files are ambiguous.
    """
    multi_file_cases = {case: records for case, records in cases.items() if len(records) > 1}
    errors = [
        f"{format_truncated_list([record.file for record in records])} match the same case"
        for records in multi_file_cases.values()
        if len(set(get_content_names(records))) < len(records) and not _is_all_dicom(records)
    ]
    if errors:
        return errors, None
    counts = Counter(record.content_name for records in cases.values() for record in records)
    if (
        not multi_file_cases
        or all(map(_is_all_dicom, multi_file_cases.values()))
        or _has_instance_masks(cases, counts)
    ):
        for records in cases.values():
            records[:] = [record._replace(content_name="") for record in records]
        return [], None
    unnumbered = {re.sub(r"\d+", "", content_name) for content_name in counts}
    has_versions = any(map(_RATER.search, counts)) or any(
        _VERSION_WORDS.issuperset(split_words(name)) for name in unnumbered
    )
    if "" not in unnumbered and len(unnumbered) > 1 and not has_versions:
        return [], None
    return [], _make_ambiguity_error(
        [record for records in multi_file_cases.values() for record in records]
    )


def _is_all_dicom(records: list[FileRecord]) -> bool:
    return all(record.file.is_dicom for record in records)


def _has_instance_masks(cases: dict[str, list[FileRecord]], counts: Counter[str]) -> bool:
    """Detect one mask per instance: numbered as far as each case needs, or named at random."""
    if len(cases) > 1 and max(counts.values()) == 1:
        return all(len(record.file.names) > 1 for records in cases.values() for record in records)
    letters = {
        word
        for content_name in counts
        for word in split_words(content_name)
        if not word.isdecimal()
    }
    if len(letters) > 1 or not _INSTANCE_WORDS.issuperset(letters):
        return False
    return bool(letters) or len(set(map(len, cases.values()))) > 1


def _make_ambiguity_error(records: list[FileRecord]) -> AmbiguityError:
    named = [record for record in records if record.content_name]
    first = min((record.content_name for record in records), key=len)
    single_records = [record for record in records if record.content_name == first]
    patterns = {
        "a structure in each file": infer_patterns(named, "{structure}")[0],
        "their union": infer_patterns(named, "*")[0],
        "one mask alone": infer_patterns(single_records, first)[0],
    }
    files = format_truncated_list(
        [record.file for record in group_by_case(records)[records[0].case]]
    )
    return AmbiguityError(f"The masks {files}", patterns)
