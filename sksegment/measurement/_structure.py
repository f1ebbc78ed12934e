"""The geometry of one structure in one frame."""

from functools import cached_property
from pathlib import Path

import numpy as np

from sksegment.core import Header, Image, Segmentation
from sksegment.core._label_values import Box

from ._mesh import write_stl
from ._surface import VoxelSurface
from ._thickness import LocalThickness, compute_local_thickness, make_thickness_map


def has_complete_spacing(image: Image) -> bool:
    """Return whether the spacing is known along every axis."""
    return image.has_spacing and not image.header.get(Header.NO_SLICE_SPACING)


class StructureGeometry:
    """A non-empty structure, whose surface and thickness are computed on first use."""

    def __init__(self, mask: Segmentation, label: int, box: Box) -> None:
        self.mask, self.label, self.box = mask, label, box
        self.inside = mask.mask(label, box)
        # The surface needs a uniform grid, on which uneven slices are repeated.
        self._affine, self._shape, self._uniform_box = mask.affine, mask.shape, box
        self._slice_indices = None
        if mask.slice_positions is not None:
            indices = np.arange(mask.shape[2]).reshape(1, 1, -1)
            column = Image(indices, affine=mask.affine, slice_positions=mask.slice_positions)
            uniform = column.with_even_slices()
            start, stop = uniform.array.ravel().searchsorted([box[2].start, box[2].stop])
            self._slice_indices = uniform.array.ravel()[start : max(stop, start + 1)] - box[2].start
            self._affine, self._shape = uniform.affine, (*mask.shape[:2], uniform.shape[2])
            self._uniform_box = (*box[:2], slice(start, start + len(self._slice_indices)))

    @cached_property
    def surface(self) -> VoxelSurface:
        """The faces of the structure's voxels."""
        inside = self.inside
        if self._slice_indices is not None:
            inside = inside.take(self._slice_indices, axis=2, mode="clip")
        extents = zip(self._uniform_box, self._shape, strict=True)
        is_at_border = np.array([(s.start == 0, s.stop == size) for s, size in extents])
        # Most files are column-major. A fixed order keeps rounding independent of the strides.
        axes = self._affine[:3, : inside.ndim]
        return VoxelSurface(inside.T, axes[:, ::-1], is_at_border[::-1])

    @cached_property
    def thickness(self) -> LocalThickness:
        """The local thickness on `surface`."""
        return compute_local_thickness(self.surface)

    def select_values(self, array: np.ndarray) -> np.ndarray:
        """Return a copy of the structure's voxels of an array on the mask's grid."""
        memory_order = np.argsort(-np.abs(self.inside.strides), kind="stable")
        return array[self.box].transpose(memory_order)[self.inside.transpose(memory_order)]

    def scatter_thickness(self, output: np.ndarray) -> None:
        """Write the local thickness in millimetres to the voxels of `output` where it is on top."""
        values = make_thickness_map(self.surface, self.thickness).T
        if self._slice_indices is not None:
            first_copies = self._slice_indices.searchsorted(np.arange(self.inside.shape[2]))
            values = values.take(first_copies, axis=2, mode="clip")
        np.copyto(output[self.box], values, where=self.mask.array[self.box] == self.label)

    def write_mesh(self, path: Path) -> None:
        """Write a 3D structure's surface as STL."""
        origin = self._affine[:3] @ [*(s.start - 1 for s in self._uniform_box), 1]
        write_stl(self.surface, origin, path)
