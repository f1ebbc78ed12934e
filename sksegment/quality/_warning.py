"""Warn Python callers of flagged masks."""

from collections.abc import Mapping, Sequence

from sksegment._utils.warning import warn_caller

from ._measurements import StructureQuality, describe_doubts


class QualityWarning(UserWarning):
    """A predicted mask is flagged for review."""


def warn_about_flags(cases: Mapping[str, Sequence[StructureQuality]]) -> None:
    """Issue a `QualityWarning` for each flagged case."""
    for line in describe_doubts(cases):
        warn_caller(f"Flagged for review: {line}", QualityWarning)
