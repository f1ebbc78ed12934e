"""The names and colours of structures."""

import colorsys
import re
from collections.abc import Iterable, Mapping

from sksegment.core import Image, Segmentation, StructureInfo

from ._format import FormatError
from ._limits import check_class_count

_TISSUE = ("85756007", "SCT", "Tissue")
#: The codes of a structure of which only the name is known.
GENERAL_CODES = {"category": _TISSUE, "type": _TISSUE}


def filter_informative_codes(codes: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Drop codes that are empty, or that are the generic default that a format requires."""
    complete = {role: code for role, code in codes.items() if all(code)}
    return {} if complete == GENERAL_CODES else complete


def normalize_name(name: str) -> str:
    """Make "Spinal cord", "SpinalCord" and "spinal_cord" equal, but not "PTV-5" and "PTV5"."""
    return re.sub(r"[\s_]+", "", name.casefold())


def listing(names: Iterable[str]) -> str:
    """Format names as a quoted list, which also keeps control characters out of the terminal.

    Parameters
    ----------
    names : iterable of str
        Names from a user's files.

    Returns
    -------
    str
        Each name once, or "none".
    """
    return ", ".join(map(repr, dict.fromkeys(names))) or "none"


def parse_placeholder_value(name: str) -> int | None:
    """Parse the value from the name that `describe_structures` assigns to an unnamed class."""
    match = re.fullmatch(r"Label (-?[1-9]\d{0,17})", name)
    return int(match[1]) if match else None


def is_user_defined_name(name: str) -> bool:
    """Return whether `name` is neither a placeholder for a value nor a colour code."""
    return parse_placeholder_value(name) is None and not re.fullmatch("#[0-9a-f]{6}", name)


def as_mask(image: Image) -> Segmentation:
    """Convert an image to labels, for a format that stores only labels."""
    if image.array.dtype.kind == "f" or image.n_channels > 1:
        raise FormatError("this format holds only masks of integers; write it as NIfTI.")
    if isinstance(image, Segmentation):
        return image
    return Segmentation(image, image.channels[0], image.label_names)


def describe_structures(mask: Segmentation) -> dict[int, StructureInfo]:
    """Return every structure of a mask, with default names and colours filled in."""
    structures = mask.structures
    if mask.ignore_label and mask.mask(mask.ignore_label).any():
        structures[mask.ignore_label] = StructureInfo(mask.label_names.get(mask.ignore_label, ""))
    check_class_count(len(structures), mask.title)
    return {
        value: info.filled_from(StructureInfo(f"Label {value}", display_colour(index)))
        for index, (value, info) in enumerate(structures.items())
    }


def display_colour(index: int) -> tuple[int, ...]:
    """Return an RGB display colour for a structure, far in hue from the preceding ones.

    Parameters
    ----------
    index : int
        The structure's index among a mask's structures.

    Returns
    -------
    tuple of int
        Red, green and blue, from 0 to 255. Files get it for a structure that has no colour.
    """
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.75, 1))
