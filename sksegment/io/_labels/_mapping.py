"""Assign each structure one value and one description across a data set."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sksegment.core import Segmentation, StructureInfo

from .._label_values import LISTS_ONLY_DRAWN
from .._limits import check_class_count
from .._structure_names import (
    is_user_defined_name,
    listing,
    normalize_name,
    parse_placeholder_value,
)
from .._structures import (
    RawLabels,
    Structure,
    StructureSet,
    list_named_structures,
    rasterize_structure,
)
from ._inventory import LabelInventory

Selection = str | Sequence[str] | Mapping[str, int] | None
_NamedValues = list[tuple[str, int]]


class LabelMapper:
    """Map each structure's name to one label value.

    The values come from `structures`, or `label_names`, or the masks themselves, in that order.
    With `extend`, structures that `label_names` lacks follow those that it has. `white` is the
    value for all unnamed classes, if `select_white_value` returned one.
    """

    def __init__(
        self,
        masks: Sequence[LabelInventory],
        structures: Selection = None,
        label_names: Mapping[int, str] | None = None,
        *,
        ignore_label: int | None = None,
        extend: bool = False,
        white: int | None = None,
    ) -> None:
        self.white = white
        stored_pairs = [(info.name, value) for mask in masks for value, info in mask.named]
        named = [
            (name, value) for name, value in stored_pairs if parse_placeholder_value(name) is None
        ]
        requested_pairs = [
            (name, int(value)) for value, name in (label_names or {}).items() if value != 0
        ]
        self.has_selection = structures is not None
        if structures is not None:
            pairs = _select_structures(
                [structures] if isinstance(structures, str) else structures, requested_pairs
            )
        elif requested_pairs and extend:
            pairs = _select_structures(
                [name for name, _ in requested_pairs + named], requested_pairs
            )
        else:
            pairs = requested_pairs or _assign_values(named, masks)
        self.values = {normalize_name(name): value for name, value in pairs}
        self.names = dict(sorted({value: name for name, value in reversed(pairs)}.items()))
        check_class_count(len(self.names), masks[0].title)
        self._check_structures_present(
            masks, stored_pairs, require_all=self.has_selection and not requested_pairs
        )
        self.infos = self._merge_infos(masks)
        self.add_placeholders(masks)
        self.ignore_label = (
            self._resolve_ignore_label(masks) if ignore_label is None else ignore_label
        )

    def add_placeholders(self, masks: Sequence[LabelInventory]) -> None:
        """Let classes with placeholder names keep their values."""
        for name in (info.name for mask in masks for _, info in mask.named):
            if not self.has_selection and (value := parse_placeholder_value(name)):
                self.values.setdefault(normalize_name(name), value)

    def _check_structures_present(
        self, masks: Sequence[LabelInventory], stored_pairs: _NamedValues, *, require_all: bool
    ) -> None:
        names = [name for name, _ in stored_pairs]
        present = {self.values.get(normalize_name(name)) for name in names}
        for value, name in self.names.items() if require_all else ():
            if value not in present:
                others = " or in the other labels" if len(masks) > 1 else ""
                raise ValueError(
                    f"There is no structure {name!r} in {masks[0].title}{others}; choose from: "
                    f"{listing(names)}."
                )
        if present == {None} and not all(map(parse_placeholder_value, names)):
            raise ValueError(
                f"{masks[0].title} has none of the structures {listing(self.names.values())}, "
                f"only {listing(names)}; rename them or choose others."
            )

    def _merge_infos(self, masks: Sequence[LabelInventory]) -> dict[int, StructureInfo]:
        """Take each colour, type and code from the first case that has one."""
        infos = {value: StructureInfo(name) for value, name in self.names.items()}
        for _, info in (item for mask in masks for item in mask.named):
            if value := self.values.get(normalize_name(info.name)):
                infos[value] = infos[value].filled_from(info)
        return infos

    def _resolve_ignore_label(self, masks: Sequence[LabelInventory]) -> int | None:
        declared = [mask.ignore_label for mask in masks if mask.ignore_label is not None]
        used_values = {*self.values.values(), *(value for mask in masks for value in mask.unnamed)}
        if not declared or declared[0] not in used_values:
            return declared[0] if declared else None
        return max(used_values) + 1

    def get_all_values(self, masks: Sequence[LabelInventory]) -> set[int]:
        """Return all values that `masks` have after mapping."""
        return {*self.names, *(self.white or value for mask in masks for value in mask.unnamed)}

    def map_labels(self, mask: RawLabels, inventory: LabelInventory) -> Segmentation:
        """Apply the data set's values and descriptions, and mark unannotated structures."""
        mask_structures = list_named_structures(mask)
        annotated_values = {
            self.values.get(normalize_name(s.name)) for s in mask_structures if s.annotated
        }
        if isinstance(mask, StructureSet):
            labels = self._rasterize_structures(mask, mask_structures)
        else:
            labels = mask.renumber(self._build_value_map(mask, mask_structures, inventory))
            annotated_values |= inventory.unnamed
        infos = {
            value: StructureInfo() if parse_placeholder_value(info.name) else info
            for value, info in (labels.described | self.infos).items()
        }
        unannotated = set(labels.unannotated)
        has_names = any(is_user_defined_name(s.name) for s in mask_structures)
        is_empty_set = isinstance(mask, StructureSet) and not mask_structures
        if (has_names or is_empty_set) and not labels.header.get(LISTS_ONLY_DRAWN):
            unannotated |= {
                v for v, name in self.names.items() if is_user_defined_name(name)
            } - annotated_values
        unannotated.discard(self.ignore_label)
        return labels.replace(
            structures=infos, unannotated=unannotated, ignore_label=self.ignore_label
        )

    def _build_value_map(
        self, mask: Segmentation, mask_structures: list[Structure], inventory: LabelInventory
    ) -> dict[int, int]:
        value_map = {}
        for structure in mask_structures:
            # By default a label map keeps a class that the mapping lacks, so that it is scored.
            old = structure.value
            keeps_value = not (self.has_selection or mask.overlapping or old in self.names)
            value_map[old] = self.values.get(
                normalize_name(structure.name), old if keeps_value else 0
            )
        if mask.ignore_label is not None and self.ignore_label is not None:
            value_map[mask.ignore_label] = self.ignore_label
        if any(old != new for old, new in value_map.items()):
            targets = set(value_map.values()) & set(self.names)
            if used_values := (inventory.present_values - set(value_map)) & targets:
                raise ValueError(
                    f"{inventory.title} has the unnamed value {min(used_values)}, which other "
                    f"cases give to {self.names[min(used_values)]!r}; name it or renumber it."
                )
        return value_map | (dict.fromkeys(inventory.unnamed, self.white) if self.white else {})

    def _rasterize_structures(
        self, mask: StructureSet, mask_structures: list[Structure]
    ) -> Segmentation:
        versions: dict[str, list[Structure]] = {key: [] for key in self.values}
        for structure in mask_structures:
            if structure.annotated and normalize_name(structure.name) in versions:
                versions[normalize_name(structure.name)].append(structure)
        masks = (
            (self.values[key], inside)
            for key, structures in versions.items()
            for inside in _iter_consistent_masks(structures, mask)
        )
        precedence = list(self.values.values()) if self.has_selection else []
        return Segmentation.from_masks(mask.grid, masks, precedence=precedence)


