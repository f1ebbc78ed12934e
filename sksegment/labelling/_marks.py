"""What the user has stated about one structure: its key slices, its ends, and what encloses it."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np


class Plane(NamedTuple):
    """One slice of a volume."""

    axis: int
    slice_index: int


@dataclass(frozen=True)
class StructureMarks:
    """One structure's marks. Each axis has its own key slices, and its own first and last slice."""

    keys: frozenset[Plane] = frozenset()
    firsts: frozenset[Plane] = frozenset()
    lasts: frozenset[Plane] = frozenset()
    #: The structure that this one is cut out of.
    outer_value: int | None = None

    def get_key_indices(self, axis: int) -> list[int]:
        """Return the key slices along `axis`, in ascending order."""
        return sorted(plane.slice_index for plane in self.keys if plane.axis == axis)

    def get_extent(self, axis: int) -> tuple[int | None, int | None]:
        """Return the first and the last slice; None for one that is not marked."""
        return dict(self.firsts).get(axis), dict(self.lasts).get(axis)

    def with_key(self, plane: Plane) -> Self:
        """Add a key slice, and remove an end mark that it lies beyond."""
        return replace(
            self,
            keys=self.keys | {plane},
            firsts=_remove_planes(self.firsts, plane, 1),
            lasts=_remove_planes(self.lasts, plane, -1),
        )

    def with_end(self, plane: Plane, step: int) -> Self:
        """Mark the first (`step` -1) or last (1) slice, and remove the marks beyond it."""
        keys, firsts, lasts = (
            _remove_planes(planes, plane, step) for planes in (self.keys, self.firsts, self.lasts)
        )
        ends = frozenset(p for p in (lasts if step > 0 else firsts) if p.axis != plane.axis)
        firsts, lasts = (firsts, ends | {plane}) if step > 0 else (ends | {plane}, lasts)
        return replace(self, keys=keys, firsts=firsts, lasts=lasts)

    def find_determined_voxels(self, mask: np.ndarray) -> np.ndarray:
        """Return the slices in which the structure is drawn, filled or ruled out.

        `mask` holds the structure. The result broadcasts to its shape.
        """
        is_determined = np.zeros((1,) * mask.ndim, bool)
        for axis, indices in enumerate(np.ix_(*map(range, mask.shape))):
            if keys := self.get_key_indices(axis):
                if mask.ndim == 2:
                    return np.array(True)
                first, last = self.get_extent(axis)
                is_determined = (
                    is_determined
                    | mask.any(axis=tuple({0, 1, 2} - {axis}), keepdims=True)
                    | np.isin(indices, keys)
                    | (indices < (0 if first is None else first))
                    | (indices > (indices.size if last is None else last))
                )
        return is_determined


def _remove_planes(planes: frozenset[Plane], limit: Plane, step: int) -> frozenset[Plane]:
    """Remove the planes that lie beyond `limit` in the direction of `step`."""
    return frozenset(
        plane
        for plane in planes
        if plane.axis != limit.axis or (plane.slice_index - limit.slice_index) * step <= 0
    )
