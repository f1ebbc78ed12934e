"""Tokenize file names, and classify their words."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

#: The end of the stem of a probabilities file.
PROBABILITIES_SUFFIX = "_probabilities"
LABEL_WORDS = frozenset(
    {"label", "labels", "labelmap", "labelmaps", "lbl", "mask", "masks", "msk", "manual"}
    | {"seg", "segs", "dseg", "segmentation", "segmentations", "annotation", "annotations"}
    | {"gt", "ground", "truth", "groundtruth", "pred", "prediction", "predictions", "predicted"}
    | {"rtstruct", "structures", "contours", "rois", "oar", "derivatives"}
)
SCAN_WORDS = frozenset({"image", "images", "img", "imaging", "scan", "scans", "volume", "vol"})
ROLE_WORDS = LABEL_WORDS | SCAN_WORDS
#: Directories that are named only with these words organise cases, and are not cases.
_GENERIC_DIRECTORY_WORDS = ROLE_WORDS | {
    "train",
    "training",
    "val",
    "valid",
    "validation",
    "test",
    "testing",
}
_GENERIC_DIRECTORY_WORDS |= {"tr", "ts", "data", "raw", "imgs"}
_MAX_CATEGORIES = 3

WORD = re.compile(r"\d+|[^\W\d_]+")
SEPARATORS = "_-. /"
FIELD = re.compile(r"[^_\-. /]+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")

CaseKey = tuple[str, ...]


def exact_key(name: str) -> str:
    """Normalize a case name for exact comparison: macOS stores accents as separate characters.

    Parameters
    ----------
    name : str
        A case's name.

    Returns
    -------
    str
        The name in Unicode's composed form.
    """
    return unicodedata.normalize("NFC", name)


def loose_key(name: str) -> str:
    """Normalize a case name for fuzzy comparison.

    Case, punctuation, leading zeros, and words such as "image" and "mask" are dropped.

    Parameters
    ----------
    name : str
        A case's name.

    Returns
    -------
    str
        A key that is equal for ``Image_01`` and ``label1``.
    """
    return " ".join(get_case_key(name))


def split_words(name: str) -> list[str]:
    """Split a name into numbers and runs of letters, case-folded and without leading zeros."""
    return [word.lstrip("0") or "0" for word in WORD.findall(exact_key(name).casefold())]


@lru_cache(maxsize=4096)
def get_case_key(name: str) -> CaseKey:
    """Return the words of a name that identify its case."""
    return tuple([word for word in split_words(name) if word not in ROLE_WORDS])


def split_fields(name: str) -> list[str]:
    """Split a name at its separators and capitals: ``labelsTr`` is two fields, ``GT01`` one."""
    return FIELD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", name).casefold())


def split_camel_case(name: str) -> str:
    """Separate a role word from the word that it is joined to, as in ``leftMask``."""
    parts = _CAMEL_CASE_BOUNDARY.split(name)
    return "".join(f" {part} " if part.casefold() in ROLE_WORDS else part for part in parts)


@lru_cache(maxsize=4096)
def is_generic_directory(directory: str) -> bool:
    """Return whether a directory has a generic name: ``images``, ``labelsTr``, ``test``."""
    return _GENERIC_DIRECTORY_WORDS.issuperset(split_fields(directory))


def is_category_set(directories: set[str]) -> bool:
    """Return whether directories are categories (``benign``, ``malignant``), not patients."""
    return len(directories) <= _MAX_CATEGORIES and not re.search(r"\d", "".join(directories))


def has_directory_affix(name: str, directory: str) -> bool:
    """Return whether a name starts or ends with its directory's, as ``p1_ct`` does with ``p1``."""
    size = len(directory)
    starts = name.startswith(directory) and name[size : size + 1] in SEPARATORS
    return starts or (name.endswith(directory) and name[-size - 1] in SEPARATORS)


def count_common_affixes(sequences: Sequence[Sequence[str]]) -> tuple[int, int]:
    """Return the lengths of the common prefix and suffix, leaving each sequence one item."""
    first = sequences[0]
    max_count = min(map(len, sequences)) - 1
    prefix_length = suffix_length = 0
    while prefix_length < max_count and all(
        other[prefix_length] == first[prefix_length] for other in sequences
    ):
        prefix_length += 1
    while prefix_length + suffix_length < max_count and all(
        other[~suffix_length] == first[~suffix_length] for other in sequences
    ):
        suffix_length += 1
    return prefix_length, suffix_length


@lru_cache(maxsize=1024)
def get_natural_sort_key(name: str) -> list[str]:
    """Return a case-insensitive key that sorts ``c2`` before ``c10``."""
    return [word.zfill(20) if word.isdecimal() else word for word in split_words(name)]
