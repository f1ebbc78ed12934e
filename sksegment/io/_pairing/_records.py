"""The common description of a data set: one record per file."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ._files import InputFile
from ._names import exact_key

_MAX_PATTERNS = 3


class FileRecord(NamedTuple):
    """A file's case, and the channel or structure that it contains."""

    file: InputFile
    case: str
    #: The channel of a scan, or the structure of a mask. Empty if the file is not one of several.
    content_name: str = ""
    patient: str | None = None
    #: The parts of the file's path that name its case, if they differ from the case's name.
    name_parts: tuple[str, ...] = ()


class AmbiguityError(ValueError):
    """The files can be grouped in several ways. The message has a pattern for each."""

    def __init__(self, subject: str, patterns: dict[str, str]) -> None:
        choices = "; ".join(f"'{pattern}' for {meaning}" for meaning, pattern in patterns.items())
        super().__init__(
            f"{subject} can be read in more than one way. Instead of the directory, pass {choices}."
        )


def group_by_case(records: Iterable[FileRecord]) -> dict[str, list[FileRecord]]:
    """Group records by case name."""
    cases = defaultdict(list)
    for record in records:
        cases[record.case].append(record)
    return dict(cases)


def make_case_names_unique(records: list[FileRecord]) -> list[FileRecord]:
    """Prefix each case name with its patient if several patients have cases of one name."""
    patient_cases = {(record.patient, record.case) for record in records}
    are_distinct = len({case for _, case in patient_cases}) == len(patient_cases)
    return [
        record._replace(
            case=record.case if are_distinct else f"{record.patient}_{record.case}",
            name_parts=(record.patient, record.case),
        )
        if record.patient not in (None, record.case)
        else record
        for record in records
    ]


def infer_patterns(records: Sequence[FileRecord], placeholder: str) -> list[str]:
    """Express records as patterns, most common first. `placeholder` replaces the content name."""
    templates = [_make_template(record, placeholder) for record in records]
    # A directory that has no placeholder and varies between records becomes a wildcard.
    directory_names: dict[tuple[int, int], set[str]] = defaultdict(set)
    for parts in templates:
        for index, directory in enumerate(parts[:-1]):
            directory_names[len(parts), index].add(directory)
    patterns: Counter[str] = Counter()
    for record, parts in zip(records, templates, strict=True):
        directories = [
            "*"
            if "{" not in directory and len(directory_names[len(parts), index]) > 1
            else directory
            for index, directory in enumerate(parts[:-1])
        ]
        patterns["/".join(filter(None, [record.file.root, *directories, parts[-1]]))] += 1
    return [pattern for pattern, _ in patterns.most_common(_MAX_PATTERNS)]


def _make_template(record: FileRecord, placeholder: str) -> list[str]:
    file = record.file.slices[0] if record.file.slices else record.file
    relative = exact_key(file.relative)
    text = relative[: len(relative) - len(file.suffix)]
    ending = relative[len(text) :]
    *outer, inner = record.name_parts or [record.case]
    values = {inner: "{case}"} | dict.fromkeys(outer, "*") | dict.fromkeys(outer[:1], "{patient}")
    if record.patient and not outer:
        values.setdefault(record.patient, "{patient}")
    for value in sorted(values, key=len, reverse=True):
        text = _compile_token_regex(value).sub(values[value], text)
    if record.content_name and (
        matches := list(_compile_token_regex(record.content_name).finditer(text))
    ):
        text = text[: matches[-1].start()] + placeholder + text[matches[-1].end() :]
    if record.file.slices:
        text = re.sub(r"\d+(?=[^\d/]*$)", "{slice}", text)
    return (text + ending).split("/")


def _compile_token_regex(value: str) -> re.Pattern[str]:
    """Match `value` where it is not part of a longer number, word or placeholder."""
    before = r"(?<!\d)" if value[:1].isdecimal() else r"(?<![^\W\d_])(?<!\{)"
    after = r"(?!\d)" if value[-1:].isdecimal() else r"(?![a-z])"
    return re.compile(before + re.escape(exact_key(value)) + after)
