"""The structures of a file, before they are selected and assigned values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from sksegment.core import Image, Segmentation, StructureInfo


@dataclass(frozen=True)
class Structure:
    """One named region of a file.

    Parameters
    ----------
    name : str
        Its name.
    value : int
        Its number in the file.
    voxels : callable
        Returns a boolean array on the set's grid, or flat C-order indices in that grid. Called only
        if the structure is selected.
    info : StructureInfo, optional
        Its colour, type and codes.
    annotated : bool, default=True
        False if the file only names it.
    source : str, optional
        Its file, where a set joins several.
    predicts : str, optional
        If a model appended it to an existing structure set, the model's name for it.
    generator : str, optional
        If it was generated automatically and is not approved, the software's manufacturer.
    """

    name: str
    value: int
    voxels: Callable[[], np.ndarray]
    info: StructureInfo = field(default_factory=StructureInfo)
    annotated: bool = True
    source: str = ""
    predicts: str = ""
    generator: str = ""


@dataclass(frozen=True)
class StructureSet:
    """The structures that a reader lists, so that only the selected ones are rasterized.

    Parameters
    ----------
    grid : Image
        The grid that they lie on. Its values are not used.
    structures : sequence of Structure
        The structures, which may overlap.
    """

    grid: Image
    structures: Sequence[Structure]


#: A mask that has been opened, and still has its file's own values and grid.
RawLabels = Segmentation | StructureSet


def get_grid(mask: Image | StructureSet) -> Image:
    """Return the image that has an opened mask's geometry and name."""
    return mask.grid if isinstance(mask, StructureSet) else mask


def list_named_structures(mask: RawLabels) -> list[Structure]:
    """List the structures that have a name."""
    if isinstance(mask, StructureSet):
        return [replace(s, info=replace(s.info, name=s.name)) for s in mask.structures]
    return [
        Structure(info.name, value, partial(mask.mask, value), info, value not in mask.unannotated)
        for value, info in sorted(mask.described.items())
        if info.name and value not in (0, mask.ignore_label)
    ]


def select_predicted_structures(mask: RawLabels) -> RawLabels:
    """Keep only what models appended to a structure set, so its own contours are not scored."""
    if isinstance(mask, StructureSet) and any(s.predicts for s in mask.structures):
        latest = {s.predicts: replace(s, name=s.predicts) for s in mask.structures if s.predicts}
        return StructureSet(mask.grid, list(latest.values()))
    return mask


def rasterize_structure(structure: Structure, shape: tuple[int, ...]) -> np.ndarray:
    """Return a structure's voxels as a boolean array."""
    voxels = structure.voxels()
    if voxels.dtype == bool:
        return voxels.reshape(shape)
    inside = np.zeros(shape, dtype=bool)
    inside.ravel()[voxels] = True
    return inside
