"""List the files under a directory, and separate masks from scans by their names."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from .._format import ARCHIVE_SUFFIX, SHARED_SUFFIXES, has_dicom_signature, known_suffixes
from .._formats._annotations import has_annotation_signature
from ._dicom import list_dicom_entries
from ._names import (
    LABEL_WORDS,
    PROBABILITIES_SUFFIX,
    exact_key,
    has_directory_affix,
    split_camel_case,
    split_fields,
)

#: Files that are clearly not scans. Other files of unknown formats are reported.
_NON_SCAN_NAME = re.compile(
    r"\.(json|jsonl|ya?ml|toml|xml|ini|cfg|txt|md|rst|[ct]sv|xlsx?|docx?|pptx?|pdf|html?|log|db|py"
    r"|ipynb|sh|m|model|pkl|ilp|bval|bvec|ctbl|label|mrml|tfm)$|^[^.]*$"
)
#: Marks a directory that was written as one mask, with a file for each structure.
_STRUCTURES_MANIFEST = "structures.json"
_LETTERS = re.compile(r"[^\W\d_]+")


@dataclass(slots=True, eq=False)
class InputFile:
    """A file, or a directory that is read as one scan or mask."""

    #: The searched directory, and the path relative to it. Strings are faster than Path objects.
    root: str
    relative: str
    #: The directories of the relative path, then the stem.
    names: tuple[str, ...]
    #: The format's suffix in lower case; empty for a directory.
    suffix: str = ""
    is_dicom: bool = False
    #: For a stack of 2D images, the slices in order.
    slices: Sequence[InputFile] = ()
    #: For a flat DICOM export, the part of the directory that belongs to one patient.
    source: os.PathLike[str] | None = None

    @property
    def path(self) -> Path:
        return Path(os.path.join(self.root, self.relative))  # noqa: PTH118

    @property
    def has_polygons(self) -> bool:
        return self.suffix in (".json", ".geojson")

    def __str__(self) -> str:
        return str(Path(*self.path.parts[-max(2, len(self.names)) :]))


@dataclass
class DirectoryListing:
    """The contents of a directory, at any depth."""

    root: Path
    files: list[InputFile] = field(default_factory=list)
    has_dicom: bool = False
    #: Files that may be scans and are not used, with the reason.
    left_out: dict[Path, str] = field(default_factory=dict)

    def list_dicom_cases(
        self, *, labels: bool, exclude_directory: Path | None = None
    ) -> list[InputFile]:
        """List the DICOM patients, series and single files that hold scans, or labels."""
        paths = list_dicom_entries(self.root, labels=labels) if self.has_dicom else []
        suffixes = SuffixParser()
        entries = [path for path in paths if path != exclude_directory]
        return [
            suffixes.make_file(self.root, path.relative_to(self.root).parts) for path in entries
        ]


class SuffixParser:
    """Split many names into stem and suffix, with one compiled expression."""

    def __init__(self) -> None:
        self.formats = known_suffixes() | SHARED_SUFFIXES
        self._ending = re.compile(f"(?:{'|'.join(map(re.escape, self.formats))})$", re.IGNORECASE)

    def split(self, name: str) -> tuple[str, str]:
        match = self._ending.search(name)
        return (name[: match.start()], match[0].lower()) if match else (name, "")

    def make_file(self, root: Path, parts: Sequence[str]) -> InputFile:
        """Create the InputFile for `parts` below `root`, or for `root` if `parts` is empty."""
        *directories, name = parts or [Path(os.path.abspath(root)).name]  # noqa: PTH100
        stem, suffix = self.split(name)
        is_dicom = self.formats.get(suffix, "dicom") == "dicom"
        return InputFile(str(root), "/".join(parts), (*directories, stem), suffix, is_dicom)


def is_skipped(name: str) -> bool:
    """Return whether `name` is a hidden file of an operating system or an editor."""
    return name.startswith(".") or name == "__MACOSX"


def list_directory(root: Path, exclude_directory: Path | None = None) -> DirectoryListing:
    """List the files of known formats under `root`, except under `exclude_directory`."""
    listing = DirectoryListing(root)
    suffixes = SuffixParser()
    root_name = str(root)
    for directories, names in _walk_directory(root, exclude_directory):
        prefix = "".join(f"{directory}/" for directory in directories)
        if _STRUCTURES_MANIFEST in names:
            listing.files.append(replace(suffixes.make_file(root, directories), is_dicom=False))
            continue
        split_names = [suffixes.split(name) for name in names]
        header_stems = {stem for stem, suffix in split_names if suffix in (".hdr", ".mhd", ".nhdr")}
        unknown = []
        for name, (stem, suffix) in zip(names, split_names, strict=True):
            if suffix in ("", ".img") and _is_detached_data(header_stems, name):
                continue
            if suffix in SHARED_SUFFIXES and not has_annotation_signature(root / (prefix + name)):
                continue
            if not suffix:
                unknown.append(name)
            elif suffixes.formats[suffix] == "dicom":
                listing.has_dicom = True
            elif not stem.endswith(PROBABILITIES_SUFFIX):
                listing.files.append(
                    InputFile(root_name, prefix + name, (*directories, stem), suffix)
                )
        _classify_unknown_files(listing, prefix, unknown)
    _exclude_extra_files(listing)
    return listing


def _walk_directory(
    root: Path, exclude_directory: Path | None
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yield each directory's parts relative to `root`, and its files. A Zarr store is a file."""
    excluded_path = exclude_directory and os.path.realpath(exclude_directory)
    pending: list[tuple[str, tuple[str, ...]]] = [(os.path.realpath(root), ())]
    ancestors: dict[tuple[str, ...], str] = {}
    while pending:
        real_path, directories = pending.pop()
        ancestors[directories] = real_path
        names, subdirectories = [], []
        with os.scandir(real_path) as entries:
            for entry in entries:
                if is_skipped(entry.name):
                    continue
                if not entry.is_dir() or entry.name.lower().endswith(".zarr"):
                    names.append(entry.name)
                    continue
                target = os.path.realpath(entry) if entry.is_symlink() else entry.path
                is_loop = any(
                    ancestors[directories[:n]] == target for n in range(len(directories) + 1)
                )
                if target != excluded_path and not is_loop:
                    subdirectories.append((target, (*directories, entry.name)))
        pending += sorted(subdirectories, key=lambda item: item[1], reverse=True)
        yield directories, sorted(names)


