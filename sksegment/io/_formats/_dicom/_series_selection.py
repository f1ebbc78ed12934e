"""Match the ``series`` option against the series of one patient."""

import re
from fnmatch import fnmatchcase
from typing import Any

_EXACT_KEYWORDS = ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "Modality")
# A word ends at a separator, between a letter and a digit, and before a capital in "AxFLAIR".
_WORD = re.compile(r"\d+|[^\W\d_]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


def match_series(stacks: list[list[Any]], series: str | int) -> list[list[Any]]:
    """Return the stacks that `series` selects, without regard to case.

    An exact value takes precedence over a pattern for the description. Of alternatives that are
    separated by ``|``, the first one that matches a stack is used.
    """
    text = str(series)
    for pattern in dict.fromkeys([text, *text.split("|")]):
        for is_match in (_has_exact_value, _has_matching_description):
            if matches := [stack for stack in stacks if is_match(stack[0], pattern.strip())]:
                return matches
    return []


def _has_exact_value(dataset: Any, text: str) -> bool:
    return text.casefold() in (str(dataset.get(key)).casefold() for key in _EXACT_KEYWORDS)


def _has_matching_description(dataset: Any, pattern: str) -> bool:
    description = str(dataset.get("SeriesDescription") or "")
    if "|" in pattern or re.fullmatch(r"[\d.]*", pattern):  # Series number 2 is not in "T2".
        return False
    if "*" in pattern or "?" in pattern:
        return fnmatchcase(description.casefold(), pattern.casefold().replace("[", "[[]"))
    words = _join_words(pattern)
    spaced = _CAMEL_CASE_BOUNDARY.sub(" ", description)
    return words != "  " and any(words in _join_words(text) for text in (description, spaced))


def _join_words(text: str) -> str:
    return f" {' '.join(_WORD.findall(text.casefold()))} "
