"""Reject an implausible spacing before it makes the working grid exhaust memory."""

import math
from collections.abc import Sequence

from sksegment.core import Image

from ._grid import WorkingGrid

#: The maximum voxels of any working grid, and of one that grows by `_LARGE_GROWTH_FACTOR`.
MAX_VOXELS = 2**31
_MAX_UPSAMPLED_VOXELS = 2**28
_LARGE_GROWTH_FACTOR = 8
#: Beyond this growth in voxel count, the grid must be of about the training grids' size.
_EXTREME_GROWTH_FACTOR = 64
#: The maximum ratios of a scan's finest and coarsest spacing to the training set's.
_MAX_FINEST_SPACING_RATIO = 12
_MAX_COARSEST_SPACING_RATIO = 50
_SPACING_HINT = "Correct the spacing or unit in the file."


def check_spacing(image: Image, finest_spacing: float, working_spacing: Sequence[float]) -> None:
    """Raise ValueError if the image's spacing is far from the training images'."""
    if (
        not 1 / _MAX_FINEST_SPACING_RATIO
        <= min(image.spacing) / finest_spacing
        <= _MAX_FINEST_SPACING_RATIO
    ):
        raise ValueError(
            f"{image.title} has voxels of {min(image.spacing):g} mm, and the training images "
            f"of {finest_spacing:g} mm. {_SPACING_HINT}"
        )
    if max(image.spacing) > _MAX_COARSEST_SPACING_RATIO * max(working_spacing):
        raise ValueError(
            f"{image.title} has voxels {max(image.spacing):g} mm long, over "
            f"{_MAX_COARSEST_SPACING_RATIO} times the working spacing of "
            f"{max(working_spacing):g} mm. {_SPACING_HINT}"
        )


def check_grid(image: Image, grid: WorkingGrid, reference_voxel_count: int) -> None:
    """Raise ValueError if a working grid is too large, absolutely or relative to the data."""
    n_voxels = math.prod(grid.shape)
    growth = n_voxels / math.prod(axis.size for axis in grid.forward)
    limit = _MAX_UPSAMPLED_VOXELS if growth > _LARGE_GROWTH_FACTOR else MAX_VOXELS
    if growth > _EXTREME_GROWTH_FACTOR:
        limit = min(limit, _LARGE_GROWTH_FACTOR * reference_voxel_count)
    if n_voxels > limit:
        spacing = " x ".join(f"{step:g}" for step in image.spacing)
        raise ValueError(
            f"{image.title} has voxels of {spacing} mm, and would have shape {grid.shape} at the "
            f"working spacing; the limit is {limit:,} voxels. {_SPACING_HINT}"
        )
