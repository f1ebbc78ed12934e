"""Summarize a mask's labels without its voxels, for checks across a data set."""

from collections.abc import Sequence
from dataclasses import dataclass

from sksegment.core import Segmentation, StructureInfo

from .._label_values import WHITE_VALUES
from .._structure_names import parse_placeholder_value
from .._structures import RawLabels, get_grid, list_named_structures
from ._background import find_white_background


@dataclass(frozen=True)
class LabelInventory:
    """A mask's name, its named structures with their values, and its other values.

    `present_values` has the values that occur in a Segmentation. It is empty for a StructureSet,
    which has not been rasterized yet.
    """

    title: str
    named: list[tuple[int, StructureInfo]]
    unnamed: frozenset[int]
    present_values: frozenset[int]
    ignore_label: int | None
    #: The structures that were generated automatically and are not approved.
    unreviewed_names: list[str]
    #: The value of white if it may be the mask's background; otherwise 0.
    white_background: int

    @classmethod
    def from_mask(cls, mask: RawLabels, ignore_label: int | None = None) -> LabelInventory:
        """Summarize a mask. A class with a placeholder name counts as unnamed too."""
        structures = list_named_structures(mask)
        named = [(structure.value, structure.info) for structure in structures]
        unreviewed_names = [s.name for s in structures if s.generator and s.annotated]
        unnamed = {value for value, info in named if parse_placeholder_value(info.name)}
        present_values, declared = set(), None
        if isinstance(mask, Segmentation):
            present_values = {value for value, size in mask.sizes().items() if size}
            unnamed |= present_values - set(mask.label_names)
            declared = mask.ignore_label
        title = get_grid(mask).name or "The mask"
        return cls(
            title,
            named,
            frozenset(unnamed - {ignore_label}),
            frozenset(present_values),
            declared,
            unreviewed_names,
            find_white_background(mask, ignore_label),
        )

    @property
    def values(self) -> set[int]:
        """The values of all its structures."""
        return {*self.unnamed, *(value for value, _ in self.named)}

    @property
    def names(self) -> list[str]:
        """The structures' names, without placeholders."""
        return [info.name for _, info in self.named if parse_placeholder_value(info.name) is None]


def select_white_value(
    masks: Sequence[LabelInventory], preferred: Sequence[int] = ()
) -> int | None:
    """Choose one value for white, if the masks are all binary but differ in bit depth."""
    unnamed_values = [mask.unnamed for mask in masks if mask.unnamed]
    whites = frozenset().union(*unnamed_values)
    if (
        len(whites) < 2
        or not whites <= WHITE_VALUES
        or any(len(values) > 1 for values in unnamed_values)
    ):
        return None
    return next(value for value in (*preferred, 255, 1) if value in whites)


def normalize_white_values(masks: Sequence[Segmentation]) -> list[Segmentation]:
    """Use the same value for white in all slices or files of one mask."""
    inventories = [LabelInventory.from_mask(mask) for mask in masks]
    white = select_white_value(inventories)
    return [
        mask.renumber(dict.fromkeys(inventory.unnamed, white) if white else {})
        for mask, inventory in zip(masks, inventories, strict=True)
    ]