def _iter_consistent_masks(versions: list[Structure], mask: StructureSet) -> Iterator[np.ndarray]:
    """Rasterize the structures of one name. Those from different files must be identical."""
    first = None
    for structure in versions:
        inside = rasterize_structure(structure, mask.grid.shape)
        first = inside if first is None else first
        if structure.source != versions[0].source and not np.array_equal(inside, first):
            raise ValueError(
                f"{mask.grid.title} has several candidates for {structure.name!r} "
                f"({versions[0].source}, {structure.source}); keep or name one file, or choose "
                "other structures with --structure."
            )
        yield inside


def _select_structures(
    structures: Sequence[str] | Mapping[str, int], requested_pairs: _NamedValues
) -> _NamedValues:
    if len(structures) == 0 or not all(isinstance(name, str) for name in structures):
        raise ValueError(f"structures must be one or more names; got {structures!r}.")
    if isinstance(structures, Mapping):
        if any(int(value) != value or value == 0 for value in structures.values()):
            raise ValueError(f"structures must map names to non-zero integers; got {structures}.")
        return [(name, int(value)) for name, value in structures.items()]
    values = {normalize_name(name): value for name, value in requested_pairs}
    for name in structures:
        values.setdefault(
            normalize_name(name), parse_placeholder_value(name) or max([0, *values.values()]) + 1
        )
    return [(name, values[normalize_name(name)]) for name in structures]


def _assign_values(named: _NamedValues, masks: Sequence[LabelInventory]) -> _NamedValues:
    """Keep the files' values if they all agree; otherwise number the names alphabetically."""
    pairs = {(normalize_name(name), value) for name, value in named}
    keys = {key for key, _ in pairs}
    values = {value for _, value in pairs}
    if len(keys) == len(values) == len(pairs) and 0 not in values:
        return named
    for mask in masks:
        if mask.unnamed and not mask.names:
            raise make_unnamed_classes_error(mask, [name for name, _ in named])
    ranks = {key: rank for rank, key in enumerate(sorted(keys), start=1)}
    return [(name, ranks[normalize_name(name)]) for name, _ in named]


def make_unnamed_classes_error(mask: LabelInventory, names: Sequence[str]) -> ValueError:
    """Create the error for a mask whose values cannot be matched with the other masks' names."""
    return ValueError(
        f"{mask.title} has unnamed classes ({', '.join(map(str, sorted(mask.unnamed)[:9]))}), "
        f"while other labels name theirs ({listing(names)}) and may number them otherwise; "
        "map them with --structure NAME=VALUE (structures in Python)."
    )
