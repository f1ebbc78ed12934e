"""What BIDS, MONAI Label and LabelMe specify about the files in their directories."""

import re
from collections.abc import Iterator

from ._files import InputFile

_BIDS_SUBJECT = re.compile(r"(?:^|/)(sub-[A-Za-z0-9]+)(?:[_/.]|$)")
#: The BIDS suffixes of images that are not masks.
_BIDS_IMAGE_SUFFIX = re.compile(
    r"_(T[12]w|PDw|T2starw|FLAIR|UNIT1|angio|[TR][12](star)?map|(bold|dwi|sb)ref|bold|dwi|pet|ct)$"
)


def get_bids_subject(file: InputFile) -> str | None:
    """Return the ``sub-<label>`` in a file's path, if it has one."""
    match = _BIDS_SUBJECT.search(file.relative)
    return match[1] if match else None


def find_auxiliary_files(
    files: list[InputFile], *, labels: bool
) -> Iterator[tuple[list[InputFile], str]]:
    """Yield the files that are neither scans nor reference labels, with the reason.

    With `labels`, the directory is expected to contain only labels. A kind of file is kept if the
    directory has nothing else.
    """
    bids = [file for file in files if file.names[-1].startswith("sub-")]
    is_functional = {f: not {"func", "fmap"}.isdisjoint(f.names[:-1]) for f in bids}
    if not all(is_functional.values()):
        yield [file for file in bids if is_functional[file]], "in BIDS func/ or fmap/"
    derived = [file for file in bids if _is_derived_image(file, labels=labels)]
    if len(derived) < len(files):
        yield derived, "a BIDS derivative that is not a mask"

    directories = {file.names[:-1] for file in files}
    unreviewed = {(*names[:-1], "original") for names in directories if names[-1:] == ("final",)}
    yield (
        [f for f in files if f.names[:-1] in unreviewed],
        "not reviewed, unlike the masks in final/",
    )
    overlays = {(*file.names[:-1], "label_viz") for file in files if file.names[-1] == "label"}
    yield [file for file in files if file.names in overlays], "LabelMe's overlay"


def _is_derived_image(file: InputFile, *, labels: bool) -> bool:
    stem = file.names[-1]
    if stem.endswith(("_probseg", "_xfm")):
        return True
    # A mask may have its scan's name, but then has no entity that marks a processed image.
    is_processed = bool(re.search("_(desc|space|res)-", stem) and _BIDS_IMAGE_SUFFIX.search(stem))
    return is_processed and (labels or "derivatives" in file.names)
