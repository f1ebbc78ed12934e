"""Look up a structure's name in the DICOM standard's lists of segmentation property types."""

import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module

from ..._structure_names import GENERAL_CODES

_Code = tuple[str, ...]
_ANATOMY = ("91723000", "SCT", "Anatomical Structure")
#: The category of each context group's types (PS3.16, CID 7150). Later groups take precedence.
_CATEGORIES = {
    "CID7191": GENERAL_CODES["category"],
    "CID7194": ("49755003", "SCT", "Morphologically Abnormal Structure"),
    "CID7192": _ANATOMY,
}
#: SNOMED CT concepts that are often contoured, and that those groups lack.
_EXTRA_ANATOMY = (
    "BrachialPlexus",
    "FemoralHead",
    "LacrimalGland",
    "LeftVentricleMyocardium",
    "Lens",
    "OpticNerve",
    "OralCavity",
)
_SIDES = {
    **dict.fromkeys(("l", "lt", "left"), ("7771000", "SCT", "Left")),
    **dict.fromkeys(("r", "rt", "right"), ("24028007", "SCT", "Right")),
}
#: Other names, including those of AAPM TG-263, for the standard's keywords.
_SYNONYMS = {
    "adrenalgland": "adrenal glndadrenal",
    "bladder": "urinarybladder",
    "entirebody": "body external",
    "edema": "oedema",
    "esophagus": "oesophagus",
    "femoralhead": "femurhead",
    "inferiorvenacava": "ivc vvenacavai",
    "lacrimalgland": "lacrimal glndlacrimal",
    "largeintestine": "largebowel",
    "leftventriclemyocardium": "lvmyocardium",
    "mandible": "bonemandible",
    "neoplasm": "tumor tumour",
    "opticchiasm": "chiasm chiasma opticchiasma",
    "opticnerve": "opticnrv",
    "oralcavity": "cavoral",
    "brachialplexus": "brachialplex",
    "parotidgland": "parotid",
    "pituitary": "pituitarygland",
    "seminalvesicle": "seminalves",
    "sigmoidcolon": "sigmoid",
    "smallintestine": "smallbowel",
    "spinalcord": "myelon",
    "submandibulargland": "submandibular glndsubmand",
    "thyroid": "thyroidgland glndthyroid",
}
#: Keywords that, as a structure's name, often mean something else than the standard's concept.
_AMBIGUOUS_KEYWORDS = ("background", "normal", "ventricle")


def find_standard_codes(name: str) -> Mapping[str, _Code]:
    """Return the category, type and laterality for `name`, or the generic codes if it is unknown.

    The whole name must match, so that "SpinalCord_PRV" and "Lung-GTV" are not coded as organs.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    words = re.split(r"[\s_.]+", spaced.strip())
    sides = [_SIDES[word] for word in words if word in _SIDES]
    if len(sides) > 1:
        return GENERAL_CODES
    words = [word for word in words if word not in _SIDES]
    table = _load_code_table()
    for keyword in ("".join(words), "".join(reversed(words))):
        # Some concepts, such as the left atrium, include their side.
        if sides and (codes := table.get(sides[0][2].casefold() + keyword)):
            return codes
        if codes := table.get(keyword) or table.get(keyword.removesuffix("s")):
            return codes | {"type_modifier": sides[0]} if sides else codes
    return GENERAL_CODES


@cache
def _load_code_table() -> dict[str, dict[str, _Code]]:
    dictionary = import_module("pydicom.sr.codedict")
    concepts = [
        (keyword, category, code)
        for group, category in _CATEGORIES.items()
        for keyword, code in dictionary.Collection(group).concepts.items()
    ]
    concepts += [(key, _ANATOMY, getattr(dictionary.codes.SCT, key)) for key in _EXTRA_ANATOMY]
    table = {
        keyword.casefold(): {"category": category, "type": tuple(code[:3])}
        for keyword, category, code in concepts
        if keyword.casefold() not in _AMBIGUOUS_KEYWORDS
    }
    return table | {name: table[key] for key, names in _SYNONYMS.items() for name in names.split()}
