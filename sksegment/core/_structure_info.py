"""A structure's metadata: its name, colour, type and codes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class StructureInfo:
    """A structure's name, colour, type and codes. `dataclasses.asdict` serializes it.

    Parameters
    ----------
    name : str, default=""
        The structure's name.
    color : tuple of int, optional
        Red, green and blue, from 0 to 255.
    type : str, default=""
        Its ``RTROIInterpretedType``, such as "ORGAN", "PTV" or "EXTERNAL".
    codes : mapping of str to (str, str, str), optional
        Coded concepts, each as value, scheme and meaning. The keys are "category", "type",
        "type_modifier", "region" and "region_modifier", as in DICOM SEG and 3D Slicer.

    Raises
    ------
    ValueError
        If `color` is not three values from 0 to 255, or a code does not have three fields.

    Examples
    --------
    >>> liver = StructureInfo("Liver", type="ORGAN", codes={"type": ("10200004", "SCT", "Liver")})
    >>> liver.filled_from(StructureInfo(color=(221, 130, 101))).color
    (221, 130, 101)
    """

    name: str = ""
    color: tuple[int, ...] | None = None
    type: str = ""
    codes: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if self.color is not None:
            color = tuple(map(int, self.color))
            if len(color) != 3 or not all(0 <= level <= 255 for level in color):
                raise ValueError(f"color must be 3 numbers from 0 to 255; got {self.color!r}.")
            object.__setattr__(self, "color", color)
        codes = {role: tuple(map(str, code)) for role, code in self.codes.items()}
        if any(len(code) != 3 for code in codes.values()):
            raise ValueError(f"Each code must be a value, a scheme and a meaning; got {codes}.")
        object.__setattr__(self, "codes", codes)

    def filled_from(self, other: StructureInfo) -> StructureInfo:
        """Return a copy whose empty fields are filled from `other`.

        Parameters
        ----------
        other : StructureInfo
            Another description of the same structure.

        Returns
        -------
        StructureInfo
            The merged description.
        """
        return StructureInfo(
            self.name or other.name,
            self.color or other.color,
            self.type or other.type,
            self.codes or other.codes,
        )


Description = StructureInfo | str | Mapping[str, Any]


def as_info(description: Description) -> StructureInfo:
    """Convert a name or a mapping of fields to a StructureInfo."""
    if isinstance(description, StructureInfo):
        return description
    if isinstance(description, str):
        return StructureInfo(description)
    return StructureInfo(**description)


def class_title(label: int, names: Mapping[int, str]) -> str:
    """Format a class's display name: its label value, then its name if it has one.

    Parameters
    ----------
    label : int
        The label value.
    names : mapping of int to str
        The structures' names by label value.

    Returns
    -------
    str
        The display name, not escaped for any output format.
    """
    return f"{label} {names.get(label, '')}".strip()
