"""Structures that are missing from some cases: absent, or not annotated."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from sksegment._utils.text import format_truncated_list
from sksegment.core import Image, Segmentation

_MISSING_POLICIES = ("auto", "absent", "unannotated")
#: A class is suspiciously absent if at most this fraction of the cases lack it.
_MAX_ABSENT_FRACTION = 0.25


class LabelGap(NamedTuple):
    """A structure that some cases lack.

    Attributes
    ----------
    value : int
        The structure's value.
    name : str
        Its name, which may be empty.
    cases : list of int
        The indices of the cases that lack it.
    unannotated : bool
        True if it is excluded from their training and scores; False if it counts as absent there.
    """

    value: int
    name: str
    cases: list[int]
    unannotated: bool


def label_gaps(masks: Sequence[Image]) -> list[LabelGap]:
    """Find unannotated structures, and those absent from a few cases but present in the rest.

    Parameters
    ----------
    masks : sequence of Segmentation
        The labels of a data set, as `load_cases` returns them.

    Returns
    -------
    list of LabelGap
        The gaps, in order of value.

    Examples
    --------
    >>> label_gaps([Image([[1, 2]]), Image([[1, 0]]), Image([[2, 1]]), Image([[2, 1]])])
    [LabelGap(value=2, name='', cases=[1], unannotated=False)]
    """
    cases = [Segmentation.of(mask) for mask in masks]
    sizes = [case.sizes() for case in cases]
    names = {value: name for case in cases for value, name in case.label_names.items()}
    gaps = []
    for value in sorted({value for counts in sizes for value in counts}):
        unannotated = [i for i, case in enumerate(cases) if value in case.unannotated]
        if unannotated:
            gaps.append(LabelGap(value, names.get(value, ""), unannotated, True))
        # Labels with unknown voxels do not claim to be complete.
        complete = [i for i, case in enumerate(cases) if case.ignore_label is None]
        absent = [i for i in complete if i not in unannotated and not sizes[i].get(value)]
        if 0 < len(absent) <= _MAX_ABSENT_FRACTION * (len(cases) - len(unannotated)):
            gaps.append(LabelGap(value, names.get(value, ""), absent, False))
    return gaps


def warn_about_gaps(masks: Sequence[Segmentation], missing: str) -> None:
    """Warn about how structures that are missing from some cases will be treated."""
    lines: dict[bool, list[str]] = {True: [], False: []}
    for gap in label_gaps(masks):
        first = masks[gap.cases[0]].name or f"case {gap.cases[0]}"
        subject = repr(gap.name) if gap.name else f"class {gap.value}"
        lines[gap.unannotated].append(
            f"{subject} in {len(gap.cases)} of {len(masks)} (first: {first})"
        )
    if lines[True]:
        warnings.warn(
            f"Not annotated, and so left out of those cases' training and scores: "
            f"{format_truncated_list(lines[True])}. If they are absent there, pass --missing "
            "absent. To merge spellings, give them one value: --structure NAME=VALUE.",
            stacklevel=3,
        )
    if lines[False] and missing == "auto":
        warnings.warn(
            "Learnt as absent, though nearly all other cases have it: "
            f"{format_truncated_list(lines[False])}. If it was merely not drawn, pass --missing "
            "unannotated.",
            stacklevel=3,
        )


def check_missing(missing: str) -> None:
    """Reject an unknown policy for missing structures."""
    if missing not in _MISSING_POLICIES:
        raise ValueError(f"missing must be one of {', '.join(_MISSING_POLICIES)}; got {missing!r}.")


def mark_missing(mask: Segmentation, missing: str, values: set[int]) -> Segmentation:
    """Mark the data set's `values` that `mask` lacks as absent or as not annotated."""
    if missing == "absent":
        return mask.replace(unannotated=())
    if missing == "unannotated":
        present_values = {value for value, size in mask.sizes().items() if size}
        return mask.replace(unannotated=values.union(mask.values) - present_values)
    return mask
