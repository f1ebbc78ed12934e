"""Keep predictions that nobody has approved from passing as reference labels."""

import warnings
from collections.abc import Container, Sequence

from sksegment._utils.text import format_truncated_list

from .._formats._dicom._derived import MANUFACTURER
from .._structure_names import listing, normalize_name
from .._structures import RawLabels, StructureSet
from ._inventory import LabelInventory
from ._mapping import Selection


def drop_unreviewed_predictions(mask: RawLabels, structures: Selection) -> RawLabels:
    """Drop this package's unapproved structures from a case that also has other contours.

    One that `structures` names is kept, unless another contour has its name.
    """
    if not isinstance(mask, StructureSet):
        return mask
    others = [s for s in mask.structures if s.generator != MANUFACTURER]
    drawn_names = {normalize_name(s.name) for s in others if s.annotated}
    if not drawn_names or len(others) == len(mask.structures):
        return mask
    requested = [structures] if isinstance(structures, str) else structures or []
    selected_names = set(map(normalize_name, requested)) - drawn_names
    predictions = [s for s in mask.structures if s.generator == MANUFACTURER]
    if dropped_names := [s.name for s in predictions if structures is None]:
        warnings.warn(
            f"{mask.grid.title}: left out {listing(dropped_names)}, as unapproved predictions. To "
            "use them as labels, approve the structure set or name them with --structure.",
            stacklevel=3,
        )
    selected = [s for s in predictions if normalize_name(s.name) in selected_names]
    return StructureSet(mask.grid, others + selected)


def warn_about_unreviewed(masks: Sequence[LabelInventory], used_names: Container[str]) -> None:
    """Warn of the automatic, unapproved structures whose normalized names are in `used_names`."""
    pairs = [
        (mask.title, name)
        for mask in masks
        for name in mask.unreviewed_names
        if normalize_name(name) in used_names
    ]
    if pairs:
        titles, names = zip(*pairs, strict=True)
        warnings.warn(
            f"The labels of {format_truncated_list([*dict.fromkeys(titles)], 2)} have structures "
            f"that were generated automatically and are not approved: {listing(names)}. They are "
            "used as ground truth, so review them first.",
            stacklevel=3,
        )
