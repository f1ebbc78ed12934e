"""The coded concepts that identify a structure, in SEG and RTSTRUCT."""

from collections.abc import Mapping
from typing import Any

from ..._structure_names import filter_informative_codes
from ._derived import make_item

_CATEGORY, _REGION = "SegmentedPropertyCategoryCodeSequence", "AnatomicRegionSequence"
_MODIFIERS = {
    "type": "SegmentedPropertyTypeModifierCodeSequence",
    "region": "AnatomicRegionModifierSequence",
}
#: The sequence for each role's code, in a segment and in a region's observation.
SEG_CODES = {"category": _CATEGORY, "type": "SegmentedPropertyTypeCodeSequence", "region": _REGION}
ROI_CODES = {"category": _CATEGORY, "type": "RTROIIdentificationCodeSequence", "region": _REGION}
_MAX_VALUE_LENGTH, _MAX_MEANING_LENGTH = 16, 64


def read_codes(item: Any, keywords: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """Read the codes of a segment or an observation."""
    codes = {}
    for role, keyword in keywords.items():
        for concept in (item.get(keyword) or [])[:1]:
            codes[role] = _read_concept(concept)
            modifiers = concept.get(_MODIFIERS[role]) if role in _MODIFIERS else None
            if modifiers:
                codes[f"{role}_modifier"] = _read_concept(modifiers[0])
    return filter_informative_codes(codes)


def _read_concept(concept: Any) -> tuple[str, ...]:
    value = concept.get("CodeValue") or concept.get("LongCodeValue") or concept.get("URNCodeValue")
    parts = value, concept.get("CodingSchemeDesignator"), concept.get("CodeMeaning")
    return tuple(str(part or "") for part in parts)


def write_codes(
    item: Any, keywords: Mapping[str, str], codes: Mapping[str, tuple[str, ...]]
) -> None:
    """Put codes into a segment or an observation."""
    for role, keyword in keywords.items():
        if role in codes:
            concept = make_concept(*codes[role])
            if role in _MODIFIERS and (modifier := codes.get(f"{role}_modifier")):
                setattr(concept, _MODIFIERS[role], [make_concept(*modifier)])
            setattr(item, keyword, [concept])


def make_concept(value: str, scheme: str, meaning: str) -> Any:
    """Create a code sequence's item."""
    keyword = "CodeValue" if len(value) <= _MAX_VALUE_LENGTH else "LongCodeValue"
    if value.startswith(("urn:", "http")):
        keyword = "URNCodeValue"
    return make_item(
        **{keyword: value}, CodingSchemeDesignator=scheme, CodeMeaning=meaning[:_MAX_MEANING_LENGTH]
    )
