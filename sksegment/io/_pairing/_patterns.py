"""Find the files that a pattern with placeholders describes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ._files import InputFile, SuffixParser, is_skipped
from ._names import PROBABILITIES_SUFFIX, exact_key
from ._records import FileRecord, make_case_names_unique
from ._slices import make_slice_stack

_PLACEHOLDER = re.compile(r"(\{[^{}]*\}|\*)")
_MAX_SEPARATORS = 8

PatternMatches = list[tuple[str, dict[str, str]]]


def is_pattern(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a pattern. An existing file whose name has braces is not."""
    return bool(_PLACEHOLDER.search(os.fspath(path))) and not Path(path).exists()


def count_literal_characters(pattern: str | os.PathLike[str]) -> int:
    """Count the characters outside placeholders, as a measure of specificity."""
    return len(_PLACEHOLDER.sub("", os.fspath(pattern)))


def match_pattern(pattern: str | os.PathLike[str], content_placeholder: str) -> list[FileRecord]:
    """List the files that match `pattern`. `content_placeholder` is "channel" or "structure"."""
    parts = Path(pattern).expanduser().parts
    n_fixed = next(n for n, part in enumerate(parts) if _PLACEHOLDER.search(part))
    root = Path(*parts[:n_fixed])
    placeholders = _parse_placeholders(os.fspath(pattern), content_placeholder)
    paths = list(_search_paths(str(root), "", parts[n_fixed:]))
    text = exact_key("/".join(parts[n_fixed:]))
    candidates = [
        _match_paths(text, paths, case)
        for case in _list_case_expressions(text, content_placeholder)
    ]
    matches = min(
        candidates,
        key=lambda values: (-len(values), _count_distinct_names(values, content_placeholder)),
    )
    if not matches:
        raise FileNotFoundError(f"No file matches '{pattern}'; check the pattern.")
    suffixes = SuffixParser()
    records = []
    for relative, values in matches:
        file = suffixes.make_file(root, relative.split("/"))
        patient = values.get("patient")
        case = values.get("case") or patient
        case = case or (file.path.absolute().parent.name if values else file.names[-1])
        records.append(FileRecord(file, case, values.get(content_placeholder, ""), patient))
    records = make_case_names_unique(records)
    return _stack_records(records, matches) if "slice" in placeholders else records


def _parse_placeholders(pattern: str, content_placeholder: str) -> set[str]:
    allowed = ("case", "patient", content_placeholder, "slice")
    used = {part[1:-1] for part in _PLACEHOLDER.findall(pattern) if part != "*"}
    if unknown := sorted(used.difference(allowed)):
        raise ValueError(
            f"'{pattern}' cannot have {{{unknown[0]}}}; it may have "
            f"{', '.join(f'{{{name}}}' for name in allowed)} and *."
        )
    return used


def _search_paths(root: str, relative: str, parts: tuple[str, ...]) -> Iterator[str]:
    """Yield the paths that could match, looking only in directories that could hold them."""
    part, *rest = parts
    if part == "**" and rest:
        yield from _search_paths(root, relative, tuple(rest))
    try:
        with os.scandir(os.path.join(root, relative)) as listing:  # noqa: PTH118
            entries = sorted((entry for entry in listing), key=lambda entry: entry.name)
    except FileNotFoundError, NotADirectoryError:
        return
    literals = _PLACEHOLDER.split(exact_key(part))[::2]
    matches_name = re.compile(".*".join(map(re.escape, literals)), re.IGNORECASE).fullmatch
    for entry in entries:
        if is_skipped(entry.name) or not matches_name(exact_key(entry.name)):
            continue
        if not rest:
            yield relative + entry.name
        elif part != "**":
            yield from _search_paths(root, f"{relative}{entry.name}/", tuple(rest))
        elif entry.is_dir(follow_symlinks=False):
            yield from _search_paths(root, f"{relative}{entry.name}/", parts)


def _list_case_expressions(pattern: str, content_placeholder: str) -> list[str]:
    """List expressions for ``{case}``: ``p_1_kidney_left`` can be split at any underscore."""
    adjacent = re.search(
        rf"\{{case\}}([^/{{}}*])[^/{{}}*]*(\{{{content_placeholder}\}}|\*)", pattern
    )
    if not adjacent or pattern.count("{case}") > 1:
        return ["[^/]+"]
    separator = re.escape(adjacent[1])
    field = f"[^/{separator}]*"
    return ["[^/]+", *(f"(?:{field}{separator}){{{n}}}{field}" for n in range(_MAX_SEPARATORS))]


def _match_paths(pattern: str, paths: list[str], case: str) -> PatternMatches:
    expressions = {"case": case, "slice": r"(?<!\d)\d+"}
    expression, seen = "", set()
    for index, token in enumerate(_PLACEHOLDER.split(pattern.replace("**/", "{}"))):
        name = token[1:-1]
        if index % 2 == 0:
            expression += f"(?i:{re.escape(token)})"
        elif token in ("*", "{}"):
            expression += "[^/]*" if token == "*" else "(?:[^/]+/)*"
        elif name in seen:
            expression += f"(?P={name})"
        else:
            expression += f"(?P<{name}>{expressions.get(name, '[^/]+')})"
            seen.add(name)
    fullmatch = re.compile(expression).fullmatch
    matches = (
        (path, fullmatch(exact_key(path))) for path in paths if PROBABILITIES_SUFFIX not in path
    )
    return [(path, match.groupdict()) for path, match in matches if match]


def _count_distinct_names(matches: PatternMatches, content_placeholder: str) -> int:
    """Count the distinct names that a split produces. The correct split has the fewest."""
    return sum(
        len({values.get(name) for _, values in matches}) for name in ("case", content_placeholder)
    )


def _stack_records(records: list[FileRecord], matches: PatternMatches) -> list[FileRecord]:
    stacks: dict[tuple[str, str], dict[int, InputFile]] = defaultdict(dict)
    for record, (_, values) in zip(records, matches, strict=True):
        slices = stacks[record.case, record.content_name]
        if (other := slices.setdefault(int(values["slice"]), record.file)) is not record.file:
            raise ValueError(
                f"{other.path} and {record.file.path} are both the slice {values['slice']} of "
                f"{record.case}; make the pattern more specific."
            )
    templates = {(record.case, record.content_name): record for record in records}
    return [
        templates[key]._replace(file=make_slice_stack(slices)) for key, slices in stacks.items()
    ]