def _is_detached_data(headers: set[str], name: str) -> bool:
    return name.removesuffix(".gz").rpartition(".")[0] in headers


def _classify_unknown_files(listing: DirectoryListing, prefix: str, names: list[str]) -> None:
    """Detect DICOM files, which can have any name, and record other files that may be scans."""
    for name in names:
        is_non_scan = _NON_SCAN_NAME.search(name.lower())
        if is_non_scan and (listing.has_dicom or "." in name):
            continue
        path = listing.root / (prefix + name)
        if ARCHIVE_SUFFIX.search(name):
            if not (listing.root / (prefix + ARCHIVE_SUFFIX.sub("", name))).exists():
                listing.left_out[path] = "an archive; extract it if it contains scans or labels"
        elif path.is_file() and has_dicom_signature(path):
            listing.has_dicom = True
        elif not is_non_scan:
            listing.left_out[path] = "in no known format"


def _exclude_extra_files(listing: DirectoryListing) -> None:
    """If a directory has both files and subdirectories, skip those that cannot be its cases."""
    if len({len(file.names) == 1 for file in listing.files}) < 2:
        return
    scans = split_masks(listing.files)[0]
    top_level = [file for file in scans if len(file.names) == 1]
    nested = [file for file in scans if len(file.names) > 1]
    directories = {file.names[0] for file in nested}
    if len(top_level) < len(directories) and {f.suffix for f in top_level}.isdisjoint(
        f.suffix for f in nested
    ):
        listing.left_out |= {file.path: "beside the cases' directories" for file in top_level}
        extra_files = set(top_level)
        listing.files = [file for file in listing.files if file not in extra_files]
        return
    stems = {exact_key(file.names[0]) for file in top_level}
    copies = {file.names[0] for file in nested if exact_key(file.names[-1]) in stems}
    reason = "a copy, with the names of the parent directory"
    listing.left_out |= {listing.root / name: reason for name in sorted(copies)}
    listing.files = [f for f in listing.files if len(f.names) == 1 or f.names[0] not in copies]


@lru_cache(maxsize=4096)
def _get_directory_label_words(directory: str) -> frozenset[str]:
    return LABEL_WORDS.intersection(split_fields(directory))


def split_masks(
    files: list[InputFile], *, beside_scans: bool = False
) -> tuple[list[InputFile], list[InputFile]]:
    """Split `files` into scans and masks, by the label words in their paths.

    A word that all files have is ignored, unless `beside_scans` says that there are unlisted scans.
    """
    word_sets = []
    for file in files:
        *directories, stem = file.names
        for directory in directories:
            if has_directory_affix(stem, directory):
                stem = stem.removeprefix(directory)  # The patient GT01 has no mask in its name.
        label_words = LABEL_WORDS.intersection(_LETTERS.findall(split_camel_case(stem).casefold()))
        label_words = label_words.union(*map(_get_directory_label_words, directories))
        has_label_suffix = file.suffix.startswith(".seg.") or file.has_polygons
        word_sets.append(label_words | {".seg"} if has_label_suffix else label_words)
    common_words = (
        frozenset.intersection(*set(word_sets)) if word_sets and not beside_scans else frozenset()
    )
    if all(word_sets) and common_words not in word_sets:
        return [], files
    scans = [
        file
        for file, label_words in zip(files, word_sets, strict=True)
        if label_words == common_words
    ]
    return scans, [
        file
        for file, label_words in zip(files, word_sets, strict=True)
        if label_words != common_words
    ]
